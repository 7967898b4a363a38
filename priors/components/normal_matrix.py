"""Gaussian families with a covariance matrix under an inverse Wishart prior: one for each cluster, or one for all."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.scipy.special import digamma, gammaln

from npbayes.arrays import Key
from npbayes.priors.compiling import pytree
from npbayes.priors.components.family import Atoms
from npbayes.priors.components.normal import Moments, NormalFamily, map_clusters, scaled
from npbayes.priors.components.triangular import FEW_COLUMNS, RootNormal, WishartRoot, inverse_root, solve_transposed
from npbayes.priors.logspace import draw_log_gamma


@pytree
@dataclass(frozen=True)
class FullNormal(NormalFamily):
    """cov ~ InverseWishart(degrees_of_freedom, I) for each cluster. A root is lower triangular."""

    def summarise(self, x: Array, labels: Array, size: int) -> Moments:
        if self.dimension <= FEW_COLUMNS:
            return super().summarise(x, labels, size)
        return self.summarise_weighted(x, jax.nn.one_hot(labels, size, dtype=x.dtype, axis=0))

    def log_predictive(self, statistics: Moments, x: Array) -> Array:
        precision, mean = self._mean_posterior(statistics)
        freedom, root = self._wishart(statistics)
        root, power = scaled(jnp.sqrt(precision / (precision + 1)), root), (freedom + 1) / 2
        constant = gammaln(power) - gammaln(power - self.dimension / 2) - self.dimension / 2 * jnp.log(jnp.pi)
        constant += self._log_root_determinant(root)
        return constant[:, None] - power[:, None] * jnp.log1p(self._distances(mean, root, x))

    def sample_atoms(self, name: str, size: int) -> Atoms:
        with numpyro.plate(name, size):
            return self._sample_means(name, self._sample_root(name))

    def site_values(self, name: str, atoms: Atoms) -> dict[str, Array]:
        return super().site_values(name, atoms) | {f"{name}_precision_root": atoms["root"]}

    def _sample_root(self, name: str) -> Array:
        prior = WishartRoot(self.degrees_of_freedom, self.dimension)
        return jnp.asarray(numpyro.sample(f"{name}_precision_root", prior))

    def _sample_means(self, name: str, root: Array) -> Atoms:
        prior = RootNormal(jnp.sqrt(self.mean_precision) * root)
        return {"mean": jnp.asarray(numpyro.sample(f"{name}_whitened_mean", prior)), "root": root}

    def _wishart(self, moments: Moments) -> tuple[Array, Array]:
        """Return the posterior's degrees of freedom, and the root of its inverse scale."""
        return self.degrees_of_freedom + moments.count, self._inverse_root(self._spread(moments))

    def _inverse_root(self, spread: Array) -> Array:
        identity = jnp.eye(self.dimension)
        # A ridge the size of rounding error keeps a very elongated scatter positive definite.
        return inverse_root(identity + spread + 8 * np.finfo(spread.dtype).eps * identity * spread)

    def _half_freedoms(self, freedom: Array | float) -> Array:
        return (jnp.expand_dims(freedom, -1) - jnp.arange(self.dimension)) / 2

    def _bartlett(self, key: Key, freedom: Array, root: Array) -> Array:
        diagonal_key, below_key = jax.random.split(key)
        diagonal = jnp.sqrt(2.0) * jnp.exp(draw_log_gamma(diagonal_key, self._half_freedoms(freedom)) / 2)
        below = jnp.tril(jax.random.normal(below_key, root.shape), -1)
        return root @ (below + jnp.maximum(diagonal, 1e-15)[..., None] * jnp.eye(self.dimension))

    def _draw_root(self, key: Key, moments: Moments) -> Array:
        return self._bartlett(key, *self._wishart(moments))

    def _expected_precision(self, moments: Moments) -> tuple[Array, Array]:
        freedom, root = self._wishart(moments)
        from_freedom = (digamma(self._half_freedoms(freedom)) + jnp.log(2.0)).sum(-1) / 2
        return scaled(jnp.sqrt(freedom), root), from_freedom + self._log_root_determinant(root)

    def _covariance_evidence(self, moments: Moments) -> Array:
        freedom, root = self._wishart(moments)
        gammas = gammaln(self._half_freedoms(freedom)) - gammaln(self._half_freedoms(self.degrees_of_freedom))
        from_twos = (freedom - self.degrees_of_freedom) * self.dimension / 2 * jnp.log(2.0)
        return jnp.asarray(gammas.sum(-1) + from_twos + freedom * self._log_root_determinant(root))

    def _draw_new_noise(self, key: Key, root: Array) -> Array:
        normal_key, gamma_key = jax.random.split(key)
        shape = jnp.full((len(root), 1), (self.degrees_of_freedom - self.dimension + 1) / 2)
        return jax.random.normal(normal_key, root.shape[:2]) * jnp.exp(-draw_log_gamma(gamma_key, shape) / 2) / 2**0.5

    def _square(self, vectors: Array) -> Array:
        return vectors[..., :, None] * vectors[..., None, :]

    def weighted_squares(self, residuals: Array, weights: Array) -> Array:
        return (residuals * weights) @ residuals.T

    def _distances(self, mean: Array, root: Array, x: Array) -> Array:
        if self.dimension > FEW_COLUMNS:
            return _distances_by_products(mean, root, x)
        columns = range(self.dimension)
        residuals = [x[:, i] - mean[:, i, None] for i in columns]
        return jnp.asarray(sum(sum(residuals[i] * root[:, i, j, None] for i in columns[j:]) ** 2 for j in columns))

    def _log_root_determinant(self, root: Array) -> Array:
        return jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1)).sum(-1)

    def _colour(self, root: Array, noise: Array) -> Array:
        return solve_transposed(root, noise)


