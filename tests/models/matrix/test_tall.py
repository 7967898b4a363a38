"""Tall tables: sums that keep their digits, rows that stand for many, and fits that keep no draws of the rows."""

from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest
from fitting import STANDARD_ERRORS, quiet_fit
from matrices import corner_patterns, finds, hidden, images, low_rank
from scipy import stats

import npbayes as npb
from npbayes.models.factors import factor_sweep, variational
from npbayes.models.factors.gibbs import gibbs_of
from npbayes.models.factors.scoring import conditionals, drawn_scores, mean_images
from npbayes.models.factors.starting import Starts
from npbayes.models.factors.target import target_of
from npbayes.models.matrix import cells
from npbayes.models.matrix.cells import Product
from npbayes.models.matrix.data import read
from npbayes.models.matrix.sums import over_rows
from npbayes.priors.compiling import jit

pytestmark = pytest.mark.slow
LOW_RANK = [npb.InfiniteFactorAnalysis, npb.ShrinkageSVD]


def test_float32_sums_over_ten_million_rows_match_float64():
    n = 10_000_000
    x, left = (np.random.default_rng(0).standard_normal((n, 2), np.float32) + 1) ** 2, np.full((2, n), 0.3, np.float32)
    exact, places = x.sum(0, dtype=float) * float(left[0, 0]), np.indices(x.shape, np.int32).reshape(2, -1)
    for own in (cells.Dense(x, x), cells.Sparse(x.ravel(), x.ravel(), *places, x.shape)):
        found = jit(lambda own, by_row: own.column_sums(own.values, by_row))(own, left[0])
        np.testing.assert_allclose(found, exact, rtol=1e-5)
    np.testing.assert_allclose(jit(over_rows)(left, x), [exact, exact], rtol=1e-5)
    found = jit(cells.log_likelihood)(cells.Dense(x, np.ones_like(x)), Product(left, left[:, :2], np.float32(2)))
    assert found == pytest.approx(stats.norm(0.18, 2).logpdf(x.astype(float)).sum(), rel=1e-5)


@pytest.mark.parametrize("kind", LOW_RANK)
def test_condensed_rows_take_the_same_variational_steps_as_the_table(kind):
    (model, data), found = read(kind(truncation=2), hidden(low_rank(0, 200, 4, 2)[0] + 1, share=0.05)[0]), []
    with jax.enable_x64(True):
        starts = Starts(model, data.standard)
        product, scales = variational.started(target_of(model, data.standard), starts, np.zeros(2, int))
        for condense in (False, True):
            target = target_of(model, data.standard, condense)
            q = variational.near(product._replace(left=product.right @ target.cells.values.T), scales)
            q, elbo = variational.stepped(target, q, 5)
            found.append(np.concatenate([[elbo], *q.right.mean, *q.right.variance, q.precisions, q.multipliers]))
    assert len(target.cells.values) < 50
    np.testing.assert_allclose(*found, rtol=1e-5)


def test_the_packed_log_likelihood_is_that_of_the_table():
    x = hidden(low_rank(0, 200, 4, 2)[0], share=0.05)[0]
    model, data = read(npb.InfiniteFactorAnalysis(truncation=2), x)
    kernel, rng, differences = gibbs_of(model, data.standard, lambda cost: 1), np.random.default_rng(0), []
    state, rows = kernel.init(np.zeros(2, int)), kernel.target.rows
    for _ in range(2000):
        factor_sweep.draw_scores(rng, rows, state, factor_sweep.projected(rows, state))
        draw = kernel.product(rng, state)
        whole = stats.norm.logpdf(data.standard.dense(), draw["offset"] + draw["left"].T @ draw["right"], draw["noise"])
        differences.append(draw["total_log_likelihood"] - np.nansum(whole))
    assert len(rows.x) < 50
    assert abs(np.mean(differences)) < STANDARD_ERRORS * stats.sem(differences)


