"""A row or a column without an observed cell is filled like the others, and not with the prior's 0."""

import numpy as np
import pytest
from fitting import short_fit
from matrices import low_rank

import npbayes as npb

pytestmark = pytest.mark.slow


def table(num_rows):
    whole = np.random.default_rng(1).normal(10 + np.linspace(-1, 1, 12) + low_rank(0, num_rows, 12, 3)[1], 0.3)
    given = whole.copy()
    given[:5], given[:, 4] = np.nan, np.nan
    return whole, given


def assert_filled_like_the_others(fit, given):
    seen = np.delete(given[5:], 4, axis=1)
    mean, lower, upper = (part.to_numpy() for part in fit.impute(0.9))
    np.testing.assert_allclose(fit.impute(), mean, atol=1e-3)
    np.testing.assert_allclose(np.delete(mean[:5], 4, axis=1), [seen.mean(0)] * 5, atol=0.15)
    np.testing.assert_allclose(np.delete((upper - lower)[0], 4), 3.29 * seen.std(0), rtol=0.3)
    if np.isnan(given[:, 4]).all():
        assert np.abs(mean[5:, 4] - seen.mean(1)).mean() < 0.15
        assert np.mean((lower[5:, [4]] <= seen) & (seen <= upper[5:, [4]])) > 0.85


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (npb.ShrinkageSVD(), "gibbs"),
        (npb.ShrinkageSVD(center=True), "gibbs"),
        (npb.ShrinkageSVD(), "svi"),
        (npb.IBPFactorAnalysis(), "svi"),
    ],
)
def test_empty_rows_and_columns_get_the_means_and_wide_intervals(model, method):
    given = table(150)[1]
    assert_filled_like_the_others(short_fit(model, given, method=method), given)


def test_the_same_in_a_tall_table():
    whole, given = table(50_100)
    given[5:, 4] = whole[5:, 4]
    fit = short_fit(npb.ShrinkageSVD(), given)
    assert "left" not in fit.raw
    assert_filled_like_the_others(fit, given)


@pytest.mark.parametrize(("model", "method"), [(npb.ShrinkageSVD(), "gibbs"), (npb.IBPFactorAnalysis(), "svi")])
def test_empty_rows_change_no_count_or_parameter(model, method):
    given = table(150)[1]
    padded = np.vstack([given, np.full((500, 12), np.nan)])
    bare, fit = (short_fit(model, x, method=method) for x in (given[5:], padded))
    assert fit.posterior.equals(bare.posterior)
    assert fit.impute().shape == padded.shape
    np.testing.assert_allclose(fit.impute()[5:150], bare.impute(), atol=1e-3)
