"""Joint-distribution tests of each Gibbs move, with the concentration and the discount learned."""

from dataclasses import replace

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

from npbayes import priors, testing
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.models.mixture.gibbs import blocked, collapsed, split_merge, sweep
from npbayes.models.mixture.target import Target
from npbayes.priors.compiling import jit
from npbayes.priors.components.gaussian import whitening

from . import exact

NUM_ROWS = 6
HYPERPRIORS = {"concentration": dist.Gamma(2.0, 1.5), "discount": dist.Beta(2.0, 4.0)}
slow = pytest.mark.slow


def standard_component(structure):
    """Return a prior under which whitening changes nothing."""
    scale = {"known": {"covariance": np.eye(2)}, "spherical": {"scale": 1.0}}.get(structure, {"scale": np.eye(2)})
    return replace(exact.component(structure, 2), mean=np.zeros(2), **scale)


def definition(gaussian, truncation, x):
    values = {name: numpyro.sample(name, prior) for name, prior in HYPERPRIORS.items()}
    if truncation:
        distribution = dist.Categorical(logits=priors.stick_breaking("weights", truncation=truncation, **values))
        z = numpyro.sample("z", distribution.expand([NUM_ROWS]).to_event(1))
    else:
        z = numpyro.sample("z", priors.ChineseRestaurantProcess(num_customers=NUM_ROWS, **values))
    numpyro.sample("x", gaussian.base_measure("component", NUM_ROWS)[z].to_event(1), obs=x)


def statistics(latent, observed):
    z, x, means = latent["z"], observed["x"], latent["component_whitened_mean"]
    together, distances = z == z[:, None], np.linalg.norm(x - x[:, None], axis=-1)
    return {name: latent[name] for name in HYPERPRIORS} | {
        "count": len(set(z)),
        "largest": np.bincount(z).max(),
        "first label": z[-1],
        "count over concentration": len(set(z)) / (latent["concentration"] + 1),
        "count times discount": len(set(z)) * latent["discount"],
        "share of distance within": distances[together].sum() / distances.sum(),
        "mean": means[z[0], 0],
        "residual": np.linalg.norm(x[0] - means[z[0]]),
    }


@jit
def parameters_given(key, target, labels):
    return target.family.site_values(
        "component", target.family.draw(key, target.family.summarise(target.x, labels, NUM_ROWS))
    )


def verdict(move, structure="full", truncation=None):
    """`move` takes a key, the target, its units, the labels and the position, and returns new labels and a position."""
    gaussian = standard_component(structure)
    units, hyperparameters = whitening(gaussian), Hyperparameters.of(**HYPERPRIORS)

    def step(key, latent, observed):
        move_key, atom_key = np.random.default_rng(key).integers(2**32, size=(2, 2), dtype=np.uint32)
        target = Target(observed["x"], units.family, hyperparameters, truncation)
        odds = latent["discount"] / (1 - latent["discount"])
        position = np.log([latent["concentration"], odds], dtype=np.float32)
        labels, position = map(np.asarray, move(move_key, target, units, latent["z"], position))
        labels = (labels if truncation else pd.factorize(labels)[0]).astype(np.int32)
        values = {"concentration": np.exp(position[0]), "discount": 1 / (1 + np.exp(-position[1]))}
        return values | {"z": labels} | parameters_given(atom_key, target, labels)

    args = gaussian, truncation, np.zeros((NUM_ROWS, 2))
    return testing.joint_distribution_test(definition, step, args, statistics=statistics, num_chains=250, num_steps=12)


def values_at(position):
    return [np.exp(position[0]), 1 / (1 + np.exp(-position[1]))]


def collapsed_moves(*plan):
    def move(key, target, units, labels, position):
        sampler = collapsed.CollapsedGibbs(target, units, target.x.astype(float), list(plan), NUM_ROWS)
        state = sampler.step(key, sampler.state_at(labels, values_at(position)))
        return state.labels, sampler.position(state)

    return move


def blocked_moves(alone=None):
    """One move runs in Python, where a fault can be planted. By default the whole sweep runs compiled."""

    def move(key, target, units, labels, position):
        sampler = blocked.BlockedGibbs(target, units, target.x.astype(float), None, NUM_ROWS, 1)
        state = sampler.state_at(labels, values_at(position))
        state = alone(np.random.default_rng(key), sampler.target, state) if alone else sampler.step(key, state)
        return state.labels, sampler.position(state)

    return move


@slow
@pytest.mark.parametrize(
    "plan", [[collapsed.loop.REASSIGN], [collapsed.loop.SPLIT_OR_MERGE] * 3], ids=["reassign", "split-merge"]
)
@pytest.mark.parametrize("structure", ["full", "diagonal", "spherical", "tied", "known"])
def test_each_collapsed_move(structure, plan):
    assert (found := verdict(collapsed_moves(*plan), structure)).ok, found


@slow
@pytest.mark.parametrize(
    ("move", "truncation"),
    [
        (sweep.redraw_rows, None),
        (sweep.update_hyperparameters, None),
        (sweep.update_hyperparameters, 4),
        (sweep.split_and_merge, 4),
        (sweep.swap_sticks, 4),
        (sweep.redraw_rows, 4),
    ],
)
def test_each_blocked_move(move, truncation):
    assert (found := verdict(blocked_moves(move), truncation=truncation)).ok, found


@slow
@pytest.mark.parametrize("truncation", [None, 4])
def test_the_blocked_sweep(truncation):
    assert (found := verdict(blocked_moves(), truncation=truncation)).ok, found


@slow
def test_a_wrong_term_in_the_row_conditional_is_found(monkeypatch):
    assert verdict(collapsed_moves(collapsed.loop.REASSIGN)).ok
    right = collapsed.loop.sweep
    monkeypatch.setattr(collapsed.loop, "sweep", lambda *args: right(*args[:5], 0.0, args[6]))  # no discount
    assert not verdict(collapsed_moves(collapsed.loop.REASSIGN)).ok


@slow
def test_the_blocked_split_merge_passes_and_a_wrong_term_in_its_ratio_is_found(monkeypatch):
    assert verdict(blocked_moves(sweep.split_and_merge)).ok
    right = split_merge.log_probability
    monkeypatch.setattr(split_merge, "log_probability", lambda *args: right(*args) + np.log(2.0) * np.sum(args[1] > 0))
    assert not verdict(blocked_moves(sweep.split_and_merge)).ok
