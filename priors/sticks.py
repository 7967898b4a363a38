"""Stick-breaking weights of the Dirichlet and Pitman-Yor processes, in log space."""

from numbers import Integral

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.scipy.special import betaln
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from npbayes.priors.logspace import log1m_exp_neg_exp, log_softplus
from npbayes.priors.roles import Weights, marked, publish


class BetaBreak(Distribution):
    """The distribution of log(−log(1 − v)) for v ~ Beta(a, b).

    A Beta site cannot come closer to 1 than float32's resolution, which biases sticks at small b. This variable has no
    such limit, and for a = 1 its distribution only shifts with log b, so a learned concentration makes no funnel.
    """

    arg_constraints = {"a": constraints.positive, "b": constraints.positive}  # noqa: RUF012
    support = constraints.real
    reparametrized_params = ["a", "b"]  # noqa: RUF012

    def __init__(self, a: ArrayLike, b: ArrayLike, *, validate_args: bool | None = None) -> None:
        self.a, self.b = jnp.broadcast_arrays(jnp.asarray(a, float), jnp.asarray(b, float))
        super().__init__(batch_shape=self.a.shape, validate_args=validate_args)

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        gammas = jax.random.loggamma(key, jnp.stack([self.a, self.b], -1), (*sample_shape, *self.batch_shape, 2))
        return log_softplus(gammas[..., 0] - gammas[..., 1])

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        log_taken, _ = self.log_shares(value)
        return jnp.asarray((self.a - 1) * log_taken - self.b * jnp.exp(value) + value - betaln(self.a, self.b))

    def log_shares(self, value: ArrayLike) -> tuple[Array, Array]:
        """Return log v and log(1 − v)."""
        return log1m_exp_neg_exp(jnp.asarray(value)), -jnp.exp(value)


def log_weights_from_breaks(log_taken: Array, log_left: Array) -> Array:
    """Turn T − 1 breaks, given as log v and log(1 − v), into T log weights. The last weight takes the rest."""
    zero = jnp.zeros((*log_taken.shape[:-1], 1), log_taken.dtype)
    return jnp.concatenate([log_taken, zero], -1) + jnp.concatenate([zero, jnp.cumsum(log_left, -1)], -1)


def breaks_from_log_weights(log_weights: Array) -> Array:
    """Return the value of `stick_breaking`'s latent site that gives these weights."""
    log_later = jax.lax.cumlogsumexp(log_weights, log_weights.ndim - 1, reverse=True)[..., 1:]
    return log_softplus(log_weights[..., :-1] - log_later)


def break_parameters(concentration: ArrayLike, discount: ArrayLike, num_breaks: int) -> tuple[Array, Array]:
    """Return a and b of v_k ~ Beta(a, b) for k = 1 … `num_breaks`, along a new last axis."""
    concentration, discount = jnp.expand_dims(concentration, -1), jnp.expand_dims(discount, -1)
    b = concentration + jnp.arange(1.0, num_breaks + 1) * discount
    return jnp.broadcast_to(1 - discount, b.shape), b


def check_truncation(truncation: object) -> None:
    """Refuse a truncation that is not a positive integer."""
    if isinstance(truncation, bool) or not isinstance(truncation, Integral):
        raise TypeError(f"truncation must be a positive integer, not {truncation!r}")
    if int(truncation) < 1:
        raise ValueError(f"truncation must be at least 1, not {truncation}")


def check_pitman_yor(concentration: ArrayLike, discount: ArrayLike) -> None:
    """Refuse values outside 0 ≤ discount < 1 and concentration > −discount. Values being traced pass unchecked."""
    if isinstance(discount, jax.core.Tracer):
        return
    discount = np.asarray(discount)
    if not np.all((discount >= 0) & (discount < 1)):
        raise ValueError(f"discount must be at least 0 and below 1, not {discount}")
    if isinstance(concentration, jax.core.Tracer):
        return
    concentration = np.asarray(concentration)
    if not np.all(np.isfinite(concentration) & (concentration + discount > 0)):
        lowest = "above −discount" if discount.any() else "positive"
        raise ValueError(f"concentration must be finite and {lowest}, not {concentration}")


def stick_breaking(name: str, concentration: ArrayLike, truncation: int, discount: ArrayLike = 0.0) -> Array:
    """Draw the log weights of a truncated Dirichlet or Pitman-Yor process inside a NumPyro model.

    v_k ~ Beta(1 − discount, concentration + k·discount) and w_k = v_k·∏_{l<k} (1 − v_l). The last weight takes the
    rest, so the weights sum to 1.

    Parameters
    ----------
    name
        Name of the deterministic site that holds the weights. The latent site is ``{name}_breaks``.
    concentration, discount
        Numbers, or arrays that broadcast with each other and with the enclosing plates to a batch shape.
    truncation
        The number of weights.

    Returns
    -------
    Array of shape ``(*batch, truncation)``
        Finite log weights, to pass as ``logits``.
    """
    check_truncation(truncation)
    check_pitman_yor(concentration, discount)
    breaks = BetaBreak(*break_parameters(concentration, discount, truncation - 1))
    with marked("breaks"):
        value = numpyro.sample(f"{name}_breaks", breaks.to_event(1))
    log_weights = log_weights_from_breaks(*breaks.log_shares(value))
    return publish(name, "weights", Weights(log_weights, concentration, discount))
