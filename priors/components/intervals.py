"""Gaussian rows whose cells may be intervals: ratings, rounded values and censored ones.

A row's probability is found a cell at a time, exact cells first. After each interval the rest are taken to be normal
with the right moments (Mendell and Elston 1974). That is exact for one interval, or for independent columns, and the
probabilities of all outcomes always sum to 1. Given noise, each interval is drawn instead (Geweke, Hajivassiliou and
Keane), which makes the likelihood exact in expectation.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.special
from jax import Array
from jax.scipy.linalg import solve_triangular

from npbayes.arrays import Floats, Key
from npbayes.priors.compiling import pytree
from npbayes.priors.components.family import Atoms
from npbayes.priors.components.missing import AugmentedNormal
from npbayes.priors.components.normal import LOG_2PI, Moments, NormalFamily
from npbayes.priors.components.normal_diagonal import DiagonalNormal
from npbayes.priors.components.readings import namespace
from npbayes.priors.components.triangular import solve_transposed

OPEN = 1e10
"""It stands for an infinite bound."""

SCANS_FOR_A_DRAW = 15
"""The Gibbs scans over a row's cells that make a draw of them which has forgotten its start."""


class Conditioned(NamedTuple):
    """The log probability of a row's cells, and the row's moments given them."""

    log_probability: Any
    mean: Any
    covariance: Any


@cache
def precision_nodes(freedom: float) -> tuple[Floats, Floats]:
    """Return precisions and log weights with which a Student is a mixture of normals."""
    z = np.linspace(-8, 5, 27)
    nodes = scipy.special.gammaincinv(freedom / 2, scipy.special.ndtr(z)) / (freedom / 2)
    return np.maximum(nodes, 1e-12), -(z**2) / 2 - scipy.special.logsumexp(-(z**2) / 2)


def truncated(lower: Any, upper: Any, noise: Any = None) -> tuple[Any, Any, Any]:
    """Return the log chance of an interval under the standard normal, and the mean and variance within it.

    With standard normal `noise`, return the draw that it maps to, and 0.
    """
    xp = namespace(lower, upper)
    special: Any = scipy.special if xp is np else jax.scipy.special
    sign = xp.where(lower + upper > 0, -1.0, 1.0)  # the lower tail keeps its digits
    b = xp.minimum(xp.where(sign > 0, upper, -lower), 12.0)
    a = xp.maximum(xp.where(sign > 0, lower, -upper), xp.minimum(b, 0) - 12)
    below, up_to = special.log_ndtr(a), special.log_ndtr(b)
    log_chance = up_to + xp.log(xp.maximum(-xp.expm1(below - up_to), 1e-30))
    if noise is not None:
        level = xp.exp(below) + special.ndtr(sign * noise) * xp.exp(log_chance)
        return log_chance, sign * xp.clip(special.ndtri(xp.clip(level, 1e-300, 1 - 1e-16)), a, b), 0 * log_chance
    at_a, at_b = (xp.exp(-(end**2 + LOG_2PI) / 2 - log_chance) for end in (a, b))
    mean = xp.clip(at_a - at_b, a, b)
    return log_chance, sign * mean, xp.clip(1 + a * at_a - b * at_b - mean**2, 0, 1)


def conditioned(
    mean: Any, covariance: Any, lower: Any, upper: Any, columns: tuple[int, ...] | None = None, noise: Any = None
) -> Conditioned:
    """Condition normals on cells, which are missing where `lower` is above `upper`. Only `columns` hold intervals."""
    xp, size = namespace(mean, covariance, lower), lower.shape[-1]
    shape = np.broadcast_shapes(mean.shape[:-1], covariance.shape[:-2], lower.shape[:-1])

    def observe(are_intervals: bool, state: Conditioned, j: Any) -> Conditioned:
        is_due = lower[..., j] < upper[..., j] if are_intervals else lower[..., j] == upper[..., j]
        sd = xp.sqrt(xp.where(is_due, state.covariance[..., j, j], 1.0))
        a, b = (xp.where(is_due, (end[..., j] - state.mean[..., j]) / sd, at) for end, at in ((lower, -1), (upper, 1)))
        if are_intervals:
            gain, shift, left = truncated(a, b, None if noise is None else noise[..., j])
        else:
            gain, shift, left = -(a**2 + LOG_2PI) / 2 - xp.log(sd), a, xp.zeros_like(a)
        slopes = (is_due / sd)[..., None] * state.covariance[..., j]
        return Conditioned(
            state.log_probability + is_due * gain,
            state.mean + shift[..., None] * slopes,
            state.covariance - ((1 - left)[..., None] * slopes)[..., None] * slopes[..., None, :],
        )

    state = Conditioned(
        xp.zeros(shape), xp.broadcast_to(mean, (*shape, size)), xp.broadcast_to(covariance, (*shape, size, size))
    )
    if xp is jnp:
        lower, upper = jnp.asarray(lower), jnp.asarray(upper)
    state = _fold(xp, partial(observe, False), state, tuple(range(size)))
    found: Conditioned = _fold(xp, partial(observe, True), state, tuple(range(size)) if columns is None else columns)
    return found