def _distances_by_products(mean: Array, root: Array, x: Array) -> Array:
    """Standardise the rows for several clusters in one matrix product. It rounds about as the rows do."""
    columns = jax.lax.optimization_barrier(x.T)

    def distances(centre: Array, factor: Array) -> Array:
        return jnp.square(
            jnp.matmul(factor.T, columns, precision="highest") - (centre[:, None] * factor).sum(0)[:, None]
        ).sum(0)

    return map_clusters(distances, x, mean, root, at_once=2**18)


@pytree
@dataclass(frozen=True)
class TiedNormal(FullNormal):
    """One cov ~ InverseWishart(degrees_of_freedom, I) for all clusters. Every atom holds a copy of its root."""

    shares_covariance = True

    def log_new_cluster(self, atoms: Atoms, x: Array) -> Array:
        root = atoms["root"][:1] / jnp.sqrt(1 + 1 / self.mean_precision)
        return self.log_likelihood({"mean": jnp.zeros((1, self.dimension)), "root": root}, x)[0]

    def sample_atoms(self, name: str, size: int) -> Atoms:
        root = self._sample_root(name)
        with numpyro.plate(name, size):
            return self._sample_means(name, jnp.broadcast_to(root, (size, *root.shape)))

    def site_values(self, name: str, atoms: Atoms) -> dict[str, Array]:
        return super().site_values(name, atoms) | {f"{name}_precision_root": atoms["root"][0]}

    def _wishart(self, moments: Moments) -> tuple[Array, Array]:
        freedom = jnp.full_like(moments.count, self.degrees_of_freedom + moments.count.sum())
        return freedom, jnp.broadcast_to(self._inverse_root(self._spread(moments).sum(0)), moments.scatter.shape)

    def _draw_root(self, key: Key, moments: Moments) -> Array:
        freedom, root = self._wishart(moments)
        return jnp.broadcast_to(self._bartlett(key, freedom[0], root[0]), root.shape)

    def _covariance_evidence(self, moments: Moments) -> Array:
        return super()._covariance_evidence(moments) / len(moments.count)

    def _draw_new_noise(self, key: Key, root: Array) -> Array:
        return self._colour(root, jax.random.normal(key, root.shape[:2]))
