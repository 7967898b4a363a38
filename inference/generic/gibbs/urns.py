"""A measure's labels with its weights integrated out: an urn, or with groups a Chinese restaurant franchise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from npbayes.inference.discrete.terms import Values
from npbayes.inference.generic.compiling import Traced, traced_once
from npbayes.inference.generic.gibbs.density import Point
from npbayes.inference.generic.gibbs.measures import Measure
from npbayes.inference.generic.gibbs.sources import Sources, sources_of
from npbayes.priors.dependent import log_sticky_parameters, share_gammas
from npbayes.priors.logspace import draw_log_gamma, log_multichoose, running_sum
from npbayes.priors.partitions import InfiniteSticks, TruncatedSticks
from npbayes.priors.roles import Weights, weights_of
from npbayes.priors.sticks import breaks_from_log_weights


class Seating(NamedTuple):
    """`top` counts the draws from the sticks. A franchise's groups have `customers`, and `tables` that make such draws.

    For each other step that stays in a sticky state, `stays` counts those that did so before it. The rest are −1.
    """

    top: Array
    customers: Array | float = 0.0
    tables: Array | float = 0.0
    stays: Array | float = 0.0


@dataclass(frozen=True)
class Urn:
    """Labels from `stick_breaking`. Those of an automatic `dirichlet_process` follow the infinite process, with the
    components as slots in no order, whose spare atoms are the auxiliary ones of Neal's (2000) algorithm 8."""

    measure: Measure
    sources: Sources

    @staticmethod
    def of(measure: Measure) -> "Urn | None":
        sources = sources_of(measure)
        return sources and (Franchise if sources.shares else Urn)(measure, sources)

    @property
    def is_infinite(self) -> bool:
        process = self.sources.sticks.process
        return bool(process and process.is_automatic and not self.sources.shares)

    @property
    def sites(self) -> list[str]:
        """The latent sites that are integrated out."""
        return [f"{self.sources.sticks.name}_breaks"]

    def seating(self, key: Array, point: Values) -> Seating:
        return Seating(self.counts(self.measure.labels(point))[0])

    def log_likelihood(self, point: Values, seating: Seating) -> Array:
        """Return that of the concentrations and the discount, which stands for the terms of `sites` and the label."""
        return self._sticks(point).log_likelihood(seating.top)

    def with_shared_weights(self, key: Array, point: Point, seating: Seating) -> Point:
        """Draw the weights that the labels' probabilities are conditioned on."""
        return point

    def with_weights(self, key: Array, point: Point) -> Point:
        """Draw the weights that are otherwise integrated out."""
        return self._with_breaks(key, point, self.counts(self.measure.labels(point))[0])

    def counts(self, labels: Array) -> Array:
        """Return the units by group and component."""
        return self.measure.counts(labels)[None]

    def log_terms(self, point: Values, labels: Array) -> Array:
        """Return terms that sum to the labels' log probability, up to a constant."""
        return self._sticks(point).log_terms(self.counts(labels)[0])

    def chances(self, point: Values, labels: Array) -> Array:
        """Return how likely a unit of a new group is to take each component, up to a factor."""
        return self._sticks(point).chances(self.counts(labels)[0])

    def with_new_labels(self, key: Array, point: Point) -> tuple[Point, Array]:
        """Draw each unit's label in turn, and count those that met a NaN density or had no possible one."""
        measure, places = self.measure, jnp.arange(self.measure.piece.size)
        table, labels = measure.table(point, places), measure.labels(point)
        faults = (jnp.isnan(table).any(0) | ~jnp.isfinite(table.max(0))).sum(dtype=jnp.int32)
        table = jnp.where(jnp.isfinite(table), table, -jnp.inf)
        chances_in = self._chances_in_groups(point)

        def draw(counts: Array, unit: tuple[Array, ...]) -> tuple[Array, Array]:
            odds, label, uniform, group, weight = unit
            others = counts[group if len(counts) > 1 else 0] - weight * (places == label)
            odds *= chances_in(others, group)
            totals = running_sum(odds)
            drawn = jnp.argmax((totals >= uniform * totals[-1]) & (odds > 0)).astype(label.dtype)
            label = jnp.where(totals[-1] > 0, drawn, label)
            row = others + weight * (places == label)
            return counts.at[group].set(row) if len(counts) > 1 else row[None], label

        odds, uniforms = jnp.exp(table - table.max(0)).T, 1 - jax.random.uniform(key, labels.shape)
        units = odds, labels, uniforms, jnp.asarray(self.sources.groups[0]), jnp.asarray(measure.counted, float)
        return measure.placed(point, labels=jax.lax.scan(draw, self.counts(labels), units)[1]), faults

    def _chances_in_groups(self, point: Values) -> Callable[[Array, Array], Array]:
        """Return a unit's chances of the components, as a function of its group's other counts and of that group."""
        sticks = self._sticks(point)
        return lambda counts, group: sticks.chances(counts)

    def _with_breaks(self, key: Array, point: Point, counts: Array) -> Point:
        return point | {self.sites[0]: breaks_from_log_weights(self._sticks(point).draw_all_weights(key, counts))}

    def _sticks(self, point: Values) -> InfiniteSticks | TruncatedSticks:
        own = self._weights(point)[0]
        kind = InfiniteSticks if self.is_infinite else TruncatedSticks
        return kind(jnp.asarray(own.concentration, float), jnp.asarray(own.discount, float))

    @cached_property
    def _weights(self) -> Traced[list[Weights]]:
        density, pieces = self.measure.density, [piece for piece in self.sources[:2] if piece]

        def weights(point: Values) -> list[Weights]:
            trace = density.trace(point)
            return [weights_of(trace[piece.name]) for piece in pieces]

        return traced_once(weights, density.example)


