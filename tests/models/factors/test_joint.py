"""Joint-distribution tests of the low-rank samplers, with missing cells and every hyperparameter learned."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from matrices import joint_verdict
from numpyro import handlers
from scipy.optimize import approx_fprime

import npbayes as npb
from npbayes.datasets.matrices import read_matrix
from npbayes.models.factors import factor_sweep, gibbs, hamiltonian, layout, scale_moves, svd_sweep, uniqueness
from npbayes.models.factors.scales import PLACES, Scales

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
FEW = MISSING[:4]
UNPACKED = MISSING[:9]
slow = pytest.mark.slow


def prior_of(model, shape):
    def prior():
        with handlers.trace() as sites:
            product, values = model.prior.sample(*shape)
        rest = {"log_scales": jnp.log(sites["scales"]["value"])} if "scales" in sites else {}
        if "loadings_slab" in sites:
            rest["log_slab_chances"] = jnp.log(sites["loadings_slab"]["value"])
        if "standard_values" in sites:
            rest |= {"weights": sites["standard_values"]["value"], "v": sites["v"]["value"]}
        return product._asdict() | values | rest

    return prior


def moved(rng, kernel, held, fills, moves):
    held = {name: np.array(value, float) for name, value in held.items()}
    logs, values = held.get("log_scales", np.zeros(3)), {name: held[name] for name in held.keys() & PLACES}
    scales = Scales.at(logs, held.get("log_slab_chances", logs.copy()), values)
    if "v" in held:
        state = kernel.state_at(held["left"], held["v"], held["weights"], scales)
    else:
        state = kernel.state_at(held["right"], held["noise"], held["offset"], fills, scales)
    if "log_slab_chances" in held:  # the definition sums out the scales and their activity
        factor_sweep.draw_scales(rng, kernel.target, state, np.ones(state.loadings.shape))
    for _ in range(2):
        moves(rng, kernel.target, state) if moves else kernel.sweep(rng, state)
    found = kernel.product(rng, state) | {name: scales.values[place] for name, place in PLACES.items()}
    found |= {"log_scales": scales.logs, "log_slab_chances": scales.log_slab_chances}
    if "v" in held:
        found |= {"weights": state.weights[:, 0], "v": found["right"] / (state.weights * np.exp(scales.logs)[:, None])}
    return {name: np.asarray(found[name], np.float32) for name in held}


def statistics(held, x):
    left, right, noise = held["left"], held["right"], np.broadcast_to(held["noise"], 3)
    missing, errors = MISSING[: len(x)], (x - held["offset"] - left.T @ right) / noise
    logs = held.get("log_scales", held.get("log_slab_chances"))
    found = {name: value for name, value in held.items() if not np.ndim(value) and name != "offset"}
    return found | {
        "errors": np.mean(errors[~missing] ** 2),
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


def verdict(name, moves=None, missing=MISSING, **fields):
    model, matrix = replace(MODELS[name], **fields), read_matrix(np.where(missing, np.nan, 1.0))

    def step(key, held, x):
        kernel = gibbs.gibbs_of(model, replace(matrix, values=x[~missing].astype(float)), lambda cost: 1)
        return moved(np.random.default_rng(key), kernel, held, x[missing], moves)

    return joint_verdict(prior_of(model, missing.shape), step, statistics, missing.shape)


@pytest.mark.parametrize("name", ["svd", "multiplicative", pytest.param("cumulative", marks=slow)])
def test_the_sweep(name):
    assert (found := verdict(name)).ok, found


@slow
@pytest.mark.parametrize(("name", "missing"), [("svd", MISSING[:3]), ("multiplicative", FEW), ("cumulative", FEW)])
def test_the_sweep_over_rows_that_are_neither_packed_nor_transposed(name, missing):
    assert (found := verdict(name, missing=missing)).ok, found


@slow
def test_the_sweep_with_the_rounds_of_a_large_table(monkeypatch):
    monkeypatch.setattr(svd_sweep, "num_rounds", lambda *sizes: 3)
    assert (found := verdict("svd")).ok, found
    assert (found := verdict("svd", svd_sweep.glide, UNPACKED)).ok, found  # alone, since a sweep would mend a stale v
    monkeypatch.setattr(scale_moves, "log_prior", lambda *given: 0.0)  # reaches only the trades between trajectories
    assert not verdict("svd").ok


@slow
def test_the_sweep_over_a_list_of_cells(monkeypatch):
    monkeypatch.setattr(layout, "MIN_DENSITY", 2)
    assert (found := verdict("svd")).ok, found


def test_a_wide_table_is_swept_as_its_transpose():
    """So the tests of packed rows hold for packed columns."""
    rng = np.random.default_rng(0)
    x, sides, found = np.where(MISSING, np.nan, rng.normal(size=MISSING.shape)), rng.normal(size=(3, 14)), []
    for table, order in ((x, 1), (x.T, -1)):
        kernel = gibbs.gibbs_of(MODELS["svd"], read_matrix(table), lambda cost: 5)
        scales = Scales.at(np.zeros(3), np.zeros(3), {"noise_scale": 1.0, "first_shape": 2.0, "later_shape": 3.0})
        state = kernel.state_at(*np.split(sides, [11], 1)[::order], np.ones(3), scales)
        draw = kernel.product(np.random.default_rng(1), kernel.step(np.zeros(2, int), state))
        assert kernel.target.packed.num_zeros
        found.append(draw["left"].T @ draw["right"])
    np.testing.assert_allclose(found[0], found[1].T, rtol=1e-6)


@slow
@pytest.mark.parametrize("name", MODELS)
def test_a_prior_that_jax_evaluates_gives_the_compiled_sweeps_draws(name):
    """A truncated normal about 0 is a half-normal."""
    x, found = np.where(MISSING, np.nan, np.random.default_rng(0).normal(size=MISSING.shape)), []
    for prior in (dist.HalfNormal(1.0), dist.TruncatedNormal(0.0, 1.0, low=0.0)):
        model = replace(MODELS[name], **{"noise_scale" if name == "svd" else "relative_noise": prior})
        kernel, key = gibbs.gibbs_of(model, read_matrix(x), lambda cost: 5), np.zeros(2, int)
        found.append(kernel.record(key, kernel.step(key, kernel.init(key)))["right"])
    np.testing.assert_allclose(*found, rtol=1e-4)


@slow
@pytest.mark.parametrize("move", [svd_sweep.refresh_scales, svd_sweep.trade_lengths, svd_sweep.reorder])
def test_each_scale_move_of_the_svd(move):
    assert (found := verdict("svd", move, UNPACKED)).ok, found


@slow
def test_the_svds_moves_over_packed_rows_and_a_trade_that_counts_only_those():
    def moves(rng, target, state, num_rows=None):
        svd_sweep.refresh_scales(rng, target, state)
        packed = target.packed._replace(num_rows=num_rows or target.packed.num_rows)
        svd_sweep.trade_lengths(rng, target._replace(packed=packed), state)

    assert (found := verdict("svd", moves)).ok, found
    assert not verdict("svd", partial(moves, num_rows=7)).ok


def after_the_scores(move):
    def moves(rng, target, state):
        local = factor_sweep.draw_local(rng, state, True)
        projection = factor_sweep.projected(target.rows, state)
        if move is factor_sweep.refresh_scales:
            move(rng, target, state, projection)
        factor_sweep.draw_scores(rng, target.rows, state, projection)
        if move is factor_sweep.shear_scores:
            move(rng, target.rows, state, local)
        if move is factor_sweep.trade_lengths:
            move(rng, target, state)

    return moves


@slow
@pytest.mark.parametrize("move", ["refresh_scales", "shear_scores", "trade_lengths"])
def test_each_added_move_of_the_factor_model(move):
    assert (found := verdict("multiplicative", after_the_scores(getattr(factor_sweep, move)))).ok, found


def before_the_scores(move):
    def moves(rng, target, state):
        for _ in range(3):
            move(rng, target, state)
        factor_sweep.draw_scores(rng, target.rows, state, factor_sweep.projected(target.rows, state))

    return moves


@slow
@pytest.mark.parametrize("name", MODELS)
def test_the_hamiltonian_move_and_one_that_miscounts_the_rows(name, monkeypatch):
    move, right = svd_sweep.glide if name == "svd" else before_the_scores(factor_sweep.glide), hamiltonian.Marginal
    assert (found := verdict(name, move)).ok, found
    monkeypatch.setattr(hamiltonian, "Marginal", lambda products, rows, *rest: right(products, rows + 5, *rest))
    assert not verdict(name, move).ok


@slow
@pytest.mark.parametrize(("name", "factor"), [("multiplicative", 1.0), ("cumulative", 1.0), ("multiplicative", 2.0)])
def test_the_trade_of_noise_for_a_loading_and_one_under_another_prior(name, factor):
    def trade(rng, target, state):
        marginal = factor_sweep.marginal_of(target, state)
        uniqueness.trade(rng, marginal._replace(rate=factor * marginal.rate), state.loadings[1:], state.precisions)

    assert (found := verdict(name, before_the_scores(trade))).ok == (factor == 1), found


@pytest.mark.parametrize(("num_variances", "priors"), [(6, (3.0, 2.0, 0.6)), (1, (0.0, 0.0, 0.0))])
def test_the_hamiltonian_force_is_the_gradient(num_variances, priors):
    """A wrong one would be exact too, and only slow."""
    x, position = (rng := np.random.default_rng(0)).normal(size=(40, 6)), rng.normal(size=18 + num_variances)
    marginal, gradient = hamiltonian.Marginal(x.T @ x, 40, rng.random(3), *priors), np.zeros(len(position))
    expected = approx_fprime(position, lambda at: hamiltonian.log_density(marginal, at, gradient, True))
    hamiltonian.log_density(marginal, position, gradient, False)
    np.testing.assert_allclose(gradient, expected, atol=1e-3)


@slow
@pytest.mark.parametrize("name", ["multiplicative", "cumulative"])
def test_the_reordering_and_one_that_is_never_refused(name, monkeypatch):
    move, right = before_the_scores(factor_sweep.reorder), scale_moves.swap
    assert (found := verdict(name, move)).ok, found
    monkeypatch.setattr(scale_moves, "swap", lambda *args: 0.0 if np.isfinite(right(*args)) else -np.inf)
    assert not verdict(name, move).ok


@slow
def test_a_wrong_term_in_the_gamma_process_is_found():
    def with_half_the_squares(rng, target, state):
        scale_moves.draw_given_entries(rng, target.shrinkage, state.scales, state.weights[:, 0] ** 2 / 2, state.weights)

    assert verdict("svd", svd_sweep.draw_scales).ok
    assert not verdict("svd", with_half_the_squares).ok


@slow
@pytest.mark.parametrize("name", ["multiplicative", "cumulative"])
def test_a_factor_sweep_that_counts_only_the_packed_rows_is_found(name):
    """`test_the_sweep` is the control."""

    def miscounted(rng, target, state):
        rows = target.rows._replace(num_rows=len(target.rows.x))
        factor_sweep.compiled_sweep(rng, target._replace(rows=rows), state, 1)

    assert not verdict(name, miscounted).ok
