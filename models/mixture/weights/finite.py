"""Dirichlet weights on K components, where K is fixed or has a prior (Miller and Harrison 2018)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Floats, Key, Tensor
from npbayes.inference.hyperparameters import Values
from npbayes.models.mixture.weights.protocol import LogWeights, Weights, counts_of
from npbayes.priors import finite, partitions
from npbayes.priors.compiling import pytree
from npbayes.priors.dependent import hdp_weights
from npbayes.priors.latents import StandardisedGamma
from npbayes.priors.logspace import draw_categorical


@pytree
@dataclass(frozen=True)
class Dirichlet(Weights):
    """`log_prior` is that of K = 1, 2, and so on."""

    log_prior: Tensor

    def max_clusters(self, num_rows: int) -> int:
        return int(np.flatnonzero(np.isfinite(self.log_prior))[-1]) + 1

    def sample(self, values: Values, truncation: int) -> LogWeights:
        """The first K of these weights, divided by their sum, are Dirichlet too."""
        even = np.full(truncation, -np.log(truncation))
        log_weights = hdp_weights("weights", truncation * values["concentration"], even)
        return LogWeights(log_weights, log_weights)

    def log_marginal(self, log_weights: LogWeights, log_densities: Array) -> Array:
        return jax.nn.logsumexp(self._log_joints(log_weights.top, log_densities))

    def assign(
        self, key: Key, values: Values, log_weights: LogWeights, log_densities: Array, is_real: Array
    ) -> tuple[Array, partitions.Weights]:
        count_key, row_key = jax.random.split(key)
        count = 1 + draw_categorical(count_key, self._log_joints(log_weights.top, log_densities))
        first = first_weights(log_weights.top, count)
        labels = draw_categorical(row_key, first[:, None] + log_densities, axis=0)
        used = counts_of(labels, is_real, len(first)) > 0
        log_rest = jax.nn.logsumexp(jnp.where(used, -jnp.inf, first))
        weights = partitions.Weights(jnp.where(used, first, -jnp.inf), log_rest, jnp.zeros(()))
        return labels, self.partition_prior(values, True).with_count(weights, count)

    def sites_near(self, values: Values, sizes: Array) -> dict[str, Array]:
        concentration = values["concentration"]
        gammas = concentration * (concentration + sizes) / (concentration + sizes.sum() / jnp.sum(sizes > 0))
        return {"weights_gammas": StandardisedGamma(jnp.log(concentration)).standardise(jnp.log(gammas))}

    def partition_prior(self, values: Values, truncated: bool) -> finite.RandomCount:
        return finite.RandomCount(values["concentration"], jnp.asarray(self.log_prior))

    def openings(self, concentration: float, discount: float, num_rows: int) -> Floats:
        return finite.openings(concentration, np.asarray(self.log_prior, float).tobytes(), num_rows)

    def mean_field(self, values: Values, truncation: int) -> finite.OpenSlots:
        return finite.OpenSlots(values["concentration"], jnp.asarray(self.log_prior))

    def _log_joints(self, log_weights: Array, log_densities: Array) -> Array:
        """Return the log of p(K)·p(x | K) for every K."""
        totals = jax.lax.cumlogsumexp(log_weights[:, None] + log_densities)
        return jnp.sum(totals - jax.lax.cumlogsumexp(log_weights)[:, None], 1) + self.log_prior


def first_weights(log_weights: Array, count: Array) -> Array:
    """Return the first `count` log weights, scaled to sum to 1, and the others at next to nothing."""
    return jax.nn.log_softmax(jnp.where(jnp.arange(len(log_weights)) < count[..., None], log_weights, -1e30))
