"""How a chunk of rows is scored under some clusters, and summed into their statistics.

For a Gaussian both are one matrix product with the rows' monomials 1, x_i and x_i·x_j. Other families, and rows with
missing values, go through the family's own methods.
"""

from dataclasses import dataclass, field
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from npbayes.arrays import Bools, Floats, Ints, Tensor
from npbayes.models.mixture.rows.tiles import CLUSTERS_AT_ONCE, MONOMIALS_AT_ONCE
from npbayes.models.mixture.slots import padded
from npbayes.priors.compiling import jit, pytree
from npbayes.priors.components.additive import Totals
from npbayes.priors.components.family import Atoms, Family, Statistics, map_statistics
from npbayes.priors.components.normal import Moments, NormalFamily
from npbayes.priors.components.normal_matrix import FullNormal

CLOSED = -1e30
"""The log weight of a column that holds no cluster. It is finite so that 0 times it is 0."""

# Terms this large cancel to within about 0.002 in float32.
_LARGEST_FLOAT32_TERM = 3e4


@pytree
@dataclass(frozen=True)
class Clusters:
    """Drawn `atoms` or, for the variational fit, the `statistics` whose expected log-likelihood scores the rows."""

    log_weights: Tensor
    atoms: Atoms = field(default_factory=dict)
    statistics: Statistics | None = None

    def logits(self, family: Family, x: Array) -> Array:
        if self.statistics is None:
            found = family.log_likelihood(self.atoms, x)
        else:
            found = family.expected_log_likelihood(self.statistics, x)
        return jnp.where(self.log_weights[:, None] > CLOSED, self.log_weights[:, None] + found, CLOSED)

    def summarise(self, family: Family, x: Array, weights: Array) -> tuple[Statistics, Array | float]:
        """Return a chunk's statistics, and the entropy of its missing values."""
        if self.statistics is not None:
            return family.expect(self.statistics, x, weights)
        return family.summarise_weighted(x, weights), 0.0

    def add(self, family: Family, total: Statistics, chunk: Statistics) -> Statistics:
        return family.merge(total, chunk)

    def statistics_of(self, family: Family, total: Statistics) -> Statistics:
        return total

    def quickest(self, family: Family, dtype: type[np.floating], occupied: Bools) -> "Clusters | Monomials":
        if not isinstance(family, NormalFamily):
            return self
        coefficients, largest = map(np.asarray, _coefficients(self, family))
        is_safe = largest[occupied].max(initial=0) < _LARGEST_FLOAT32_TERM
        return Monomials(coefficients.astype(dtype if is_safe else np.float64), isinstance(family, FullNormal))


@pytree
@dataclass(frozen=True)
class Monomials:
    """Gaussian clusters as the `coefficients` of their log densities. Chunks are added up in 64 bits."""

    coefficients: Tensor
    crossed: bool = field(metadata={"static": True})

    def logits(self, family: Family, x: Array) -> Array:
        return jnp.matmul(self.coefficients, self._of(x), precision="highest")

    def summarise(self, family: Family, x: Array, weights: Array) -> tuple[Totals, float]:
        sums = jnp.matmul(weights, self._of(x).T, precision="highest")
        return Totals(sums[:, 0], sums), 0.0

    def add(self, family: Family, total: Statistics, chunk: Statistics) -> Statistics:
        return map_statistics(jnp.add, total, chunk)

    def statistics_of(self, family: Family, total: Statistics) -> Moments:
        assert isinstance(family, NormalFamily)
        assert isinstance(total, Totals)
        count, sums = total
        first, second = _factors(family.dimension, self.crossed)
        places = np.zeros((family.dimension + 1,) * 2, int)
        places[first, second] = places[second, first] = np.arange(len(first))
        totals = sums[:, places[0, 1:]]
        mean = totals / count.clip(1e-30)[:, None]
        if self.crossed:
            return Moments(count, mean, sums[:, places[1:, 1:]] - totals[:, :, None] * mean[:, None])
        return Moments(count, mean, sums[:, np.diag(places)[1:]] - totals * mean)

    def for_tiles(self, dimension: int) -> tuple[NDArray[np.float32], Ints] | None:
        """Return the open clusters' coefficients and the monomials' factors as `tiles` takes them, if it does."""
        given, factors = np.asarray(self.coefficients), np.array(_factors(dimension, self.crossed))
        if given.dtype != np.float32:
            return None
        size = np.flatnonzero(given[:, 0] != np.float32(CLOSED))[-1] + 1
        spare = (0, -size % CLUSTERS_AT_ONCE), (0, -given.shape[1] % MONOMIALS_AT_ONCE)
        coefficients = np.pad(given[:size], spare)
        coefficients[size:, 0] = CLOSED
        return coefficients, np.pad(factors, ((0, 0), spare[1]))

    def from_tiles(self, family: Family, sums: Floats) -> Moments:
        sums = padded(sums[: len(self.coefficients), : self.coefficients.shape[1]], len(self.coefficients))
        return self.statistics_of(family, Totals(cast(Array, sums[:, 0]), cast(Array, sums)))

    def _of(self, x: Array) -> Array:
        columns = jnp.vstack([jnp.ones((1, len(x)), x.dtype), x.T]).astype(self.coefficients.dtype)
        first, second = _factors(x.shape[1], self.crossed)
        columns = jax.lax.optimization_barrier(columns)  # transposed once, and not again for each monomial
        return jnp.asarray(columns[first] * columns[second])


Scorer = Clusters | Monomials


def cost_of_a_row(family: Family, width: int) -> int:
    """Return about how many numbers a row turns into."""
    return len(_factors(width, True)[0]) if isinstance(family, FullNormal) else 2 * width + 1


def _factors(dimension: int, crossed: bool) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the two columns that each monomial multiplies, where column 0 is 1."""
    first, second = np.triu_indices(dimension + 1)
    kept = crossed | (first == 0) | (first == second)
    return first[kept], second[kept]


@jit
def _coefficients(clusters: Clusters, family: NormalFamily) -> tuple[Array, Array]:
    """Return them, and for each cluster the size of the terms that must cancel at its mean."""
    own, atoms = clusters.statistics, clusters.atoms
    mean, root = family.typical_atoms(own) if isinstance(own, Moments) else (atoms["mean"], atoms["root"])
    constant = clusters.logits(cast(Family, family), jnp.zeros((1, family.dimension)))
    if not isinstance(family, FullNormal):
        precision = jnp.broadcast_to(root**2, mean.shape)
        return jnp.hstack([constant, precision * mean, -precision / 2]), jnp.sum(precision * mean**2, 1)
    precision, (first, second) = root @ root.mT, np.triu_indices(family.dimension)
    quadratic = precision[:, first, second] * np.where(first == second, -0.5, -1.0)
    largest = jnp.einsum("ki,kij,kj->k", abs(mean), abs(precision), abs(mean))
    return jnp.hstack([constant, jnp.einsum("kij,kj->ki", precision, mean), quadratic]), largest
