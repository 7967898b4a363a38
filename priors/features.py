"""The probabilities with which rows hold latent features, in log space."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.typing import ArrayLike

from npbayes.priors.checks import check_finite
from npbayes.priors.latents import LogExponential
from npbayes.priors.roles import marked
from npbayes.priors.sticks import check_truncation


def ibp_sticks(name: str, concentration: ArrayLike, truncation: int) -> Array:
    """Draw the log probabilities of the commonest features of an Indian buffet process, inside a NumPyro model.

    ν_k ~ Beta(concentration, 1) and π_k = ∏_{l≤k} ν_l (Teh, Görür and Ghahramani 2007). A row holds `concentration`
    features on average, of which a share (concentration / (1 + concentration))^truncation is left out.

    Parameters
    ----------
    name
        Name of the deterministic site that holds the probabilities. The latent site is ``{name}_breaks``.
    concentration
        A number, or an array that broadcasts with the enclosing plates to a batch shape.
    truncation
        The number of features.

    Returns
    -------
    Array of shape ``(*batch, truncation)``
        Finite, decreasing log probabilities. Use them as ``Bernoulli(logits=log_odds(log_probabilities))``.
    """
    log_probabilities = jnp.cumsum(_log_betas(f"{name}_breaks", concentration, truncation), -1)
    with marked("probabilities"):
        numpyro.deterministic(name, jnp.exp(log_probabilities))
    return log_probabilities


def beta_bernoulli(name: str, concentration: ArrayLike, truncation: int) -> Array:
    """Draw the log probabilities of the features of a finite beta-Bernoulli model, inside a NumPyro model.

    π_k ~ Beta(concentration / truncation, 1), independently. It tends to the Indian buffet process as the truncation
    grows (Griffiths and Ghahramani 2011). Unlike `ibp_sticks`, it leaves the features in no order.

    Parameters
    ----------
    name
        Name of the deterministic site that holds the probabilities. The latent site is ``{name}_betas``.
    concentration
        A number, or an array that broadcasts with the enclosing plates to a batch shape.
    truncation
        The number of features.

    Returns
    -------
    Array of shape ``(*batch, truncation)``
        Finite log probabilities. Use them as ``Bernoulli(logits=log_odds(log_probabilities))``.
    """
    # The K-th power of a Beta(α, 1) variate is Beta(α/K, 1).
    log_probabilities = _log_betas(f"{name}_betas", concentration, truncation) * truncation
    with marked("probabilities"):
        numpyro.deterministic(name, jnp.exp(log_probabilities))
    return log_probabilities


def log_odds(log_probabilities: ArrayLike) -> Array:
    """Turn log p into log(p / (1 − p)), which is what a Bernoulli's ``logits`` are.

    Passing log p itself as ``logits`` gives the wrong probabilities, and passing p as ``probs`` loses the small ones.
    """
    if not isinstance(log_probabilities, jax.core.Tracer) and not np.all(np.asarray(log_probabilities) <= 0):
        raise ValueError("log_probabilities must be at most 0: pass the logarithms, not the probabilities")
    log_probabilities = jnp.minimum(jnp.asarray(log_probabilities, float), -1e-30)  # Certainty has no finite odds.
    return jnp.asarray(log_probabilities - jax.nn.log1mexp(-log_probabilities))


def _log_betas(site: str, concentration: ArrayLike, truncation: int) -> Array:
    """Draw the logarithms of Beta(concentration, 1) variates along a new last axis."""
    check_truncation(truncation)
    check_finite(concentration=concentration, positive=True)
    concentration = jnp.asarray(concentration, float)
    log_exponentials = numpyro.sample(site, LogExponential((*concentration.shape, truncation)).to_event(1))
    return -jnp.exp(log_exponentials) / concentration[..., None]
