"""Joint-distribution tests of the feature sampler, with missing cells and every hyperparameter learned."""

from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
import pytest
from matrices import joint_verdict

import npbayes as npb
from npbayes.models.features import gibbs
from npbayes.models.features.declaration import target_of
from npbayes.models.matrix.cells import dense_cells
from npbayes.priors.compiling import jit

PRIORS = {
    "concentration": dist.Gamma(6.0, 5.0),
    "noise_scale": dist.LogNormal(-0.3, 0.3),
    "feature_scale": dist.LogNormal(0.0, 0.3),
}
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
        "probabilities": np.sum(1 / (1 + np.exp(-held["logits"][used]))),
        "errors": np.mean(errors[~MISSING] ** 2),
        "errors beside the missing cells": np.mean(errors[:2][~MISSING[:2]] ** 2),
    }


def verdict(kind, truncation, moves=None):
    model = kind(scale=1.0, truncation=truncation, **PRIORS)
    sticks = replace(model, truncation=NUM_STICKS) if truncation == "auto" else model
    target = target_of(model.declare(np.where(MISSING, np.nan, 1.0)).under(npb.Gibbs()))
    position_of, values_of = jit(target.hyperparameters.position_of), jit(target.hyperparameters.values)

    def prior():
        product, values = sticks.prior.sample(*MISSING.shape)
        return product._asdict() | values

    def step(key, held, x):
        given = replace(target, cells=dense_cells(np.where(MISSING, np.nan, x)))
        state = gibbs.State(held["left"], held["right"], held["logits"], position_of(held), x)
        state = gibbs.FeatureGibbs(given, None, 2, moves).step(key, state)
        values = values_of(state.position)
        return values | {
            "left": state.left,
            "right": state.right,
            "logits": state.logits,
            "noise": values["noise_scale"],
        }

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
@pytest.mark.parametrize(
    ("kind", "move"),
    [
        (npb.IBPFactorAnalysis, gibbs.birth_or_death),
        (npb.IBPFeatures, gibbs.flip_by_another),
        (npb.IBPFactorAnalysis, gibbs.rotate_pair),
        (npb.IBPFactorAnalysis, gibbs.trade_lengths),
    ],
)
def test_each_metropolis_move(kind, move):
    assert (found := verdict(kind, "auto", ((move, 3),))).ok, found


@slow
def test_a_wrong_term_in_the_births_is_found(monkeypatch):
    assert verdict(npb.IBPFeatures, "auto", ((gibbs.birth_or_death, 3),)).ok
    monkeypatch.setattr(gibbs, "harmonic", lambda num_rows: 1.0)
    assert not verdict(npb.IBPFeatures, "auto", ((lambda *args: gibbs.birth_or_death(*args), 3),)).ok
