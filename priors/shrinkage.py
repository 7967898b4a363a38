"""Priors that shrink each column of a factor model harder than the one before."""

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from npbayes.priors.checks import check_count, check_finite
from npbayes.priors.features import ibp_sticks, log_odds
from npbayes.priors.latents import StandardisedGamma
from npbayes.priors.roles import marked
from npbayes.priors.sticks import check_truncation


def multiplicative_gamma_scales(
    name: str, truncation: int, *, first_shape: ArrayLike = 2.1, later_shape: ArrayLike = 3.1
) -> Array:
    """Draw the log scales of a multiplicative gamma process inside a NumPyro model.

    δ_1 ~ Gamma(first_shape, 1), later δ_l ~ Gamma(later_shape, 1), and column k has precision τ_k = ∏_{l≤k} δ_l
    (Bhattacharya and Dunson 2011). The precisions overflow float32 within 100 columns, so this gives the scales 1/√τ_k.

    Parameters
    ----------
    name
        Name of the deterministic site that holds the scales. The latent site is ``{name}_gammas``.
    truncation
        The number of columns.
    first_shape, later_shape
        Numbers, or arrays that broadcast with each other and with the enclosing plates to a batch shape. The expected
        variance falls from column to column only if `later_shape` is above 2.

    Returns
    -------
    Array of shape ``(*batch, truncation)``
        Finite log standard deviations. Multiply standard normal columns by their exponentials.
    """
    check_truncation(truncation)
    check_finite(first_shape=first_shape, later_shape=later_shape, positive=True)
    first, later = jnp.asarray(first_shape)[..., None], jnp.asarray(later_shape)[..., None]
    gammas = StandardisedGamma(jnp.log(jnp.where(jnp.arange(truncation) == 0, first, later)))
    log_scales = -jnp.cumsum(gammas.log_gamma(numpyro.sample(f"{name}_gammas", gammas.to_event(1))), -1) / 2
    with marked("scales"):
        numpyro.deterministic(name, jnp.exp(log_scales))
    return log_scales


def cumulative_shrinkage_loadings(
    name: str,
    concentration: ArrayLike,
    truncation: int,
    *,
    size: int,
    slab_shape: ArrayLike = 2.0,
    slab_scale: ArrayLike = 2.0,
    spike_variance: ArrayLike = 0.05,
) -> Array:
    """Draw a matrix of loadings from a cumulative shrinkage process inside a NumPyro model.

    Column k is active with probability ∏_{l≤k} ν_l, where ν_l ~ Beta(concentration, 1). Its entries are Normal(0, θ_k),
    with variance θ_k ~ InverseGamma(slab_shape, slab_scale) if it is active and θ_k = spike_variance otherwise
    (Legramanti, Durante and Dunson 2020). These are the first columns of the infinite process.

    The indicators and variances are summed out exactly, so every site is continuous. That needs the loadings, which is
    why they are drawn here. The longer a column, the more rarely NUTS moves it between spike and slab.

    Parameters
    ----------
    name
        Name of the deterministic site that holds the loadings. ``{name}_active`` holds the probability that each column
        is active given its entries, which sums to the expected rank, and ``{name}_slab`` that probability before them.
        The latent sites are ``{name}_columns`` and ``{name}_slab_breaks``.
    concentration
        The expected number of active columns in the infinite process.
    truncation, size
        The number of columns, and the length of each.
    slab_shape, slab_scale, spike_variance
        The defaults suit standardised data. Like `concentration`, they may be arrays that broadcast with each other and
        with the enclosing plates to a batch shape.

    Returns
    -------
    Array of shape ``(*batch, size, truncation)``
        The loadings themselves, not logarithms.
    """
    check_count("size", size, lowest=1)
    check_finite(concentration=concentration, slab_shape=slab_shape, slab_scale=slab_scale, positive=True)
    check_finite(spike_variance=spike_variance, positive=True)
    arguments = (jnp.asarray(each, float) for each in (concentration, slab_shape, slab_scale, spike_variance))
    concentration, *shared = jnp.broadcast_arrays(*arguments)
    with marked(None):  # these are no probabilities of a row's features
        logits = log_odds(ibp_sticks(f"{name}_slab", concentration, truncation))
    column = SpikeAndSlab(size, *jnp.broadcast_arrays(logits, *(each[..., None] for each in shared)))
    columns = numpyro.sample(f"{name}_columns", column.to_event(1))
    with marked("activity"):
        numpyro.deterministic(f"{name}_active", jax.nn.sigmoid(jnp.subtract(*column.log_joints(columns))))
    return jnp.asarray(numpyro.deterministic(name, jnp.swapaxes(columns, -1, -2)))


class SpikeAndSlab(Distribution):
    """A vector that is a spherical Student's t with log odds `logits`, and a narrow normal otherwise."""

    support = constraints.real_vector
    pytree_data_fields = ("logits", "slab_shape", "slab_scale", "spike_variance")

    def __init__(self, size: int, logits: Array, slab_shape: Array, slab_scale: Array, spike_variance: Array) -> None:
        self.logits, self.spike_variance = logits, spike_variance
        self.slab_shape, self.slab_scale = slab_shape, slab_scale
        super().__init__(batch_shape=logits.shape, event_shape=(size,))

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        active_key, variance_key, normal_key = jax.random.split(key, 3)
        shape = (*sample_shape, *self.batch_shape)
        active = jax.random.bernoulli(active_key, jax.nn.sigmoid(self.logits), shape)
        log_slab_variance = jnp.log(self.slab_scale) - jax.random.loggamma(variance_key, self.slab_shape, shape)
        scale = jnp.exp(jnp.where(active, log_slab_variance, jnp.log(self.spike_variance)) / 2)
        return scale[..., None] * jax.random.normal(normal_key, (*shape, *self.event_shape))

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        return jnp.logaddexp(*self.log_joints(value))

    def log_joints(self, value: ArrayLike) -> tuple[Array, Array]:
        """Return the log probability of coming from the slab and taking this value, and the same for the spike."""
        return self.log_joints_of_squares(jnp.square(value).sum(-1))

    def log_joints_of_squares(self, squares: Array) -> tuple[Array, Array]:
        half_size, half_square = self.event_shape[0] / 2, squares / 2
        shape = self.slab_shape + half_size
        slab = gammaln(shape) - gammaln(self.slab_shape) - half_size * jnp.log(2 * jnp.pi * self.slab_scale)
        slab -= shape * jnp.log1p(half_square / self.slab_scale)
        spike = -half_size * jnp.log(2 * jnp.pi * self.spike_variance) - half_square / self.spike_variance
        return jax.nn.log_sigmoid(self.logits) + slab, jax.nn.log_sigmoid(-self.logits) + spike
