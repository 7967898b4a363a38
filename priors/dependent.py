"""Weights that differ between groups or change with covariates, over one shared set of components."""

from collections.abc import Callable
from math import log
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.scipy.special import log_ndtr
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from npbayes.priors.checks import check_finite
from npbayes.priors.latents import StandardisedGamma
from npbayes.priors.roles import Weights, publish
from npbayes.priors.sticks import log_weights_from_breaks

# A log weight is about −1 / (its Dirichlet parameter), which must fit in float32.
_LOWEST_LOG_PARAMETER = log(1e-30)
_FAR_TAIL = -30.0


def hdp_weights(name: str, concentration: ArrayLike, log_weights: ArrayLike) -> Array:
    """Draw the log weights of a group in a hierarchical Dirichlet process, inside a NumPyro model.

    π ~ Dirichlet(concentration·β), where β are the top-level weights (Teh, Jordan, Beal and Blei 2006). Call it inside
    a plate over the groups. Dirichlet parameters below 1e-30 are raised to that.

    Parameters
    ----------
    name
        Name of the deterministic site that holds the weights. The latent site is ``{name}_gammas``.
    concentration
        How closely a group follows β. It broadcasts with the batch shape of `log_weights` and the enclosing plates.
    log_weights
        log β, of shape ``(*batch, truncation)``, as `stick_breaking` returns it.

    Returns
    -------
    Array of shape ``(*batch, truncation)``
        Finite log weights, to pass as ``logits``.
    """
    check_finite(concentration=concentration, positive=True)
    check_log_weights(log_weights)
    log_parameters = jnp.log(jnp.asarray(concentration))[..., None] + jnp.asarray(log_weights)
    log_shares = draw_shares(name, log_parameters)
    return publish(name, "shares", Weights(log_shares, concentration, parent=log_weights))


def draw_shares(name: str, log_parameters: Array) -> Array:
    """Draw the logarithm of a Dirichlet vector."""
    gammas = share_gammas(log_parameters)
    return jax.nn.log_softmax(gammas.log_gamma(numpyro.sample(f"{name}_gammas", gammas.to_event(1))))


def share_gammas(log_parameters: Array) -> StandardisedGamma:
    return StandardisedGamma(jnp.maximum(log_parameters, _LOWEST_LOG_PARAMETER))


def log_sticky_parameters(concentration: ArrayLike, log_weights: ArrayLike, stickiness: ArrayLike) -> Array:
    """Return the Dirichlet parameters of the rows of a transition matrix."""
    log_shared = jnp.log(concentration) + jnp.asarray(log_weights)
    log_own = jnp.logaddexp(log_shared, jnp.log(jnp.maximum(stickiness, 1e-30)))
    return jnp.where(jnp.eye(len(log_shared), dtype=bool), log_own, log_shared)


def dependent_sticks(name: str, scores: ArrayLike, link: Literal["probit", "logit"] = "probit") -> Array:
    """Turn real scores, such as a regression on covariates, into log stick-breaking weights inside a NumPyro model.

    v_k = F(score_k) and w_k = v_k·∏_{l<k} (1 − v_l). The last weight takes the rest. F is the normal distribution
    function (Rodríguez and Dunson 2011) or the logistic one (Ren, Du, Carin and Dunson 2011). Standard normal scores
    under the probit link give a Dirichlet process with concentration 1.

    Parameters
    ----------
    name
        Name of the deterministic site that holds the weights. There is no latent site: the scores carry the prior.
    scores
        Array of shape ``(*batch, truncation − 1)``, for example ``intercepts + x @ slopes``.
    link
        ``"probit"`` or ``"logit"``.

    Returns
    -------
    Array of shape ``(*batch, truncation)``
        Finite log weights, to pass as ``logits``.
    """
    if link not in _LOG_CDFS:
        raise ValueError(f"link must be 'probit' or 'logit', not {link!r}")
    check_finite(scores=scores)
    scores = jnp.asarray(scores, float)
    if scores.ndim == 0:
        raise ValueError("scores must have a last axis with one score for each break")
    log_weights = log_weights_from_breaks(_LOG_CDFS[link](scores), _LOG_CDFS[link](-scores))
    return publish(name, "weights", Weights(log_weights))


def check_log_weights(log_weights: ArrayLike, name: str = "log_weights") -> None:
    if np.ndim(log_weights) == 0:
        raise ValueError(f"{name} must have a last axis with one entry for each component")
    if isinstance(log_weights, jax.core.Tracer):
        return
    if not np.all(np.abs(np.logaddexp.reduce(np.asarray(log_weights, float), -1)) < 1e-3):
        raise ValueError(f"{name} must be the logarithms of weights that sum to 1 along the last axis")


def _log_normal_cdf(x: Array) -> Array:
    """Return log Φ(x). Far in the tail the gradient of `log_ndtr` cancels, so Mills' series takes over."""
    far = jnp.minimum(x, _FAR_TAIL)
    series = jnp.polyval(jnp.array([105.0, -15.0, 3.0, -1.0, 1.0]), jnp.reciprocal(far) ** 2)
    near = log_ndtr(jnp.clip(x, 2 * _FAR_TAIL, -2 * _FAR_TAIL))
    return jnp.where(x < _FAR_TAIL, norm.logpdf(far) + jnp.log(series / -far), near)


_LOG_CDFS: dict[str, Callable[[Array], Array]] = {"probit": _log_normal_cdf, "logit": jax.nn.log_sigmoid}
