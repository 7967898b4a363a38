"""Heavy-tailed clusters: each row has a gamma weight on its precision (Peel and McLachlan 2000)."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from npbayes.arrays import Floats, Key
from npbayes.priors.checks import check_finite, check_numbers
from npbayes.priors.compiling import pytree
from npbayes.priors.components.component import Cells, Component
from npbayes.priors.components.family import Atoms
from npbayes.priors.components.gaussian import PRIOR_SETTINGS, Gaussian, whitening
from npbayes.priors.components.gaussian_defaults import Setting
from npbayes.priors.components.intervals import precision_nodes
from npbayes.priors.components.missing import CorrelatedMasked, student_density
from npbayes.priors.components.normal import LOG_2PI, Moments
from npbayes.priors.components.normal_matrix import FullNormal
from npbayes.priors.components.rows import TakesMissing
from npbayes.priors.components.units import Encoded
from npbayes.priors.components.whitening import GaussianAtoms, Whitening
from npbayes.priors.logspace import draw_log_gamma


@dataclass(frozen=True, eq=False)
class StudentT(Component):
    """Multivariate Student clusters, in which outlying rows make no clusters of their own.

    Parameters
    ----------
    df
        Smaller means heavier tails. It is above 2, so that a cluster has a standard deviation.
    mean, mean_precision, degrees_of_freedom, scale
        The prior on a cluster's centre and scale matrix, as for a `Gaussian` with a full covariance.
    """

    df: float = 4.0
    mean: Setting | None = None
    mean_precision: float | None = None
    degrees_of_freedom: float | None = None
    scale: Setting | None = None

    def __post_init__(self) -> None:
        check_numbers(df=self.df)
        check_finite(df=self.df, positive=True)
        if self.df <= 2:
            raise ValueError(f"df must be above 2, not {self.df}")
        for name, value in (_prior_of(self._gaussian) | {"df": float(self.df)}).items():
            object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StudentT) and (self.df, self._gaussian) == (other.df, other._gaussian)

    def __hash__(self) -> int:
        return hash((self.df, self._gaussian))

    def resolve(self, data: Cells) -> Self:
        """Return a copy whose defaults are fixed from `data`, of shape (rows, columns)."""
        return replace(self, **_prior_of(self._gaussian.resolve(data)))

    def make_units(self) -> "HeavyTailed":
        return HeavyTailed(**vars(whitening(self._gaussian)), df=self.df)

    @property
    def _gaussian(self) -> Gaussian:
        return Gaussian("full", **_prior_of(self))


def _prior_of(component: Component) -> dict[str, Any]:
    return {name: getattr(component, name) for name in PRIOR_SETTINGS}


@dataclass(frozen=True)
class HeavyTailed(Whitening):
    """A row is its whitened values, a mask of the missing ones, and its weight."""

    df: float

    @property
    def is_gaussian(self) -> bool:
        return False

    @property
    def family(self) -> Any:
        return self._family(1)

    def encode(self, values: Floats, *, fitted: bool = False) -> Encoded:
        missing = np.isnan(values)
        x = np.hstack([self.whiten(np.where(missing, self.mean, values)), missing, np.ones((len(values), 1))])
        family = self._family(max(int(missing.sum(1).max(initial=0)), 1))
        return Encoded(family, x, self.log_jacobian - missing @ np.log(self.directions[1]))

    def covariances(self, atoms: dict[str, Floats]) -> Floats:
        return self.df / (self.df - 2) * super().covariances(atoms)

    def base_measure(self, name: str, size: int) -> GaussianAtoms:
        atoms = super().base_measure(name, size)
        return _StudentAtoms(atoms.mean, atoms.covariance, self.df)

    def marginal(self, column: int, atoms: dict[str, Floats]) -> tuple[Whitening, dict[str, Floats]]:
        units, own = self.latent.marginal(column, atoms)
        return HeavyTailed(**vars(units), df=self.df), own | {"root": own["root"][..., None]}

    def _family(self, max_missing: int) -> "StudentFamily":
        inner = _WeightedNormal(self.mean_precision, self.degrees_of_freedom, self.dimension)
        return StudentFamily(inner, self.directions[0], max_missing, 0, 0, self.df)


class Weighted(NamedTuple):
    """`Moments` of weighted rows. Their `count` informs the scale matrix, and their total `weight` the centre."""

    count: Array  # type: ignore[assignment]
    mean: Array
    scatter: Array
    weight: Array

    @property
    def by_weight(self) -> Moments:
        return Moments(self.weight, self.mean, self.scatter)


@pytree
@dataclass(frozen=True)
class _WeightedNormal(FullNormal):
    def merge(self, first: Any, second: Any) -> Any:
        weight, mean, scatter = super().merge(first.by_weight, second.by_weight)
        return Weighted(first.count + second.count, mean, scatter, weight)

    def reweight(self, statistics: Any, factor: Array | float) -> Any:
        weight, mean, scatter = super().reweight(statistics.by_weight, factor)
        return Weighted(factor * statistics.count, mean, scatter, weight)

    def log_marginal_terms(self, statistics: Any) -> Array:
        ratio = (self.mean_precision + statistics.count) / (self.mean_precision + statistics.weight)
        return super().log_marginal_terms(statistics) + self.dimension / 2 * jnp.log(ratio)

    def _mean_posterior(self, moments: Any) -> tuple[Array, Array]:
        return super()._mean_posterior(moments.by_weight)

    def _spread(self, moments: Any) -> Array:
        return super()._spread(moments.by_weight)


@pytree
@dataclass(frozen=True)
class StudentFamily(CorrelatedMasked):
    """The likelihood integrates a row's weight out, and the statistics take the one that `augment` has drawn."""

    df: float = field(metadata={"static": True})

    def summarise(self, x: Array, labels: Array, size: int) -> Any:
        return self.summarise_weighted(x, jax.nn.one_hot(labels, size, dtype=x.dtype, axis=0))

    def summarise_weighted(self, x: Array, weights: Array) -> Any:
        weight, mean, scatter = super().summarise_weighted(x, weights * x[:, -1])
        return Weighted(weights.sum(-1), mean, scatter, weight)

    def log_likelihood(self, atoms: Atoms, x: Array) -> Array:
        return self._map(lambda mean, root: self._log_density(mean, root, 0.0, x)[0], x, atoms["mean"], atoms["root"])

    def expected_log_likelihood(self, statistics: Any, x: Array) -> Array:
        mean, root, doubt, constant = self._typical(statistics)
        return constant[:, None] + self._map(lambda m, r, d: self._log_density(m, r, d, x)[0], x, mean, root, doubt)

    def log_new_cluster(self, atoms: Atoms, x: Array) -> Array:
        weights, log_chances = precision_nodes(self.df)
        terms = jax.lax.map(
            lambda at: self._log_student(at, x), jax.lax.rsqrt(1 / weights + 1 / self.inner.mean_precision)
        )
        return jax.nn.logsumexp(terms + log_chances[:, None], 0)

    def expect(self, statistics: Any, x: Array, weights: Array) -> tuple[Any, Array]:
        num_missing = self._missing(x).sum(1)

        def for_cluster(mean: Array, root: Array, doubt: Array, weights: Array) -> tuple[Weighted, Array]:
            (log_density, squares), given = self._log_density(mean, root, doubt, x), self._given(mean, root, x)
            own = (self.df + self.inner.dimension - num_missing) / (self.df + squares)
            filled = self.features(x) + self._spread_out(given, -given.pull)
            weight, centre, scatter = (part[0] for part in self.inner.summarise_weighted(filled, (weights * own)[None]))
            complete = (
                jnp.log(jnp.diag(root)).sum() - (self.inner.dimension * LOG_2PI + own * squares + num_missing) / 2
            )
            found = Weighted(weights.sum(), centre, scatter + self._weighted_covariance(given, weights), weight)
            return found, weights @ (log_density - complete)

        found, entropies = self._map(for_cluster, x, *self._typical(statistics)[:3], weights)
        return found, entropies.sum()

    def augment(self, key: Key, atoms: Atoms, labels: Array, x: Array) -> Array:
        rows, weights = self._drawn(key, {name: values[labels] for name, values in atoms.items()}, x)
        return jnp.asarray(x).at[:, : self.inner.dimension].set(rows).at[:, -1].set(weights)

    def fill(self, key: Key, atoms: Atoms, x: Array) -> Array:
        return self._drawn(key, atoms, x)[0]

    def draw_rows(self, key: Key, atoms: Atoms, new: Array) -> Array:
        weight_key, row_key = jax.random.split(key)
        spread = self.df / 2 * jnp.exp(-draw_log_gamma(weight_key, jnp.full((len(new), 1), self.df / 2)))
        centre, of_centre = jnp.where(new[:, None], 0, atoms["mean"]), new[:, None] / self.inner.mean_precision
        return centre + (self.inner.draw_rows(row_key, atoms, new) - centre) * jnp.sqrt(
            (spread + of_centre) / (1 + of_centre)
        )

    def _typical(self, statistics: Weighted) -> tuple[Array, Array, Array, Array]:
        """Return the typical atoms, what doubt about a centre adds to a squared distance, and a constant."""
        own: Any = statistics
        (mean, root), origin = self.inner.typical_atoms(own), jnp.zeros((1, self.inner.dimension))
        doubt = self.inner.dimension / (self.inner.mean_precision + statistics.weight)
        at_typical = self.inner.log_likelihood({"mean": mean, "root": root}, origin)
        return mean, root, doubt, (self.inner.expected_log_likelihood(own, origin) - at_typical)[:, 0] + doubt / 2

    def _log_density(self, mean: Array, root: Array, doubt: Array | float, x: Array) -> tuple[Array, Array]:
        """Return the rows' under one atom, and their observed cells' squared distances."""
        given, count = self._given(mean, root, x), self.inner.dimension - self._missing(x).sum(1)
        squares = doubt + jnp.sum(((self.features(x) + self._spread_out(given, -given.pull) - mean) @ root) ** 2, 1)
        return _log_standard(self.df, count, squares) + jnp.log(jnp.diag(root)).sum() + given.log_volume, squares

    def _drawn(self, key: Key, atoms: Atoms, x: Array) -> tuple[Array, Array]:
        weight_key, cell_key = jax.random.split(key)
        squares = jax.vmap(lambda mean, root, row: self._log_density(mean, root, 0.0, row)[1][0])(
            atoms["mean"], atoms["root"], x[:, None]
        )
        shape = (self.df + self.inner.dimension - self._missing(x).sum(1)) / 2
        weights = 2 * jnp.exp(draw_log_gamma(weight_key, shape)) / (self.df + squares)
        return super().fill(cell_key, atoms | {"root": jnp.sqrt(weights)[:, None, None] * atoms["root"]}, x), weights


