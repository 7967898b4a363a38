"""Autoregressive and regression states, and each step's mean and spread."""

import families
import jax
import numpy as np
import pandas as pd
import pytest
from fitting import STANDARD_ERRORS, assert_means, quiet_fit, short_fit
from numpyro import handlers

import npbayes as npb
from npbayes.models.hmm.sequences import with_lags
from npbayes.models.mixture.summaries import redrawing
from npbayes.models.mixture.summaries.partitions import adjusted_rand_index
from npbayes.priors.components.designs import Lags

from ..mixture import exact
from .test_enumeration import ALPHA, GAMMA, KAPPA, log_prior, score

slow = pytest.mark.slow
STARTS = np.arange(7) % 4 == 0
PAIRS = np.array([[-1.9, 0.4], [-1.3, -0.5], [2.2, 0.9], [0.3, 0.1], [3.1, 1.6], [1.8, -2.7], [0.1, 2.9]])
WITH_A_GAP = np.array([0.3, 1.5, -1.1, np.nan, 0.8, 2.9, 2.6])[:, None]
ONE = npb.Autoregressive(precision=0.6, degrees_of_freedom=4.0, scale=0.8)
TWO = npb.Autoregressive(precision=0.6, degrees_of_freedom=4.0, scale=2 * exact.MATRIX)


def log_joints(evidence, starts=STARTS, truncation=None):
    evidence = exact.cache(evidence)
    return np.array(
        [
            log_prior(z, starts, KAPPA, truncation) + sum(evidence(tuple(np.flatnonzero(z == k))) for k in set(z))
            for z in exact.partitions(len(starts))
        ]
    )


def sampled(component, steps, starts=STARTS, truncation=None, method="gibbs", num_samples=4000):
    model, options = (
        npb.HDPHMM(component, KAPPA, ALPHA, GAMMA, truncation or "auto"),
        {"num_chains": 1, "num_warmup": 150},
    )
    return quiet_fit(model, steps, sequences=np.cumsum(starts), method=method, num_samples=num_samples, **options)


def of_lags(steps, component, starts=STARTS):
    return families.linear(families.lags(steps, starts, component.order), steps, component)


def test_two_columns_in_two_sequences_match_enumeration_unless_a_lag_crosses(monkeypatch):
    fit, log_joint = sampled(TWO, PAIRS), log_joints(of_lags(PAIRS, TWO))
    assert score(fit, log_joint) < STANDARD_ERRORS
    monkeypatch.setattr(Lags, "ages", lambda self, num_steps: np.arange(num_steps))
    assert score(sampled(TWO, PAIRS), log_joint) > STANDARD_ERRORS


@slow
@pytest.mark.parametrize("method", ["gibbs", npb.NUTS(target_accept_prob=0.9, max_tree_depth=6)], ids=["gibbs", "nuts"])
def test_a_missing_step(method):
    starts, truncation = np.arange(7) == 0, None if method == "gibbs" else 2
    fit = sampled(ONE, WITH_A_GAP, starts, truncation, method, 2000)
    assert score(fit, log_joints(of_lags(WITH_A_GAP, ONE, starts), starts, truncation)) < STANDARD_ERRORS


def test_regression_states_match_enumeration():
    steps = families.LINES
    evidence = families.linear(
        np.column_stack([steps["dose"], steps["arm"] == "b"]), steps["effect"], families.REGRESSION
    )
    assert score(sampled(families.REGRESSION, steps), log_joints(evidence)) < STANDARD_ERRORS


SLOPES = np.array(
    [[[0.7, 0.3], [-0.3, 0.7], [0.1, 0.0], [0.0, -0.2]], [[-0.5, 0.0], [0.2, -0.4], [0.0, 0.0], [0.0, 0.0]]]
)
COLOUR = np.array([[1.0, 0.6], [0.0, 0.8]])


def simulated(states, seed=0):
    rng, steps = np.random.default_rng(seed), np.zeros((len(states) + 2, 2))
    for t, state in enumerate(states, 2):
        steps[t] = 1 + steps[[t - 1, t - 2]].ravel() @ SLOPES[state] + rng.normal(size=2) @ COLOUR
    return pd.DataFrame(steps[2:], columns=["a", "b"])


