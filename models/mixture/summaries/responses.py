"""The responses of `Regression` components: draws of them, their distribution given inputs, and those set aside."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtr

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.diagnostics import Check
from npbayes.inference.display import some
from npbayes.models.mixture.draws import ATOM_PREFIX
from npbayes.models.mixture.tables.parts import LinearPart, input_places, linear_parts, response_places
from npbayes.priors.components.choosing import is_piled
from npbayes.priors.components.designs import Inputs
from npbayes.priors.components.units import Units

_LAST_DIGITS = 1e-9
_NOTABLE_PILE = 0.02


def regressions(units: Units) -> list[LinearPart]:
    return [part for part in linear_parts(units) if isinstance(part.units.design, Inputs)]


def with_responses(
    rng: np.random.Generator, units: Units, draws: Mapping[str, Floats], which: Ints, chosen: Ints, rows: Floats
) -> Floats:
    """Draw the missing responses of `rows` in place, from each listed draw's `chosen` atom, or for −1 a new one."""
    for part in regressions(units):
        is_missing = np.isnan(rows[..., part.places[0]])
        draw, atom = (np.broadcast_to(each, is_missing.shape)[is_missing] for each in (which, chosen))
        frames = draws[f"{ATOM_PREFIX}{part.name}"][draw, atom].astype(float)
        frames[atom < 0] = part.units.prior_frames(rng, int(np.sum(atom < 0)))
        offsets = part.units.offsets(rows[is_missing][:, part.places])[1]
        drawn = part.units.drawn(rng, part.units.lines(frames), offsets)
        rows[is_missing, part.places[0]] = part.units.recorded(drawn)[:, 0]
    return rows


def resampled_inputs(rng: np.random.Generator, units: Units, values: Floats, size: int) -> Floats | None:
    """Return rows of the table that have all their inputs, if the model takes any as given."""
    if not (places := input_places(units)):
        return None
    return np.asarray(values[rng.choice(np.flatnonzero(~np.isnan(values[:, places]).any(1)), size)])


class Mixed(NamedTuple):
    """One row's response in each draw: a normal for each atom, and last a Student for a new cluster."""

    weights: Floats
    centres: Floats
    scales: Floats
    freedom: float

    def means(self) -> Floats:
        return np.asarray(np.sum(self.weights * self.centres, 1))

    def below(self, value: float) -> Floats:
        standard = (value - self.centres) / self.scales
        chances = np.column_stack([ndtr(standard[:, :-1]), stdtr(self.freedom, standard[:, -1])])
        return np.asarray(np.sum(self.weights * chances, 1))


def distributions(
    part: LinearPart, frames: Floats, occupied: Bools, values: Floats, shares: Iterator[Floats]
) -> Iterator[Mixed]:
    """Yield one for each row, whose `shares` are (draw, atom) with a new cluster last."""
    units, lines = part.units, part.units.lines(frames[occupied].astype(float))
    offsets = units.offsets(values[:, part.places])[1]
    at_zero = units.whiten(np.zeros((len(values), 1)), offsets)
    pooled, stretches = -at_zero[:, 0] * units.factor.item(), 1 + np.square(at_zero[:, 1:]).sum(1)
    is_line = np.column_stack([occupied, np.zeros(len(occupied), bool)])
    for row, centre, stretch, weights in zip(offsets, pooled, stretches, shares, strict=True):
        centres = np.full(is_line.shape, centre)
        scales = np.full(is_line.shape, units.factor.item() * np.sqrt(stretch / units.degrees_of_freedom))
        centres[is_line], scales[is_line] = lines.means(row)[:, 0], lines.sd[:, 0]
        yield Mixed(weights, centres, scales, units.degrees_of_freedom)


def without_ties(units: Units, log_likelihoods: Floats) -> Floats:
    """Rows that are set aside have one term in all draws, which ArviZ takes for an infinite Pareto k.

    So they get noise in their last digits.
    """
    if linear_parts(units):
        is_fixed = np.ptp(log_likelihoods, axis=(0, 1)) < _LAST_DIGITS
        log_likelihoods[..., is_fixed] += _LAST_DIGITS * np.random.default_rng(0).random(
            (*log_likelihoods.shape[:2], 1)
        )
    return log_likelihoods


def check_lines(units: Units, values: Floats, columns: pd.Index, unit: str = "row") -> Iterator[Check]:
    yield from _check_set_aside(units, values, columns, unit)
    for place in response_places(units):
        seen = values[~np.isnan(values[:, place]), place]
        if (piled := is_piled(seen)).mean() >= _NOTABLE_PILE:
            places = ", ".join(f"{at:g}" for at in np.unique(seen[piled])[:3])
            found = f"{piled.mean():.0%} of column {columns[place]!r} is piled at {places}"
            yield Check("piles", "notice", f"{found}, so those {unit}s may get flat lines of their own.")


def _check_set_aside(units: Units, values: Floats, columns: pd.Index, unit: str) -> Iterator[Check]:
    """Give notice of observed responses that the lines are not fitted to. The first steps of sequences are expected."""
    for part in linear_parts(units):
        own, design = values[:, part.places], part.units.design
        is_lost = ~part.units.counts(own) & ~np.isnan(own[:, : design.num_responses]).all(1)
        if isinstance(design, Inputs):
            cause = f"a value of {columns[part.places[0]]!r} but not all its inputs"
        else:
            is_lost &= design.ages(len(own)) >= design.order
            cause = "some cell missing, or one among its lags"
            if num_short := sum(length <= design.order for length in design.lengths or ()):
                text = f"{some(num_short, 'sequence')} of no more than order={design.order} steps"
                yield Check("order", "notice", f"the autoregression learns nothing from {text}.")
        if is_lost.any():
            text = f"{some(int(is_lost.sum()), unit)} ({is_lost.mean():.1%}) with {cause}"
            yield Check("missing", "notice", f"the coefficients are fitted without {text}.")
