"""The hierarchical Dirichlet process's weights, by direct assignment (Teh, Jordan, Beal and Blei 2006)."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from jax.scipy.special import betaln, digamma, gammaln, xlogy

from npbayes.arrays import Key
from npbayes.inference.hyperparameters import Values
from npbayes.models.mixture.weights.protocol import LogWeights, Split
from npbayes.models.mixture.weights.sticks import PitmanYor
from npbayes.priors import partitions
from npbayes.priors.compiling import pytree
from npbayes.priors.dependent import hdp_weights
from npbayes.priors.latents import StandardisedGamma
from npbayes.priors.logspace import draw_log_dirichlet, draw_log_gamma, log_multichoose
from npbayes.priors.partitions import TruncatedSticks
from npbayes.priors.sticks import BetaBreak, log_weights_from_breaks, stick_breaking

_ROUNDS = 5
_MIN_PARAMETER = 1e-10


@pytree
@dataclass(frozen=True)
class Hierarchical(PitmanYor):
    """The top level's weights β are a Dirichlet process's. Each group's are Dirichlet(α·β). Sizes are (slot, group)."""

    num_groups: int = field(metadata={"static": True})
    groups: Array

    def of_rows(self, rows: Array | slice) -> Self:
        return replace(self, groups=self.groups[rows])

    def by_row(self, local: Array) -> Array:
        return local[:, self.groups]

    def sample(self, values: Values, truncation: int) -> LogWeights:
        log_top = stick_breaking("weights", values["top_concentration"], truncation)
        with numpyro.plate("group", self.num_groups):
            return LogWeights(log_top, hdp_weights("group_weights", values["concentration"], log_top).T)

    def assign(
        self, key: Key, values: Values, log_weights: LogWeights, log_densities: Array
    ) -> tuple[Array, partitions.Weights]:
        labels, top = super().assign(key, values, log_weights, log_densities)
        counts, by_group = jnp.bincount(labels, length=len(log_densities)), jnp.exp(log_weights.local)
        extras = {"group_weight": by_group * (counts[:, None] > 0), "group_rest": (counts == 0) @ by_group}
        return labels, top._replace(extras=extras)

    def sites_near(self, values: Values, sizes: Array) -> dict[str, Array]:
        alpha, breaks = values["concentration"], self._truncated(values).typical_breaks(jnp.sum(jnp.log1p(sizes), 1))
        log_parameters = jnp.log(alpha) + log_weights_from_breaks(*BetaBreak(1.0, 1.0).log_shares(breaks))
        log_gammas = jnp.log(alpha * (jnp.exp(log_parameters) + sizes.T) / (alpha + sizes.sum(0)[:, None]))
        gammas = jnp.where(sizes.T > 0, StandardisedGamma(log_parameters).standardise(log_gammas), 0)
        return {"weights_breaks": breaks, "group_weights_gammas": gammas}

    def label_sizes(self, labels: Array, counts: Array) -> Array:
        return jnp.zeros((len(counts), self.num_groups)).at[labels, self.groups].add(1)

    def draw_customers(self, key: Key, values: Values, sizes: Array, log_top: Array | None) -> Array:
        """Count the tables that serve each slot. The r-th row of a group in a slot opens one with odds α·β : r − 1."""
        assert log_top is not None
        # Only the counts matter, so the rows may be taken as if they were sorted by slot and group.
        flat, num_rows = sizes.astype(int).ravel(), len(self.groups)
        starts = jnp.cumsum(flat) - flat
        cells = jnp.cumsum(jnp.zeros(num_rows, int).at[starts].add(1, mode="drop")) - 1
        slots, earlier = cells // self.num_groups, jnp.arange(num_rows) - starts[cells]
        odds = values["concentration"] * jnp.exp(log_top)[slots]
        opens = jax.random.uniform(key, odds.shape) * (odds + earlier) <= odds
        return jax.ops.segment_sum(opens.astype(float), slots, len(sizes))

    def log_seating(self, values: Values, sizes: Array, customers: Array) -> Array:
        alpha = values["concentration"]
        return customers.sum() * jnp.log(alpha) - log_multichoose(alpha, sizes.sum(0)).sum()

    def draw_local(self, key: Key, values: Values, sizes: Array, log_top: Array) -> Array:
        return draw_log_gamma(key, jnp.maximum(values["concentration"] * jnp.exp(log_top[:, None]) + sizes, 1e-30))

    def with_groups(self, key: Key, values: Values, sizes: Array, top: partitions.Weights) -> partitions.Weights:
        return _with_group_weights(key, values["concentration"], top, sizes)

    def split_odds(
        self, key: Key, values: Values, truncated: bool, split: Split, log_top: Array | None
    ) -> tuple[Array, Array]:
        """A split also divides its cluster's β, in a proportion u. The top level favours it by γ / (u·(1 − u))."""
        assert log_top is not None
        assert split.sides is not None
        alpha, sizes, log_pair = values["concentration"], self.group_sizes(split.sides), log_top[split.slots]
        log_whole = jnp.where(split.splitting, log_pair[0], jax.nn.logsumexp(log_pair))
        guesses = alpha * jnp.exp(log_whole) * sizes.sum(1, keepdims=True) / sizes.sum() + 1e-10
        tables = jnp.sum(jnp.where(sizes > 0, 1 + guesses * jnp.log1p((sizes - 1) / (guesses + 0.5)), 0), 1)
        log_shares = jnp.where(split.splitting, draw_log_dirichlet(key, tables), log_pair - log_whole)
        apart = _log_seatings(alpha, log_whole + log_shares[:, None], sizes)
        log_odds = jnp.log(values["top_concentration"]) - tables @ log_shares + betaln(*tables)
        log_odds += apart - _log_seatings(alpha, log_whole, sizes.sum(0))
        return log_odds, log_top.at[split.slots].set(log_whole + jnp.where(split.splitting, log_shares, 0))

    def mean_field(self, values: Values, truncation: int) -> "ExpectedTables":
        return ExpectedTables(values["concentration"], self._truncated(values), truncation)

    def group_sizes(self, memberships: Array) -> Array:
        return jax.ops.segment_sum(memberships.T.astype(float), self.groups, self.num_groups).T

    def sizes(self, counts: Array, group_sizes: Array | None, truncation: int) -> Array:
        assert group_sizes is not None
        return group_sizes * (counts[:, None] > 0)

    def _parameters(self, values: Values) -> tuple[Array, Array]:
        return values["top_concentration"], jnp.zeros(())


