"""Each component's log posterior near its atom, to second order, and the normal distribution that this gives."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Tensor
from npbayes.inference.discrete.terms import Values
from npbayes.inference.generic.gibbs.measures import Measure

_MAX_UNROLLED = 3


class Expansion(NamedTuple):
    """The components' `atoms` and log `priors`, the `units`' log-likelihoods, and the derivatives of their sums."""

    atoms: Array
    priors: Array
    units: Array
    gradient: Array
    precision: Array

    @classmethod
    def at(cls, measure: Measure, point: Values, atoms: Array, weights: Array) -> "Expansion":
        """The components are proved separate, so one product with the Hessian gives a column for all of them."""

        def total(atoms: Array) -> tuple[Array, tuple[Array, Array]]:
            priors, units = measure.log_densities(measure.placed(point, atoms))
            return priors.sum() + (units * weights).sum(), (priors, units)

        def along(direction: Tensor) -> tuple[Array, Array, tuple[Array, Array]]:
            tangent = jnp.broadcast_to(direction, atoms.shape).astype(atoms.dtype)
            gradient, change, values = jax.jvp(jax.grad(total, has_aux=True), (atoms,), (tangent,), has_aux=True)
            return gradient, -change, values

        directions = np.eye(measure.width) if measure.is_dense else _site_directions(measure)
        gradient, columns, values = jax.vmap(along, out_axes=(None, -1, None))(directions)
        return cls(atoms, *values, gradient, columns if measure.is_dense else (columns * directions.T).sum(-1))

    @classmethod
    def blank(cls, measure: Measure, atoms: Array) -> "Expansion":
        """Return one of the right shapes, for a loop to start from."""
        precision = jnp.ones((*atoms.shape, measure.width) if measure.is_dense else atoms.shape)
        return cls(atoms, jnp.zeros(len(atoms)), jnp.zeros(len(measure.counted)), jnp.zeros_like(atoms), precision)

    def of(self, rows: Array) -> "Expansion":
        return Expansion(self.atoms[rows], self.priors[rows], self.units, self.gradient[rows], self.precision[rows])

    def gains(self, other: "Expansion", labels: Array, weights: Array) -> Array:
        """Return how far each component's log posterior lies above another's. Float32 would lose that in their sums."""
        return (
            (self.priors - other.priors).at[labels].add(jnp.where(weights > 0, (self.units - other.units) * weights, 0))
        )

    def where(self, is_own: Array, other: "Expansion", labels: Array) -> "Expansion":
        """Return this for some components, and another for the rest."""

        def pick(mask: Array, own: Array, theirs: Array) -> Array:
            return jnp.where(mask.reshape(-1, *[1] * (own.ndim - 1)), own, theirs)

        masks = Expansion(is_own, is_own, is_own[labels], is_own, is_own)
        return Expansion(*map(pick, masks, self, other))

    def diagonal(self) -> Array:
        return self.precision if self.precision.ndim == 2 else jnp.diagonal(self.precision, axis1=1, axis2=2)

    def normal(self, columns: slice | np.ndarray = slice(None)) -> "Normal":
        """Return Laplace's approximation of some columns, given the others."""
        precision = self.precision[:, columns]
        return Normal.of(self.gradient[:, columns], precision if precision.ndim == 2 else precision[:, :, columns])


class Normal(NamedTuple):
    """For each component, a precision's Cholesky factor or the root of its diagonal, and the whitened Newton step."""

    root: Array
    inverse: Array
    pull: Array

    @classmethod
    def of(cls, gradient: Array, precision: Array) -> "Normal":
        """Where the density is not concave, pivots change sign. Any rule would do, since Metropolis corrects for it."""
        root, inverse = _factor(precision) if precision.ndim == 3 else (_root(precision), 1 / _root(precision))
        return cls(root, inverse, _times(inverse, gradient))

    def step(self, whitened: Array) -> Array:
        return _times(self.inverse, whitened, transposed=True)

    def log_prob(self, step: Array, mean: Array | float, spread: Array | float = 1.0) -> Array:
        """Return the log density of a step, whose whitened form has this mean and standard deviation."""
        diagonal = self.root if self.root.ndim == 2 else jnp.diagonal(self.root, axis1=1, axis2=2)
        standard = (_times(self.root, step, transposed=True) - mean) / spread
        return jnp.sum(jnp.log(diagonal / spread) - (standard**2 + np.log(2 * np.pi)) / 2, 1)


def _site_directions(measure: Measure) -> np.ndarray:
    places = np.arange(measure.width)
    return np.array([(places >= own.start) & (places < own.stop) for own in measure.columns.values()], float)


def _root(pivot: Array) -> Array:
    return jnp.sqrt(jnp.abs(pivot) + 1e-30)


def _times(matrix: Array, vectors: Array, transposed: bool = False) -> Array:
    if matrix.ndim == 2:
        return matrix * vectors
    return (matrix * vectors[:, :, None]).sum(1) if transposed else (matrix * vectors[:, None]).sum(2)


def _factor(matrix: Array) -> tuple[Array, Array]:
    """Return a Cholesky factor and its inverse, without LAPACK, whose batched calls can hang."""
    size = matrix.shape[-1]
    places = jnp.arange(size)

    def eliminate(j: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, inverse = carry
        pivot = _root(jnp.maximum(jnp.abs(rest[:, j, j]), 1e-6 * jnp.abs(matrix[:, j, j])))[:, None]
        below, row = jnp.where(places > j, rest[:, :, j] / pivot, 0), inverse[:, j] / pivot
        column = jnp.where(places == j, pivot, below)[:, :, None]
        rest = jnp.where(places == j, column, rest - below[:, :, None] * below[:, None])
        return rest, jnp.where(places[:, None] == j, row[:, None], inverse - below[:, :, None] * row[:, None])

    start = matrix, jnp.broadcast_to(jnp.eye(size, dtype=matrix.dtype), matrix.shape)
    found: tuple[Array, Array] = jax.lax.fori_loop(0, size, eliminate, start, unroll=size <= _MAX_UNROLLED)
    return found
