"""Gaussian families whose whitened columns are independent: a variance for each, one for all, or none to learn."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import digamma, gammaln

from npbayes.arrays import Key
from npbayes.priors.compiling import pytree
from npbayes.priors.components.family import Atoms
from npbayes.priors.components.normal import Moments, NormalFamily, map_clusters, scaled
from npbayes.priors.logspace import draw_log_gamma


@pytree
@dataclass(frozen=True)
class DiagonalNormal(NormalFamily):
    """variance ~ InverseGamma(degrees_of_freedom / 2, 1 / 2) for each column. A root is the reciprocal sd."""

    @property
    def _num_variances(self) -> int:
        return self.dimension

    def log_predictive(self, statistics: Moments, x: Array) -> Array:
        precision, mean = self._mean_posterior(statistics)
        shape, rate = self._gamma(statistics)
        rate = scaled(2 * (precision + 1) / precision, rate)
        half_pooled = self.dimension / self._num_variances / 2
        constant = (gammaln(shape + half_pooled) - gammaln(shape) - half_pooled * jnp.log(jnp.pi * rate)).sum(-1)
        tails = map_clusters(lambda centre, r: jnp.log1p(self.pool((x - centre) ** 2) / r).sum(-1), x, mean, rate)
        return constant[:, None] - (shape[:, :1] + half_pooled) * tails

    def sample_atoms(self, name: str, size: int) -> Atoms:
        with numpyro.plate(name, size):
            root = self._sample_root(name, size)
            prior = dist.Normal(jnp.zeros(self.dimension), 1 / (root * jnp.sqrt(self.mean_precision)))
            return {"mean": jnp.asarray(numpyro.sample(f"{name}_whitened_mean", prior.to_event(1))), "root": root}

    def site_values(self, name: str, atoms: Atoms) -> dict[str, Array]:
        return super().site_values(name, atoms) | {f"{name}_precision": atoms["root"] ** 2}

    def _sample_root(self, name: str, size: int) -> Array:
        prior = dist.Gamma(self.degrees_of_freedom / 2, jnp.full(self._num_variances, 0.5))
        return jnp.sqrt(numpyro.sample(f"{name}_precision", prior.to_event(1)))

    def pool(self, squares: Array) -> Array:
        """Add up the columns that share a variance."""
        return squares

    def _gamma(self, moments: Moments) -> tuple[Array, Array]:
        """Return the shape and rate of each precision's posterior."""
        counts = self.pool(jnp.broadcast_to(moments.count[:, None], moments.mean.shape))
        return (self.degrees_of_freedom + counts) / 2, (1 + self.pool(self._spread(moments))) / 2

    def _draw_root(self, key: Key, moments: Moments) -> Array:
        shape, rate = self._gamma(moments)
        return jnp.maximum(jnp.exp(draw_log_gamma(key, shape) / 2) / jnp.sqrt(rate), 1e-15)

    def _expected_precision(self, moments: Moments) -> tuple[Array, Array]:
        shape, rate = self._gamma(moments)
        return jnp.sqrt(shape / rate), self.dimension / 2 * (digamma(shape) - jnp.log(rate)).mean(-1)

    def _covariance_evidence(self, moments: Moments) -> Array:
        shape, rate = self._gamma(moments)
        prior_shape = self.degrees_of_freedom / 2
        terms = gammaln(shape) - gammaln(prior_shape) - shape * jnp.log(rate) - prior_shape * jnp.log(2.0)
        return jnp.sum(terms, -1)

    def _draw_new_noise(self, key: Key, root: Array) -> Array:
        root_key, noise_key = jax.random.split(key)
        nothing = jnp.zeros((len(root), self.dimension))
        fresh = self._draw_root(root_key, Moments(nothing[:, 0], nothing, nothing))
        return self._colour(fresh, jax.random.normal(noise_key, nothing.shape))

    def _square(self, vectors: Array) -> Array:
        return vectors**2

    def weighted_squares(self, residuals: Array, weights: Array) -> Array:
        return (residuals**2 * weights).sum(-1)

    def _distances(self, mean: Array, root: Array, x: Array) -> Array:
        return map_clusters(lambda centre, factor: jnp.square((x - centre) * factor).sum(-1), x, mean, root)

    def _log_root_determinant(self, root: Array) -> Array:
        return self.dimension * jnp.log(root).mean(-1)

    def _colour(self, root: Array, noise: Array) -> Array:
        return noise / root


@pytree
@dataclass(frozen=True)
class SphericalNormal(DiagonalNormal):
    """One variance ~ InverseGamma(degrees_of_freedom / 2, 1 / 2) for all the columns of a cluster."""

    @property
    def _num_variances(self) -> int:
        return 1

    def pool(self, squares: Array) -> Array:
        return squares.sum(-1, keepdims=True)


@pytree
@dataclass(frozen=True)
class KnownNormal(DiagonalNormal):
    """The covariance is the identity."""

    shares_covariance = True

    def log_predictive(self, statistics: Moments, x: Array) -> Array:
        precision, mean = self._mean_posterior(statistics)
        return self.log_likelihood({"mean": mean, "root": jnp.sqrt(precision / (precision + 1))[:, None]}, x)

    def site_values(self, name: str, atoms: Atoms) -> dict[str, Array]:
        return NormalFamily.site_values(self, name, atoms)

    def _sample_root(self, name: str, size: int) -> Array:
        return jnp.ones((size, 1))

    def _draw_root(self, key: Key, moments: Moments) -> Array:
        return jnp.ones((len(moments.count), 1))

    def _expected_precision(self, moments: Moments) -> tuple[Array, Array]:
        return jnp.ones((len(moments.count), 1)), jnp.zeros_like(moments.count)

    def _covariance_evidence(self, moments: Moments) -> Array:
        return -self._spread(moments).sum(-1) / 2
