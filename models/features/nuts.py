"""The feature models under NUTS: which features a row holds is summed out over all subsets, and drawn afterwards."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro import handlers

from npbayes.arrays import Floats, Key
from npbayes.inference.hyperparameters import Values
from npbayes.models.features.definition import BuffetPrior
from npbayes.models.features.gibbs import State
from npbayes.models.features.target import Target
from npbayes.models.matrix.cells import Dense, Product
from npbayes.priors.compiling import jit
from npbayes.priors.logspace import draw_categorical


def conditioned(prior: BuffetPrior, cells: Dense) -> tuple[Array, Product, Values]:
    """Run the model's definition with `z` summed out. Return the log joint of each subset and row, and the rest."""
    # With every feature held, the left side is the weights.
    with handlers.block(hide=["z"]), handlers.substitute(data={"z": jnp.ones(())}):
        product, values = prior.sample(*cells.shape)
    (weights, features, noise, _), logits, subsets = product, values["logits"], _subsets(prior.size)
    pulls = weights * (features @ cells.values.T)
    grams = weights[:, None] * weights * ((features[:, None] * features) @ cells.mask.T)
    pairs = (subsets[:, :, None] * subsets[:, None]).reshape(len(subsets), -1)
    joints = (subsets @ logits)[:, None] + (subsets @ pulls - pairs @ grams.reshape(pairs.shape[1], -1) / 2) / noise**2
    joints += jax.nn.log_sigmoid(-logits).sum() - jnp.sum(cells.values**2, 1) / noise**2 / 2
    numpyro.factor("x", jax.nn.logsumexp(joints, 0).sum() - cells.mask.sum() * jnp.log(noise))
    return jnp.asarray(joints), product, values


def describe(target: Target, key: Key, returned: tuple[Array, Product, Values]) -> dict[str, Array]:
    joints, (weights, features, *_), values = returned
    left = weights * jnp.asarray(_subsets(len(features)))[draw_categorical(key, joints, 0)].T
    return target.describe(left, features, values["logits"], target.hyperparameters.position_of(values))


@jit
def sites_at(key: Key, target: Target, state: State) -> dict[str, Array]:
    order, values = jnp.argsort(-state.logits), target.values(state.position)
    breaks = jnp.maximum(-jnp.diff(jax.nn.log_sigmoid(state.logits[order]), prepend=0.0), 1e-6)
    left, features = state.left[order], state.right[order]
    sites = {"probabilities_breaks": jnp.log(values.concentration * breaks), "features": features}
    if target.weighted:
        sites["weights"] = jnp.where(left != 0, left, jax.random.normal(key, left.shape))
    return sites | target.hyperparameters.learned(state.position)


def _subsets(size: int) -> Floats:
    return (np.arange(2**size)[:, None] >> np.arange(size) & 1).astype(np.float32)
