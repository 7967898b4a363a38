"""Mean-field inference for both models, by coordinate ascent over the observed cells.

Every score and standardised loading has its own normal. The scales, λ, the noise and the hyperparameters are points.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from npbayes.arrays import Key
from npbayes.inference.options import Schedule
from npbayes.inference.protocol import Foothold, MarkovKernel
from npbayes.models.factors.factor_gibbs import LOCAL_FREEDOM, NOISE_SHAPE, FactorTarget
from npbayes.models.factors.shrinkage import Scales
from npbayes.models.factors.svd_gibbs import SVDTarget
from npbayes.models.matrix.cells import Cells, column_totals, row_weights
from npbayes.models.matrix.definition import Product
from npbayes.priors.compiling import jit

Target = SVDTarget | FactorTarget

_STEPS_AT_ONCE = 10
_SETTLED_GAIN = 1e-4  # for each cell, in those steps
_RESOLUTION = 1e-6  # of the bound, for each cell


class Normals(NamedTuple):
    mean: Array
    variance: Array

    @property
    def squares(self) -> Array:
        return self.mean**2 + self.variance

    def draw(self, key: Key) -> Array:
        return self.mean + jnp.sqrt(self.variance) * jax.random.normal(key, self.mean.shape)

    def bound(self, prior: dist.Distribution, weights: Any = 1.0) -> Array:
        """Return the entropy plus the expected log prior. For Student's t, the local precisions are at their best."""
        return jnp.sum(
            weights * (prior.log_prob(jnp.sqrt(self.squares)) + (1 + jnp.log(2 * jnp.pi * self.variance)) / 2)
        )


class Approximation(NamedTuple):
    """A component is its `multiplier` times left times right. In the factor model the `weights` stay at 1."""

    left: Normals
    right: Normals
    offset: Normals
    weights: Array
    precisions: Array
    scales: Scales

    @property
    def multipliers(self) -> Array:
        return self.weights * jnp.exp(self.scales.logs)


@dataclass(frozen=True)
class FactorAscent:
    target: Target
    start: Callable[[Key], tuple[Product, Scales]]
    make_sampler: Callable[[Approximation, Schedule], MarkovKernel]
    log_jacobian: float
    num_cells: int
    most_steps = 2000

    def climb(self, key: Key, most_steps: int) -> Iterator[Foothold]:
        state, before = _near(*self.start(key)), -float("inf")
        for done in range(0, most_steps, _STEPS_AT_ONCE):
            num_steps = min(_STEPS_AT_ONCE, most_steps - done)
            state, bound = _climbed(self.target, state, num_steps)
            yield Foothold(state, float(bound) + self.log_jacobian, done + num_steps)
            if not float(bound) - before > self._least_gain:
                return
            before = float(bound)

    @cached_property
    def _least_gain(self) -> float:
        """Steps on condensed rows cost little, so they go on for as long as float32 can tell a gain."""
        return max(_SETTLED_GAIN * np.count_nonzero(self.target.cells.mask), _RESOLUTION * self.num_cells)

    def sampler(self, state: Approximation, schedule: Schedule) -> MarkovKernel:
        return self.make_sampler(state, schedule)


def drawn_product(key: Key, target: Target, q: Approximation) -> Product:
    left_key, right_key, offset_key = jax.random.split(key, 3)
    noise = jax.lax.rsqrt(q.precisions[0] if isinstance(target, SVDTarget) else q.precisions)
    return Product(
        q.left.draw(left_key), q.multipliers[:, None] * q.right.draw(right_key), noise, q.offset.draw(offset_key)
    )


def step(target: Target, q: Approximation) -> Approximation:
    cells = target.cells
    if isinstance(target, FactorTarget):
        totals = 1 + q.precisions * column_totals(cells, cells.mask)
        pulls = column_totals(cells, _residuals(cells, q)) + q.offset.mean * column_totals(cells, cells.mask)
        q = q._replace(offset=Normals(q.precisions * pulls / totals, 1 / totals))
    q = _with_components(target, q)
    if isinstance(target, SVDTarget):
        scales = target.with_noise(None, q.scales, _expected_squares(cells, q).sum())
        q = q._replace(precisions=jnp.full_like(q.precisions, target.noise(scales.position) ** -2), scales=scales)
        return _with_values(target, q)
    precisions, scales = target.noise_given(
        None, q.scales, column_totals(cells, cells.mask), _expected_squares(cells, q)
    )
    scales = target.law.updated(None, scales, jnp.sum(_local(target, q.right) * q.right.squares, 1), cells.shape[1])
    return q._replace(right=_times(q.right, jnp.exp(q.scales.logs - scales.logs)), precisions=precisions, scales=scales)


