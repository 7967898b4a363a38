"""Joint-distribution tests of the feature sampler, with missing cells and every hyperparameter learned."""

from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
import pytest
from matrices import joint_verdict

import npbayes as npb
from npbayes.models.features import buffets, pairs, rare, sweep
from npbayes.models.features.declaration import priors_of
from npbayes.models.features.target import NAMES, State, Target

PRIORS = {
    "concentration": dist.Gamma(6.0, 5.0),
    "noise_scale": dist.LogNormal(-0.3, 0.3),
    "feature_scale": dist.LogNormal(0.0, 0.3),
}
HOST_PRIORS = priors_of(npb.IBPFeatures(**PRIORS))
MISSING = np.zeros((5, 3), bool)
MISSING[[0, 0, 1], [0, 2, 1]] = True
NUM_STICKS = 32  # for the infinite process; a row holds a later feature once in millions of draws
slow = pytest.mark.slow


def statistics(held, x):
    left, right, used = held["left"], held["right"], held["left"].any(1)
    errors, counts = (x - left.T @ right) / held["noise"], np.count_nonzero(left, axis=1)
    return {name: held[name] for name in PRIORS} | {
        "features": used.sum(),
        "lone features": np.sum(counts == 1),
        "held": counts.sum(),
        "held together": np.sum(((left != 0).sum(0)) ** 2),
        "features over concentration": used.sum() / held["concentration"],
        "lengths": np.sum(right[used] ** 2) / held["feature_scale"] ** 2,
        "weights": np.sum(left**2),
        "weights beyond their prior": np.sum(left**2) - counts.sum(),
        "probabilities": np.sum(1 / (1 + np.exp(-held["logits"][used]))),
        "errors": np.mean(errors[~MISSING] ** 2),
        "errors beside the missing cells": np.mean(errors[:2][~MISSING[:2]] ** 2),
    }


def verdict(kind, truncation, move=None):
    """Test two sweeps, or six of one move."""
    model = kind(scale=1.0, truncation=truncation, **PRIORS)
    sticks = replace(model, truncation=NUM_STICKS) if truncation == "auto" else model

    def prior():
        product, values = sticks.prior.sample(*MISSING.shape)
        return product._asdict() | values

    def step(key, held, x):
        rng, x = np.random.default_rng(key), np.array(x, float)
        target = Target.of(np.where(MISSING, np.nan, x), 1.0, kind.weighted, 0 if truncation == "auto" else truncation)
        left, right, logits = (np.array(held[name], float) for name in ("left", "right", "logits"))
        used, values = left.any(1), np.array([held[name] for name in NAMES], float)
        logits = np.append(logits[used], logits[~used] if target.truncation else [])
        state = State(left[used], right[used], logits, values, x)
        for _ in range(6 if move else 0):
            state = move(rng, target, state)
        state = state if move else sweep.swept(rng, target, HOST_PRIORS, state, 2)
        padded = {
            name: np.concatenate([own, np.zeros((sticks.size - len(own), *own.shape[1:]))])
            for name, own in zip(("left", "right", "logits"), state, strict=False)
        }
        return padded | dict(zip(NAMES, state.values, strict=True)) | {"noise": state.values[1]}

    def with_last_stick(held, x):
        return statistics(held, x) | ({} if truncation == "auto" else {"last stick": held["logits"].min()})

    return joint_verdict(prior, step, with_last_stick, MISSING.shape)


@pytest.mark.parametrize(
    ("kind", "truncation"),
    [
        (npb.IBPFactorAnalysis, "auto"),
        pytest.param(npb.IBPFeatures, "auto", marks=slow),
        pytest.param(npb.IBPFeatures, 3, marks=slow),
        pytest.param(npb.IBPFactorAnalysis, 3, marks=slow),
    ],
)
def test_the_sweep(kind, truncation):
    assert (found := verdict(kind, truncation)).ok, found


@slow
def test_the_births_of_weighted_features():
    assert (found := verdict(npb.IBPFactorAnalysis, "auto", sweep.birth_or_death)).ok, found


@slow
@pytest.mark.parametrize("kind", [npb.IBPFeatures, npb.IBPFactorAnalysis])
def test_the_turnover_of_rare_features_and_one_at_the_wrong_rate(kind):
    def too_often(rng, target, state):
        return rare.turn_over(rng, target, state, 1.5 * state.values[0], 10)

    assert (found := verdict(kind, "auto", sweep.turn_over_rare)).ok, found
    assert not verdict(kind, "auto", too_often).ok


def with_empty_sticks(rng, target, state):
    logits, concentration = buffets.updated(rng, target, HOST_PRIORS[0], state.left, state.logits, state.values[0])
    return state._replace(logits=logits, values=np.array([concentration, *state.values[1:]]))


@slow
@pytest.mark.parametrize(
    ("kind", "truncation", "move", "module", "name", "fault"),
    [
        (npb.IBPFeatures, "auto", sweep.birth_or_death, buffets, "log_history", lambda value: value + 0.8),
        (npb.IBPFeatures, 3, sweep.birth_or_death, buffets, "log_prior_gain", lambda value: value / 2),
        (npb.IBPFeatures, "auto", sweep.flip_by_another, buffets, "log_prior_gain", lambda value: 0.0),
        (npb.IBPFactorAnalysis, "auto", sweep.rotate_pair, pairs, "pair_of", lambda pair: pair._replace(cross=0.0)),
        (npb.IBPFactorAnalysis, "auto", sweep.trade_lengths, sweep, "num_held", lambda count: count - 1),
        (npb.IBPFeatures, 3, with_empty_sticks, buffets, "MovingSticks", lambda own: own._replace(num_rows=0)),
    ],
    ids=["birth", "birth of a stick", "flip", "rotation", "lengths", "empty sticks"],
)
def test_each_move_passes_alone_and_fails_with_a_wrong_term(kind, truncation, move, module, name, fault, monkeypatch):
    assert (found := verdict(kind, truncation, move)).ok, found  # which also compiles the loops without the fault
    right = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: fault(right(*args)))
    assert not verdict(kind, truncation, move).ok
