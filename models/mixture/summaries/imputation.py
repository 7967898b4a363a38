"""A mixture's missing cells: draws of them, given each draw's assignment of their rows, and summaries of those."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.intervals import central_interval
from npbayes.inference.pooling import draws_for_tables
from npbayes.models.mixture.summaries.predictive import Predictive
from npbayes.models.mixture.summaries.responses import with_responses
from npbayes.models.mixture.tables.parts import censored_pairs, gaussian_places, input_places
from npbayes.priors.components.units import Units

_SMALL_SHARE = 0.1
_MIN_SHARE_OF_DRAWS = 0.25


def unknown_cells(units: Units, values: Floats) -> Bools:
    """Mark the missing cells, and both bounds of each censored value that is not exact."""
    unknown = np.isnan(values)
    unknown[:, input_places(units)] = False  # nothing models them
    for lower, upper in censored_pairs(units):
        unknown[:, lower] = unknown[:, upper] = values[:, lower] != values[:, upper]
    return unknown


def uninformed_atoms(units: Units, values: Floats, assignments: Ints, num_atoms: int) -> Bools:
    """Mark the small clusters that have no observed cell in some Gaussian column, as (draw, atom).

    They would fill that column from the base measure, which is made to be far wider than the data. In a completed
    table, one such value ruins a regression. `assignments` has the atoms of the rows of `values`, as (draw, row).
    """
    missing, found = np.isnan(values[:, gaussian_places(units)]), np.zeros((len(assignments), num_atoms), bool)
    for marks, atoms in zip(found, assignments, strict=True):
        sizes = np.bincount(atoms)
        for atom in np.flatnonzero((sizes > 0) & (sizes < _SMALL_SHARE * len(atoms))):
            marks[atom] = missing[atoms == atom].all(0).any()
    return found


def informed_draws(rng: np.random.Generator, units: Units, values: Floats, paths: Ints, num_tables: int) -> Ints:
    """Return a path for each completed table, among those with no uninformed state, or the quarter with the fewest."""
    counts = uninformed_atoms(units, values, paths, int(paths.max()) + 1).sum(1)
    allowed = np.flatnonzero(counts <= np.quantile(counts, _MIN_SHARE_OF_DRAWS, method="higher"))
    return allowed[draws_for_tables(rng, len(allowed), num_tables)]


@dataclass(frozen=True)
class Imputation:
    """`rows` are those of `values` that are incomplete. `assignments` has their atoms in each draw of `predictive`."""

    predictive: Predictive
    values: Floats
    rows: Ints
    assignments: Ints

    def completed(self, rng: np.random.Generator) -> Floats:
        """Return a whole table for each draw."""
        tables = np.repeat(self.values[None], self.predictive.num_draws, 0)
        for rows, draws in self._blocks(rng):
            tables[:, rows] = draws
        return tables

    def avoiding(self, rng: np.random.Generator, atoms: Bools, groups: Ints | None) -> "Imputation":
        """Assign the rows of the marked `atoms` again, among each draw's others. `groups` are those of the `rows`."""
        draws = dict(self.predictive.draws)
        atoms = atoms & (draws["weight"] * ~atoms).any(1, keepdims=True)
        if not (is_moved := np.take_along_axis(atoms, self.assignments, 1)).any():
            return self
        for name in {"weight", "group_weight"} & set(draws):
            draws[name] = np.where(np.expand_dims(atoms, (*range(2, draws[name].ndim),)), 0, draws[name])
        others = replace(self.predictive, draws=draws).assignments(rng, self.values[self.rows], groups)
        return replace(self, assignments=np.where(is_moved, others, self.assignments))

    def summaries(self, rng: np.random.Generator, interval: float | None, labelled: list[int]) -> Floats:
        """Return the table of means, then those of any interval's ends. A column of labels gets its mode, and NaN."""
        ends = [] if interval is None else central_interval(interval)
        tables = np.repeat(self.values[None], 1 + len(ends), 0)
        for rows, draws in self._blocks(rng):
            found = np.array([draws.mean(0), *(np.quantile(draws, end, 0, method="inverted_cdf") for end in ends)])
            for column in labelled:
                found[:, :, column] = np.nan
                found[0, :, column] = [np.bincount(codes).argmax() for codes in draws[..., column].T.astype(int)]
            tables[:, rows] = np.where(
                unknown_cells(self.predictive.units, self.values[rows]), found, self.values[rows]
            )
        return tables

    def _blocks(self, rng: np.random.Generator) -> Iterator[tuple[Ints, Floats]]:
        start = 0
        for draws in self.predictive.filled(rng, self.values[self.rows], self.assignments) if len(self.rows) else ():
            rows = self.rows[start : (start := start + draws.shape[1])]
            given = self.values[rows]
            for lower, upper in censored_pairs(self.predictive.units):  # a reflected draw may have left its bounds
                draws[..., lower] = draws[..., upper] = np.fmin(
                    np.fmax(draws[..., lower], given[:, lower]), given[:, upper]
                )
            units, draws = self.predictive.units, np.where(unknown_cells(self.predictive.units, given), draws, given)
            which, chosen = np.arange(len(draws))[:, None], self.assignments[:, start - len(rows) : start]
            yield rows, with_responses(rng, units, self.predictive.draws, which, chosen, draws)
