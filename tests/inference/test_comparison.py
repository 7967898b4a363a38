"""`compare` against ArviZ and against held-out scores in closed form."""

from functools import cache

import arviz as az
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from fitting import short_fit
from matrices import low_rank
from scipy import stats

import npbayes as npb
from npbayes.inference.comparison import _stacking_weights

X = np.random.default_rng(0).normal(np.repeat([0.0, 4.0], 15))
KNOWN = npb.Gaussian(4.0, mean=0.0, mean_precision=0.1)
COLUMNS = ["rank", "elpd", "se", "elpd_diff", "dse", "p", "weight", "high_k", "ok"]
pytestmark = pytest.mark.filterwarnings("ignore::npbayes.DiagnosticWarning")


@cache
def fits():
    models = {"one": npb.FiniteMixture(1, KNOWN, 1.0), "narrow": npb.FiniteMixture(1, npb.Gaussian(1.0, 0.0, 0.1), 1.0)}
    return {name: short_fit(model, X, num_samples=1000) for name, model in models.items()}


def exact_score(held):
    precision = 0.1 + np.sum(~held)
    return stats.norm.logpdf(X[held], X[~held].sum() / precision, np.sqrt(4 + 4 / precision)).sum()


def with_terms(terms, dimension="row"):
    """Return a fit of X with another log-likelihood, as another family might have."""
    fit = fits()["one"]
    group = fit.pointwise_log_likelihood()
    group = group.assign(x=group["x"].copy(data=np.broadcast_to(terms, group["x"].shape))).rename(row=dimension)
    return type(fit)(fit.model, fit.stored | {"log_likelihood": group}, fit.run)


@pytest.mark.arviz
def test_the_table_is_arvizs_under_the_same_columns():
    table = npb.compare(fits())
    assert (table.columns.tolist(), table.index.tolist()) == (COLUMNS, ["one", "narrow"])
    options = {} if az.__version__.startswith("0.") else {"round_to": "none"}
    theirs = az.compare({name: fit.idata for name, fit in fits().items()}, **options)
    theirs = theirs.rename(columns={"elpd_loo": "elpd", "p_loo": "p"})[COLUMNS[:7]].astype(float)
    if options:  # 1.x divides this variance by n − 1
        theirs["se"] *= np.sqrt(29 / 30)
    np.testing.assert_allclose(table[COLUMNS[:7]].abs(), theirs.abs(), atol=5e-3)
    assert table.loc["one", "elpd"] == pytest.approx(sum(map(exact_score, np.eye(30, dtype=bool))), abs=0.15)
    assert (table["elpd_diff"] >= 0).all()


@pytest.mark.arviz
def test_a_failed_diagnostic_points_to_folds_and_constant_terms_are_exact():
    heavy = -np.random.default_rng(0).exponential(3, (2, 1000, 30))
    with pytest.warns(npb.DiagnosticWarning, match=r"30 terms of 'heavy'.*folds=10"):
        table = npb.compare({"heavy": with_terms(heavy), "sure": with_terms(-2.0)})
    assert table.loc["heavy", ["high_k", "ok"]].tolist() == [30, False]
    assert table.loc["sure", ["elpd", "high_k", "p"]].tolist() == pytest.approx([-60, 0, 0])


def test_k_fold_scores_match_the_closed_form():
    table = npb.compare(fits(), folds=2, seed=3)
    fold_of_row = np.random.default_rng(3).permutation(30) % 2
    assert table.columns.tolist() == COLUMNS
    assert table.loc["one", "elpd"] == pytest.approx(sum(exact_score(fold_of_row == k) for k in range(2)), abs=0.25)


def test_stacking_finds_the_shares_even_where_densities_underflow():
    terms = np.where(np.arange(2)[:, None] == (np.arange(10) < 3), -2000.0, -3000.0)
    np.testing.assert_allclose(_stacking_weights(np.vstack([terms, terms[0] - 5])), [0.7, 0.3, 0], atol=1e-5)


@pytest.mark.parametrize("other", [X[::-1], X + 1e-9, 2 * X], ids=["order", "slightly", "units"])
def test_other_data_are_refused(other):
    with pytest.raises(ValueError, match="'one' and 'other' were fitted to different data"):
        npb.compare({**fits(), "other": short_fit(fits()["one"].model, other)})


def test_other_units_and_bad_arguments_are_refused():
    with pytest.raises(ValueError, match=r"different units.*'one' by row \(30\).*'chain' by step \(30\)"):
        npb.compare({**fits(), "chain": with_terms(-2.0, "step")})
    one = fits()["one"]
    for given, message in [([one, one], "a dict"), ({"a": one}, "two or more"), ({"a": one, "b": one.model}, "'b'")]:
        with pytest.raises((TypeError, ValueError), match=message):
            npb.compare(given)
    for folds in (1, 31, 2.5):
        with pytest.raises((TypeError, ValueError), match="folds must be"):
            npb.compare(fits(), folds=folds)


