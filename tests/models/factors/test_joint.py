"""Joint-distribution tests of the low-rank samplers, with missing cells and every hyperparameter learned."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from matrices import joint_verdict
from numpyro import handlers

import npbayes as npb
from npbayes.datasets.matrices import read_matrix
from npbayes.models.factors import factor_gibbs, svd_gibbs
from npbayes.models.factors.gibbs import swept
from npbayes.models.factors.scales import Scales
from npbayes.models.factors.target import target_of
from npbayes.models.matrix import cells
from npbayes.models.matrix.cells import Product
from npbayes.priors.compiling import jit

SHAPES = {"first_shape": dist.Gamma(6.0, 2.0), "later_shape": dist.Uniform(1.5, 4.0)}
FACTOR = {"mean": 0.0, "scale": 1.0, "truncation": 3}
MODELS = {
    "svd": npb.ShrinkageSVD(scale=1.0, noise_scale=dist.LogNormal(-0.5, 0.4), truncation=3, **SHAPES),
    "multiplicative": npb.InfiniteFactorAnalysis(relative_noise=dist.LogNormal(-0.3, 0.3), **FACTOR, **SHAPES),
    "cumulative": npb.InfiniteFactorAnalysis(
        shrinkage="cumulative", relative_noise=dist.LogNormal(-1.5, 0.3), concentration=dist.Gamma(3.0, 1.5), **FACTOR
    ),
}
MISSING = np.zeros((11, 3), bool)  # with enough complete rows to be packed
MISSING[[0, 0, 1], [0, 2, 1]] = True
slow = pytest.mark.slow


def prior_of(model):
    def prior():
        with handlers.trace() as sites:
            product, values = model.prior.sample(*MISSING.shape)
        rest = {"log_scales": jnp.log(sites["scales"]["value"])} if "scales" in sites else {}
        if "loadings_slab" in sites:
            rest["log_slab_chances"] = jnp.log(sites["loadings_slab"]["value"])
        if "standard_values" in sites:
            rest |= {"weights": sites["standard_values"]["value"], "v": sites["v"]["value"]}
        return product._asdict() | values | rest

    return prior


@partial(jit, static_argnames="moves")
def moved(key, target, held, x, moves):
    logs = held.get("log_scales", jnp.zeros(3))
    scales = Scales(
        logs, jnp.ones(3, bool), held.get("log_slab_chances", logs), target.hyperparameters.position_of(held)
    )
    if "v" in held:
        state = svd_gibbs.State(held["left"], held["v"], held["weights"], scales)
    else:
        state = target.state_near(Product(*(held[name] for name in Product._fields)), scales)._replace(fills=x[MISSING])
    state = swept(key, state, target, 2, moves)
    found = target.product(jax.random.fold_in(key, 9), state)._asdict() | target.hyperparameters.values(
        state.scales.position
    )
    found |= {"log_scales": state.scales.logs, "log_slab_chances": state.scales.log_slab_chances}
    found |= {"weights": state.weights, "v": state.right} if "v" in held else {}
    return {name: jnp.asarray(found[name], float) for name in held}


def statistics(held, x):
    left, right, noise = held["left"], held["right"], np.broadcast_to(held["noise"], 3)
    errors = (x - held["offset"] - left.T @ right) / noise
    logs = held.get("log_scales", held.get("log_slab_chances"))
    found = {name: value for name, value in held.items() if not np.ndim(value) and name != "offset"}
    return found | {
        "errors": np.mean(errors[~MISSING] ** 2),
        "errors beside the missing cells": np.mean(errors[:2][~MISSING[:2]] ** 2),
        "noise": noise[0],
        "first scale": logs[0],
        "last ratio": logs[2] - logs[1],
        "first length": np.linalg.norm(right[0]),
        "last length": np.linalg.norm(right[2]),
        "lengths over scales": np.mean(np.log(np.linalg.norm(right, axis=1)) - logs),
        "overlap of the right": abs(right[0] @ right[1]) / np.linalg.norm(right[:2], axis=1).prod(),
        "length of the left": np.sum(left[0] ** 2),
        "overlap of the left": abs(left[0] @ left[1]),
        "mean of the left": abs(left[0].sum()),
        "offset": np.abs(held["offset"]).sum() + 1e-9 * left[0, 0],
    }


def verdict(name, moves=None):
    model, matrix = MODELS[name], read_matrix(np.where(MISSING, np.nan, 1.0))

    def step(key, held, x):
        return moved(key, target_of(model, replace(matrix, values=x[~MISSING].astype(float))), held, x, moves)

    return joint_verdict(prior_of(model), step, statistics, MISSING.shape)


@pytest.mark.parametrize("name", ["svd", "multiplicative", pytest.param("cumulative", marks=slow)])
def test_the_sweep(name):
    assert (found := verdict(name)).ok, found


@slow
def test_the_sweep_over_a_list_of_cells(monkeypatch):
    monkeypatch.setattr(cells, "MIN_DENSITY", 2)
    assert (found := verdict("svd")).ok, found


@slow
@pytest.mark.parametrize("move", [svd_gibbs.refresh_scales, svd_gibbs.trade_lengths])
def test_each_scale_move_of_the_svd(move):
    assert (found := verdict("svd", (move,))).ok, found


@slow
@pytest.mark.parametrize("move", [factor_gibbs.refresh_scales, factor_gibbs.shear_scores, factor_gibbs.trade_lengths])
def test_each_added_move_of_the_factor_model(move):
    assert (found := verdict("multiplicative", (factor_gibbs.draw_local, factor_gibbs.draw_scores, move))).ok, found


@slow
def test_a_wrong_term_in_the_gamma_process_is_found():
    def with_half_the_squares(key, target, state):
        scales = target.shrinkage.updated(key, state.scales, state.weights**2 / 2, 1)
        return state._replace(weights=state.weights * jnp.exp(state.scales.logs - scales.logs), scales=scales)

    assert verdict("svd", (svd_gibbs.draw_scales,)).ok
    assert not verdict("svd", (with_half_the_squares,)).ok
