import numpy as np
import pandas as pd
import pytest
from fitting import short_fit

import npbayes as npb

slow = pytest.mark.slow
RNG = np.random.default_rng(0)
X = pd.DataFrame({"dose": RNG.uniform(0, 4, 300), "noise": RNG.normal(size=300)})
Y = pd.Series(RNG.normal(np.where(RNG.random(300) < 0.7, 2, -1) * X["dose"], 0.3), name="response")


@pytest.fixture(scope="module")
def fit():
    return short_fit(npb.DPRegression(), X, Y, num_samples=200)


@slow
def test_two_lines_give_two_modes(fit):
    row = {"noise": [0.0], "dose": [3.0]}
    np.testing.assert_allclose(fit.modes(row)["mode"], [6, -3], atol=0.25)
    np.testing.assert_allclose(fit.quantiles(row, [0.15, 0.65]).iloc[0], [-3, 6], atol=0.35)
    assert fit.predict(row)[0] == pytest.approx(0.7 * 6 - 0.3 * 3, abs=0.8)
    fit.plot().canvas.draw()


@slow
@pytest.mark.parametrize("row", [[1.0, 0.5], [np.nan, 0.5], [12.0, -6.0]], ids=["whole", "incomplete", "far"])
def test_the_summaries_are_those_of_the_joint_density_over_the_inputs(fit, row):
    grid = 4 * np.sinh(np.linspace(-4.5, 4.5, 2001))
    density = np.exp(fit.log_density([row] * len(grid), grid)).to_numpy()
    np.testing.assert_allclose(fit.density([row], grid).iloc[0], density, rtol=2e-3, atol=1e-9)
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-3)
    mean, lower, upper = (series[0] for series in fit.predict([row], 0.8))
    assert mean == pytest.approx(np.trapezoid(grid * density, grid), abs=0.02)
    cumulative = np.append(0, np.cumsum(np.diff(grid) * (density[1:] + density[:-1]) / 2))
    np.testing.assert_allclose(np.interp([lower, upper], grid, cumulative), [0.1, 0.9], atol=2e-3)


@slow
def test_a_categorical_outcome_is_classified():
    ring = pd.Series(np.where(np.hypot(X["dose"] - 2, X["noise"]) < 1.2, "_inner", "$outer$"))
    fit = short_fit(npb.DPRegression(), X[:200], ring[:200])
    assert (fit.predict(X[200:]) == ring[200:]).mean() > 0.8
    np.testing.assert_allclose(np.exp(fit.log_density(X[200:], ["_inner"] * 100)), fit.predict_proba(X[200:])["_inner"])
    fit.plot().canvas.draw()


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (npb.DPRegression(), (X,), "inputs and an outcome"),
        (npb.DPRegression(), (X, Y[1:]), "y must have one value for each of 300 rows"),
        (npb.DPRegression(), (X[::-1], Y.sample(frac=1, random_state=0)), "y has another index"),
        (npb.DPRegression(), (X, X["dose"]), "x has a column 'dose'"),
        (npb.DPRegression(npb.Gaussian("diagonal")), (X, Y), "full covariance"),
    ],
)
def test_bad_arguments_are_named(model, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        npb.fit(model, *arguments)
