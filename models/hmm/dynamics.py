"""Draws of an autoregression's values along given paths: forwards from a past, and in the gaps of a series."""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.intervals import blocks
from npbayes.models.mixture.tables.parts import LinearPart, linear_parts
from npbayes.priors.components.designs import Lags
from npbayes.priors.components.linear_units import Lines
from npbayes.priors.components.units import Units

MIN_STEPS_FOR_A_TERM = 5


def autoregressions(units: Units) -> list[LinearPart]:
    return [part for part in linear_parts(units) if isinstance(part.units.design, Lags)]


@dataclass(frozen=True)
class Dynamics:
    """`frames` are the part's atoms, and `sizes` the steps that each is fitted to, both by draw and state.

    Methods take `which` draws to use, and a path for each.
    """

    part: LinearPart
    frames: Floats
    sizes: Ints

    @property
    def order(self) -> int:
        return self.part.units.num_terms // self.part.units.num_responses

    def forwards(self, rng: np.random.Generator, which: Ints, paths: Ints, starts: Bools, past: Floats) -> Floats:
        """Return (draw, step, column). `past` has each draw's lags of the first step, or NaN where it has none."""
        units, (lines, places) = self.part.units, self._lines(which, paths)
        values = np.empty((*paths.shape, units.num_responses))
        for step, is_start in enumerate(starts):
            past = np.full(past.shape, np.nan) if is_start else past
            values[:, step] = units.drawn(rng, lines.at(places[:, step]), past - units.centre[: units.num_terms])
            past = np.hstack([values[:, step], past[:, : -units.num_responses]])
        return units.recorded(values)

    def last_whole_stretch(self, values: Floats) -> int:
        """Return where a sequence's last `order` complete steps in a row begin, or 0. Nothing before them matters."""
        is_whole = np.convolve(~np.isnan(values).any(1), np.ones(self.order, int))[: len(values)] == self.order
        return int(np.flatnonzero(is_whole).max(initial=self.order - 1)) + 1 - self.order

    def last_lags(self, rng: np.random.Generator, which: Ints, paths: Ints, values: Floats) -> Floats:
        """Return the `past` of the step after one sequence."""
        tail = np.repeat(values[None], len(which), 0)
        tail[:, np.isnan(values)] = self.missing_cells(rng, which, paths, values, (len(values),))
        lags = tail[:, ::-1][:, : self.order].reshape(len(which), -1)
        return np.pad(lags, [(0, 0), (0, self.part.units.num_terms - lags.shape[1])], constant_values=np.nan)

    def missing_cells(
        self, rng: np.random.Generator, which: Ints, paths: Ints, values: Floats, lengths: tuple[int, ...]
    ) -> Floats:
        """Return (draw, cell), given the steps on both sides.

        Each step's standardised residual is linear in the cells. With noise added to those, least squares gives an
        exact draw (Papandreou and Yuille 2010).
        """
        units, is_missing = self.part.units, np.isnan(values)
        design, found = Lags(self.order, units.num_responses, lengths), np.empty((len(which), is_missing.sum()))
        cells = np.hstack(design.split(np.where(is_missing, np.cumsum(is_missing).reshape(values.shape) - 1, np.nan)))
        cells[is_first := design.ages(len(values)) < self.order, units.num_responses :] = np.nan
        steps = np.flatnonzero(~np.isnan(cells).all(1))
        responses, offsets = replace(units, design=design).offsets(np.where(is_missing, units.marginal.mean, values))
        for block in blocks(len(which), 8 * cells[steps].size * units.num_responses) if len(steps) else ():
            lines, places = self._lines(which[block], paths[block][:, steps])
            own = lines.at(places)
            for array, marginal in zip(own, (units.marginal.mean, 0.0, units.marginal.factor.T), strict=True):
                array[:, is_first[steps]] = marginal
            residuals = responses[steps] - own.means(np.nan_to_num(offsets[steps]))
            found[block] = _least_squares(rng, own, residuals, cells[steps], found.shape[1])
        return np.asarray(found + units.marginal.mean[np.nonzero(is_missing)[1]])

    def _lines(self, which: Ints, paths: Ints) -> tuple[Lines, Ints]:
        """Return the lines of the states that are visited, and each step's place among them.

        A state with few steps has its coefficients from the prior, under which a long stay can overflow. So if such a
        state is explosive, it takes the pooled coefficients, and keeps its own noise.
        """
        pairs, places = np.unique(which[:, None] * self.frames.shape[1] + paths, return_inverse=True)
        units, where = self.part.units, np.divmod(pairs, self.frames.shape[1])
        frames = self.frames[where].astype(float)
        thin = np.flatnonzero(self.sizes[where] < MIN_STEPS_FOR_A_TERM * (1 + units.num_terms))
        frames[thin[_explosive(units.lines(frames[thin]).slopes)], units.num_responses :] = 0
        return units.lines(frames), places.reshape(paths.shape)


def _explosive(slopes: Floats) -> Ints:
    """Return their places, by the eigenvalues of the companion matrices."""
    num_terms, num_columns = slopes.shape[1:]
    shift = np.broadcast_to(
        np.eye(num_terms, num_terms - num_columns), (len(slopes), num_terms, num_terms - num_columns)
    )
    return np.flatnonzero(np.abs(np.linalg.eigvals(np.dstack([slopes, shift]))).max(1, initial=0) >= 1)


def _least_squares(rng: np.random.Generator, lines: Lines, residuals: Floats, cells: Floats, num_cells: int) -> Floats:
    """`cells` numbers the missing ones among each step's values and lags. All draws make up one banded system."""
    roots, (step, slot) = np.linalg.inv(lines.colour), np.nonzero(~np.isnan(cells))
    effects = np.concatenate([roots, -lines.slopes @ roots], 2)[:, step, slot]
    equations = np.arange(residuals.size).reshape(residuals.shape)[:, step]
    unknowns = np.arange(len(roots))[:, None, None] * num_cells + cells[step, slot].astype(int)[:, None]
    places = equations.ravel(), np.broadcast_to(unknowns, effects.shape).ravel()
    matrix = scipy.sparse.csc_array((effects.ravel(), places), (residuals.size, len(roots) * num_cells))
    targets = rng.standard_normal(residuals.shape) - (residuals[..., None] * roots).sum(-2)
    solver = scipy.sparse.linalg.splu((matrix.T @ matrix).tocsc(), "NATURAL", diag_pivot_thresh=0)
    return np.asarray(solver.solve(matrix.T @ targets.ravel()).reshape(len(roots), num_cells))
