"""Gibbs for the shrinkage SVD. It reads only the observed cells, and moves all rows or columns at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from npbayes.arrays import Key
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.models.factors import rank
from npbayes.models.factors.scale_moves import refreshed, traded
from npbayes.models.factors.scales import Multiplicative, Scales
from npbayes.models.matrix.cells import Cells, Product, num_observed, row_weights, scale_log_likelihood
from npbayes.priors.compiling import pytree

_Triple = tuple[Array, Array, Array]


class State(NamedTuple):
    """u and v as (component, ...), and each λ over its scale."""

    left: Array
    right: Array
    weights: Array
    scales: Scales

    @property
    def values(self) -> Array:
        return self.weights * jnp.exp(self.scales.logs)


@pytree
@dataclass(frozen=True)
class SVDTarget:
    """The cells are standardised, and `unit` is the scale that they were divided by."""

    cells: Cells
    hyperparameters: Hyperparameters
    unit: Array

    @property
    def shrinkage(self) -> Multiplicative:
        return Multiplicative(self.hyperparameters)

    @property
    def moves(self) -> tuple[Callable[[Key, "SVDTarget", State], State], ...]:
        return draw_components, draw_noise, draw_scales, refresh_scales, trade_lengths

    def noise(self, position: Array) -> Array:
        return self.hyperparameters.values(position)["noise_scale"] / self.unit

    def with_noise(self, key: Key | None, scales: Scales, squares: Array) -> Scales:
        def log_likelihood(noise_scale: Array) -> Array:
            return scale_log_likelihood(num_observed(self.cells), squares, noise_scale / self.unit)

        return scales._replace(
            position=self.hyperparameters.move_one(key, scales.position, "noise_scale", log_likelihood)
        )

    def residuals(self, state: State) -> Array:
        return self.cells.values - self.cells.product(state.left * state.values[:, None], state.right)

    def state_near(self, product: Product, scales: Scales) -> State:
        right = product.right * jnp.exp(-scales.logs)[:, None]
        return State(product.left, right, jnp.ones(len(right)), scales)

    def product(self, key: Key, state: State) -> Product:
        return Product(state.left, state.values[:, None] * state.right, self.noise(state.scales.position))

    def sites(self, key: Key, state: State) -> dict[str, Array]:
        return {"u": state.left, "v": state.right, "standard_values": state.weights} | self.shrinkage.sites(
            state.scales
        )

    def describe(self, product: Product) -> dict[str, Array]:
        return rank.of_matrix(product, row_weights(self.cells).sum(), num_observed(self.cells))


def draw_components(key: Key, target: SVDTarget, state: State) -> State:
    """Draw u, v and λ of each component in turn, given all the others."""
    cells, precision = target.cells, target.noise(state.scales.position) ** -2
    old = state.left, state.right, state.weights
    keys = jax.random.split(key, 3)
    normals = tuple(jax.random.normal(part, side.shape) for part, side in zip(keys, old, strict=True))

    def draw_one(residuals: Array, component: tuple[_Triple, tuple[Array, ...], Array]) -> tuple[Array, _Triple]:
        (u, v, weight), (u_normal, v_normal, weight_normal), scale = component
        value = weight * scale
        residuals += cells.outer(value * u, v)
        u = _conjugate(value, precision, cells.row_sums(cells.mask, v**2), cells.row_sums(residuals, v), u_normal)
        squares, pulls = cells.column_sums(cells.mask, u**2), cells.column_sums(residuals, u)
        v = _conjugate(value, precision, squares, pulls, v_normal)
        weight = _conjugate(scale, precision, squares @ v**2, pulls @ v, weight_normal)
        return residuals - cells.outer(weight * scale * u, v), (u, v, weight)

    new = jax.lax.scan(draw_one, target.residuals(state), (old, normals, jnp.exp(state.scales.logs)))[1]
    return State(*new, state.scales)


def draw_noise(key: Key, target: SVDTarget, state: State) -> State:
    return state._replace(scales=target.with_noise(key, state.scales, jnp.sum(target.residuals(state) ** 2)))


def draw_scales(key: Key, target: SVDTarget, state: State) -> State:
    scales = target.shrinkage.updated(key, state.scales, state.weights**2, 1)
    return state._replace(weights=state.weights * jnp.exp(state.scales.logs - scales.logs), scales=scales)


def refresh_scales(key: Key, target: SVDTarget, state: State) -> State:
    residuals, precision = target.residuals(state), target.noise(state.scales.position) ** -2

    def gain(logs: Array) -> Array:
        changes = jnp.exp(logs) - jnp.exp(state.scales.logs)
        change = target.cells.product(state.left * (changes * state.weights)[:, None], state.right)
        return precision * jnp.sum(change * (residuals - change / 2))

    return state._replace(scales=refreshed(key, target.shrinkage, state.scales, gain, 2))


def trade_lengths(key: Key, target: SVDTarget, state: State) -> State:
    scales, sides = state.scales, []
    for side, side_key in zip((state.left, state.right), jax.random.split(key), strict=True):
        scales, factors = traded(side_key, target.shrinkage, scales, jnp.sum(side**2, 1), side.shape[1])
        sides.append(side * factors[:, None])
    return State(sides[0], sides[1], state.weights, scales)


def _conjugate(factor: Array, precision: Array, squares: Array, pulls: Array, normal: Array) -> Array:
    """Draw a standard normal coefficient that enters a regression multiplied by `factor`."""
    total = 1 + precision * factor**2 * squares
    return precision * factor * pulls / total + normal * jax.lax.rsqrt(total)