STATES = (np.arange(600) // 50 % 3 == 1).astype(int)
SERIES = simulated(STATES)
MODEL = npb.HDPHMM(npb.Autoregressive(2))


@pytest.fixture(scope="module")
def fit():
    return short_fit(MODEL, SERIES, num_samples=200)


def assert_finds_the_dynamics(fit):
    assert np.mean(fit.states() == STATES) > 0.97
    table = fit.coefficients().loc[:1]
    truth = np.concatenate([np.ones((2, 1, 2)), SLOPES], 1).mT.ravel()
    assert (abs(table["mean"] - truth) < 3.5 * table["sd"]).all()
    assert table["sd"].max() < 0.2


def test_regimes_that_differ_in_their_dynamics(fit):
    assert_finds_the_dynamics(fit)
    assert fit.emissions().loc[0, "lower[a ~ b lag 1]"] == pytest.approx(
        fit.coefficients().loc[(0, "a", "b lag 1"), "lower"]
    )


@slow
def test_svi_finds_them_too():
    assert_finds_the_dynamics(short_fit(MODEL, SERIES, method="svi"))


def test_chains_start_from_stretches_that_share_their_dynamics():
    """The values alone are spread alike in all regimes."""
    rng, states, steps = np.random.default_rng(0), np.arange(900) // 50 % 3, np.zeros((900, 6))
    rotations = 0.9 * np.linalg.qr(rng.normal(size=(3, 6, 6)))[0]
    for t in range(1, 900):
        steps[t] = rotations[states[t]] @ steps[t - 1] + rng.normal(size=6)
    fit = quiet_fit(npb.HDPHMM(npb.Autoregressive()), steps, num_warmup=0, num_samples=1)
    assert min(adjusted_rand_index(states, path[0]) for path in fit.raw["assignment"].values) > 0.9


def joint_normal(lines, centre, past, length):
    """Return the mean and the covariance of the next steps under one line, from their response to each noise."""
    noises = np.vstack([np.zeros(2 * length), np.eye(2 * length)]).reshape(-1, length, 2)
    steps = np.tile(past, (len(noises), 1, 1))
    for t in range(length):
        new = lines.level + (steps[:, :-3:-1].reshape(-1, 4) - centre) @ lines.slopes + noises[:, t] @ lines.colour
        steps = np.hstack([steps, new[:, None]])
    flat = steps[:, 2:].reshape(len(noises), -1)
    return flat[0], (flat[1:] - flat[0]).T @ (flat[1:] - flat[0])


def test_gaps_and_forecasts_have_their_gaussian_conditionals(fit):
    (dynamics,), rng, values = fit._draws.dynamics, np.random.default_rng(0), SERIES.to_numpy()[10:19].copy()
    values[3, 0] = values[4] = values[7, 1] = values[8] = np.nan
    units, which, paths = dynamics.part.units, np.zeros(4000, int), np.zeros((4000, 9), int)
    mean, covariance = joint_normal(units.lines(dynamics.frames[0, 0]), units.centre[:4], values[:2], 9)
    flat = np.append(values[2:], [np.nan] * 4)
    seen = ~np.isnan(flat)
    gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T
    mean, variance = (mean + gain @ (flat - mean)[seen])[~seen], np.diag(covariance - gain @ covariance[seen])[~seen]
    gaps = dynamics.missing_cells(rng, which, paths, values, (9,))
    past = dynamics.last_lags(rng, which, paths, values)
    ahead = dynamics.forwards(rng, which, paths[:, :2], np.zeros(2, bool), past).reshape(4000, -1)
    drawn = np.hstack([gaps, ahead])[None]
    assert_means(drawn, mean)
    assert_means((drawn - mean) ** 2, variance)


def test_forecasts_continue_their_own_sequence_and_stay_within_their_intervals():
    walk = np.random.default_rng(0).normal(size=(2, 100)).cumsum(1) + np.c_[[0, 60]]
    fit = short_fit(npb.HDPHMM(npb.Autoregressive()), [*walk, np.array([30.0])])
    for sequence, last in enumerate([*walk[:, -1], 30]):
        mean, lower, upper = fit.forecast(150, 0.9, sequence=sequence)
        assert mean.iloc[0] == pytest.approx(last, abs=0.5)
        assert upper.iloc[0] - lower.iloc[0] == pytest.approx(2 * 1.645, rel=0.2)
        assert ((lower < mean) & (mean < upper)).all()
    assert "learns nothing from 1 sequence" in " ".join(repr(fit.diagnose()).split())
    assert abs(fit.sample(2000)).max() < 1e4


def test_missing_cells_are_filled_from_both_sides_and_reported():
    hidden = np.random.default_rng(0).random(SERIES.shape) < 0.05
    fit = short_fit(MODEL, SERIES.mask(hidden))
    mean, lower, upper = (own.to_numpy()[hidden] for own in fit.impute(0.9))
    truth = SERIES.to_numpy()[hidden]
    assert np.sqrt(np.mean((mean - truth) ** 2)) < 0.85  # the past alone leaves an sd of 1
    assert np.mean((lower < truth) & (truth < upper)) > 0.8
    first, second = fit.impute(num_tables=2)
    np.testing.assert_array_equal(first != second, hidden)
    assert "the coefficients are fitted without" in " ".join(repr(fit.diagnose()).split())
    assert fit.add_groups("log_likelihood")["log_likelihood"]["x"].std(("chain", "draw")).min() > 0


@pytest.mark.parametrize(
    ("steps", "order", "message"),
    [
        ([SERIES[:3], SERIES[3:6]], 3, "order=3 needs more than 3 steps in a row, and the longest sequence has 3"),
        (SERIES[:8], 3, "only 5 rows have the response and all 6"),
        (SERIES.assign(c=2 * SERIES["a"]), 1, "'c lag 1' is collinear with 'a lag 1'"),
        (np.arange(50.0), 1, "exact linear function of 'lag 1'"),
        (SERIES, 150, "at most 200 terms"),
        (list("abab"), 1, "takes columns of numbers"),
    ],
)
def test_bad_input_is_refused_by_its_cause(steps, order, message):
    with pytest.raises(ValueError, match=message):
        quiet_fit(npb.HDPHMM(npb.Autoregressive(order)), steps)


def test_large_atoms_are_drawn_again_and_a_file_opens_whole(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(redrawing, "_MIN_COLUMNS", 2)
    monkeypatch.setattr(redrawing, "_MAX_BYTES_KEPT", 0)
    small = short_fit(MODEL, SERIES, num_samples=200)
    assert "atom_0_frame" in set(fit.raw) - set(small.raw)
    ours, kept = small.coefficients(), fit.coefficients()
    assert (abs(ours["mean"] - kept["mean"]) < 0.3 * kept["sd"]).all()
    np.testing.assert_allclose(ours["sd"], kept["sd"], rtol=0.2)
    small.save(tmp_path / "fit.nc")
    loaded = npb.load(tmp_path / "fit.nc")
    assert loaded.model == small.model
    pd.testing.assert_frame_equal(loaded.forecast(3), small.forecast(3))


@slow
def test_the_numpyro_model_scores_and_draws_as_the_engines_do():
    steps = np.vstack([PAIRS, [[np.nan, np.nan], [0.5, np.nan], [1.0, 0.2], [0.3, 0.4]]])
    starts, lengths = np.isin(np.arange(11), [0, 4]), (4, 7)
    model = npb.HDPHMM(npb.Autoregressive(precision=50.0), 1.0, 1.0, 1.0, truncation=1).resolve(np.split(steps, [4]))
    units = with_lags(model.component.make_units(), lengths)
    family, x, log_jacobian = units.encode(steps)

    @jax.jit
    def run():
        with handlers.seed(rng_seed=0):
            site = handlers.trace(model).get_trace(lengths=lengths)
        with handlers.substitute(data={name: own["value"] for name, own in site.items() if own["type"] == "sample"}):
            atoms = family.sample_atoms("component", 1)
        chain = site["x"]["fn"]
        return (
            chain.log_prob(steps),
            family.log_likelihood(atoms, x).sum(),
            atoms,
            chain.sample(jax.random.key(0), (500,)),
        )

    with jax.enable_x64(True):
        defined, ours, atoms, drawn = jax.device_get(run())
    assert defined == pytest.approx(ours + log_jacobian.sum())
    noise = np.array([units.encode(own).x[~starts] @ atoms["0_frame"][0] for own in drawn])
    assert_means(noise[None], 0)
    assert_means(noise[None] ** 2, 1)
    assert_means(drawn[None, :, starts], units.parts[0][1].marginal.mean)


def test_a_switching_regression_forecasts_at_given_inputs():
    rng, states = np.random.default_rng(0), np.arange(200) // 70 % 2
    steps = pd.DataFrame({"x": rng.normal(size=200), "day": rng.choice(["week", "end"], 200)})
    truth = np.array([2.0, -1.0])[states] * steps["x"] + (steps["day"] == "week")
    fit = short_fit(npb.HDPHMM(npb.Regression("y", ["x", "day"])), steps.assign(y=truth + 0.3 * rng.normal(size=200)))
    np.testing.assert_allclose(fit.emissions()["coefficient[x]"][:2], [2, -1], atol=0.1)
    assert np.median(abs(fit.step_mean()["y"] - truth)) < 0.08
    ahead = pd.DataFrame({"day": ["week", "end"], "x": [1.0, -1.0]})
    np.testing.assert_allclose(fit.forecast(2, inputs=ahead)["y"], [3, -2], atol=0.3)
    assert fit.sample(20).notna().all(axis=None)
    with pytest.raises(ValueError, match=r"needs inputs=, with the columns \['x', 'day'\]"):
        fit.forecast(2)
    with pytest.raises(ValueError, match="inputs has 2 rows, and steps is 3"):
        fit.forecast(3, inputs=ahead)


def test_each_steps_mean_and_spread_are_its_states_in_each_draw():
    rng, states = np.random.default_rng(0), np.arange(160) // 40 % 2
    steps = pd.DataFrame(
        {"$x": rng.normal(3 * states, 1 + states), "n": rng.poisson(2 + 7 * states), "s": "a"}, 1900 + np.arange(160)
    )
    fit = short_fit(npb.HDPHMM(npb.Columns({"$x": npb.Gaussian(), "n": npb.Poisson()})), steps)
    paths = fit.raw["assignment"].values.reshape(200, -1)
    rates = np.take_along_axis(fit.raw["atom_1_rate"].values.reshape(200, -1), paths, 1)
    means, sds = fit.step_mean(0.9), fit.step_sd(0.9)
    assert (means.mean.columns.tolist(), means.mean.index[0]) == (["$x", "n"], 1900)
    np.testing.assert_allclose(means.mean["n"], rates.mean(0))
    np.testing.assert_allclose(sds.upper["n"], np.quantile(np.sqrt(rates), 0.95, 0, method="weibull"))
    own = steps["$x"].groupby(states)
    assert np.median(abs(means.mean["$x"] - own.transform("mean"))) < 0.05
    assert np.median(abs(sds.mean["$x"] - own.transform("std"))) < 0.1
    figure = fit.plot("$x", kind="moments")
    figure.canvas.draw()
    np.testing.assert_allclose(figure.axes[1].lines[0].get_ydata(), sds.mean["$x"])
    with pytest.raises(ValueError, match="column 's' has no mean"):
        fit.plot("s", kind="moments")


@slow
def test_compare_names_a_way_to_set_dynamics_against_none():
    series = np.convolve(np.random.default_rng(0).normal(size=330), 0.8 ** np.arange(31), "valid")
    models = {"plain": npb.HDPHMM(), "lagged": npb.HDPHMM(npb.Autoregressive())}
    fits = {name: short_fit(model, series[:200]) for name, model in models.items()}
    for folds in (None, 10):
        with pytest.raises(ValueError, match=r"start of the series, and compare their log_density\(\) of the rest"):
            npb.compare(fits, folds=folds)
    assert fits["lagged"].log_density(series[200:]).item() > fits["plain"].log_density(series[200:]).item()
