"""The priors on a mixture's weights, as the three engines use them. `values` are the hyperparameters."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from npbayes.arrays import Key
from npbayes.inference.hyperparameters import Values
from npbayes.priors import finite
from npbayes.priors.compiling import pytree
from npbayes.priors.components.family import Statistics
from npbayes.priors.dependent import hdp_weights
from npbayes.priors.latents import StandardisedGamma
from npbayes.priors.logspace import draw_categorical
from npbayes.priors.partitions import InfiniteSticks, TruncatedSticks, Weights
from npbayes.priors.sticks import stick_breaking


@pytree
@dataclass(frozen=True)
class Sticks:
    """The Dirichlet and Pitman-Yor processes. The other priors change what they must."""

    def law(self, values: Values, truncated: bool) -> Any:
        """Return the law of the partition, for Gibbs."""
        return (TruncatedSticks if truncated else InfiniteSticks)(values["concentration"], values["discount"])

    def openings(self, concentration: float, discount: float, num_rows: int) -> NDArray[np.float64]:
        """Return a new cluster's odds beside 0, 1, 2 … others. One with n rows has the odds n − discount."""
        return concentration + discount * np.arange(num_rows + 1.0)

    def most_clusters(self, num_rows: int) -> int:
        return num_rows

    def sample(self, values: Values, level: int) -> Any:
        """Register the weights' sites for NUTS, and return what the next two methods need of them."""
        return stick_breaking("weights", truncation=level, **values)

    def log_marginal(self, log_weights: Any, log_densities: Array, x: Array) -> Array:
        return jax.nn.logsumexp(log_weights[:, None] + log_densities, 0).sum()

    def assign(self, key: Key, values: Values, log_weights: Any, log_densities: Array, x: Array) -> tuple[Array, Any]:
        """Draw the rows' slots, and return them with the `Weights`."""
        labels = draw_categorical(key, log_weights[:, None] + log_densities, axis=0)
        return labels, self.law(values, True).split_weights(log_weights, jnp.bincount(labels, length=len(log_weights)))

    def sites_near(self, values: Values, statistics: Statistics) -> dict[str, Array]:
        return {"weights_breaks": self.law(values, True).typical_breaks(statistics.count)}

    def variational_law(self, values: Values, level: int) -> Any:
        return self.law(values, True)

    def sizes(self, statistics: Statistics, level: int) -> Array:
        """Return what the variational law takes as counts."""
        return jnp.pad(statistics.count, (0, level - len(statistics.count)))

    def sizes_of(self, weights: Array, x: Array, level: int) -> Array:
        """Return the same from weights of shape (slots, rows)."""
        return jnp.pad(weights.sum(1), (0, level - len(weights)))

    def by_row(self, log_weights: Array, x: Array) -> Array:
        return log_weights[:, None]


@pytree
@dataclass(frozen=True)
class Counted(Sticks):
    """Dirichlet weights on the first K components. `log_prior` is that of K = 1, 2, and so on."""

    log_prior: Any

    def law(self, values: Values, truncated: bool) -> finite.RandomCount:
        return finite.RandomCount(values["concentration"], self.log_prior)

    def openings(self, concentration: float, discount: float, num_rows: int) -> NDArray[np.float64]:
        return finite.openings(concentration, np.asarray(self.log_prior, float).tobytes(), num_rows)

    def most_clusters(self, num_rows: int) -> int:
        return int(np.flatnonzero(np.isfinite(self.log_prior))[-1]) + 1

    def sample(self, values: Values, level: int) -> Array:
        """Any first K of these weights, divided by their sum, are Dirichlet too."""
        return hdp_weights("weights", level * values["concentration"], np.full(level, -np.log(level)))

    def log_marginal(self, log_weights: Array, log_densities: Array, x: Array) -> Array:
        return jax.nn.logsumexp(self._log_joints(log_weights, log_densities))

    def assign(self, key: Key, values: Values, log_weights: Any, log_densities: Array, x: Array) -> tuple[Array, Any]:
        count_key, row_key = jax.random.split(key)
        count = 1 + draw_categorical(count_key, self._log_joints(log_weights, log_densities))
        log_weights = first_weights(log_weights, count)
        labels = draw_categorical(row_key, log_weights[:, None] + log_densities, axis=0)
        used = jnp.bincount(labels, length=len(log_weights)) > 0
        log_rest = jax.nn.logsumexp(jnp.where(used, -jnp.inf, log_weights))
        weights = Weights(jnp.where(used, log_weights, -jnp.inf), log_rest, jnp.zeros(()))
        return labels, self.law(values, True).with_count(weights, count)

    def sites_near(self, values: Values, statistics: Statistics) -> dict[str, Array]:
        concentration, counts = values["concentration"], statistics.count
        gammas = concentration * (concentration + counts) / (concentration + counts.sum() / jnp.sum(counts > 0))
        return {"weights_gammas": StandardisedGamma(jnp.log(concentration)).standardise(jnp.log(gammas))}

    def variational_law(self, values: Values, level: int) -> finite.OpenSlots:
        return finite.OpenSlots(values["concentration"], self.log_prior)

    def _log_joints(self, log_weights: Array, log_densities: Array) -> Array:
        """Return the log of p(K)·p(x | K) for every K."""
        totals = jax.lax.cumlogsumexp(log_weights[:, None] + log_densities)
        return jnp.asarray(self.log_prior + jnp.sum(totals - jax.lax.cumlogsumexp(log_weights)[:, None], 1))


def first_weights(log_weights: Array, count: Array) -> Array:
    """Return the first `count` log weights, scaled to sum to 1, and the others at next to nothing."""
    return jax.nn.log_softmax(jnp.where(jnp.arange(len(log_weights)) < count[..., None], log_weights, -1e30))
