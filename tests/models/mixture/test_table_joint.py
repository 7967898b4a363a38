"""Joint-distribution tests of Gibbs with missing cells, a prior on the count, and groups, all with hyperpriors."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

from npbayes import priors, testing
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.models.mixture.gibbs import blocked, collapsed, franchise, sweep
from npbayes.models.mixture.target import Target
from npbayes.models.mixture.weights.finite import Dirichlet, first_weights
from npbayes.models.mixture.weights.hierarchical import Hierarchical
from npbayes.priors.compiling import jit

from .test_joint import standard_component

NUM_ROWS, MAX_STICKS = 6, 40
GAUSSIAN = standard_component("full")
UNITS = GAUSSIAN.make_units()
PRIOR, TOP_PRIOR = dist.Gamma(3.0, 2.0), dist.Gamma(4.0, 3.0)
MISSING = np.array([[1, 0], [0, 1], [0, 0], [1, 1], [0, 0], [1, 0]], bool)
GROUPS = np.array([0, 0, 0, 1, 1, 2])
LOG_CHANCES = np.log(stats.poisson(3).pmf(np.arange(1, 13)) / stats.poisson(3).pmf(np.arange(1, 13)).sum())
slow = pytest.mark.slow


def observe(z, size, x):
    numpyro.sample("x", GAUSSIAN.base_measure("component", size)[z].to_event(1), obs=x)


def statistics(latent, observed):
    z, x, means = latent["z"], np.where(MISSING, 0, observed["x"]), latent["component_whitened_mean"]
    together, distances = z == z[:, None], np.linalg.norm(x - x[:, None], axis=-1)
    return {name: value for name, value in latent.items() if name.endswith("concentration")} | {
        "count": len(set(z)),
        "largest": np.bincount(z).max(),
        "first two together": z[0] == z[1],
        "first and last together": z[0] == z[-1],
        "count over concentration": len(set(z)) / (latent["concentration"] + 1),
        "share of distance within": distances[together].sum() / distances.sum(),
        "residual": abs(x[0, 1] - means[z[0], 1]),
        "mean behind a missing value": abs(means[z[0], 0]),
        "first top weight": latent["top"][z[0]] if "top" in latent else x[0, 1],
    }


@jit
def parameters_given(key, x, labels, like):
    return UNITS.family.site_values("component", UNITS.family.draw(key, UNITS.family.summarise(x, labels, len(like))))


def verdict(definition, move):
    """`move` takes a key, the latent sites and the rows. It returns new sites, and the rows, completed by draws."""

    def step(key, latent, observed):
        move_key, atom_key = np.random.default_rng(key).integers(2**32, size=(2, 2), dtype=np.uint32)
        sites, x = move(move_key, latent, observed["x"].astype(float))
        sites["z"] = np.asarray(sites["z"], np.int32)
        return sites | parameters_given(atom_key, x, sites["z"], latent["component_whitened_mean"])

    args = (np.zeros((NUM_ROWS, 2)),)
    return testing.joint_distribution_test(definition, step, args, statistics=statistics, num_chains=200, num_steps=10)


def one_step(kind, key, target, latent):
    if kind == "collapsed":
        sampler = collapsed.CollapsedGibbs(target, UNITS, target.x, collapsed.SWEEP, NUM_ROWS)
    else:
        sampler = blocked.BlockedGibbs(target, UNITS, target.x, None, NUM_ROWS, 1)
    state = sampler.step(key, sampler.state_at(pd.factorize(latent["z"])[0], [latent["concentration"]]))
    x = state.filled if len(state.filled) else target.x
    return {"z": pd.factorize(state.labels)[0], "concentration": state.values[0]}, x[:, :2]


@slow
@pytest.mark.parametrize("kind", ["collapsed", "blocked"])
def test_missing_cells(kind):
    def definition(x):
        distribution = priors.ChineseRestaurantProcess(numpyro.sample("concentration", PRIOR), num_customers=NUM_ROWS)
        observe(numpyro.sample("z", distribution), NUM_ROWS, x)

    def move(key, latent, x):
        # The simulated values of the missing cells are the chain's present draw of them.
        family = UNITS.encode(np.where(MISSING, np.nan, x), fitted=True).family
        hyperparameters = Hyperparameters.of(concentration=PRIOR, discount=0.0)
        return one_step(kind, key, Target(np.hstack([x, MISSING]), family, hyperparameters, None), latent)

    assert (found := verdict(definition, move)).ok, found


@slow
@pytest.mark.parametrize(("kind", "is_right"), [("collapsed", True), ("blocked", True), ("collapsed", False)])
def test_a_prior_on_the_count(kind, is_right):
    def definition(x):
        values = {"concentration": numpyro.sample("concentration", PRIOR)}
        count = 1 + numpyro.sample("further", dist.Categorical(logits=LOG_CHANCES))
        log_weights = first_weights(Dirichlet(LOG_CHANCES).sample(values, len(LOG_CHANCES)).top, count)
        observe(
            numpyro.sample("z", dist.Categorical(logits=log_weights).expand([NUM_ROWS]).to_event(1)),
            len(LOG_CHANCES),
            x,
        )

    def move(key, latent, x):
        weights = Dirichlet(LOG_CHANCES if is_right else np.append(-9.0, LOG_CHANCES[:-1]))
        return one_step(
            kind, key, Target(x, UNITS.family, Hyperparameters.of(concentration=PRIOR), None, weights), latent
        )

    assert (found := verdict(definition, move)).ok == is_right, found


def grouped_verdict(alone, truncation=None):
    """Forty sticks stand for the infinite process. They leave out a millionth of the mass."""
    size, weights = truncation or MAX_STICKS, Hierarchical(3, GROUPS)

    def definition(x):
        alpha, gamma = numpyro.sample("concentration", PRIOR), numpyro.sample("top_concentration", TOP_PRIOR)
        log_top, log_weights = weights.sample({"concentration": alpha, "top_concentration": gamma}, size)
        numpyro.sample("top", dist.Delta(log_top, event_dim=1))
        observe(numpyro.sample("z", dist.Categorical(logits=log_weights.T[GROUPS]).to_event(1)), size, x)

    def move(key, latent, x):
        hyperparameters = Hyperparameters.of(concentration=PRIOR, top_concentration=TOP_PRIOR)
        target = Target(x, UNITS.family, hyperparameters, truncation, weights)
        sampler = blocked.BlockedGibbs(target, UNITS, x, None, NUM_ROWS, 1)
        labels, used = (latent["z"], np.arange(size)) if truncation else pd.factorize(latent["z"])
        state = sampler.state_at(labels, [latent["top_concentration"], 0.0, latent["concentration"]])
        state = state._replace(top=np.exp(latent["top"][used], dtype=float))
        state = alone(np.random.default_rng(key), sampler.target, state) if alone else sampler.step(key, state)
        labels, used = (state.labels, used) if truncation else pd.factorize(state.labels)
        values = {"top_concentration": state.values[0], "concentration": state.values[2]}
        return values | {"z": labels, "top": np.resize(np.log(state.top[used]), size)}, x

    return verdict(definition, move)


@slow
@pytest.mark.parametrize(
    ("move", "truncation"),
    [
        (sweep.split_and_merge, None),
        (sweep.update_hyperparameters, None),
        (sweep.swap_sticks, 4),
        (None, None),
        (None, 4),
    ],
)
def test_each_move_of_the_hierarchical_mixture_and_its_sweep(move, truncation):
    assert (found := grouped_verdict(move, truncation)).ok, found


@slow
def test_the_hierarchical_redraw_passes_and_customers_counted_in_place_of_tables_are_found(monkeypatch):
    def redraw_all(rng, target, state):
        return sweep.redraw_rows(rng, target, sweep.update_hyperparameters(rng, target, state))

    assert grouped_verdict(redraw_all).ok
    monkeypatch.setattr(franchise, "draw_tables", lambda rng, sizes, top, concentration: sizes.sum(0))
    assert not grouped_verdict(redraw_all).ok
