"""Gibbs for the infinite factor model (Bhattacharya and Dunson 2011), with moves that keep the product.

It works from cross-products, and forms no columns × columns matrix.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import lu_factor, lu_solve, solve_triangular

from npbayes.arrays import Key
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.models.factors import rank
from npbayes.models.factors.definition import LOCAL_FREEDOM, NOISE_SHAPE
from npbayes.models.factors.rows import PackedRows
from npbayes.models.factors.scale_moves import refreshed, traded
from npbayes.models.factors.scales import Multiplicative, Scales, Shrinkage, gammas_or_means, split_if_given
from npbayes.models.matrix.cells import Dense, Product, column_totals, num_observed
from npbayes.priors.compiling import pytree

_NUM_OFFERS = 4
_MAX_COLUMNS_TO_RECORD = 50


class State(NamedTuple):
    """The means count as a factor 0 with a constant score, so `loadings`, `local` and `scores` have a row for them.

    `loadings` are divided by their scales, and have the prior precisions `local`. `fills` are the missing cells.
    """

    loadings: Array
    local: Array
    scores: Array
    precisions: Array
    fills: Array
    scales: Scales

    @property
    def logs(self) -> Array:
        return jnp.append(0.0, self.scales.logs)

    @property
    def scaled(self) -> Array:
        return self.loadings * jnp.exp(self.logs)[:, None]


@pytree
@dataclass(frozen=True)
class FactorTarget:
    cells: Dense
    rows: PackedRows
    shrinkage: Shrinkage

    @property
    def hyperparameters(self) -> Hyperparameters:
        return self.shrinkage.hyperparameters

    @property
    def has_local(self) -> bool:
        return isinstance(self.shrinkage, Multiplicative)

    @property
    def moves(self) -> tuple[Callable[[Key, "FactorTarget", State], State], ...]:
        given_scores = draw_loadings, draw_noise, draw_missing, shear_scores, trade_lengths
        return draw_local, draw_scales, refresh_scales, draw_scores, *given_scores

    def noise_given(self, key: Key | None, scales: Scales, counts: Array | int, squares: Array) -> tuple[Array, Scales]:
        """Draw each column's precision, and their common scale with those integrated out. Without a key, take modes."""
        (scale_key, gamma_key), shapes = split_if_given(key, 2), NOISE_SHAPE + counts / 2

        def log_likelihood(scale: Array) -> Array:
            return jnp.sum(2 * NOISE_SHAPE * jnp.log(scale) - shapes * jnp.log1p(2 * scale**2 / (squares + 1e-20)))

        position = self.hyperparameters.move_one(scale_key, scales.position, "relative_noise", log_likelihood)
        rates = self.hyperparameters.values(position)["relative_noise"] ** 2 + squares / 2
        gammas = gammas_or_means(gamma_key, jnp.broadcast_to(shapes, rates.shape))
        return gammas / rates, scales._replace(position=position)

    def state_near(self, product: Product, scales: Scales) -> State:
        size = self.cells.shape[1]
        loadings = jnp.vstack([jnp.broadcast_to(product.offset, size), product.right * jnp.exp(-scales.logs)[:, None]])
        fills = (product.offset + product.left.T @ product.right)[self.rows.missing_in_table]
        scores = jnp.zeros((len(loadings), len(self.rows.x)))
        return State(
            loadings, jnp.ones_like(loadings), scores, jnp.broadcast_to(product.noise**-2, size), fills, scales
        )

    def product(self, key: Key, state: State) -> Product:
        """The scores of the table's own rows are drawn here, since the sweep has only those of the packed rows."""
        x, scaled = self.cells.values.at[self.rows.missing_in_table].set(state.fills), state.scaled
        scores = _scores(state, x - scaled[0], jax.random.normal(key, (len(scaled) - 1, len(x))))
        return Product(scores, scaled[1:], jax.lax.rsqrt(state.precisions), scaled[0])

    def sites(self, key: Key, state: State) -> dict[str, Array]:
        scores, loadings, noise, _ = self.product(key, state)
        own = {"standard_loadings": state.loadings[1:]} if self.has_local else {"loadings_columns": loadings}
        return (
            own
            | {"scores": scores, "means": state.scaled[0], "noise_variances": noise**2}
            | self.shrinkage.sites(state.scales)
        )

    def describe(self, product: Product) -> dict[str, Array]:
        found = rank.of_covariance(product, num_observed(self.cells))
        if len(product.noise) <= _MAX_COLUMNS_TO_RECORD:  # on a long table, few draws' matrices can be kept
            found["covariance"] = product.right.T @ product.right + jnp.diag(product.noise**2)
        return found | {"column_noise": product.noise}


