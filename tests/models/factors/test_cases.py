"""What the low-rank models find, under each engine."""

import jax
import numpy as np
import pandas as pd
import pytest
from fitting import STANDARD_ERRORS, quiet_fit, short_fit
from matrices import hidden, low_rank
from numpyro.diagnostics import effective_sample_size
from scipy import sparse, stats

import npbayes as npb
from npbayes.models.factors import alignment, moments, rank, variational
from npbayes.models.factors.scoring import conditionals
from npbayes.models.factors.starting import Starts
from npbayes.models.factors.target import target_of
from npbayes.models.matrix.data import read

MODELS = {
    "svd": npb.ShrinkageSVD(),
    "multiplicative": npb.InfiniteFactorAnalysis(),
    "cumulative": npb.InfiniteFactorAnalysis(shrinkage="cumulative"),
}
slow = pytest.mark.slow
NAMES = ["svd", "multiplicative", pytest.param("cumulative", marks=slow)]


def likeliest_rank(fit):
    return np.bincount(fit.posterior["rank"].values.ravel()).argmax()


@slow
@pytest.mark.parametrize("method", ["gibbs", "svi"])
@pytest.mark.parametrize("name", NAMES)
def test_the_rank_is_found_and_noise_has_none(name, method):
    for truth in (5, 0):
        assert likeliest_rank(short_fit(MODELS[name], low_rank(0, 100, 20, truth)[0], method=method)) == truth


@slow
@pytest.mark.parametrize("name", ["svd", "multiplicative"])
def test_spare_components_do_not_take_over_the_noise_of_many_rows(name):
    fit = short_fit(MODELS[name], low_rank(0, 20_000, 10, 2)[0], method="svi", num_samples=20)
    assert likeliest_rank(fit) == 2
    np.testing.assert_allclose(fit.posterior["noise_scale"].mean(("chain", "draw")), 1, atol=0.05)


@slow
@pytest.mark.parametrize("name", ["svd", "multiplicative"])
def test_the_truncation_grows_and_intervals_cover_hidden_cells(name):
    x = low_rank(0, 150, 60, 22)[0]
    given, missing = hidden(x, share=0.2)
    fit = short_fit(MODELS[name], given)
    assert fit.model.truncation > 22
    assert "truncation" not in fit.diagnose().warning
    _, lower, upper = fit.impute(0.9)
    assert 0.87 <= ((lower <= x) & (x <= upper)).to_numpy()[missing].mean() <= 0.93


@slow
def test_a_truncation_that_is_too_small_is_reported():
    fit = short_fit(npb.ShrinkageSVD(truncation=2), low_rank(0, 100, 20, 5)[0], method="svi")
    assert "it is too small" in fit.diagnose().warning
    assert "truncation=4" in fit.diagnose().warning


@slow
@pytest.mark.parametrize("name", ["multiplicative", "svd"])
def test_gibbs_and_nuts_agree(name):
    x, means, errors = hidden(low_rank(0, 20, 4, 1)[0])[0], [], []
    for method in ("gibbs", npb.NUTS(target_accept_prob=0.9, max_tree_depth=7)):
        fit = quiet_fit(type(MODELS[name])(truncation=2), x, method=method, num_chains=2, num_samples=1500)
        left, right, noise = (fit.stored["raw"][name].values.astype(float) for name in ("left", "right", "noise"))
        if name == "svd":
            draws = np.concatenate([(left.swapaxes(2, 3) @ right)[:, :, 0], noise[..., :1]], -1)
        else:
            draws = (right.swapaxes(2, 3) @ right + noise[..., None] ** 2 * np.eye(4))[..., *np.triu_indices(4)]
        sizes = effective_sample_size(draws)
        assert sizes.min() > 100
        means.append(draws.mean((0, 1)))
        errors.append(draws.std((0, 1)) / np.sqrt(sizes))
    assert np.max(np.abs(np.subtract(*means)) / np.hypot(*errors)) < STANDARD_ERRORS


@slow
@pytest.mark.parametrize("name", ["multiplicative", "svd"])
def test_nuts_compiles_nothing_for_other_values_and_other_missing_cells(name):
    model, events, counts = type(MODELS[name])(truncation=2), [], []

    def listener(event, *_, **__):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        for seed in range(2):
            events.clear()
            x = hidden((1 + seed) * low_rank(seed, 21, 4, 1)[0], seed, 0.03 + 0.07 * seed)[0]
            quiet_fit(model, x, method="nuts", num_chains=1, num_warmup=5, num_samples=10, seed=seed)
            counts.append(sum(event.endswith("jaxpr_to_mlir_module_duration") for event in events))
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
    assert counts[0] > 0 == counts[1]


@slow
def test_a_sparse_matrix_is_its_stored_cells():
    x, signal = low_rank(0, 400, 300, 2)
    given, missing = hidden(x, share=0.9)
    fit = short_fit(npb.ShrinkageSVD(), sparse.coo_array((x[~missing], np.nonzero(~missing)), x.shape))
    assert likeliest_rank(fit) == 2
    assert np.sqrt(np.mean((fit.reconstruct() - signal) ** 2)) < 0.45
    assert short_fit(npb.ShrinkageSVD(), given).singular_values().equals(fit.singular_values())