class Franchise(Urn):
    """Labels from shares around the sticks, by direct assignment (Teh, Jordan, Beal and Blei 2006).

    In a Markov chain a unit's group is the state before it (Fox, Sudderth, Jordan and Willsky 2011).
    """

    @property
    def sites(self) -> list[str]:
        assert self.sources.shares
        return [*super().sites, f"{self.sources.shares.name}_gammas"]

    def seating(self, key: Array, point: Values) -> Seating:
        counts, (sticks, shares) = self._all_counts(self.measure.labels(point)), self._weights(point)
        sizes, shape = counts[:-2].astype(int).ravel(), counts[:-2].shape
        seats = jnp.arange(len(self.measure.counted))
        cells = jnp.repeat(jnp.arange(len(sizes)), sizes, total_repeat_length=len(seats))
        earlier, log_own = seats - (jnp.cumsum(sizes) - sizes)[cells], self._log_parameters(point).ravel()[cells]
        log_shared = jnp.broadcast_to(jnp.log(jnp.asarray(shares.concentration))[..., None] + sticks.logs, shape)
        levels = jnp.log(jax.random.uniform(key, seats.shape)) + jnp.logaddexp(log_own, jnp.log(earlier))
        is_seated, may_stick = (
            seats < sizes.sum(),
            (cells // shape[1] == cells % shape[1]) & jnp.greater(shares.stickiness, 0),
        )
        is_table = is_seated & ((levels < log_shared.ravel()[cells]) | ((earlier == 0) & ~may_stick))
        tables = jnp.zeros(len(sizes)).at[cells].add(is_table).reshape(shape)
        stays = jnp.where(is_seated & may_stick & ~is_table, earlier, -1).astype(float)
        return Seating(tables.sum(0) + counts[-2], counts[:-2].sum(1), tables.sum(1), stays)

    def log_likelihood(self, point: Values, seating: Seating) -> Array:
        shares, (_, customers, tables, stays) = self._weights(point)[1], seating
        assert shares.concentration is not None
        total = jnp.add(shares.concentration, shares.stickiness)
        groups = tables * jnp.log(shares.concentration) - log_multichoose(total, customers)
        sticking = jnp.log(jnp.where(stays < 0, 1.0, stays + shares.stickiness))
        return super().log_likelihood(point, seating) + groups.sum() + sticking.sum()

    def with_shared_weights(self, key: Array, point: Point, seating: Seating) -> Point:
        return self._with_breaks(key, point, seating.top)

    def with_weights(self, key: Array, point: Point) -> Point:
        """The shares are gammas over their sum, which is independent of them and so follows its prior."""
        (key, total_key), log_prior = jax.random.split(key), self._log_parameters(point)
        log_shares = jax.nn.log_softmax(
            draw_log_gamma(key, jnp.exp(log_prior) + self.counts(self.measure.labels(point)))
        )
        log_gammas = log_shares + draw_log_gamma(total_key, jnp.exp(log_prior).sum(1, keepdims=True))
        return point | {self.sites[1]: share_gammas(log_prior).standardise(log_gammas)}

    def counts(self, labels: Array) -> Array:
        return self._all_counts(labels)[:-2]

    def log_terms(self, point: Values, labels: Array) -> Array:
        counts, prior = self._all_counts(labels), self._parameters(point)
        direct = jnp.where(counts[-2] > 0, counts[-2] * self._weights(point)[0].logs, 0.0)
        cells = jnp.where(counts[:-2] > 0, gammaln(prior + counts[:-2]) - gammaln(prior), 0.0)
        return jnp.concatenate([cells.ravel(), direct, -gammaln(prior.sum(1) + counts[:-2].sum(1))])

    def chances(self, point: Values, labels: Array) -> Array:
        return jnp.exp(self._weights(point)[0].logs)

    def _parameters(self, point: Values) -> Array:
        return jnp.exp(self._log_parameters(point))

    def _chances_in_groups(self, point: Values) -> Callable[[Array, Array], Array]:
        parameters = self._parameters(point)
        return lambda counts, group: counts + parameters[group]

    def _log_parameters(self, point: Values) -> Array:
        assert self.sources.shares
        sticks, shares = self._weights(point)
        assert shares.concentration is not None
        if self.sources.shares.role == "transitions":
            found = log_sticky_parameters(shares.concentration, sticks.logs, shares.stickiness)
        else:
            found = jnp.log(shares.concentration)[..., None] + sticks.logs
        return jnp.broadcast_to(share_gammas(found).log_shape, shares.logs.shape)

    def _all_counts(self, labels: Array) -> Array:
        measure, groups = self.measure, jnp.asarray(self.sources.groups)
        before = jnp.roll(labels.reshape(measure.label.shape), 1, 0).ravel() if measure.label.is_chain else 0
        num_groups, size = measure.density.example[self.sites[1]].shape
        counts = jnp.zeros((num_groups + 2, size))
        return counts.at[groups[before, jnp.arange(len(labels))], labels].add(measure.counted.astype(float))
