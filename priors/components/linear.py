"""The conjugate linear model with a matrix normal-inverse Wishart prior, in units that make its prior standard.

A row z is its responses y and then its inputs u, of which the first is a constant. The noise's covariance is
InverseWishart(degrees_of_freedom, I), and each input's coefficients are normal about 0 with that same covariance.
An atom is a `frame`, such that z·frame is standard normal: a root of the noise's precision, above −coefficients·root.
"""

from dataclasses import dataclass, field
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.scipy.special import digamma, gammaln
from scipy import special

from npbayes.arrays import Floats, Key
from npbayes.priors.compiling import pytree
from npbayes.priors.components.additive import SummedFamily, Totals
from npbayes.priors.components.family import Atoms
from npbayes.priors.components.normal import LOG_2PI, map_clusters
from npbayes.priors.components.readings import namespace
from npbayes.priors.components.triangular import RootNormal, WishartRoot, inverse_root, solve_transposed
from npbayes.priors.logspace import draw_log_gamma

Rows = TypeVar("Rows", Array, Floats)


@pytree
@dataclass(frozen=True)
class LinearFamily(SummedFamily):
    """The totals are Σ zzᵀ. A row counts for nothing if it holds NaN. The constant input is 1 / √`precision`."""

    precision: float
    degrees_of_freedom: float
    num_responses: int = field(metadata={"static": True})
    width: int = field(metadata={"static": True})

    @staticmethod
    def counted(x: Rows) -> Rows:
        """Return the rows, with zeros for those that do not count."""
        xp = namespace(x)
        rows: Rows = xp.where(xp.isnan(x).any(1, keepdims=True), 0, x)
        return rows

    @staticmethod
    def points(counted: Rows, num_responses: int) -> Rows:
        """Return the responses beside the inputs in units of their spread."""
        xp, (responses, constant, inputs) = namespace(counted), _columns(counted, num_responses)
        points: Rows = xp.hstack([responses, inputs / xp.where(constant == 0, 1, constant)])
        return points

    def log_prior_predictive(self, counted: Floats) -> Floats:
        """Return `log_new_cluster` without XLA."""
        size, power = self.num_responses, (self.degrees_of_freedom + 1) / 2
        residual, leverage = (np.square(part).sum(1) for part in np.split(counted, [size], 1))
        constant = (
            special.gammaln(power) - special.gammaln(power - size / 2) - size / 2 * np.log(np.pi * (1 + leverage))
        )
        return np.where(leverage > 0, constant - power * np.log1p(residual / (1 + leverage)), 0)

    def features(self, x: Array) -> Array:
        return self.points(self.counted(x), self.num_responses)

    def summarise(self, x: Array, labels: Array, size: int) -> Totals:
        return self.summarise_weighted(x, jax.nn.one_hot(labels, size, dtype=x.dtype, axis=0))

    def summarise_weighted(self, x: Array, weights: Array) -> Totals:
        z = self.counted(x)
        return Totals(weights.sum(-1), map_clusters(lambda own: (z.T * own) @ z, z, weights))

    def log_marginal_terms(self, statistics: Totals) -> Array:
        (count, root), size = self._posterior(statistics), self.num_responses
        freedom, logs = self.degrees_of_freedom + count, _log_diagonal(root)
        gammas = gammaln(self._half_freedoms(freedom)) - gammaln(self._half_freedoms(self.degrees_of_freedom))
        determinants = freedom * logs[:, :size].sum(1) + size * logs[:, size:].sum(1)
        return jnp.asarray(gammas.sum(1) + determinants - count * size / 2 * np.log(np.pi))

    def draw(self, key: Key, statistics: Totals) -> Atoms:
        count, root = self._posterior(statistics)
        return {"frame": root @ self._bartlett(key, self.degrees_of_freedom + count)}

    def log_likelihood(self, atoms: Atoms, x: Array) -> Array:
        z, frame = self.counted(x), atoms["frame"]
        constant = _log_diagonal(frame).sum(1) - self.num_responses / 2 * LOG_2PI
        return self._counts(z) * (constant[:, None] - _squares(z, frame) / 2)

    def expected_log_likelihood(self, statistics: Totals, x: Array) -> Array:
        (count, root), size, z = self._posterior(statistics), self.num_responses, self.counted(x)
        freedom = self.degrees_of_freedom + count
        constant = (digamma(self._half_freedoms(freedom)) - np.log(np.pi)) / 2 + _log_diagonal(root)[:, :size]
        squares = freedom[:, None] * _squares(z, root[..., :size]) + size * _squares(z, root[..., size:])
        return jnp.asarray(self._counts(z) * (constant.sum(1, keepdims=True) - squares / 2))

    def log_predictive(self, statistics: Totals, x: Array) -> Array:
        (count, root), size, z = self._posterior(statistics), self.num_responses, self.counted(x)
        power, stretch = (self.degrees_of_freedom + count[:, None] + 1) / 2, 1 + _squares(z, root[..., size:])
        constant = gammaln(power) - gammaln(power - size / 2) + _log_diagonal(root)[:, :size].sum(1, keepdims=True)
        tails = power * jnp.log1p(_squares(z, root[..., :size]) / stretch)
        return self._counts(z) * (constant - size / 2 * jnp.log(np.pi * stretch) - tails)

    def log_new_cluster(self, atoms: Atoms, x: Array) -> Array:
        return self.log_predictive(Totals(jnp.zeros(1), jnp.zeros((1, self.width, self.width))), x)[0]

    def draw_rows(self, key: Key, atoms: Atoms, new: Array) -> Array:
        """Inputs are not modelled, so the rows are at their mean."""
        prior_key, row_key = jax.random.split(key)
        fresh = self._bartlett(prior_key, jnp.full(len(new), self.degrees_of_freedom))
        row = (
            jnp.zeros(self.width).at[self.num_responses].set(self.precision**-0.5).at[: self.num_responses].set(np.nan)
        )
        frame = jnp.where(new[:, None, None], fresh, atoms["frame"])
        return self.fill(row_key, {"frame": frame}, jnp.tile(row, (len(new), 1)))

    def fill(self, key: Key, atoms: Atoms, x: Array) -> Array:
        frame, size = atoms["frame"], self.num_responses
        noise = jax.random.normal(key, (len(x), size)) - jnp.einsum("nd,nde->ne", x[:, size:], frame[:, size:])
        return x.at[:, :size].set(
            jnp.where(jnp.isnan(x[:, :size]), solve_transposed(frame[:, :size], noise), x[:, :size])
        )

    def sample_atoms(self, name: str, size: int) -> Atoms:
        with numpyro.plate(name, size):
            prior = WishartRoot(self.degrees_of_freedom, self.num_responses)
            root = jnp.asarray(numpyro.sample(f"{name}_precision_root", prior))
            roots = jnp.repeat(root[:, None], self.width - self.num_responses, 1)
            coefficients = numpyro.sample(f"{name}_whitened_coefficient", RootNormal(roots).to_event(1))
        return {"frame": jnp.hstack([root, -(coefficients @ root)])}

    def site_values(self, name: str, atoms: Atoms) -> dict[str, Array]:
        root, rest = jnp.split(atoms["frame"], [self.num_responses], 1)
        return {f"{name}_precision_root": root, f"{name}_whitened_coefficient": solve_transposed(root[:, None], -rest)}

    def num_counted(self, statistics: Totals) -> Array:
        return self.precision * statistics.totals[:, self.num_responses, self.num_responses]

    def _counts(self, counted: Array) -> Array:
        return counted[:, self.num_responses] != 0

    def _posterior(self, statistics: Totals) -> tuple[Array, Array]:
        """Return the number of rows that count, and the lower triangular root of (I + Σ zzᵀ)⁻¹."""
        totals, identity = statistics.totals, jnp.eye(self.width)
        matrix = (identity + totals) * (1 + 8 * np.finfo(totals.dtype).eps * identity)  # a ridge of rounding error
        return self.num_counted(statistics), inverse_root(matrix)

    def _half_freedoms(self, freedom: Array | float) -> Array:
        return (jnp.expand_dims(freedom, -1) - jnp.arange(self.num_responses)) / 2

    def _bartlett(self, key: Key, freedom: Array) -> Array:
        (diagonal_key, below_key), shape = jax.random.split(key), (self.width, self.num_responses)
        diagonal = jnp.sqrt(2.0) * jnp.exp(draw_log_gamma(diagonal_key, self._half_freedoms(freedom)) / 2)
        below = jnp.tril(jax.random.normal(below_key, (len(freedom), *shape)), -1)
        return below + jnp.maximum(diagonal, 1e-15)[:, None] * jnp.eye(*shape)


def _columns(x: Rows, num_responses: int) -> tuple[Rows, Rows, Rows]:
    return x[:, :num_responses], x[:, num_responses : num_responses + 1], x[:, num_responses + 1 :]


def _log_diagonal(matrices: Array) -> Array:
    return jnp.log(jnp.diagonal(matrices, axis1=1, axis2=2))


def _squares(z: Array, frames: Array) -> Array:
    """Return |z·frame|² as (cluster, row)."""
    return map_clusters(lambda frame: jnp.square(z @ frame).sum(1), z, frames, at_once=2**18)
