"""Wild cells, copied columns and impossible values in the matrix models."""

import numpy as np
import pandas as pd
import pytest
from fitting import short_fit
from sklearn.datasets import load_digits

import npbayes as npb

pytestmark = pytest.mark.slow


def table(seed):
    rng = np.random.default_rng(seed)
    whole = rng.normal(size=(150, 3)) @ rng.normal(size=(3, 12)) + rng.normal(10, 0.3, (150, 12))
    return pd.DataFrame(whole, columns=list("abcdefghijkl")), rng.random(whole.shape) < 0.1


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "model", [npb.InfiniteFactorAnalysis(), npb.ShrinkageSVD()], ids=lambda own: type(own).__name__
)
def test_one_wild_cell_is_named_and_changes_nothing(model, seed):
    whole, hidden = table(seed)
    given, hidden[7, 4] = whole.mask(hidden), False
    given.loc[7, "e"] = 9999
    with pytest.warns(UserWarning, match="9999 in row 7 of column 'e'"):
        fit = short_fit(model, given, num_warmup=30, num_samples=30)
    assert np.sqrt(np.mean((fit.impute() - whole).to_numpy()[hidden] ** 2)) < 0.45
    assert "9999 in row 7" in " ".join(repr(fit).split())


@pytest.mark.parametrize("unit", [1.0, -2.54])
@pytest.mark.parametrize("model", [npb.InfiniteFactorAnalysis(), npb.ShrinkageSVD(), npb.IBPFactorAnalysis()])
def test_a_copied_column_is_named(model, unit):
    whole, hidden = table(0)
    with pytest.raises(ValueError, match="columns 'c' and 'again' are copies"):
        npb.fit(model, whole.mask(hidden).assign(again=unit * whole["c"]))


def test_drawn_and_imputed_values_are_possible():
    whole, hidden = table(0)
    given = (whole - 7).round().clip(1, 5).assign(a=abs(whole["a"] - 10)).mask(hidden)
    fit = short_fit(npb.InfiniteFactorAnalysis(), given, num_warmup=30, num_samples=30)
    for found in (drawn := fit.sample(500), *fit.impute(0.99)):
        assert (found["a"] >= 0).all()
        assert found.iloc[:, 1:].stack().between(1, 5).all()
    assert (drawn.dtypes.iloc[1:] == np.int64).all()
    assert fit.add_groups("posterior_predictive")["posterior_predictive"]["x"].min() >= 0


def test_a_column_that_is_constant_where_another_is_seen_is_no_copy():
    threes = load_digits().data[load_digits().target == 3] / 16
    gappy = np.where(np.random.default_rng(0).random(threes.shape) < 0.2, np.nan, threes)
    assert npb.IBPFeatures().declare(gappy).data.matrix.shape == threes.shape


def test_columns_that_agree_only_at_their_rows_floors_are_no_copies():
    rng = np.random.default_rng(0)
    x = np.maximum(rng.normal(size=(30, 200)), floors := rng.normal(-0.7, 0.1, (30, 1)))
    x[:, :2] = floors
    assert short_fit(npb.ShrinkageSVD(), x).impute().shape == x.shape
    x[:, 3] = x[:, 2]
    with pytest.raises(ValueError, match="columns 2 and 3 are copies"):
        npb.fit(npb.ShrinkageSVD(), x)


def test_a_dozen_copies_of_a_column_are_no_floor():
    x = np.random.default_rng(0).normal(size=(40, 30))
    x[:, 1:12] = x[:, :1]
    with pytest.raises(ValueError, match="columns 0 and 1 are copies"):
        short_fit(npb.ShrinkageSVD(), x)