@slow
@pytest.mark.parametrize("name", ["svd", "multiplicative"])
def test_no_variational_step_lowers_the_elbo(name):
    model, data = read(MODELS[name], hidden(low_rank(0, 30, 8, 2)[0])[0])
    with jax.enable_x64(True):
        target = target_of(model, data.standard)
        q, elbos = variational.near(*variational.started(target, Starts(model, data.standard), np.zeros(2, int))), []
        for _ in range(40):
            q, elbo = variational.stepped(target, q, 1)
            elbos.append(float(elbo))
    assert np.diff(elbos).min() > -1e-6
    assert elbos[-1] > elbos[0] + 1


def test_a_factor_that_takes_over_one_columns_noise_adds_no_rank():
    loadings, noise = np.vstack([np.random.default_rng(0).normal(size=(2, 12)), np.zeros(12)]), np.ones(12)
    plain = rank.of_covariance(loadings, noise, 1200)
    loadings[2, 0], noise[0] = 0.99**0.5, 0.1
    assert plain["rank"] == rank.of_covariance(loadings, noise, 1200)["rank"] == 2


@pytest.mark.slow
def test_a_lone_column_passes_between_noise_and_a_factor_of_its_own():
    """Without `uniqueness.trade`, a chain of this length crosses under five times."""
    rng = np.random.default_rng(0)
    x = rng.normal(rng.normal(size=(40, 2)) @ rng.normal(size=(2, 8)), 0.15)
    x[:, 0] = rng.normal(size=40)
    is_factor = (
        short_fit(npb.InfiniteFactorAnalysis(), x, num_samples=600).posterior["noise_scale"].values[..., 0] < 0.4
    )
    assert np.diff(is_factor).sum(1).min() > 15


def test_rows_are_scored_with_their_missing_cells_and_scores_integrated_out():
    rng = np.random.default_rng(0)
    loadings, noise, mean = rng.normal(size=(2, 5)), rng.uniform(0.5, 2, 5), rng.normal(size=5)
    x, covariance = hidden(rng.normal(size=(12, 5)), share=0.2)[0], loadings.T @ loadings + np.diag(noise**2)
    ((densities, scores),) = conditionals(x, loadings[None], noise[None], mean[None])
    for row, density, score in zip(x, densities, scores, strict=True):
        seen = ~np.isnan(row)
        own = covariance[seen][:, seen]
        assert density == pytest.approx(stats.multivariate_normal(mean[seen], own).logpdf(row[seen]))
        np.testing.assert_allclose(score, loadings[:, seen] @ np.linalg.solve(own, (row - mean)[seen]))


def test_alignment_undoes_rotations_and_changes_no_product():
    simple = np.kron(np.diag([3.0, 2.0, 1.0]), np.ones(4))
    draws = stats.ortho_group(3, seed=0).rvs(20) @ simple
    turns = alignment.rotations(draws, np.ones((20, 12)), 3)
    np.testing.assert_allclose(turns @ draws, np.broadcast_to(simple, draws.shape), atol=1e-4)
    np.testing.assert_allclose(turns.swapaxes(1, 2) @ turns @ draws, draws, atol=1e-8)


@slow
def test_the_factor_models_results_carry_each_columns_units():
    units = pd.Series(10.0 ** np.linspace(-4, 6, 20), [f"c{j}" for j in range(20)])
    table = pd.DataFrame(low_rank(0, 100, 20, 5)[0], columns=units.index)
    plain, fit = (short_fit(npb.InfiniteFactorAnalysis(), x) for x in (table, (table + 50) * units))
    np.testing.assert_allclose(fit.covariance() / np.outer(units, units), plain.covariance(), atol=0.3)
    np.testing.assert_allclose(plain.correlation(), table.corr(), atol=0.15)
    np.testing.assert_allclose(np.diag(fit.correlation()), 1, rtol=1e-4)
    mean, lower, upper = fit.covariance(0.9, columns=["c3", "c1"])
    np.testing.assert_allclose(mean, fit.covariance().loc[["c3", "c1"], ["c3", "c1"]], rtol=1e-4)
    assert ((lower < mean) & (mean < upper)).all(axis=None)
    from_loadings = moments.from_loadings(
        plain.pooled("right"), plain.pooled("noise"), np.arange(20), 0.9, as_correlation=True
    )
    np.testing.assert_allclose(from_loadings, plain.correlation(0.9), atol=1e-4)
    assert fit.loadings().shape == (20, 5)
    np.testing.assert_allclose(plain.transform(table), plain.transform(), atol=0.25)
    explained = plain.transform() @ plain.loadings().T + table.mean()
    assert np.sqrt(np.mean((explained - plain.reconstruct()) ** 2)) < 0.3


@slow
def test_singular_values_are_those_of_the_reconstructions():
    fit = short_fit(npb.ShrinkageSVD(), 7 * low_rank(0, 100, 20, 5)[0])
    products = fit.pooled("left").swapaxes(1, 2) @ fit.pooled("right") * fit.model.scale
    np.testing.assert_allclose(fit.singular_values()[:6], np.linalg.svd(products)[1].mean(0)[:6], rtol=1e-3)
