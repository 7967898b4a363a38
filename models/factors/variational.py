"""Mean-field variational inference for both models, by coordinate ascent (Blei, Kucukelbir and McAuliffe 2017).

Every score and standardised loading has its own normal. The scales, λ and the hyperparameters are points.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from npbayes.arrays import Floats, Key
from npbayes.inference import univariate
from npbayes.inference.kernels import MarkovKernel, Record
from npbayes.inference.options import Schedule
from npbayes.inference.variational import Iterate, Search, VariationalKernel
from npbayes.models.factors.definition import LOCAL_FREEDOM, NOISE_SHAPE
from npbayes.models.factors.draws import completed
from npbayes.models.factors.scale_modes import Scales
from npbayes.models.factors.starting import Starts
from npbayes.models.factors.target import FactorTarget, SVDTarget, Target, with_log_likelihood
from npbayes.models.matrix.cells import Cells, Product, column_totals, floats, log_likelihood, row_weights
from npbayes.models.matrix.data import MatrixData
from npbayes.models.matrix.keeping import stateless_draws
from npbayes.models.matrix.noise import drawn_noise
from npbayes.priors.compiling import jit

_STEPS_AT_ONCE = 10
_MIN_GAIN = 1e-4  # for each cell, in those steps
_RESOLUTION = 1e-6  # of the ELBO, for each cell


class Normals(NamedTuple):
    mean: Array
    variance: Array

    @property
    def squares(self) -> Array:
        return self.mean**2 + self.variance

    def draw(self, key: Key) -> Array:
        return self.mean + jnp.sqrt(self.variance) * jax.random.normal(key, self.mean.shape)

    def elbo_terms(self, prior: dist.Distribution, weights: Array | float = 1.0) -> Array:
        """Return the entropy plus the expected log prior. For Student's t, the local precisions are at their best."""
        entropies = (1 + jnp.log(2 * jnp.pi * self.variance)) / 2
        return jnp.sum(weights * (prior.log_prob(jnp.sqrt(self.squares)) + entropies))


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
class MeanField(VariationalKernel[Approximation]):
    """With `condensed` cells, the draws leave out the rows' side."""

    target: Target
    starts: Starts
    data: MatrixData
    condensed: bool
    keeping: Callable[[MarkovKernel, Schedule], MarkovKernel]
    max_steps = 2000

    def init(self, search: Search[Approximation], start: int) -> Iterate[Approximation]:
        return Iterate(near(*started(self.target, self.starts, search.key)))

    def step(self, search: Search[Approximation], current: Iterate[Approximation]) -> Iterate[Approximation]:
        q, value = stepped(self.target, current.state, search.take(_STEPS_AT_ONCE))
        return Iterate(q, float(value) + self.data.log_jacobian)

    def tolerance(self, current: Iterate[Approximation]) -> float:
        return self._min_gain

    def draws(self, state: Approximation, schedule: Schedule) -> MarkovKernel:
        def draw(key: Key) -> Record:
            drawn = jax.device_get((_condensed_draw if self.condensed else _draw)(self.target, state, key))
            drawn |= self._noise(np.random.default_rng(key), drawn)
            return completed(self.starts.model, self.data.matrix, drawn, keeps_left=not self.condensed)

        return self.keeping(stateless_draws("Mean-field coordinate ascent", draw), schedule)

    def _noise(self, rng: np.random.Generator, drawn: dict[str, Floats]) -> dict[str, Floats]:
        if isinstance(self.target, FactorTarget):
            return {"noise": drawn["noise"] * np.sqrt(self._noise_shapes / rng.standard_gamma(self._noise_shapes))}
        given, mode = self.starts.model.hyperparameters, float(drawn["noise_scale"])
        if "noise_scale" in given.fixed:
            return {}
        value = drawn_noise(rng, univariate.prior_of(given.priors["noise_scale"]), mode, len(self.data.matrix.values))
        return {name: drawn[name] * (value / mode) for name in ("noise", "noise_scale")}

    @cached_property
    def _noise_shapes(self) -> Floats:
        return NOISE_SHAPE + np.bincount(self.data.matrix.cell_columns, minlength=self.data.matrix.shape[1]) / 2

    @cached_property
    def _min_gain(self) -> float:
        """Steps on condensed rows cost little, so they go on for as long as float32 can tell a gain."""
        num_cells = len(self.data.matrix.values)
        return max(_MIN_GAIN * int(np.count_nonzero(self.target.cells.mask)), _RESOLUTION * num_cells)


def started(target: Target, starts: Starts, key: Key) -> tuple[Product, Scales]:
    start = starts(key, np.asarray(target.cells.values))
    position = starts.model.hyperparameters.position_near(**starts.hyperparameters_near(start))
    logs, active = floats(np.log(start.scales)), jax.device_put(np.ones(len(start.scales), bool))
    product = Product(floats(start.left), floats(start.right), floats(start.noise), floats(start.offset))
    return product, Scales(logs, active, floats(start.log_slab_chances), floats(position))


@jit
def _draw(target: Target, q: Approximation, key: Key) -> dict[str, Array]:
    return with_log_likelihood(
        target.cells, _drawn_product(key, target, q), target.hyperparameters.values(q.scales.position)
    )


