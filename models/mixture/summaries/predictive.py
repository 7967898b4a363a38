"""Densities, cluster probabilities and new rows from a mixture's draws, in blocks of bounded memory."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp, softmax

from npbayes.arrays import Bools, Floats, Ints, Key
from npbayes.inference.groups import pooled
from npbayes.inference.intervals import blocks, central_interval
from npbayes.models.mixture.draws import ATOM_PREFIX, atoms_of, log_shares
from npbayes.models.mixture.loops import cells
from npbayes.models.mixture.loops.shares import log_shares_on_host
from npbayes.models.mixture.summaries.responses import with_responses
from npbayes.models.mixture.tables.parts import (
    can_collapse,
    can_draw_on_host,
    gaussian_parts,
    input_places,
    interval_columns,
    spike_chances,
)
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Family
from npbayes.priors.components.units import Encoded, Units
from npbayes.priors.logspace import draw_categorical, new_key

T = TypeVar("T")

_MAX_TERMS_ON_THE_HOST = 2e8
_CELLS_AT_ONCE = 2**22
_DRAWS_AT_ONCE = 100
_MIN_ROWS = 128
_ROWS_AT_ONCE = 2048
_FARTHEST = 1e15  # its square still fits in float32


@dataclass(frozen=True)
class Predictive:
    """`draws` holds `weight`, `rest` and the atoms, with the draws of all chains on the first axis.

    If it has weights by group, `groups` may give each row's. A row with none, or with −1, is the first of a new group.
    """

    units: Units
    draws: dict[str, Floats]

    @property
    def num_draws(self) -> int:
        return len(self.draws["rest"])

    def thinned(self, which: Ints | slice) -> "Predictive":
        return Predictive(self.units, {name: values[which] for name, values in self.draws.items()})

    def log_densities(self, values: Floats, groups: Ints | None = None) -> Iterator[Floats]:
        """Yield each draw's log density of the rows, as blocks of rows with shape (draws, block)."""
        if self._suits_the_host(values):
            for terms, log_scales, log_jacobian in self._densities(values, groups, 0):
                yield (np.log(terms.sum(0)) + log_scales[0] + log_jacobian[:, None]).T.astype(self._dtype)
            return
        for rows, parts in self._map(_log_density, values, groups, self.draws):
            found = np.concatenate(parts)[: self.num_draws, : len(rows.log_jacobian)]
            yield found + rows.log_jacobian.astype(found.dtype)

    def shares(self, values: Floats) -> Iterator[Floats]:
        """Yield for each row the chance of each draw's atoms and, last, of its new cluster. They sum to 1 in all."""
        if self._suits_the_host(values):
            for terms, _, _ in self._densities(values, None, (0, 2)):
                yield from (terms / terms.sum((0, 2), keepdims=True)).transpose(1, 2, 0)
            return
        for rows, parts in self._map(_log_shares, values, None, self.draws, _MIN_ROWS):
            terms = np.concatenate(parts, dtype=float)[: self.num_draws, :, : len(rows.log_jacobian)]
            yield from np.moveaxis(softmax(terms[:, [*range(self.draws["weight"].shape[1]), -1]], (0, 1)), 2, 0)

    def log_density(self, values: Floats, groups: Ints | None = None) -> Floats:
        means = [logsumexp(block, 0).astype(float) for block in self.log_densities(values, groups)]
        return np.asarray(np.concatenate(means) - np.log(self.num_draws))

    def band(self, values: Floats, interval: float, groups: Ints | None = None) -> Floats:
        """Return three columns: the mean density of each row, and the ends of its central credible interval."""
        ends = central_interval(interval)
        densities = (np.exp(block, dtype=float) for block in self.log_densities(values, groups))
        return np.concatenate([np.column_stack([block.mean(0), *np.quantile(block, ends, 0)]) for block in densities])

    def probabilities(self, values: Floats, shares: Floats, groups: Ints | None = None) -> Floats:
        """Return each row's probability of each cluster, and last of a new one.

        `shares`, of shape (draws, atoms, clusters), says how each atom is divided among the clusters.
        """
        found = []
        if self._suits_the_host(values):
            for terms, _, _ in self._densities(values, groups, (0, 2)):
                total = np.column_stack([(terms[:-1] @ shares.transpose(1, 0, 2)).sum(0), terms[-1].sum(1)])
                found.append(total / total.sum(1, keepdims=True))
            return np.concatenate(found)
        for rows, parts in self._map(_shared_out, values, groups, self.draws | {"shares": shares}):
            log_scales, masses = (np.array(part, float) for part in zip(*parts, strict=True))
            total = (np.exp(log_scales - log_scales.max(0))[:, None] * masses).sum(0)[:, : len(rows.log_jacobian)]
            found.append((total / total.sum(0)).T)
        return np.concatenate(found)

    def assignments(self, rng: np.random.Generator, values: Floats, groups: Ints | None = None) -> Ints:
        """Draw rows' atoms in every draw, among those that are occupied there."""
        if self._suits_the_host(values):
            odds = (terms[:-1].cumsum(0) for terms, _, _ in self._densities(values, groups, 0, occupied=True))
            return np.hstack([(own < rng.random(own.shape[1:]) * own[-1]).sum(0, np.int16).T for own in odds])
        drawn = self._map(lambda *arguments: _assign(new_key(rng), *arguments), values, groups, self.draws)
        return np.hstack([np.concatenate(parts)[: self.num_draws, : len(rows.log_jacobian)] for rows, parts in drawn])

    def filled(self, rng: np.random.Generator, values: Floats, assignments: Ints) -> Iterator[Floats]:
        """Yield blocks of rows completed by draws, as (draws, block, columns), given their atoms in each draw."""
        if can_draw_on_host(self.units):
            atoms = {name: pooled(own) for name, own in atoms_of(self.draws).items()}
            labels = assignments + self.draws["weight"].shape[1] * np.arange(self.num_draws)[:, None]
            size = max(_CELLS_AT_ONCE // (self.num_draws * sum(own[0].size for own in atoms.values())), 8)
            for drawn in cells.filled(rng, self.units, atoms, values, labels, size):
                yield self.units.decode(pooled(drawn)).reshape(*drawn.shape[:2], -1)
            return
        for number, rows in enumerate(self._row_blocks(values, _MIN_ROWS)):
            own = assignments[:, number * _MIN_ROWS :][:, :_MIN_ROWS]
            at_once = _draws_at_once(len(own))
            own = np.pad(own, [(0, -len(own) % at_once), (0, _MIN_ROWS - own.shape[1])])
            pairs = zip(_draw_blocks(self.draws), own.reshape(-1, at_once, _MIN_ROWS), strict=True)
            with self._precision(rows.family):
                parts = [np.asarray(_fill(new_key(rng), rows.family, *pair, rows.x)) for pair in pairs]
            drawn = np.concatenate(parts)[: self.num_draws, : len(rows.log_jacobian)]
            yield self.units.decode(drawn.reshape(-1, drawn.shape[2])).reshape(*drawn.shape[:2], -1)

    def rows(
        self, rng: np.random.Generator, which: Ints, groups: Ints | None = None, inputs: Floats | None = None
    ) -> Floats:
        """Draw one new row from each of the draws that `which` lists, and from each of any `groups`."""
        chances = np.column_stack([self.draws["weight"], self.draws["rest"]])[..., None]
        if groups is not None:
            chances = np.dstack([np.hstack([self.draws["group_weight"], self.draws["group_rest"][:, None]]), chances])
        groups, chosen = np.zeros_like(which) if groups is None else groups, np.empty(len(which), np.intp)
        for block in blocks(len(which), chances.shape[1]):
            cumulative = np.cumsum(chances[which[block], :, groups[block]], 1, dtype=float)
            chosen[block] = (cumulative <= rng.random((len(cumulative), 1)) * cumulative[:, -1:]).sum(1)
        return self.rows_from(rng, which, np.where(chosen == chances.shape[1] - 1, -1, chosen), inputs)

    def rows_from(self, rng: np.random.Generator, which: Ints, chosen: Ints, inputs: Floats | None = None) -> Floats:
        """Draw a row from the `chosen` atom of each listed draw, or for −1 from a new cluster.

        Columns that are not modelled come from the rows of `inputs`, in turn.
        """
        atoms, family = atoms_of(self.draws), self.units.family
        width = max(2**20 // sum(values[0, 0].size for values in atoms.values()) // 16, 1)
        rows, on_host = np.empty((len(which), self.units.dimension)), can_draw_on_host(self.units)
        for start in range(0, len(which), width):
            size = min(width, len(which) - start)
            draw, atom = (np.resize(side[start : start + size], size if on_host else width) for side in (which, chosen))
            picked = {name: values[draw, np.maximum(atom, 0)] for name, values in atoms.items()}
            if on_host:
                drawn = cells.draw_rows(rng, self.units, picked, atom < 0)
            else:
                with self._precision(family):
                    drawn = np.asarray(_draw_rows(new_key(rng), family, picked, atom < 0))
            rows[start : start + size] = self.units.decode(drawn[:size])
        for place in input_places(self.units) if inputs is not None else ():
            rows[:, place] = np.resize(np.asarray(inputs)[:, place], len(rows))
        return with_responses(rng, self.units, self.draws, which, chosen, rows)

    def marginal(self, column: int) -> "Predictive":
        """Return the predictive of one Gaussian column without its point masses, in a new group if there are groups."""
        part = next(part for part in gaussian_parts(self.units) if column in part.places)
        occupied = self.draws["weight"] > 0
        own = {name: values[occupied] for name, values in part.atoms(atoms_of(self.draws)).items()}
        units, atoms = part.units.marginal(part.places.index(column), own)
        spread = {f"{ATOM_PREFIX}{name}": _scatter(values, occupied) for name, values in atoms.items()}
        weight, rest = self.draws["weight"], self.draws["rest"]
        if (chances := spike_chances(part, part.places.index(column), own)) is not None:
            weight, rest = weight * _scatter(chances[:, 0], occupied), rest / chances.shape[1]
        return Predictive(units, {"weight": weight, "rest": rest} | spread)

    def _suits_the_host(self, values: Floats) -> bool:
        """XLA is quicker for each term, and first takes seconds to compile."""
        is_small = len(values) * self.draws["weight"].size <= _MAX_TERMS_ON_THE_HOST
        return (is_small or bool(interval_columns(self.units))) and can_collapse(self.units)

    @property
    def _dtype(self) -> np.dtype[np.floating]:
        return np.dtype(np.float64) if jax.enable_x64.value else self.draws["rest"].dtype

    def _densities(
        self, values: Floats, groups: Ints | None, axis: int | tuple[int, int], occupied: bool = False
    ) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Yield weight × density as (atom, row, draw) over its largest along `axis`, its log, and the Jacobians."""

        family, x, log_jacobian = self.units.encode(values)
        encoded = Encoded(family, np.clip(x, -_FARTHEST, _FARTHEST), log_jacobian)
        for block, terms in log_shares_on_host(self.units, self.draws, encoded, groups):
            if occupied:
                terms[-1] = -np.inf
            terms -= (log_scales := terms.max(axis, keepdims=True))
            yield np.exp(terms, out=terms), log_scales, log_jacobian[block]

    def _precision(self, family: Family) -> AbstractContextManager[object]:
        is_wide = jax.enable_x64.value or family.needs_64_bits or self.draws["rest"].dtype == np.float64
        return cast(AbstractContextManager[object], jax.enable_x64(is_wide))

    def _map(
        self,
        function: Callable[..., T],
        values: Floats,
        groups: Ints | None,
        draws: dict[str, Floats],
        width: int | None = None,
    ) -> Iterator[tuple[Encoded, list[T]]]:
        """Yield each block of rows, with the function's results for each block of draws."""
        draw_blocks = list(_draw_blocks(draws))
        for number, rows in enumerate(self._row_blocks(values, width)):
            own = None if groups is None else np.resize(groups[number * len(rows.x) :][: len(rows.x)], len(rows.x))
            with self._precision(rows.family):
                draw_blocks = jax.device_put(draw_blocks)
                parts = [jax.device_get(function(rows.family, block, rows.x, own)) for block in draw_blocks]
            yield rows, parts

    def _row_blocks(self, values: Floats, width: int | None) -> Iterator[Encoded]:
        """Yield rows padded to one of a few lengths, so that little is compiled. The Jacobians are not padded."""
        family, x, log_jacobian = self.units.encode(values)
        width = width or next((width for width in (_MIN_ROWS, 512) if width >= len(x)), _ROWS_AT_ONCE)
        for start in range(0, len(x), width):
            block = np.resize(np.clip(x[start : start + width], -_FARTHEST, _FARTHEST), (width, x.shape[1]))
            yield Encoded(family, block, log_jacobian[start : start + width])


def _scatter(values: Floats, occupied: Bools) -> Floats:
    """Undo ``array[occupied]``, with zeros elsewhere."""
    array = np.zeros((*occupied.shape, *values.shape[1:]), values.dtype)
    array[occupied] = values
    return array


def _draws_at_once(num_draws: int) -> int:
    return _DRAWS_AT_ONCE if 2 * num_draws >= _DRAWS_AT_ONCE else num_draws


def _draw_blocks(draws: dict[str, Floats]) -> Iterator[dict[str, Floats]]:
    """Yield equal blocks, padded with atoms and draws of no weight."""
    at_once = _draws_at_once(len(draws["rest"]))
    for start in range(0, len(draws["rest"]), at_once):
        block = {name: values[start : start + at_once] for name, values in draws.items()}
        draws_short, atoms_short = at_once - len(block["rest"]), -block["weight"].shape[1] % 8
        for name, values in block.items():
            padding = [(0, draws_short), (0, atoms_short * (name != "group_rest"))] + [(0, 0)] * values.ndim
            block[name] = np.pad(values, padding[: values.ndim])
        yield block


@jit
def _log_density(family: Family, draws: dict[str, Array], x: Array, groups: Array | None) -> Array:
    return jnp.asarray(jax.lax.map(lambda draw: jax.nn.logsumexp(log_shares(family, draw, x, groups), 0), draws))


@jit
def _log_shares(family: Family, draws: dict[str, Array], x: Array, groups: Array | None) -> Array:
    return jnp.asarray(jax.lax.map(lambda draw: log_shares(family, draw, x, groups), draws))


@jit
def _shared_out(family: Family, draws: dict[str, Array], x: Array, groups: Array | None) -> tuple[Array, Array]:
    """Sum weight × density over draws by cluster. Returns each row's log scale, and the sums divided by the scale."""

    def add(carry: tuple[Array, Array], draw: dict[str, Array]) -> tuple[tuple[Array, Array], None]:
        terms = log_shares(family, draw, x, groups)
        log_scale = jnp.maximum(carry[0], terms.max(0))
        masses = jnp.exp(terms - log_scale)
        by_cluster = jnp.concatenate([draw["shares"].T @ masses[:-1], masses[-1:]])
        return (log_scale, carry[1] * jnp.exp(carry[0] - log_scale) + by_cluster), None

    start = jnp.full(len(x), np.finfo(x.dtype).min), jnp.zeros((draws["shares"].shape[-1] + 1, len(x)))
    return jax.lax.scan(add, start, draws)[0]


@jit
def _assign(key: Key, family: Family, draws: dict[str, Array], x: Array, groups: Array | None) -> Array:
    def assign(pair: tuple[Array, dict[str, Array]]) -> Array:
        return draw_categorical(pair[0], log_shares(family, pair[1], x, groups)[:-1], axis=0).astype(jnp.int16)

    return jnp.asarray(jax.lax.map(assign, (jax.random.split(key, len(draws["rest"])), draws)))


@jit
def _fill(key: Key, family: Family, draws: dict[str, Array], labels: Array, x: Array) -> Array:
    def fill(each: tuple[Array, dict[str, Array], Array]) -> Array:
        return family.fill(each[0], {name: values[each[2]] for name, values in each[1].items()}, x)

    return jnp.asarray(jax.lax.map(fill, (jax.random.split(key, len(draws["rest"])), atoms_of(draws), labels)))


@jit
def _draw_rows(key: Key, family: Family, atoms: dict[str, Array], new: Array) -> Array:
    return family.draw_rows(key, atoms, new)
