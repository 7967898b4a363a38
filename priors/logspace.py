"""Random draws and special functions that stay in logs, where float32 would otherwise underflow."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import betaln
from jax.typing import ArrayLike
from numpy.typing import NDArray

from npbayes.arrays import Floats, Key

# Below this, exp(x) is under float32's resolution next to 1, so the first-order forms are exact.
_NEGLIGIBLE_LOG = -20.0


def new_key(rng: np.random.Generator, *shape: int) -> NDArray[np.uint32]:
    """Return a raw JAX key, or an array of them."""
    return rng.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def log_softplus(x: Array) -> Array:
    """Return log(log(1 + eˣ))."""
    return jnp.where(x < _NEGLIGIBLE_LOG, x, jnp.log(jax.nn.softplus(jnp.maximum(x, _NEGLIGIBLE_LOG))))


def log1m_exp_neg_exp(x: Array) -> Array:
    """Return log(1 − exp(−eˣ)), with a finite gradient for every finite x."""
    return jnp.where(x < _NEGLIGIBLE_LOG, x, jax.nn.log1mexp(jnp.exp(jnp.clip(x, _NEGLIGIBLE_LOG, 4.0))))


def log_multichoose(a: ArrayLike, n: ArrayLike) -> Array:
    """Return log(a·(a + 1)···(a + n − 1) / n!), which keeps its precision where a difference of log-gammas loses it."""
    return jnp.where(jnp.equal(n, 0), 0.0, -jnp.log(jnp.add(a, n)) - betaln(a, jnp.add(n, 1.0)))


def running_sum(values: Array) -> Array:
    """Act as `jnp.cumsum` on a vector. A short one is summed in one loop, where XLA would call several."""
    return (np.tri(len(values), dtype=values.dtype) * values).sum(1) if len(values) <= 64 else jnp.cumsum(values)


def draw_log_gamma(key: Key, shape: Array) -> Array:
    """Draw the logarithm of a Gamma(shape, 1) variate for each element, by Marsaglia and Tsang's method.

    Rejecting over the whole array at once is several times faster than `jax.random.loggamma`, and quicker to compile.
    It is not differentiable.
    """
    shape = jnp.asarray(shape, float)
    boosted = shape < 1
    centre = jnp.where(boosted, shape + 1, shape) - 1 / 3

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        round_, draw, pending = carry
        first, second, third = jax.random.normal(jax.random.fold_in(key, round_), (3, *shape.shape))
        # Half the squared length of a normal pair is exponential, and independent of its uniform angle.
        exponential = (second**2 + third**2) / 2
        uniform = jnp.abs(jnp.arctan2(second, third)) / jnp.pi
        step = first / jnp.sqrt(9 * centre)
        log_cube = 3 * jnp.log1p(step)
        log_ratio = first**2 / 2 + centre * (log_cube - step * (3 + step * (3 + step)))
        rejected = (step <= -1) | (jnp.log(uniform) > log_ratio)
        proposal = jnp.log(centre) + log_cube - jnp.where(boosted, exponential / shape, 0.0)
        return round_ + 1, jnp.where(pending, proposal, draw), pending & rejected

    start = (jnp.array(0), jnp.zeros_like(shape), jnp.ones(shape.shape, bool))
    return jax.lax.while_loop(lambda carry: carry[2].any(), attempt, start)[1]


def draw_log_gamma_on_host(rng: np.random.Generator, shape: Floats) -> Floats:
    """Do the same in NumPy. Gamma(a) is Gamma(a + 1) times Beta(a, 1), whose logarithm never underflows."""
    return np.asarray(np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape)


def draw_log_dirichlet(key: Key, concentration: Array) -> Array:
    """Draw the logarithm of a Dirichlet vector along the last axis."""
    return jax.nn.log_softmax(draw_log_gamma(key, jnp.maximum(concentration, 1e-30)))


def draw_categorical(key: Key, logits: Array, axis: int = -1) -> Array:
    """Draw indices along `axis` by inverting the distribution function: one uniform for a draw, not one for a logit."""
    cumulative = jnp.cumsum(jnp.exp(logits - logits.max(axis, keepdims=True)), axis)
    total = jax.lax.index_in_dim(cumulative, cumulative.shape[axis] - 1, axis)
    threshold = total * (1 - jax.random.uniform(key, total.shape))
    return jnp.sum(cumulative < threshold, axis, dtype=jnp.int32)
