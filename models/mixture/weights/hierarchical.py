"""The hierarchical Dirichlet process's weights, by direct assignment (Teh, Jordan, Beal and Blei 2006)."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from jax.scipy.special import digamma, gammaln, xlogy

from npbayes.arrays import Key
from npbayes.inference.hyperparameters import Values
from npbayes.models.mixture.weights.protocol import LogWeights, counts_of
from npbayes.models.mixture.weights.sticks import PitmanYor
from npbayes.priors import partitions
from npbayes.priors.compiling import pytree
from npbayes.priors.dependent import hdp_weights
from npbayes.priors.latents import StandardisedGamma
from npbayes.priors.logspace import draw_log_dirichlet, log_multichoose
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
        self, key: Key, values: Values, log_weights: LogWeights, log_densities: Array, is_real: Array
    ) -> tuple[Array, partitions.Weights]:
        labels, top = super().assign(key, values, log_weights, log_densities, is_real)
        counts, by_group = counts_of(labels, is_real, len(log_densities)), jnp.exp(log_weights.local)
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