@jit
def _condensed_draw(target: Target, q: Approximation, key: Key) -> dict[str, Array]:
    """Draw the columns' side. The log-likelihood and the scores' cross-products are averaged over the rows' side."""
    cells, product = target.cells, _drawn_product(key, target, q)._replace(left=q.left.mean)
    doubts = column_totals(cells, cells.product(q.left.variance, product.right**2)) / product.noise**2
    weights, values = row_weights(cells), target.hyperparameters.values(q.scales.position)
    root = jnp.hstack([q.left.mean * jnp.sqrt(weights), jnp.diag(jnp.sqrt(jnp.sum(weights * q.left.variance, 1)))])
    likelihood = log_likelihood(cells, product) - doubts.sum() / 2
    return product._replace(left=root)._asdict() | values | {"total_log_likelihood": likelihood}


def _drawn_product(key: Key, target: Target, q: Approximation) -> Product:
    left_key, right_key, offset_key = jax.random.split(key, 3)
    noise = jax.lax.rsqrt(q.precisions[0] if isinstance(target, SVDTarget) else q.precisions)
    right = q.multipliers[:, None] * q.right.draw(right_key)
    return Product(q.left.draw(left_key), right, noise, q.offset.draw(offset_key))


def step(target: Target, q: Approximation) -> Approximation:
    cells = target.cells
    if isinstance(target, FactorTarget):
        totals = 1 + q.precisions * column_totals(cells, cells.mask)
        pulls = column_totals(cells, _residuals(cells, q)) + q.offset.mean * column_totals(cells, cells.mask)
        q = q._replace(offset=Normals(q.precisions * pulls / totals, 1 / totals))
    q = _with_components(target, q)
    precisions, position = target.best_noise(q.scales.position, _expected_squares(cells, q))
    q = q._replace(precisions=precisions, scales=q.scales._replace(position=position))
    if isinstance(target, SVDTarget):
        return _with_values(target, q)
    scales = target.shrinkage.improved(q.scales, jnp.sum(_local(target, q.right) * q.right.squares, 1), cells.shape[1])
    return q._replace(right=_times(q.right, jnp.exp(q.scales.logs - scales.logs)), scales=scales)


def elbo(target: Target, q: Approximation) -> Array:
    cells, standard, position = target.cells, dist.Normal(), q.scales.position
    counts = column_totals(cells, cells.mask)
    total = jnp.sum(counts * jnp.log(q.precisions / (2 * jnp.pi)) - q.precisions * _expected_squares(cells, q)) / 2
    total += (
        q.left.elbo_terms(standard, row_weights(cells))
        + target.shrinkage.log_prior(q.scales)
        + target.hyperparameters.log_prior(position)
    )
    if isinstance(target, SVDTarget):
        return total + q.right.elbo_terms(standard) + jnp.sum(standard.log_prob(q.weights) + jnp.log(q.weights))
    gammas = q.precisions * target.hyperparameters.values(position)["relative_noise"] ** 2
    total += q.offset.elbo_terms(standard) + jnp.sum(NOISE_SHAPE * jnp.log(gammas) - gammas)
    return total + q.right.elbo_terms(dist.StudentT(LOCAL_FREEDOM) if target.has_local else standard)


@jit
def stepped(target: Target, q: Approximation, num_steps: int) -> tuple[Approximation, Array]:
    q = jax.lax.fori_loop(0, num_steps, lambda _, q: step(target, q), q)
    return q, elbo(target, q)


@jit
def near(product: Product, scales: Scales) -> Approximation:
    right, zeros = product.right * jnp.exp(-scales.logs)[:, None], jnp.zeros(product.right.shape[1])
    rows, columns, offset = (Normals(mean, jnp.zeros_like(mean)) for mean in (product.left, right, zeros))
    return Approximation(rows, columns, offset, jnp.ones(len(right)), zeros + product.noise**-2, scales)


def _with_components(target: Target, q: Approximation) -> Approximation:
    cells = target.cells

    def improve_one(
        residuals: Array, component: tuple[Normals, Normals, Array, Array]
    ) -> tuple[Array, tuple[Normals, Normals]]:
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
    left, weights = _shortened(q.left, row_weights(target.cells), q.weights)
    right, weights = _shortened(q.right, jnp.ones(target.cells.shape[1]), weights)
    q = q._replace(left=left, right=right, weights=weights)
    scales = target.shrinkage.improved(q.scales, q.weights**2, 1)
    return q._replace(weights=q.weights * jnp.exp(q.scales.logs - scales.logs), scales=scales)


def _shortened(side: Normals, counts: Array, weights: Array) -> tuple[Normals, Array]:
    squares, spare = jnp.sum(counts * side.squares, 1), counts.sum() - 1
    factors = jnp.sqrt((spare + jnp.sqrt(spare**2 + 4 * squares * weights**2)) / (2 * squares))
    return _times(side, factors), weights / factors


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
    from_offset = column_totals(cells, cells.mask) * q.offset.variance
    return column_totals(cells, _residuals(cells, q) ** 2 + variances) + from_offset