def _log_standard(df: float, count: Array, squares: Array) -> Array:
    return student_density(df, count, squares / df) - count / 2 * float(np.log(df))


@dataclass(frozen=True)
class _StudentAtoms(GaussianAtoms):
    df: float

    def __getitem__(self, assignments: ArrayLike) -> "StudentRows":
        return StudentRows(self.mean[assignments], self.covariance[assignments], self.df)


class StudentRows(TakesMissing):
    pytree_data_fields = ("centre", "matrix")
    pytree_aux_fields = ("df",)

    def __init__(self, centre: Array, matrix: Array, df: float) -> None:
        self.centre, self.matrix, self.df = centre, matrix, df
        super().__init__(centre.shape[:-1], centre.shape[-1:], validate_args=False)

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        (weight_key, row_key), shape = jax.random.split(key), sample_shape + self.batch_shape
        noise = jax.random.multivariate_normal(row_key, 0 * self.centre, self.matrix, shape)
        return self.centre + noise * jnp.sqrt(self.df / jax.random.chisquare(weight_key, self.df, (*shape, 1)))

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        seen = ~jnp.isnan(value)
        factor = jnp.linalg.cholesky(
            jnp.where(seen[..., None] & seen[..., None, :], self.matrix, jnp.eye(seen.shape[-1]))
        )
        offsets = jnp.where(seen, jnp.nan_to_num(value) - self.centre, 0)
        squares = jnp.sum(jnp.linalg.solve(factor, offsets[..., None]) ** 2, (-2, -1))
        return _log_standard(self.df, seen.sum(-1), squares) - jnp.log(jnp.diagonal(factor, 0, -2, -1)).sum(-1)
