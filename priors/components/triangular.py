"""Linear algebra on stacks of small matrices, and the two distributions that would otherwise need more of it.

jaxlib shares a large batch of LAPACK calls among its threads and waits for them. If every thread waits at once, as
when two chains run on two cores, it hangs for good. So nothing here hands LAPACK more than one matrix.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from npbayes.arrays import Floats

FEW_COLUMNS = 6
"""Up to this many, arithmetic written out element by element fuses into one loop and beats library calls."""


def lower_root(wide: Floats) -> Floats:
    """Return the Cholesky factor of wide·wideᵀ, without the loss of digits in forming that."""
    root = np.asarray(np.linalg.qr(wide.T, "r")).T
    return np.asarray(root * np.where(np.diag(root) < 0, -1, 1))


def inverse_root(matrix: Array) -> Array:
    """Return the lower triangular R with R·Rᵀ = matrix⁻¹."""
    if matrix.shape[-1] > FEW_COLUMNS:
        return jnp.asarray(jnp.vectorize(_inverse_root, signature="(n,n)->(n,n)")(matrix))
    return orthonormalised(matrix)


def orthonormalised(matrix: Array) -> Array:
    """Return `inverse_root` by Gram-Schmidt on the whole stack at once, which also has a gradient at any size."""
    size = matrix.shape[-1]

    def orthonormalise(pair: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], None]:
        rest, root = pair
        pivot, places = rest[..., j, j, None, None], jnp.arange(size)
        shares = jnp.where(places < j, rest[..., None, j, :] / pivot, 0.0)
        root = jnp.where(places == j, root * jax.lax.rsqrt(pivot), root - root[..., j, None] * shares)
        return (rest - rest[..., j, None] * shares, root), None

    start = matrix, jnp.broadcast_to(jnp.eye(size, dtype=matrix.dtype), matrix.shape)
    return jax.lax.scan(orthonormalise, start, jnp.arange(size), reverse=True)[0][1]


def solve_transposed(root: Array, vectors: Array) -> Array:
    """Return y with y·root = vectors, for a lower triangular root."""
    size = root.shape[-1]
    if size > FEW_COLUMNS:
        return jnp.asarray(jnp.vectorize(_solve_transposed, signature="(n,n),(n)->(n)")(root, vectors))
    solved: dict[int, Array] = {}
    for j in reversed(range(size)):
        solved[j] = (vectors[..., j] - sum(y * root[..., i, j] for i, y in solved.items())) / root[..., j, j]
    return jnp.stack([solved[j] for j in range(size)], -1)


@sequential_vmap  # type: ignore[untyped-decorator]
def _inverse_root(matrix: Array) -> Array:
    upper = jnp.flip(jnp.linalg.cholesky(jnp.flip(matrix)))
    return solve_triangular(upper.T, jnp.eye(len(matrix), dtype=matrix.dtype), lower=True)


@sequential_vmap  # type: ignore[untyped-decorator]
def _solve_transposed(root: Array, vector: Array) -> Array:
    return solve_triangular(root, vector, lower=True, trans="T")


class WishartRoot(Distribution):
    """The Cholesky factor of a Wishart(freedom, I) matrix. Its elements are independent (Bartlett 1933)."""

    support = constraints.lower_cholesky
    pytree_data_fields = ("freedom",)

    def __init__(self, freedom: float, size: int) -> None:
        self.freedom = freedom
        super().__init__(event_shape=(size, size))

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        (diagonal_key, below_key), size = jax.random.split(key), self.event_shape[0]
        squares = jax.random.chisquare(diagonal_key, self.freedom - jnp.arange(size), (*sample_shape, size))
        below = jnp.tril(jax.random.normal(below_key, self.shape(sample_shape)), -1)
        return below + jnp.sqrt(squares)[..., None] * jnp.eye(size)

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        size = self.event_shape[0]
        freedoms, diagonal = self.freedom - jnp.arange(size), jnp.diagonal(value, axis1=-2, axis2=-1)
        chis = (freedoms - 1) * jnp.log(diagonal) - (freedoms / 2 - 1) * np.log(2) - gammaln(freedoms / 2)
        return jnp.asarray(
            chis.sum(-1) - jnp.square(value).sum((-2, -1)) / 2 - size * (size - 1) / 4 * np.log(2 * np.pi)
        )


class RootNormal(Distribution):
    """The normal with mean 0 and precision root·rootᵀ, for a lower triangular root."""

    support = constraints.real_vector
    pytree_data_fields = ("root",)

    def __init__(self, root: Array) -> None:
        self.root = root
        super().__init__(root.shape[:-2], root.shape[-1:])

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        return solve_transposed(self.root, jax.random.normal(key, self.shape(sample_shape)))

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        standard, diagonal = (
            (jnp.expand_dims(value, -1) * self.root).sum(-2),
            jnp.diagonal(self.root, axis1=-2, axis2=-1),
        )
        return jnp.sum(jnp.log(diagonal) - (standard**2 + np.log(2 * np.pi)) / 2, -1)