def test_scores_made_on_request_have_their_conditional_distribution():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(2, 2, 5)), rng.uniform(0.5, 2, (2, 5)), rng.normal(size=(2, 5))
    x, maps = hidden(rng.normal(size=(12, 5)))[0], rng.normal(size=(2, 2, 3))
    means = np.array([scores for _, scores in conditionals(x, *draws)])
    np.testing.assert_allclose(mean_images(x, maps, *draws), (means @ maps).mean(0))
    row = np.isnan(x).any(1).argmax()
    white = (draws[0][0] / draws[1][0])[:, ~np.isnan(x[row])]
    scores = next(drawn_scores(rng, np.tile(x[row], (40_000, 1)), *draws))
    standard = (scores - means[0, row]) @ np.linalg.cholesky(np.eye(2) + white @ white.T)
    np.testing.assert_allclose(standard.mean(0), 0, atol=STANDARD_ERRORS / 200)
    np.testing.assert_allclose(np.cov(standard.T), np.eye(2), atol=STANDARD_ERRORS * 2**0.5 / 200)


def assert_calibrated(fit, x, signal, missing, path):
    """The data are from the model, so intervals must cover, and means must be as near as the intervals say."""
    assert all("kept" not in array.dims for array in fit.stored["raw"].values() if "row" in array.dims)
    some = tuple(np.indices((2000, x.shape[1])).reshape(2, -1))
    mean, lower, upper = fit.reconstruct(0.9, cells=some)
    np.testing.assert_allclose(mean, fit.reconstruct().to_numpy()[some], atol=1e-6)
    # Exact draws of the factor model allow that some of a column's noise is a spare factor, which these data lack.
    has_spares = fit.method == "gibbs" and isinstance(fit.model, npb.InfiniteFactorAnalysis)
    assert 0.88 <= np.mean((lower <= signal[some]) & (signal[some] <= upper)) <= (0.94 if has_spares else 0.92)
    mean, lower, upper = (table.to_numpy() for table in fit.impute(0.9))
    np.testing.assert_allclose(mean, np.where(missing, fit.reconstruct(), x), atol=1e-6)
    assert np.mean(((lower <= x) & (x <= upper))[missing]) == pytest.approx(0.9, abs=0.02)
    fit.save(path)
    assert npb.load(path).impute().equals(fit.impute())


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (npb.InfiniteFactorAnalysis, {}),
        (npb.ShrinkageSVD, {}),
        (npb.InfiniteFactorAnalysis, {"method": "svi"}),
        (npb.ShrinkageSVD, {"method": "svi"}),
    ],
)
def test_a_tall_table_gives_its_rank_its_noise_and_its_rows(kind, options, tmp_path):
    x, signal = low_rank(0, 60_000, 8, 2)
    given, missing = hidden(x, share=0.01)
    fit = quiet_fit(kind(), given, num_chains=2, **{"num_samples": 40} | options)
    assert (fit.posterior["rank"] == 2).all()
    np.testing.assert_allclose(fit.posterior["noise_scale"].mean(("chain", "draw")), 1, atol=0.04)
    likelihood = fit.stored["sample_stats"]["total_log_likelihood"].mean() / np.sum(~missing)
    assert float(likelihood) == pytest.approx(-stats.norm.entropy(), abs=0.015)
    truth = stats.multivariate_normal(cov=np.cov(signal.T) + np.eye(8))
    np.testing.assert_allclose(fit.log_density(x[:100]), truth.logpdf(x[:100]), atol=0.2)
    assert_calibrated(fit, x, signal, missing, tmp_path / "fit.nc")
    first, second = (table.to_numpy()[missing] for table in fit.impute(num_tables=2))
    assert np.std(first - second) == pytest.approx(np.std(first - x[missing]), rel=0.06)  # the truth is like a draw
    if kind is npb.ShrinkageSVD:
        np.testing.assert_allclose(fit.singular_values()[:2], np.linalg.svd(signal, compute_uv=False)[:2], rtol=0.01)
    else:
        explained = fit.transform() @ fit.loadings().T + np.nanmean(given, 0)
        assert np.sqrt(np.mean((explained - fit.reconstruct()) ** 2)) < 0.1