def packed_log_likelihood(target: FactorTarget, state: State) -> Array:
    """Return the observed cells' log-likelihood given the sweep's scores. Packing changes no sum of squares."""
    squares = jnp.sum(_residuals(target, state).at[target.rows.missing].set(0) ** 2, 0)
    counts = column_totals(target.cells, target.cells.mask)
    return jnp.sum(counts * jnp.log(state.precisions / (2 * jnp.pi)) - state.precisions * squares) / 2


def draw_local(key: Key, target: FactorTarget, state: State) -> State:
    if not target.has_local:
        return state
    # With three degrees of freedom the shape is 2, and two uniforms make the gamma variate.
    gammas = -jnp.log(jnp.prod(1 - jax.random.uniform(key, (2, *state.local[1:].shape)), 0))
    return state._replace(local=state.local.at[1:].set(2 * gammas / (LOCAL_FREEDOM + state.loadings[1:] ** 2)))


def draw_scales(key: Key, target: FactorTarget, state: State) -> State:
    squares = jnp.sum(state.local * state.loadings**2, 1)[1:]
    moved = state._replace(scales=target.shrinkage.updated(key, state.scales, squares, state.loadings.shape[1]))
    return moved._replace(loadings=state.loadings * jnp.exp(state.logs - moved.logs)[:, None])


def draw_scores(key: Key, target: FactorTarget, state: State) -> State:
    rows = target.rows
    scores = _scores(state, _centred(target, state), rows.standard_scores(key, len(state.scales.logs)))
    return state._replace(scores=jnp.vstack([rows.constant, scores]))


def draw_loadings(key: Key, target: FactorTarget, state: State) -> State:
    """Draw each factor's loadings on all columns at once, given the other factors'."""
    scores = state.scores * jnp.exp(state.logs)[:, None]
    gram, pulls = scores @ scores.T, scores @ target.rows.filled(state.fills)
    totals = state.local + jnp.diag(gram)[:, None] * state.precisions
    errors, others = jax.random.normal(key, totals.shape) * jax.lax.rsqrt(totals), gram * (1 - jnp.eye(len(gram)))

    def draw_one(k: Array, loadings: Array) -> Array:
        return loadings.at[k].set(state.precisions * (pulls[k] - others[k] @ loadings) / totals[k] + errors[k])

    return state._replace(loadings=jax.lax.fori_loop(0, len(gram), draw_one, state.loadings))


def refresh_scales(key: Key, target: FactorTarget, state: State) -> State:
    """Offer new scales with the scores integrated out, so `draw_scores` must come next.

    The covariance Σ changes by a low-rank term, and the likelihood ratio needs only the loadings' products with Σ⁻¹.
    """
    loadings, scaled, root = state.loadings[1:], state.scaled[1:], _covariance_root(state)
    pulled = root.T @ (scaled * state.precisions)
    solved = loadings * state.precisions - (loadings @ pulled.T) @ pulled
    projected = solved @ _centred(target, state).T
    expected, observed = solved @ loadings.T, projected @ projected.T

    def gain(logs: Array) -> Array:
        changes = (jnp.exp(2 * logs) - jnp.exp(2 * state.scales.logs))[:, None]
        factored = lu_factor(jnp.eye(len(changes)) + changes * expected)
        log_determinant = jnp.log(jnp.abs(jnp.diag(factored[0]))).sum()
        return (jnp.trace(lu_solve(factored, changes * observed)) - target.rows.num_rows * log_determinant) / 2

    return state._replace(scales=refreshed(key, target.shrinkage, state.scales, gain, _NUM_OFFERS))