def test_an_infinite_model_says_why_it_has_no_aic_or_bic():
    fit = fits()["one"]
    infinite = type(fit)(npb.DPMixture(KNOWN).resolve(X), fit.stored, fit.run)
    for criterion in (infinite.aic, infinite.bic):
        with pytest.raises(ValueError, match=r"no AIC or BIC.*fixed number of parameters.*compare"):
            criterion()


@pytest.mark.slow
def test_a_fit_to_batches_does_not_score_the_few_rows_that_it_kept():
    fit = short_fit(npb.FiniteMixture(2, KNOWN), lambda: iter(np.split(X, 2)))
    for ask in (fit.log_evidence, fit.bic, fit.sweep_components, lambda: npb.compare({1: fit, 2: fit}, folds=2)):
        with pytest.raises(ValueError, match="only a part of its rows"):
            ask()


@pytest.mark.slow
def test_a_users_model_compares_by_loo_and_by_folds():
    def model(x):
        mean = numpyro.sample("mean", dist.Normal(0, np.sqrt(40)))
        with numpyro.plate("anything", len(x)):
            numpyro.sample("measured", dist.Normal(mean, 2), obs=x)

    both = {"zoo": fits()["one"], "own": short_fit(model, X, num_samples=1000)}
    assert npb.compare(both)["elpd_diff"].max() < 0.3
    assert npb.compare(both, folds=2)["elpd_diff"].max() < 0.3


@pytest.mark.slow
def test_rows_and_cells_compare_only_by_folds():
    x = low_rank(0, 60, 6, 1)[0]
    models = {"factors": npb.InfiniteFactorAnalysis(), "svd": npb.ShrinkageSVD(), "mixture": npb.DPMixture()}
    all_three = {name: short_fit(model, x) for name, model in models.items()}
    with pytest.raises(ValueError, match=r"'svd' by cell \(360\).*folds=10"):
        npb.compare(all_three)
    by_folds = npb.compare(all_three, folds=3)
    del all_three["svd"]
    np.testing.assert_allclose(npb.compare(all_three).loc["factors", "elpd"], by_folds.loc["factors", "elpd"], atol=15)


@pytest.mark.slow
def test_folds_carry_groups_labels_outcomes_and_documents():
    rng, groups = np.random.default_rng(0), np.repeat(["a", "b"], 15)
    table = pd.DataFrame({"size": 2 * X, "kind": rng.choice(["x", "y"], 30)})
    pooled, grouped = short_fit(npb.DPMixture(), table), short_fit(npb.HDPMixture(), table, groups)
    assert npb.compare({"pooled": pooled, "grouped": grouped}, folds=3).index[0] == "grouped"
    with pytest.raises(ValueError, match="without groups"):
        grouped.log_evidence()

    table = table[["kind", "size"]]
    regression = short_fit(npb.DPRegression(), table[["kind"]], table["size"])
    assert npb.compare({"a": regression, "b": regression}, folds=2)["elpd_diff"].tolist() == [0, 0]
    with pytest.raises(ValueError, match="by outcome given its inputs"):
        npb.compare({"joint": short_fit(npb.DPMixture(), table), "conditional": regression}, folds=2)

    counts = np.kron(np.eye(2, dtype=int), np.ones((10, 5), int)) * rng.poisson(4, (20, 10))
    topics = {count: short_fit(npb.LDA(count), counts) for count in (1, 2)}
    with pytest.raises(ValueError, match=r"no pointwise log-likelihood.*folds=10"):
        npb.compare(topics)
    assert npb.compare(topics, folds=2).index[0] == 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::npbayes.DiagnosticWarning")
def test_a_tree_compares_with_a_mixture_and_a_series_does_not():
    x = npb.datasets.faithful()["waiting"][:90]
    fits = {name: short_fit(getattr(npb, name)(), x, num_samples=30) for name in ("DPMixture", "PolyaTree", "HDPHMM")}
    with pytest.raises(ValueError, match="different units"):
        npb.compare(fits)
    del fits["HDPHMM"]
    by_loo, by_folds = (npb.compare(fits, folds=folds)["elpd"] for folds in (None, 3))
    assert (by_loo - by_folds).abs().max() < 15


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::npbayes.DiagnosticWarning")
def test_regressions_compare_by_folds():
    x, y = (column for _, column in npb.datasets.mcycle()[::2].items())
    fits = {name: short_fit(getattr(npb, name)(), x, y, num_samples=30) for name in ("DPRegression", "GPRegression")}
    with pytest.raises(ValueError, match="Pass folds=10 for K-fold scores of the outcome"):
        npb.compare(fits)
    assert (npb.compare(fits, folds=2)["elpd"] / len(y)).between(-6, -4).all()
