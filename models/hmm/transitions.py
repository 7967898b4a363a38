"""What a path's transition counts say: its probability, the tables behind it, and the concentrations and rows.

Counts have a row for each slot, then one for the sequences' first states, which are drawn from β itself.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from npbayes.arrays import Floats, Numbers
from npbayes.inference.hyperparameters import Hyperparameters, Values
from npbayes.priors.compiling import jit
from npbayes.priors.logspace import draw_log_gamma_on_host

MIN_WEIGHT = 1e-200
_ROUNDS = 2


class Cells(NamedTuple):
    """The transitions that occur: how often, β at their destination, and whether they stay. Then each row's total."""

    times: Floats
    top: Floats
    stays: Numbers
    totals: Floats

    @classmethod
    def of(cls, counts: Floats, top: Floats) -> "Cells":
        source, destination = np.nonzero(counts[:-1])
        totals = counts[:-1].sum(1)
        return cls(counts[source, destination], top[destination], source == destination, totals[totals > 0])

    def padded(self) -> "Cells":
        """Return them at one of a few lengths, so that little is compiled."""
        size = 64
        while len(self.times) > size or len(self.totals) > size // 4:
            size *= 8
        grown = [np.zeros(size), np.ones(size), np.zeros(size), np.zeros(size // 4)]
        for array, values in zip(grown, self, strict=True):
            array[: len(values)] = values
        return Cells(*grown)

    def log_probability(
        self, concentration: Array, stickiness: Array, gammaln: Callable[..., Array] = special.gammaln
    ) -> Array:
        """Return that of the transitions, with the rows integrated out."""
        prior, total = concentration * self.top + stickiness * self.stays, concentration + stickiness
        return (gammaln(prior + self.times) - gammaln(prior)).sum() - (
            gammaln(total + self.totals) - gammaln(total)
        ).sum()


def log_path_probability(counts: Floats, top: Floats, values: Values) -> float:
    moves = Cells.of(counts, top).log_probability(values["concentration"], values["stickiness"])
    return float(moves + special.xlogy(counts[-1], top).sum())


def row_priors(top: Floats, values: Values) -> Floats:
    return np.asarray(values["concentration"] * top + values["stickiness"] * np.eye(len(top)))


def draw_tables(rng: np.random.Generator, counts: Floats, top: Floats, values: Values) -> Floats:
    """Count for each slot the transitions into it that asked β, and so inform it.

    A cell's r-th transition opens a table with odds α·β + κ·δ : r − 1. Only the share α·β of those asks β, and the
    rest are the stickiness's overrides.
    """
    source, destination = np.nonzero(counts[:-1])
    times = counts[source, destination].astype(np.intp)
    cells = np.repeat(np.arange(len(times)), times)
    earlier = np.arange(len(cells)) - (np.cumsum(times) - times)[cells]
    shared = values["concentration"] * top[destination]
    prior = shared + values["stickiness"] * (source == destination)
    asks = rng.random(len(cells)) * (prior[cells] + earlier) <= shared[cells]
    return np.asarray(np.bincount(destination[cells[asks]], minlength=len(top)) + counts[-1])


def expected_tables(counts: Floats, top: Floats, values: Values) -> Floats:
    """Return the mean of `draw_tables`, for counts that need not be whole."""
    prior = row_priors(top, values)
    asks = values["concentration"] * top * (special.digamma(prior + counts[:-1]) - special.digamma(prior))
    return np.asarray(asks.sum(0) + counts[-1])


def draw_infinite_top(rng: np.random.Generator, tables: Floats, concentration: float, min_weight: float) -> Floats:
    """Draw β of the occupied slots. The others get the heaviest new atoms, with all those above `min_weight`."""
    occupied, top = tables > 0, np.zeros(len(tables))
    *top[occupied], rest = _draw_dirichlet(rng, np.append(tables[occupied], concentration))
    fresh = [np.zeros(len(tables))]
    while rest > min_weight:
        left = rest * np.cumprod(rng.random(len(tables)) ** (1 / concentration))
        fresh.append(np.append(rest, left[:-1]) - left)
        rest = left[-1]
    top[~occupied] = np.sort(np.concatenate(fresh))[::-1][: np.count_nonzero(~occupied)]
    return np.maximum(top, MIN_WEIGHT)


def draw_truncated_top(rng: np.random.Generator, tables: Floats, concentration: float) -> Floats:
    later = tables.sum() - np.cumsum(tables)
    taken, left = _draw_dirichlet(rng, np.column_stack([1 + tables, concentration + later])[:-1]).T
    return np.asarray(np.maximum(np.append(taken, 1) * np.append(1, np.cumprod(left)), MIN_WEIGHT))


def draw_rows(rng: np.random.Generator, counts: Floats, top: Floats, values: Values) -> Floats:
    """Draw the transition matrix among some slots, whose rows fall short of 1 by the chance of all other states."""
    others = np.full(len(top), values["concentration"] * max(1 - top.sum(), MIN_WEIGHT))
    return _draw_dirichlet(rng, np.column_stack([row_priors(top, values) + counts, others]))[:, :-1]


def _draw_dirichlet(rng: np.random.Generator, shapes: Floats) -> Floats:
    log_gammas = draw_log_gamma_on_host(rng, shapes)
    gammas = np.exp(log_gammas - log_gammas.max(-1, keepdims=True))
    return np.asarray(gammas / gammas.sum(-1, keepdims=True))


@jit
def update_concentrations(
    key: Array | None, hyperparameters: Hyperparameters, position: Array, cells: Cells
) -> tuple[Array, dict[str, Array]]:
    """Move α and κ given β and the path. Given the tables too, κ would hardly move. With no key, seek their mode."""

    def move(position: Array, name: str, key: Array | None) -> Array:
        def log_likelihood(value: Array) -> Array:
            values = hyperparameters.values(position) | {name: value}
            return cells.log_probability(values["concentration"], values["stickiness"], jax.lax.lgamma)

        return hyperparameters.move_one(key, position, name, log_likelihood)

    def move_both(round_: Array, position: Array) -> Array:
        keys = [None, None] if key is None else list(jax.random.split(jax.random.fold_in(key, round_)))
        return move(move(position, "concentration", keys[0]), "stickiness", keys[1])

    position = jax.lax.fori_loop(0, _ROUNDS, move_both, jnp.asarray(position))
    return position, hyperparameters.values(position)
