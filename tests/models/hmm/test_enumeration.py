"""The samplers' paths against a list of all of them, on two short sequences."""

import itertools
from functools import cache

import jax
import numpy as np
import pytest
from fitting import STANDARD_ERRORS, assert_means, quiet_fit, worst_score
from scipy.special import gammaln, logsumexp

import npbayes as npb
from npbayes.models.hmm import gibbs, split_merge, sweep, transitions
from npbayes.models.mixture.loops import rows

from ..mixture import exact

pytestmark = pytest.mark.optimised
slow = pytest.mark.slow
ALPHA, GAMMA, KAPPA = 1.5, 1.2, 2.0
STARTS = np.array([1, 0, 0, 0, 1, 0], bool)
X = exact.ROWS[[0, 1, 4, 2, 5, 3], :1]
GAUSSIAN = exact.component("full", 1)


def log_prior(z, starts, kappa, truncation):
    """Given β, a path's probability is a polynomial in it, and the mean of each term is a partition's probability."""
    counts = np.zeros((z.max() + 1,) * 2, int)
    np.add.at(counts, (np.roll(z, 1)[~starts], z[~starts]), 1)
    polynomials = [np.polynomial.Polynomial.basis(np.sum(z[starts] == k)) for k in range(len(counts))]
    for (j, k), count in np.ndenumerate(counts):
        for earlier in range(count):
            polynomials[k] *= np.polynomial.Polynomial([kappa * (j == k) + earlier, ALPHA])
    terms = [[(power, np.log(c)) for power, c in enumerate(p.coef) if c] for p in polynomials]
    top = cache(lambda powers: exact.log_partition_prior(powers, GAMMA, 0.0, truncation))
    chosen = (zip(*choice, strict=True) for choice in itertools.product(*terms))
    total = logsumexp([top(tuple(sorted(powers))) + sum(logs) for powers, logs in chosen])
    return total - np.sum(gammaln(ALPHA + kappa + counts.sum(1)) - gammaln(ALPHA + kappa))


def log_joints(x, starts=STARTS, kappa=KAPPA, truncation=None, gaussian=GAUSSIAN):
    evidence = exact.log_evidence_with_missing if np.isnan(x).any() else exact.log_evidence
    paths = exact.partitions(len(x))
    return np.array([log_prior(z, starts, kappa, truncation) + evidence(gaussian, x, z) for z in paths])


def sampled(x=X, kappa=KAPPA, truncation=None, gaussian=GAUSSIAN, num_samples=None, method=None):
    model = npb.HDPHMM(gaussian, kappa, ALPHA, GAMMA, truncation or "auto")
    options = {
        "method": method or npb.Gibbs(sweeps_per_draw=1),
        "num_warmup": 150,
        "num_samples": num_samples or (1500 if method else 5000),
    }
    return quiet_fit(model, [x[:4], x[4:]], num_chains=1, **options)


def score(fit, log_joint):
    return worst_score(*exact.events_and_chances(fit.raw["assignment"].values, log_joint))


def test_the_listed_paths_have_a_prior_that_sums_to_one():
    priors = [log_prior(z, STARTS, KAPPA, None) for z in exact.partitions(6)]
    assert logsumexp(priors) == pytest.approx(0, abs=1e-9)


def test_gibbs_matches_enumeration():
    fit, log_joint = sampled(), log_joints(X)
    assert score(fit, log_joint) < STANDARD_ERRORS
    new, starts = np.array([[0.5]]), np.append(STARTS, True)
    densities = np.exp(fit._draws.log_likelihoods(range(len(fit._draws)), new, starts[-1:]))
    assert_means(densities[None], np.exp(logsumexp(log_joints(np.vstack([X, new]), starts)) - logsumexp(log_joint)))


def only(monkeypatch, *moves):
    """Run these moves in Python, where what they call can be patched."""

    def swept(rng, target, state, num_paths):
        for move in moves:
            state = move(rng, target, state)
        return state, sweep.draw_parameters(rng, target, state)[3]

    monkeypatch.setattr(gibbs, "compiled_sweep", swept)


def redraw_path(*args):
    return sweep.redraw_path(*args)[0]


def update_hyperparameters(*args):
    return sweep.update_hyperparameters(*args, True)


@slow
@pytest.mark.parametrize("kappa", [0.0, KAPPA])
def test_split_merge_alone(monkeypatch, kappa):
    only(monkeypatch, *[sweep.split_and_merge] * 3, update_hyperparameters)
    assert score(sampled(kappa=kappa), log_joints(X, kappa=kappa)) < STANDARD_ERRORS


@slow
@pytest.mark.parametrize("least_open_weight", [1e-4, 1.0])
def test_the_path_move_alone_even_when_light_states_stay_closed(monkeypatch, least_open_weight):
    only(monkeypatch, *[redraw_path] * 3)
    monkeypatch.setattr(sweep, "_MIN_OPEN_WEIGHT", least_open_weight)
    assert score(sampled(), log_joints(X)) < STANDARD_ERRORS


@pytest.mark.parametrize(
    "method",
    [pytest.param(None, marks=slow), npb.NUTS(target_accept_prob=0.9, max_tree_depth=6)],
    ids=["gibbs", "nuts"],
)
def test_a_truncation_that_binds(method):
    assert score(sampled(truncation=3, method=method), log_joints(X, truncation=3)) < STANDARD_ERRORS


@slow
@pytest.mark.parametrize("structure", ["full", "tied", "diagonal", "spherical", "known"])
def test_gaps(structure):
    x, gaussian = exact.INCOMPLETE_ROWS[[0, 1, 6, 4, 3, 5]], exact.component(structure, 2)
    assert score(sampled(x, gaussian=gaussian), log_joints(x, gaussian=gaussian)) < STANDARD_ERRORS


@slow
def test_a_missing_override_correction_is_caught(monkeypatch):
    right = transitions.draw_tables

    def all_tables_ask_the_top(rng, counts, top, values):
        inflated = top + values[1] / values[0]
        return right(rng, counts, inflated, values * [1, 0, 1])

    monkeypatch.setattr(gibbs, "compiled_sweep", sweep.sweep)
    assert score(sampled(), log_joints(X)) < STANDARD_ERRORS
    monkeypatch.setattr(transitions, "draw_tables", all_tables_ask_the_top)
    assert score(sampled(), log_joints(X)) > STANDARD_ERRORS


@slow
def test_a_wrong_split_is_caught(monkeypatch):
    only(monkeypatch, *[sweep.split_and_merge] * 3, update_hyperparameters)
    assert score(sampled(), log_joints(X)) < STANDARD_ERRORS
    right = split_merge.log_prior_odds
    monkeypatch.setattr(
        split_merge, "log_prior_odds", lambda *args: (lambda top, odds: (top, odds + 0.7))(*right(*args))
    )
    assert score(sampled(), log_joints(X)) > STANDARD_ERRORS


@slow
def test_a_component_that_the_loops_do_not_take(monkeypatch):
    monkeypatch.setattr(rows, "can_collapse", lambda units: False)
    x, gaussian = exact.INCOMPLETE_ROWS[[0, 1, 6, 4, 3, 5]], exact.component("full", 2)
    assert score(sampled(x, gaussian=gaussian), log_joints(x, gaussian=gaussian)) < STANDARD_ERRORS


def test_fitting_leaves_32_bits_on():
    before = jax.numpy.zeros(1).dtype
    sampled(num_samples=10).log_density(X)
    assert jax.numpy.zeros(1).dtype == before
