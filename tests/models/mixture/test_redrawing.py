"""Large covariance matrices are drawn again and not stored, which must leave the posterior and the answers alone."""

import numpy as np
import pandas as pd
import pytest
from fitting import assert_means, quiet_fit, short_fit
from sklearn.datasets import load_breast_cancer

import npbayes as npb
from npbayes.models.mixture import parameters, redrawing

slow = pytest.mark.slow
RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(80, 4)) @ RNG.normal(size=(4, 4))


def test_the_new_draws_have_the_conjugate_moments():
    prior = npb.Gaussian("full", np.zeros(4), 0.5, 9.0, 1.0)._units()
    x, rng = ROWS[:6] + 2, np.random.RandomState(np.random.MT19937(0))
    draws = [redrawing._draw(rng, prior, x, np.zeros(6, int), 2) for _ in range(3000)]
    means, roots = map(np.array, zip(*draws, strict=True))
    for atom, rows in enumerate([x, x[:0]]):
        centre = rows.sum(0) / (0.5 + len(rows))
        scale = np.eye(4) + rows.T @ rows - (0.5 + len(rows)) * np.outer(centre, centre)
        covariances, offsets = prior.covariances({"root": roots[:, atom]}), means[:, atom] - centre
        assert_means(np.linalg.inv(covariances)[None], (9 + len(rows)) * np.linalg.inv(scale))
        assert_means(means[None, :, atom], centre)
        squares = np.einsum("si,sij,sj->s", offsets, np.linalg.inv(covariances), offsets)
        assert_means(squares[None] * (0.5 + len(rows)), 4)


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
    monkeypatch.setattr(redrawing, "_MOST_BYTES_KEPT", -np.inf)
    fit = stored.extend(1, progress_bar=False)
    assert any(name.endswith("_root") for name in stored._raw)
    assert not any(name.endswith("_root") for name in fit._raw)
    found, expected = fit.summary(), stored.summary()
    assert (np.abs(found["mean"] - expected["mean"]) <= 0.35 * expected["sd"]).all()
    np.testing.assert_allclose(found["sd"], expected["sd"], rtol=0.3)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_series_equal(npb.load(tmp_path / "fit.nc").log_density(table), fit.log_density(table))


@slow
def test_a_default_mixture_of_thirty_columns_saves_small_and_loads_to_the_same_answers(tmp_path):
    table = load_breast_cancer(as_frame=True).data
    fit = quiet_fit(npb.DPMixture(), table)
    fit.save(tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_size < 10e6
    loaded = npb.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.clusters(), fit.clusters(), check_exact=True)
    pd.testing.assert_series_equal(loaded.log_density(table[:5]), fit.log_density(table[:5]), check_exact=True)
