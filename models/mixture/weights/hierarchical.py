"""The hierarchical process's weights, for NUTS and SVI, and the draw of the groups' weights that all engines share."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from jax.scipy.special import digamma, gammaln, xlogy

from npbayes.arrays import Key
from npbayes.inference.hyperparameters import Values
from npbayes.models.mixture.tables.membership import sizes_by_group
from npbayes.models.mixture.weights.sticks import Sticks
from npbayes.priors.compiling import pytree
from npbayes.priors.components.family import Statistics
from npbayes.priors.dependent import hdp_weights
from npbayes.priors.latents import StandardisedGamma
from npbayes.priors.logspace import draw_categorical, draw_log_dirichlet, log_multichoose
from npbayes.priors.partitions import TruncatedSticks, Weights
from npbayes.priors.sticks import BetaBreak, log_weights_from_breaks, stick_breaking

_ROUNDS = 5
_MIN_PARAMETER = 1e-10


@pytree
@dataclass(frozen=True)
class Hierarchical(Sticks):
    """Its `law` is that of the top level, whose customers are the groups' tables."""

    num_groups: int = field(metadata={"static": True})

    def law(self, values: Values, truncated: bool) -> Any:
        return super().law({"concentration": values["top_concentration"], "discount": jnp.zeros(())}, truncated)

    def sample(self, values: Values, level: int) -> tuple[Array, Array]:
        log_top = stick_breaking("weights", values["top_concentration"], level)
        with numpyro.plate("group", self.num_groups):
            return log_top, hdp_weights("group_weights", values["concentration"], log_top)

    def log_marginal(self, log_weights: Any, log_densities: Array, x: Array) -> Array:
        return jax.nn.logsumexp(self.by_row(log_weights[1].T, x) + log_densities, 0).sum()

    def assign(self, key: Key, values: Values, log_weights: Any, log_densities: Array, x: Array) -> tuple[Array, Any]:
        log_top, by_group = log_weights[0], jnp.exp(log_weights[1].T)
        labels = draw_categorical(key, self.by_row(log_weights[1].T, x) + log_densities, axis=0)
        counts = jnp.bincount(labels, length=len(log_top))
        extras = {"group_weight": by_group * (counts[:, None] > 0), "group_rest": (counts == 0) @ by_group}
        return labels, self.law(values, True).split_weights(log_top, counts)._replace(extras=extras)

    def sites_near(self, values: Values, statistics: Statistics) -> dict[str, Array]:
        sizes, alpha = sizes_by_group(statistics), values["concentration"]
        breaks = self.law(values, True).typical_breaks(jnp.sum(jnp.log1p(sizes), 1))
        log_parameters = jnp.log(alpha) + log_weights_from_breaks(*BetaBreak(1.0, 1.0).log_shares(breaks))
        log_gammas = jnp.log(alpha * (jnp.exp(log_parameters) + sizes.T) / (alpha + sizes.sum(0)[:, None]))
        gammas = jnp.where(sizes.T > 0, StandardisedGamma(log_parameters).standardise(log_gammas), 0)
        return {"weights_breaks": breaks, "group_weights_gammas": gammas}

    def variational_law(self, values: Values, level: int) -> "ExpectedTables":
        return ExpectedTables(values["concentration"], self.law(values, True), level)

    def sizes(self, statistics: Statistics, level: int) -> Any:
        return sizes_by_group(statistics) * (statistics.count[:, None] > 0)

    def sizes_of(self, weights: Array, x: Array, level: int) -> Array:
        return jax.ops.segment_sum(weights.T, x[:, -1].astype(int), self.num_groups).T

    def by_row(self, log_weights: Array, x: Array) -> Array:
        return log_weights[:, x[:, -1].astype(int)]


class ExpectedTables(NamedTuple):
    """The variational law of `sizes`, as (slot, group). The tables that serve each slot are at their expected number.

    The groups' weights are integrated out at a typical β. β's own term is then exchanged for that of the tables under
    the top level's sticks, which integrates β out too.
    """

    concentration: Array
    top: TruncatedSticks
    level: int

    def log_likelihood(self, sizes: Array) -> Array:
        shares, tables = self._settled(sizes)
        seating = (
            log_multichoose(self._parameters(shares), sizes).sum()
            - log_multichoose(self.concentration, sizes.sum(0)).sum()
        )
        return seating - xlogy(tables, shares).sum() + self.top.log_terms(self._padded(tables)).sum()

    def log_terms(self, sizes: Array) -> Array:
        return (self.log_likelihood(sizes) + gammaln(sizes + 1).sum() - gammaln(sizes.sum(0) + 1).sum())[None]

    def expected_log_weights(self, sizes: Array) -> Any:
        """Return them up to a constant for each group."""
        return digamma(self._parameters(self._settled(sizes)[0]) + sizes)

    def draw_weights(self, key: Key, sizes: Array) -> Weights:
        top_key, group_key = jax.random.split(key)
        top = self.top.draw_weights(top_key, self._padded(self._settled(sizes)[1]))
        return with_group_weights(group_key, self.concentration, top, sizes)

    def _settled(self, sizes: Array) -> tuple[Array, Array]:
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
        return jnp.pad(tables, (0, self.level - len(tables)))


def with_group_weights(key: Key, concentration: Array, top: Weights, sizes: Array) -> Weights:
    """Draw each group's weights of the occupied slots, and of all other atoms together."""
    shares = jnp.exp(jnp.append(top.log_occupied[: len(sizes)], top.log_rest))
    drawn = jnp.exp(draw_log_dirichlet(key, concentration * shares + jnp.pad(sizes, [(0, 1), (0, 0)]).T)).T
    return top._replace(extras={"group_weight": drawn[:-1], "group_rest": drawn[-1]})