def finite_bounds(lower: Any, upper: Any) -> tuple[Any, Any]:
    """Return bounds with NaN and infinities as `conditioned` takes them."""
    xp = namespace(lower)
    return tuple(xp.where(xp.isnan(end), at, xp.clip(end, -OPEN, OPEN)) for end, at in ((lower, 1.0), (upper, -1.0)))


def _fold(xp: Any, step: Callable[[Any, Any], Any], state: Any, columns: tuple[int, ...]) -> Any:
    if xp is np or not columns:
        return reduce(step, columns, state)
    return jax.lax.scan(lambda last, j: (step(last, j), None), state, jnp.array(columns))[0]


@pytree
@dataclass(frozen=True)
class IntervalNormal(AugmentedNormal[NormalFamily]):
    """A row is its whitened values, a mask of the missing ones, and its cells' lower and then upper bounds.

    The bounds are of ``coordinates @ whitened``, and only `columns` hold intervals. `stretches` turn a unit of those
    into a whitened length. Once `is_sampled`, an interval's present value counts as observed.
    """

    coordinates: Array
    stretches: Array
    columns: tuple[int, ...] = field(metadata={"static": True})
    is_sampled: bool = field(default=False, metadata={"static": True})
    noise: Array | None = None

    def given_cells(self) -> Self:
        return replace(self, is_sampled=True)

    def sample_cells(self, name: str, x: Array) -> Self:
        noise = numpyro.sample(name, dist.Normal().expand([len(x), len(self.columns)]).to_event(2))
        return replace(self, noise=jnp.zeros(self.features(x).shape).at[:, list(self.columns)].set(noise))

    def log_likelihood(self, atoms: Atoms, x: Array) -> Array:
        by_atom = jax.lax.map(
            lambda atom: self._given(atom[0], atom[1], x).log_probability, (atoms["mean"], atoms["root"])
        )
        return jnp.asarray(by_atom)

    def expected_log_likelihood(self, statistics: Moments, x: Array) -> Array:
        atoms, origin = self._typical(statistics), jnp.zeros((1, self.inner.dimension))
        doubt = self.inner.expected_log_likelihood(statistics, origin) - self.inner.log_likelihood(atoms, origin)
        return self.log_likelihood(atoms, x) + doubt

    def log_new_cluster(self, atoms: Atoms, x: Array) -> Array:
        inner, widening = self.inner, 1 + 1 / self.inner.mean_precision
        if inner.shares_covariance:
            return self._given(0 * atoms["mean"][0], atoms["root"][0] / jnp.sqrt(widening), x).log_probability  # type: ignore[no-any-return]
        width = 1 if type(inner) is DiagonalNormal else inner.dimension
        freedom = inner.degrees_of_freedom - (0 if isinstance(inner, DiagonalNormal) else width - 1)
        # The freedom is traced here, so the nodes are spaced evenly in the precision's logarithm.
        logs = jnp.linspace(
            -30 / freedom - 8 * jnp.sqrt(2 / freedom), jnp.log1p(5 * jnp.sqrt(2 / freedom) + 9 / freedom), 48
        )
        log_weights = jax.nn.log_softmax(freedom / 2 * (logs - jnp.exp(logs)))
        shape = widening / freedom * (self.coordinates @ self.coordinates.T)[:width, :width]
        lower, upper = (end.reshape(-1, width) for end in self._bounds(x))
        terms = jax.lax.map(lambda at: conditioned(jnp.zeros(width), shape / jnp.exp(at), lower, upper)[0], logs)
        return jax.nn.logsumexp(terms + log_weights[:, None], 0).reshape(len(x), -1).sum(1) + self._log_volume(x)

    def expect(self, statistics: Moments, x: Array, weights: Array) -> tuple[Moments, Array]:
        back = self._to_whitened

        def for_cluster(each: tuple[Array, Array, Array]) -> tuple[Moments, Array]:
            mean, root, weights = each
            given = self._given(mean, root, x)
            rows, within = given.mean @ back, back.T @ jnp.tensordot(weights, given.covariance, 1) @ back
            count, centre, scatter = (part[0] for part in self.inner.summarise_weighted(rows, weights[None]))
            at_means = self.inner.log_likelihood({"mean": mean[None], "root": root[None]}, rows)[0]
            matrix = self._matrix(root)
            entropy = weights @ (given.log_probability - at_means) + jnp.sum(within @ matrix * matrix) / 2
            return Moments(count, centre, scatter + (within if scatter.ndim == 2 else jnp.diag(within))), entropy

        moments, entropies = jax.lax.map(for_cluster, (*self.inner.typical_atoms(statistics), weights))
        return moments, entropies.sum()

    def augment(self, key: Key, atoms: Atoms, labels: Array, x: Array) -> Array:
        own = {name: values[labels] for name, values in atoms.items()}
        return jnp.asarray(x).at[:, : self.inner.dimension].set(self.fill(key, own, x))

    def fill(self, key: Key, atoms: Atoms, x: Array) -> Array:
        """Each scan draws the missing cells together, and then each interval given the rest."""
        (lower, upper), size, back = self._bounds(x), self.inner.dimension, self._to_whitened
        roots, mean = jax.vmap(self._matrix)(atoms["root"]), atoms["mean"] @ self.coordinates.T
        colouring = solve_transposed(roots[:, None], jnp.eye(size)) @ self.coordinates.T
        covariance, precision, missing = colouring.mT @ colouring, back @ roots @ (back @ roots).mT, lower > upper

        def scan(turn: Array, y: Array) -> Array:
            noise = jax.random.normal(jax.random.fold_in(key, turn), y.shape)
            ends = jnp.where(missing, -OPEN, y), jnp.where(missing, OPEN, y)
            y = jnp.where(missing, conditioned(mean, covariance, *ends, noise=noise).mean, y)

            def redraw(y: Array, j: Array) -> Array:
                sd, is_due = jax.lax.rsqrt(precision[:, j, j]), lower[:, j] < upper[:, j]
                centre = y[:, j] - sd**2 * jnp.sum(precision[:, j] * (y - mean), 1)
                drawn = truncated((lower[:, j] - centre) / sd, (upper[:, j] - centre) / sd, noise[:, j])[1]
                return y.at[:, j].set(jnp.where(is_due, centre + sd * drawn, y[:, j]))

            return jnp.asarray(_fold(jnp, redraw, y, self.columns))

        start = self.features(x) @ self.coordinates.T
        return jnp.asarray(jax.lax.fori_loop(0, 1 if self.is_sampled else SCANS_FOR_A_DRAW, scan, start) @ back)

    @property
    def _to_whitened(self) -> Array:
        return solve_triangular(self.coordinates, jnp.eye(self.inner.dimension), lower=True).T

    def _typical(self, statistics: Moments) -> Atoms:
        return dict(zip(("mean", "root"), self.inner.typical_atoms(statistics), strict=True))

    def _matrix(self, root: Array) -> Array:
        return root * jnp.eye(self.inner.dimension) if root.ndim == 1 else root

    def _bounds(self, x: Array) -> tuple[Array, Array]:
        lower, upper = jnp.split(x[:, 2 * self.inner.dimension :], 2, 1)
        return lower, upper

    def _log_volume(self, x: Array) -> Array:
        """Return what puts a probability in the units of other families' densities, with cells integrated out."""
        return jnp.log(jnp.diag(self.coordinates)).sum() + jnp.not_equal(*self._bounds(x)) @ jnp.log(self.stretches)

    def _given(self, mean: Array, root: Array, x: Array) -> Conditioned:
        colouring, (lower, upper) = (
            solve_triangular(self._matrix(root), self.coordinates.T, lower=True),
            self._bounds(x),
        )
        if self.is_sampled:
            lower, upper = (
                jnp.where(lower < upper, self.features(x) @ self.coordinates.T, end) for end in (lower, upper)
            )
        columns = () if self.is_sampled else self.columns
        given = conditioned(self.coordinates @ mean, colouring.T @ colouring, lower, upper, columns, self.noise)
        return given._replace(log_probability=given.log_probability + self._log_volume(x))
