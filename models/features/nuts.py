"""The feature models under NUTS: which features a row holds is summed out over all subsets, and drawn afterwards."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro import handlers
from scipy.special import log_expit

from npbayes.arrays import Floats, Key
from npbayes.inference.hyperparameters import Values
from npbayes.inference.kernels import Record
from npbayes.inference.nuts import STATISTICS
from npbayes.models.features.definition import BuffetPrior
from npbayes.models.features.target import CONCENTRATION, NAMES, State, Target, describe, scales
from npbayes.models.matrix.cells import Dense, Product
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


def draw_subsets(key: Key, returned: tuple[Array, Product, Values]) -> dict[str, Array]:
    joints, (weights, features, *_), values = returned
    left = weights * jnp.asarray(_subsets(len(features)))[draw_categorical(key, joints, 0)].T
    return values | {"left": left, "right": features}


def finish(target: Target, key: Key, drawn: Mapping[str, Array]) -> Record:
    left, right, logits = (np.asarray(drawn[name], float) for name in ("left", "right", "logits"))
    used, values = left.any(1), np.array([drawn[name] for name in NAMES], float)
    draw = describe(target, left[used], right[used], logits[np.argsort(~used, kind="stable")], values)
    return draw | {name: drawn[name] for name in STATISTICS}


def sites_at(rng: np.random.Generator, target: Target, state: State) -> dict[str, Floats]:
    """Return the sites of the definition but for the hyperparameters. What no row holds is from the prior."""
    order, (num_rows, num_columns) = np.argsort(-state.logits), state.x.shape
    weights = rng.standard_normal((len(order), num_rows))
    features = rng.normal(0, scales(target, state.values)[1], (len(order), num_columns))
    np.copyto(weights[: len(state.left)], state.left, where=state.left != 0)
    features[: len(state.right)] = state.right
    breaks = np.maximum(-np.diff(log_expit(state.logits[order]), prepend=0.0), 1e-6)
    sites = {"probabilities_breaks": np.log(state.values[CONCENTRATION] * breaks), "features": features[order]}
    return sites | ({"weights": weights[order]} if target.weighted else {})


def _subsets(size: int) -> Floats:
    return (np.arange(2**size)[:, None] >> np.arange(size) & 1).astype(np.float32)