def bound(target: Target, q: Approximation) -> Array:
    cells, standard, position = target.cells, dist.Normal(), q.scales.position
    counts = column_totals(cells, cells.mask)
    total = jnp.sum(counts * jnp.log(q.precisions / (2 * jnp.pi)) - q.precisions * _expected_squares(cells, q)) / 2
    total += (
        q.left.bound(standard, row_weights(cells))
        + target.law.log_terms(q.scales).sum()
        + target.hyperparameters.log_prior(position)
    )
    if isinstance(target, SVDTarget):
        return total + q.right.bound(standard) + jnp.sum(standard.log_prob(q.weights) + jnp.log(q.weights))
    gammas = q.precisions * target.hyperparameters.values(position)["relative_noise"] ** 2
    total += q.offset.bound(standard) + jnp.sum(NOISE_SHAPE * jnp.log(gammas) - gammas)
    return total + q.right.bound(dist.StudentT(LOCAL_FREEDOM) if target.has_local else standard)


@jit
def _climbed(target: Target, q: Approximation, num_steps: int) -> tuple[Approximation, Array]:
    q = jax.lax.fori_loop(0, num_steps, lambda _, q: step(target, q), q)
    return q, bound(target, q)


@jit
def _near(product: Product, scales: Scales) -> Approximation:
    right, zeros = product.right * jnp.exp(-scales.logs)[:, None], jnp.zeros(product.right.shape[1])
    rows, columns, offset = (Normals(mean, jnp.zeros_like(mean)) for mean in (product.left, right, zeros))
    return Approximation(rows, columns, offset, jnp.ones(len(right)), zeros + product.noise**-2, scales)


def _with_components(target: Target, q: Approximation) -> Approximation:
    cells = target.cells

    def improve_one(residuals: Array, component: Any) -> tuple[Array, tuple[Normals, Normals]]:
        left, right, local, multiplier = component
        residuals += cells.outer(multiplier * left.mean, right.mean)
        totals = 1 + multiplier**2 * cells.row_sums(cells.mask, q.precisions * right.squares)
        left = Normals(multiplier * cells.row_sums(residuals, q.precisions * right.mean) / totals, 1 / totals)
        totals = local + multiplier**2 * q.precisions * cells.column_sums(cells.mask, left.squares)
        right = Normals(multiplier * q.precisions * cells.column_sums(residuals, left.mean) / totals, 1 / totals)
        return residuals - cells.outer(multiplier * left.mean, right.mean), (left, right)

    components = q.left, q.right, _local(target, q.right), q.multipliers
    left, right = jax.lax.scan(improve_one, _residuals(cells, q), components)[1]
    return q._replace(left=left, right=right)


def _with_values(target: SVDTarget, q: Approximation) -> Approximation:
    """Move length from each side into λ, to the mode of log λ with the product held, and then improve λ's scales."""
    for name, counts in (("left", row_weights(target.cells)), ("right", jnp.ones(target.cells.shape[1]))):
        side = getattr(q, name)
        squares, spare = jnp.sum(counts * side.squares, 1), counts.sum() - 1
        factors = jnp.sqrt((spare + jnp.sqrt(spare**2 + 4 * squares * q.weights**2)) / (2 * squares))
        q = q._replace(**{name: _times(side, factors)}, weights=q.weights / factors)  # type: ignore[arg-type]
    scales = target.law.updated(None, q.scales, q.weights**2, 1)
    return q._replace(weights=q.weights * jnp.exp(q.scales.logs - scales.logs), scales=scales)


def _local(target: Target, right: Normals) -> Array:
    if isinstance(target, FactorTarget) and target.has_local:
        return (LOCAL_FREEDOM + 1) / (LOCAL_FREEDOM + right.squares)
    return jnp.ones_like(right.mean)


def _times(side: Normals, factors: Array) -> Normals:
    return Normals(side.mean * factors[:, None], side.variance * factors[:, None] ** 2)


def _residuals(cells: Cells, q: Approximation) -> Array:
    offset = cells.outer(jnp.ones(cells.shape[0]), q.offset.mean)
    return cells.values - offset - cells.product(q.left.mean * q.multipliers[:, None], q.right.mean)


def _expected_squares(cells: Cells, q: Approximation) -> Array:
    """Return each column's expected sum of squared residuals."""
    left = _times(q.left, q.multipliers)
    variances = cells.product(left.variance, q.right.squares) + cells.product(left.mean**2, q.right.variance)
    return (
        column_totals(cells, _residuals(cells, q) ** 2 + variances)
        + column_totals(cells, cells.mask) * q.offset.variance
    )
