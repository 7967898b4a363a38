"""Oblique rotations, communalities, the scores' intervals, and multiple imputation by the matrix models."""

import numpy as np
import pandas as pd
import pytest
from fitting import compilations, short_fit

import npbayes as npb
from npbayes.models.factors.alignment import oblique_turns

RNG = np.random.default_rng(0)
PATTERN = np.kron(np.diag([0.9, 0.75]), np.ones(5))
SCORES = RNG.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 600)
WHOLE = pd.DataFrame(SCORES @ PATTERN + RNG.normal(size=(600, 10)) * np.sqrt(1 - PATTERN.sum(0) ** 2)).add_prefix("x")
HIDDEN = (RNG.random((600, 10)) < 0.6 * (WHOLE[["x1"]] > 0).to_numpy()) & np.isin(np.arange(10), [0, 5])


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    path = tmp_path_factory.mktemp("factors") / "fit.nc"
    short_fit(npb.InfiniteFactorAnalysis(), WHOLE.mask(HIDDEN), num_samples=200).save(path)
    return npb.load(path)


def test_oblimin_is_that_of_statsmodels_in_every_draw():
    from statsmodels.multivariate.factor_rotation import rotate_factors

    mean = np.kron(np.eye(3), np.ones(4)) * [[0.9], [0.7], [0.5]] + 0.2
    draws = mean + 0.1 * np.random.default_rng(0).normal(size=(4, 3, 12))
    for turn, draw in zip(oblique_turns(draws, "oblimin"), draws, strict=True):
        np.testing.assert_allclose(turn @ draw, rotate_factors(draw.T, "quartimin")[0].T, atol=3e-3)


@pytest.mark.parametrize("rotation", ["oblimin", "promax"])
def test_an_oblique_rotation_finds_the_planted_pattern_and_correlation(fit, rotation):
    with compilations() as compiled:
        pattern, (mean, lower, upper) = (
            fit.loadings(rotation=rotation),
            fit.factor_correlations(0.99, rotation=rotation),
        )
    assert not compiled
    np.testing.assert_allclose(pattern.T, PATTERN, atol=0.11)
    assert abs(fit.loadings().T - PATTERN).max(axis=None) > 0.18  # which varimax cannot
    assert 0.35 < lower.loc[0, 1] < 0.5 < upper.loc[0, 1] < 0.65
    np.testing.assert_allclose(pattern @ mean @ pattern.T, fit.loadings() @ fit.loadings().T, atol=0.01)
    rebuilt = fit.transform(rotation=rotation) @ pattern.T
    np.testing.assert_allclose(rebuilt, fit.transform() @ fit.loadings().T, atol=0.03)
    fit.plot(rotation=rotation).draw_without_rendering()


def test_varimax_factors_are_uncorrelated_and_other_names_are_refused(fit):
    assert fit.factor_correlations(rotation="varimax").equals(pd.DataFrame(np.eye(2)))
    with pytest.raises(ValueError, match="rotation must be one of"):
        fit.loadings(rotation="geomin")


def test_communalities_are_the_planted_shares(fit):
    found = fit.communalities(0.99).to_frame()
    np.testing.assert_allclose(found["mean"], PATTERN.sum(0) ** 2, atol=0.08)
    assert ((found["lower"] < PATTERN.sum(0) ** 2) & (PATTERN.sum(0) ** 2 < found["upper"])).mean() >= 0.9


@pytest.mark.parametrize("x", [None, WHOLE], ids=["fitted", "new"])
def test_the_scores_intervals_cover(fit, x):
    mean, lower, upper = fit.transform(x, 0.9, rotation="oblimin")
    assert ((lower < SCORES) & (upper > SCORES)).mean(axis=None) == pytest.approx(0.9, abs=0.035)
    np.testing.assert_allclose(mean, fit.transform(x, rotation="oblimin"))


def test_completed_tables_undo_the_bias_of_dropping_rows(fit):
    tables = fit.impute(num_tables=30)
    assert all(table.mask(HIDDEN).equals(WHOLE.mask(HIDDEN)) and table.notna().all(axis=None) for table in tables)
    found = npb.pool([table.mean() for table in tables], [table.sem() ** 2 for table in tables]).loc["x0"]
    assert WHOLE.mask(HIDDEN)["x0"].mean() < found["lower"] < WHOLE["x0"].mean() < found["upper"]
    assert 0.03 < found["missing_information"] < 0.3
    assert fit.impute(num_tables=30)[0].equals(tables[0])
    assert not fit.impute(num_tables=30, seed=1)[0].equals(tables[0])


@pytest.mark.parametrize("model", [npb.ShrinkageSVD(), npb.IBPFeatures(), npb.InfiniteFactorAnalysis()], ids=repr)
def test_the_tables_spread_as_the_intervals_say(model):
    rng = np.random.default_rng(0)
    x = rng.normal((rng.random((60, 2)) < 0.5) @ np.kron(np.eye(2), np.full(4, 3.0)), 0.5)
    x[hidden := rng.random(x.shape) < 0.1] = np.nan
    fit, cells = short_fit(model, x, num_warmup=50), np.nonzero(hidden)
    _, lower, upper = fit.impute(0.8, cells=cells)
    drawn = pd.DataFrame(fit.impute(num_tables=200, cells=cells))
    assert ((drawn > lower) & (drawn < upper)).mean(axis=None) == pytest.approx(0.8, abs=0.03)
    assert len(fit.plot_predictive([0, 7]).axes) == 2
    with pytest.raises(ValueError, match="not both"):
        fit.impute(0.9, num_tables=2)
    with pytest.raises(ValueError, match="num_tables must be at least 1"):
        fit.impute(num_tables=0)


def test_ratings_are_completed_with_ratings_and_a_whole_table_comes_back_as_it_is():
    ratings = (WHOLE[:200] * 1.5 + 4).round().clip(1, 7)
    (table,) = short_fit(npb.InfiniteFactorAnalysis(), ratings.mask(HIDDEN[:200]), num_warmup=20).impute(num_tables=1)
    assert table.isin(range(1, 8)).all(axis=None)
    assert (table.dtypes == np.int64).all()
    assert short_fit(npb.ShrinkageSVD(), WHOLE[:30], num_warmup=5).impute(num_tables=1)[0].equals(WHOLE[:30])
