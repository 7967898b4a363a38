"""Latent variables whose scale is near 1 whatever their parameters, so NUTS meets no funnel and no underflow."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from npbayes.arrays import Key
from npbayes.priors.logspace import log1m_exp_neg_exp, log_softplus


def draw_log_exponential(key: Key, shape: tuple[int, ...]) -> Array:
    """Draw log E for E ~ Exponential(1), resolving E down to 1e-14 where one float32 uniform stops at 1e-7."""
    return -jax.random.gumbel(key, shape, mode="high")


class LogExponential(Distribution):
    """The distribution of log E for E ~ Exponential(1). Then −E/a is the logarithm of a Beta(a, 1) variate."""

    support = constraints.real

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        return draw_log_exponential(key, (*sample_shape, *self.batch_shape))

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        return jnp.asarray(value - jnp.exp(value))


class StandardisedGamma(Distribution):
    """The distribution of √(1 + a)·log(a·log(1 + 1/G)) for G ~ Gamma(a, 1), given log a.

    It tends to `LogExponential` as a falls, where log G has a scale of 1/a, and to a standard normal as a grows.
    """

    arg_constraints = {"log_shape": constraints.real}  # noqa: RUF012
    support = constraints.real
    reparametrized_params = ["log_shape"]  # noqa: RUF012

    def __init__(self, log_shape: ArrayLike, *, validate_args: bool | None = None) -> None:
        self.log_shape = jnp.asarray(log_shape, float)
        super().__init__(batch_shape=self.log_shape.shape, validate_args=validate_args)

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        gamma_key, exponential_key = jax.random.split(key)
        shape = (*sample_shape, *self.batch_shape)
        # G is Gamma(a + 1) times Beta(a, 1). Leaving that to JAX would overflow the gradient at small a.
        log_beta = -jnp.exp(draw_log_exponential(exponential_key, shape) - self.log_shape)
        log_gamma = jax.random.loggamma(gamma_key, jnp.exp(self.log_shape) + 1, shape) + log_beta
        return self.standardise(log_gamma)

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        # The gamma density times the Jacobian, with the terms in 1/a and log a cancelled by hand.
        boosted, scaled = jnp.exp(self.log_shape) + 1, value * self._step
        kernel = scaled - jnp.exp(scaled) - boosted * log1m_exp_neg_exp(scaled - self.log_shape)
        return jnp.asarray(kernel - jnp.exp(self.log_gamma(value)) - gammaln(boosted) + jnp.log(self._step))

    def log_gamma(self, value: ArrayLike) -> Array:
        """Return log G."""
        log_rate = value * self._step - self.log_shape
        return -jnp.exp(log_rate) - log1m_exp_neg_exp(log_rate)

    def standardise(self, log_gamma: Array) -> Array:
        """Undo `log_gamma`."""
        return (self.log_shape + log_softplus(-log_gamma)) / self._step

    @property
    def _step(self) -> Array:
        return jax.lax.rsqrt(1 + jnp.exp(self.log_shape))