def draw_noise(key: Key, target: FactorTarget, state: State) -> State:
    squares = jnp.sum(_residuals(target, state) ** 2, 0)
    precisions, scales = target.noise_given(key, state.scales, target.rows.num_rows, squares)
    return state._replace(precisions=precisions, scales=scales)


def draw_missing(key: Key, target: FactorTarget, state: State) -> State:
    missing = target.rows.missing
    errors = jax.random.normal(key, state.fills.shape) * jax.lax.rsqrt(state.precisions)[missing[1]]
    return state._replace(fills=(state.scores.T @ state.scaled)[missing] + errors)


def shear_scores(key: Key, target: FactorTarget, state: State) -> State:
    """Add to each factor's scores a combination of the earlier ones, and take it out of their loadings.

    The product stays as it is, so only the normal priors decide, and the combination has a normal conditional. Without
    this, scores and loadings pin each other down, and the covariance moves slowly.
    """
    size, gram, logs = len(state.scores), state.scores @ state.scores.T, state.logs
    normals, identity = jax.random.normal(key, (size, size)), jnp.eye(size)

    def shear(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        mixing, loadings = carry
        earlier = jnp.arange(size) < k
        ratios = jnp.exp(jnp.where(earlier, logs[k] - logs, -jnp.inf))
        mixed, own = mixing @ gram @ mixing.T, loadings[k]
        from_loadings = jnp.diag(ratios**2 * (state.local @ own**2))
        precision = jnp.where(earlier & earlier[:, None], mixed + from_loadings, identity)
        pull = ratios * ((state.local * loadings) @ own) - earlier * mixed[k]
        root = jnp.linalg.cholesky(precision)
        white = solve_triangular(root, pull, lower=True) + earlier * normals[k]
        amounts = jnp.nan_to_num(solve_triangular(root, white, lower=True, trans="T"))
        return mixing.at[k].add(amounts @ mixing), loadings - (amounts * ratios)[:, None] * own

    # With fewer rows than factors the scores are dependent, and a combination of them could be anything.
    mixing, loadings = jax.lax.fori_loop(1, min(size, target.rows.num_rows), shear, (identity, state.loadings))
    return state._replace(scores=mixing @ state.scores, loadings=loadings)


def trade_lengths(key: Key, target: FactorTarget, state: State) -> State:
    scales, factors = traded(
        key, target.shrinkage, state.scales, jnp.sum(state.scores[1:] ** 2, 1), target.rows.num_rows
    )
    return state._replace(scores=state.scores.at[1:].multiply(factors[:, None]), scales=scales)


def _scores(state: State, centred: Array, normals: Array) -> Array:
    root = _covariance_root(state)
    return root @ ((root.T @ (state.scaled[1:] * state.precisions)) @ centred.T + normals)


def _covariance_root(state: State) -> Array:
    """Return a root of the covariance of a complete row's scores, by a route that rounding cannot break."""
    values, vectors = jnp.linalg.eigh((state.scaled[1:] * state.precisions) @ state.scaled[1:].T)
    return jnp.asarray(vectors * jax.lax.rsqrt(1 + jnp.maximum(values, 0)))


def _centred(target: FactorTarget, state: State) -> Array:
    return target.rows.filled(state.fills) - target.rows.constant[:, None] * state.scaled[0]


def _residuals(target: FactorTarget, state: State) -> Array:
    return target.rows.filled(state.fills) - state.scores.T @ state.scaled
