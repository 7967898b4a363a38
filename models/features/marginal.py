"""The feature models under NUTS: which features a row holds is summed out over all subsets, and drawn afterwards."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro import handlers

from npbayes.arrays import Key
from npbayes.models.features.gibbs import State
from npbayes.models.features.target import Target
from npbayes.priors.compiling import jit
from npbayes.priors.features import log_odds
from npbayes.priors.logspace import draw_categorical


def marginal_model(model: Any, target: Target) -> tuple[Array, ...]:
    """Run the model's own continuous sites. Return the log joint of each row and subset, and the parameters."""
    cells, values = target.cells, model.hyperparameters.sample()
    log_probabilities, features, weights = model._sample_continuous(*cells.shape, values)
    logits, noise, subsets = log_odds(log_probabilities), values["noise_scale"] / target.unit, _subsets(len(features))
    pulls = weights * (features @ cells.values.T)
    grams = weights[:, None] * weights * ((features[:, None] * features) @ cells.mask.T)
    pairs = (subsets[:, :, None] * subsets[:, None]).reshape(len(subsets), -1)
    joints = (subsets @ logits)[:, None] + (subsets @ pulls - pairs @ grams.reshape(pairs.shape[1], -1) / 2) / noise**2
    joints += jax.nn.log_sigmoid(-logits).sum() - jnp.sum(cells.values**2, 1) / noise**2 / 2
    numpyro.factor("x", jax.nn.logsumexp(joints, 0).sum() - cells.mask.sum() * jnp.log(noise))
    return joints, weights, features, logits


def describe(model: Any, target: Target, key: Key, sites: dict[str, Array]) -> dict[str, Array]:
    joints, weights, features, logits = handlers.substitute(marginal_model, sites)(model, target)
    left = weights * jnp.asarray(_subsets(len(features)))[draw_categorical(key, joints, 0)].T
    learned = {name: sites[name] for name in target.hyperparameters.priors}
    return target.describe(left, features, logits, target.hyperparameters.position_of(learned))


@jit
def sites_at(key: Key, target: Target, state: State) -> dict[str, Array]:
    order, values = jnp.argsort(-state.logits), target.values(state.position)
    breaks = jnp.maximum(-jnp.diff(jax.nn.log_sigmoid(state.logits[order]), prepend=0.0), 1e-6)
    left, features = state.left[order], state.right[order]
    sites = {"probabilities_breaks": jnp.log(values.concentration * breaks), "features": features}
    if target.weighted:
        sites["weights"] = jnp.where(left != 0, left, jax.random.normal(key, left.shape))
    return sites | target.hyperparameters.learned(state.position)


def _subsets(size: int) -> Any:
    return (np.arange(2**size)[:, None] >> np.arange(size) & 1).astype(np.float32)