def test_the_noise_of_a_tall_factor_model_has_intervals_that_cover():
    rng = np.random.default_rng(0)
    noise = rng.uniform(0.5, 1.5, 20)
    fit = quiet_fit(npb.InfiniteFactorAnalysis(), rng.normal(low_rank(0, 100_000, 20, 4)[1], noise), num_samples=100)
    lower, upper = fit.posterior["noise_scale"].quantile([0.05, 0.95], ("chain", "draw"))
    assert np.sum((lower < noise) & (noise < upper)) >= 14


def test_a_default_svd_of_a_tall_table_is_exact_and_converges():
    x = low_rank(0, 100_000, 6, 2)[0]
    fit = quiet_fit(npb.ShrinkageSVD(), x)
    assert (fit.method, fit.diagnose().ok) == ("gibbs", True)
    assert "SVI" not in fit.run.reason
    lower, upper = fit.posterior["noise_scale"].quantile([0.001, 0.999])
    assert lower < 1 < upper


def test_no_spare_factor_of_a_wide_table_keeps_a_columns_noise():
    rng = np.random.default_rng(0)
    noise = rng.uniform(0.5, 1.5, 110)
    x = rng.normal(low_rank(0, 4000, 110, 3)[1], noise)
    draws = quiet_fit(npb.InfiniteFactorAnalysis(), x, num_warmup=30, num_samples=30).posterior["noise_scale"]
    np.testing.assert_allclose(draws.mean("draw") / noise, 1, atol=0.06)
    lower, upper = draws.quantile([0.05, 0.95], ("chain", "draw"))
    assert np.mean((lower < noise) & (noise < upper)) > 0.8


def test_a_tall_table_gives_its_features_even_a_rare_one():
    patterns = corner_patterns()
    x, held = images(0, patterns[:3], 50_000)
    rare = np.arange(len(x)) % 5000 == 0
    x, signal = x + 4 * np.outer(rare, patterns[3]), held @ patterns[:3] + 4 * np.outer(rare, patterns[3])
    given = hidden(x, share=0.003)[0]
    fit = quiet_fit(npb.IBPFeatures(), given)
    assert finds(fit, patterns)
    assert fit.activations()[3].round().tolist() == rare.tolist()
    np.testing.assert_allclose(fit.transform() @ fit.features(), fit.reconstruct(), atol=1e-4)
    assert np.sqrt(np.mean((fit.reconstruct() - signal) ** 2)) < 0.1
    totals = fit.add_groups("log_likelihood")["log_likelihood"]["x"].sum("cell", dtype=float)
    np.testing.assert_allclose(totals.mean(), fit.stored["sample_stats"]["total_log_likelihood"].mean(), rtol=1e-3)


def test_a_tall_table_gives_its_weighted_features(tmp_path):
    x, weights = images(0, corner_patterns(), 50_000, weighted=True)
    given, missing = hidden(x, share=0.003)
    fit = quiet_fit(npb.IBPFactorAnalysis(), given)
    assert fit.audited()["the noise"].size == fit.posterior["num_features"].size > len(fit.pooled("right"))
    assert finds(fit, corner_patterns())
    assert np.sqrt(np.mean((fit.reconstruct() - weights @ corner_patterns()) ** 2)) < 0.5 * np.sqrt(4 / 36)
    _, lower, upper = (table.to_numpy() for table in fit.impute(0.9))
    assert np.mean(((lower <= x) & (x <= upper))[missing]) == pytest.approx(0.9, abs=0.02)
    fit.save(tmp_path / "fit.nc")
    assert npb.load(tmp_path / "fit.nc").transform().equals(fit.transform())


@pytest.mark.parametrize(("kind", "share"), [(npb.IBPFeatures, 0), (npb.ShrinkageSVD, 0.2)])
def test_a_fit_too_large_for_memory_is_refused_and_the_way_out_is_named(kind, share, monkeypatch):
    x = hidden(low_rank(0, 250_000, 4, 1)[0], share=share)[0]
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=2**28))
    with pytest.raises(ValueError, match=r"on 250,000 × 4 would take about [\d.]+ GiB.*method='svi' \(about 0\.[012] "):
        npb.fit(kind(), x, method="gibbs")
    problem = kind().declare(x).under(npb.SVI())
    assert not problem.needs_64_bits
    assert replace(problem, engine=npb.Gibbs()).needs_64_bits