class ExpectedTables(NamedTuple):
    """The mean-field terms for `sizes`, as (slot, group). The tables that serve each slot are at their expected number.

    The groups' weights are integrated out at a typical β. β's own term is then exchanged for that of the tables under
    the top level's sticks, which integrates β out too.
    """

    concentration: Array
    top: TruncatedSticks
    truncation: int

    def log_likelihood(self, sizes: Array) -> Array:
        shares, tables = self._fixed_point(sizes)
        seating = (
            log_multichoose(self._parameters(shares), sizes).sum()
            - log_multichoose(self.concentration, sizes.sum(0)).sum()
        )
        return seating - xlogy(tables, shares).sum() + self.top.log_terms(self._padded(tables)).sum()

    def log_terms(self, sizes: Array) -> Array:
        return (self.log_likelihood(sizes) + gammaln(sizes + 1).sum() - gammaln(sizes.sum(0) + 1).sum())[None]

    def expected_log_weights(self, sizes: Array) -> Array:
        """Return them up to a constant for each group."""
        return digamma(self._parameters(self._fixed_point(sizes)[0]) + sizes)

    def draw_weights(self, key: Key, sizes: Array) -> partitions.Weights:
        top_key, group_key = jax.random.split(key)
        top = self.top.draw_weights(top_key, self._padded(self._fixed_point(sizes)[1]))
        return _with_group_weights(group_key, self.concentration, top, sizes)

    def _fixed_point(self, sizes: Array) -> tuple[Array, Array]:
        def shares_of(tables: Array) -> Array:
            return tables / (tables.sum() + self.top.concentration)

        def expected(_: Array, tables: Array) -> Array:
            parameters = self._parameters(shares_of(tables))
            return jnp.sum(jnp.where(sizes > 0, parameters * (digamma(parameters + sizes) - digamma(parameters)), 0), 1)

        tables = jnp.maximum(jax.lax.fori_loop(0, _ROUNDS, expected, jnp.log1p(sizes).sum(1)), 0)
        return shares_of(tables), tables

    def _parameters(self, shares: Array) -> Array:
        return jnp.maximum(self.concentration * shares, _MIN_PARAMETER)[:, None]

    def _padded(self, tables: Array) -> Array:
        return jnp.pad(tables, (0, self.truncation - len(tables)))


def _with_group_weights(key: Key, concentration: Array, top: partitions.Weights, sizes: Array) -> partitions.Weights:
    """Draw each group's weights of the occupied slots, and of all other atoms together."""
    shares = jnp.exp(jnp.append(top.log_occupied[: len(sizes)], top.log_rest))
    drawn = jnp.exp(draw_log_dirichlet(key, concentration * shares + jnp.pad(sizes, [(0, 1), (0, 0)]).T)).T
    return top._replace(extras={"group_weight": drawn[:-1], "group_rest": drawn[-1]})


def _log_seatings(concentration: Array, log_top: Array, sizes: Array) -> Array:
    """Return the sum of log Γ(α·β + n) / Γ(α·β)."""
    return jnp.sum(log_multichoose(jnp.maximum(concentration * jnp.exp(log_top), 1e-30), sizes) + gammaln(sizes + 1))
