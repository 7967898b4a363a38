"""Large parameters are drawn again and not stored, which must leave the posterior and the answers alone."""

import numpy as np
import pandas as pd
import pytest
from fitting import assert_means, quiet_fit, short_fit
from sklearn.datasets import load_breast_cancer

import npbayes as npb
from npbayes.models.mixture.conjugate_draws import draw_gaussians, draw_parameters
from npbayes.models.mixture.summaries import parameters, redrawing

slow = pytest.mark.slow
RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(80, 4)) @ RNG.normal(size=(4, 4))


@pytest.mark.parametrize("structure", ["full", "tied", "diagonal", "spherical"])
def test_the_new_gaussians_have_the_conjugate_moments(structure):
    prior = npb.Gaussian(structure, np.zeros(4), 0.5, 9.0, 1.0).make_units()
    x, labels, rng = ROWS[:9] + 2, np.arange(9) // 6, np.random.RandomState(np.random.MT19937(0))
    draws = [draw_gaussians(rng, prior, x, labels, 3) for _ in range(1500)]
    counts, sums = np.array([6, 3, 0]), np.array([x[labels == k].sum(0) for k in range(3)])
    centres = sums / (0.5 + counts[:, None])
    scatters = np.array([x[labels == k].T @ x[labels == k] - np.outer(sums[k], centres[k]) for k in range(3)])
    for k in range(3):
        means, roots = (np.array([each[k % len(each)] for each in side]) for side in zip(*draws, strict=True))
        precisions = np.linalg.inv(prior.covariances({"root": roots}))
        expected = {
            "full": (9 + counts[k]) * np.diag(np.linalg.inv(np.eye(4) + scatters[k])),
            "tied": (9 + 9) * np.diag(np.linalg.inv(np.eye(4) + scatters.sum(0))),
            "diagonal": (9 + counts[k]) / (1 + np.diag(scatters[k])),
            "spherical": (9 + 4 * counts[k]) / (1 + np.trace(scatters[k])),
        }
        assert_means(np.einsum("sii->si", precisions)[None], expected[structure])
        assert_means(means[None], centres[k])
        squares = np.einsum("si,sij,sj->s", means - centres[k], precisions, means - centres[k])
        assert_means(squares[None] * (0.5 + counts[k]), 4)


@pytest.mark.parametrize(
    ("kind", "arguments", "mean"),
    [
        ("gamma", [0.3, 2.0], 0.15),
        ("beta", [0.002, 0.004], 1 / 3),
        ("dirichlet", [0.3, 2.0, 5.7], np.array([0.3, 2.0, 5.7]) / 8),
    ],
)
def test_the_new_rates_and_probabilities_have_their_means(kind, arguments, mean):
    draws = draw_parameters(np.random.RandomState(np.random.MT19937(0)), kind, np.array([arguments] * 4000))
    assert draws.min() > 0
    assert_means(draws[None], np.asarray(mean))


def test_rounding_a_large_posterior_moves_no_draw_by_a_thousandth_of_its_sd():
    draws = RNG.normal([0, 1e9, 1e-9], [1, 1, 1e-12], (100_000, 3))
    rounded = parameters._rounded(draws)
    assert (np.abs(rounded - draws).max(0) < 1e-3 * draws.std(0)).all()
    assert len(np.unique(rounded[:, 0])) < 20_000


@slow
@pytest.mark.filterwarnings("ignore::npbayes.DiagnosticWarning")
@pytest.mark.parametrize("model", [npb.DPMixture(), npb.HDPHMM()], ids=["mixture", "hmm"])
def test_a_fit_that_redraws_agrees_with_one_that_stores(model, monkeypatch, tmp_path):
    table = pd.DataFrame(ROWS + 20 * (np.arange(80) // 20 % 2)[:, None]).add_prefix("x")
    if isinstance(model, npb.DPMixture):
        table = table.mask(np.arange(320).reshape(80, 4) % 23 == 0).assign(flag=ROWS[:, 0] > 0).reindex(range(82))
    stored = short_fit(model, table, num_warmup=30, num_samples=150)
    monkeypatch.setattr(redrawing, "_MAX_BYTES_KEPT", -np.inf)
    fit = stored.extend(1, progress_bar=False)
    assert any(name.startswith("atom_") for name in stored.raw)
    assert not any(name.startswith("atom_") for name in fit.raw)
    found, expected = fit.summary(), stored.summary()
    assert (np.abs(found["mean"] - expected["mean"]) <= 0.35 * expected["sd"]).all()
    np.testing.assert_allclose(found["sd"], expected["sd"], rtol=0.3)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_series_equal(npb.load(tmp_path / "fit.nc").log_density(table), fit.log_density(table))


@slow
def test_a_default_mixture_of_thirty_columns_saves_small_and_loads_to_the_same_answers(tmp_path):
    table = load_breast_cancer(as_frame=True).data
    fit = quiet_fit(npb.DPMixture(), table, num_samples=1000)
    fit.save(tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_size < 10e6
    loaded = npb.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.clusters(), fit.clusters(), check_exact=True)
    pd.testing.assert_series_equal(loaded.log_density(table[:5]), fit.log_density(table[:5]), check_exact=True)
