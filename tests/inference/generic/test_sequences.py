"""Users' hidden Markov models, against enumerated paths."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from fitting import assert_means, quiet_fit
from numpyro import plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import log_density
from scipy import optimize, stats
from scipy.special import gammaln, logsumexp, softmax

import npbayes as npb
from npbayes import priors
from npbayes.inference.discrete import draw_discrete
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.target import Target
from npbayes.priors.compiling import jit

pytestmark = pytest.mark.optimised
slow = pytest.mark.slow
fit = partial(quiet_fit, num_chains=2, num_warmup=300)
X, Y = np.array([0.5, -1.0, 1.5, 1.0, -0.5]), np.array([0.6, -0.7, -0.5, -0.8, -0.3])
PATHS = np.array(list(itertools.product(range(3), repeat=len(Y))))
BEFORE = np.pad(PATHS[:, :-1], [(0, 0), (1, 0)])
MOVES = np.array([[0.6, 0.3, 0.1], [0.2, 0.7, 0.1], [0.3, 0.3, 0.4]])


def switching_mean(y, lagged):
    """The data may have a second axis, of separate sequences."""
    means = jnp.arange(3.0) - sample("shift", dist.Normal())

    def step(carry, value):
        last, past = carry
        z = sample("z", dist.Categorical(jnp.asarray(MOVES)[last]))
        sample("y", dist.Normal(means[z] + 0.5 * (past - lagged * means[last] if lagged else past)), obs=value)
        return (z, value), None

    scan(step, (jnp.zeros(y.shape[1:], int), jnp.zeros(y.shape[1:])), y)


def log_joints(y, lagged, shift=0.7):
    means, past = np.arange(3.0) - shift, np.append(0, y[:-1])
    emitted = stats.norm.logpdf(y, means[PATHS] + 0.5 * (past - lagged * means[BEFORE]))
    return (np.log(MOVES[BEFORE, PATHS]) + emitted).sum(1)


@pytest.mark.parametrize(("lagged", "y"), [(0, Y), (1, Y), (1, np.c_[Y, X])], ids=["plain", "lagged", "two"])
def test_a_scan_is_summed_out_and_drawn_as_its_paths_say(lagged, y):
    full, values = Target.of(switching_mean, Arguments((y, lagged), {})).full, {"shift": 0.7}
    assert full.structure.sites["z"].is_chain
    joints = [log_joints(series, lagged) for series in y.reshape(len(y), -1).T]
    found = jit(lambda: log_density(full.summed, (), {}, values)[0])()
    assert found == pytest.approx(stats.norm.logpdf(0.7) + logsumexp(joints, 1).sum(), abs=1e-4)
    keys = jax.random.split(jax.random.key(0), 4000)
    z = jit(lambda: jax.vmap(lambda key: draw_discrete(key, full.model, full.structure, values).values["z"])(keys))()
    z = np.reshape(z, (1, 4000, len(y), -1))[..., -1]
    assert_means(z, softmax(joints[-1]) @ PATHS)
    assert_means(np.diff(z) == 0, softmax(joints[-1]) @ (np.diff(PATHS) == 0))


@slow
def test_svi_on_a_scan_finds_the_best_normal_for_its_summed_paths():
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    weights /= weights.sum()

    def joints(mean, sd):
        return np.array([log_joints(Y, 1, shift) + stats.norm.logpdf(shift) for shift in mean + sd * nodes])

    def loss(guide):
        return -weights @ logsumexp(joints(*guide), 1) - stats.norm.entropy(*guide)

    best = optimize.minimize(loss, [0.0, 1.0], bounds=[(None, None), (0.01, None)])
    result = quiet_fit(switching_mean, Y, 1, method="svi", num_chains=2, num_samples=1000)
    assert "z summed out" in result.run.algorithm
    shift = result.draws("shift").values
    assert loss([shift.mean(), shift.std()]) < best.fun + 0.02  # the least gain that the optimiser goes on for
    assert result.run.elbos[-1] == pytest.approx(-best.fun, abs=0.05)
    assert_means(result.draws("z"), weights @ softmax(joints(shift.mean(), shift.std()), 1) @ PATHS)


def test_a_scan_that_remembers_more_than_one_step_is_no_chain():
    def model(y):
        def step(total, value):
            z = sample("z", dist.Bernoulli(0.5))
            sample("y", dist.Normal(total + sample("noise", dist.Normal())), obs=value)
            return total + z, None

        scan(step, 0, y)

    with pytest.raises(ValueError, match=r"the model may couple the elements of 'z'.*method='gibbs'"):
        npb.fit(model, np.zeros(20), method="nuts")


def regimes(x, y, form="scan"):
    log_top = priors.stick_breaking("top", 1.5, 3)
    log_moves = priors.sticky_transitions("moves", 2.0, log_top, sample("stickiness", dist.LogNormal(0.5, 0.7)))
    with plate("state", 3):
        slope = sample("slope", dist.Normal(0.0, 1.5))
    if form == "summed":
        sample("y", priors.HiddenMarkovModel(log_top, log_moves, dist.Normal(slope * x[:, None], 0.5), len(y)), obs=y)
        return

    def step(last, row):
        z = sample("z", dist.Categorical(logits=jnp.where(row[0], log_top, log_moves[last])))
        sample("y", dist.Normal(slope[z] * row[1], 0.5), obs=row[2])
        return z, None

    scan(step, 0, (np.arange(len(y)) == 0, x, y))


@pytest.fixture(scope="module")
def posterior():
    """Over paths and a grid of stickiness, with the sticks on a grid of their quantiles."""
    first, second = (each.ravel() for each in np.meshgrid(*[stats.beta.ppf((np.arange(30) + 0.5) / 30, 1, 1.5)] * 2))
    top = np.c_[first, (1 - first) * second, (1 - first) * (1 - second)]
    logs = np.linspace(-2.5, 3.5, 25)
    prior = 2 * top[:, None, None] + np.exp(logs)[:, None, None] * np.eye(3)
    found = []
    for path in PATHS:
        counts = np.histogram2d(path[:-1], path[1:], [np.arange(4)] * 2)[0]
        rows = (
            (gammaln(prior + counts) - gammaln(prior)).sum(-1)
            + gammaln(prior.sum(-1))
            - gammaln((prior + counts).sum(-1))
        )
        covariance = np.eye(len(Y)) / 4 + 2.25 * np.outer(X, X) * (path == path[:, None])
        moves = logsumexp(rows.sum(-1) + np.log(top[:, path[0], None]), 0)
        found.append(moves + stats.multivariate_normal.logpdf(Y, cov=covariance) + stats.norm.logpdf(logs, 0.5, 0.7))
    return softmax(found), logs


@slow
@pytest.mark.parametrize(("method", "form"), [("gibbs", "scan"), ("nuts", "scan"), ("nuts", "summed")])
def test_a_regime_switching_regression_matches_enumerated_paths(posterior, method, form):
    weights, logs = posterior
    result = fit(
        regimes, X, Y, form, method=npb.Gibbs(sweeps_per_draw=2) if method == "gibbs" else method, num_samples=2000
    )
    assert ("split-merge" in result.run.algorithm) == (method == "gibbs")
    z = result._stored.partition(None).assignments.reshape(2, -1, len(Y))
    assert_means(z, weights.sum(1) @ PATHS)
    assert_means(np.diff(z) == 0, weights.sum(1) @ (np.diff(PATHS) == 0))
    assert_means(np.log(result.draws("stickiness")), weights.sum(0) @ logs)
    assert result.states().index.tolist() == list(range(len(Y)))
    assert list(result.clusters()) in (["size", "slope"], ["size", "weight", "slope"])
    top, slope = (result.draws(name).values.reshape(-1, 3) for name in ("top", "slope"))
    first = np.log(np.mean(np.sum(top * stats.norm.pdf(Y[0], slope * X[0], 0.5), 1)))
    assert result.log_density(X[:3], Y[:3], form)[0] == pytest.approx(first, abs=1e-3)
