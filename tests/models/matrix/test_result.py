"""What the four matrix models' fits offer alike."""

import jax
import numpy as np
import pandas as pd
import pytest
from fitting import STANDARD_ERRORS, short_fit
from matrices import corner_patterns, hidden, images
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import sparse, stats

import npbayes as npb
from npbayes.models.matrix import declaration
from npbayes.priors.compiling import jit

slow = pytest.mark.slow
KINDS = [npb.IBPFeatures, npb.InfiniteFactorAnalysis, npb.ShrinkageSVD, npb.IBPFactorAnalysis]
COLUMNS = ["<script>", r"$\frac$", "a/b", *(f"pixel {j}" for j in range(3, 36))]
WHOLE = pd.DataFrame(10 * images(0, corner_patterns(), 100)[0], [f"image {i}" for i in range(100)], COLUMNS)
TABLE = WHOLE.mask(hidden(WHOLE.to_numpy())[1])
TABLE.iloc[7] = np.nan


@pytest.fixture(scope="module", params=[pytest.param(kind, marks=slow) for kind in KINDS])
def fit(request):
    return short_fit(request.param(), TABLE)


def test_imputing_fills_the_missing_cells_and_nothing_else(fit):
    mean, lower, upper = fit.impute(0.9)
    missing = TABLE.isna()
    assert mean.mask(missing).equals(TABLE)
    np.testing.assert_allclose(mean, fit.impute(), atol=1e-3)
    np.testing.assert_allclose(mean.where(missing), fit.reconstruct().where(missing), atol=1e-3)
    assert (
        np.sqrt(((mean - WHOLE).where(missing) ** 2).mean(axis=None)) < 5.9
    )  # the noise is 5, and the columns' sd 6.5
    assert ((lower <= WHOLE) & (upper >= WHOLE)).to_numpy()[missing].mean() == pytest.approx(0.9, abs=0.05)
    assert (upper - lower).iloc[7].mean() > (upper - lower).where(missing).mean(axis=None)
    chosen = fit.reconstruct(cells=([7, 2], [0, 5]))
    assert chosen.index.tolist() == [("image 7", "<script>"), ("image 2", "pixel 5")]
    np.testing.assert_allclose(chosen, fit.reconstruct().to_numpy()[[7, 2], [0, 5]], atol=1e-3)


def test_order_changes_no_score_and_an_empty_row_scores_zero(fit):
    rows = TABLE[:10]
    scores = fit.log_density(rows)
    np.testing.assert_allclose(fit.log_density(rows.iloc[::-1, ::-1])[rows.index], scores, rtol=1e-5, atol=1e-5)
    assert scores["image 7"] == pytest.approx(0, abs=1e-5)


def test_the_density_of_one_cell_integrates_to_one_and_matches_the_samples(fit):
    grid = pd.DataFrame(np.nan, range(120), COLUMNS).assign(**{"a/b": np.linspace(-40, 50, 120)})
    density, drawn = np.exp(fit.log_density(grid)), fit.sample(4000)["a/b"]
    assert np.trapezoid(density, grid["a/b"]) == pytest.approx(1, abs=0.02)
    assert abs(np.average(grid["a/b"], weights=density) - drawn.mean()) < STANDARD_ERRORS * drawn.sem()


def test_arviz_and_storage(fit, tmp_path):
    import arviz as az

    idata = fit.add_groups("prior", "posterior_predictive")
    assert {"rank", "num_features"} & set(az.summary(idata).index)
    assert "noise_scale" in idata["posterior"]
    assert np.isfinite(az.loo(idata, pointwise=True).pareto_k).all()
    observed = idata["observed_data"]["x"]
    assert float(idata["posterior_predictive"]["x"].std()) == pytest.approx(float(observed.std()), rel=0.05)
    assert idata["prior_predictive"]["x"].sizes["cell"] == observed.size
    if "cell" in idata["log_likelihood"].dims:
        totals = idata["log_likelihood"]["x"].sum("cell")
        np.testing.assert_allclose(totals, idata["sample_stats"]["total_log_likelihood"], rtol=1e-4)
    fit.save(tmp_path / "fit.nc")
    loaded = npb.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    assert loaded.model == fit.model
    assert loaded.impute().equals(fit.impute())


def test_a_tight_budget_changes_no_draw(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(declaration, "STORAGE_BUDGET", 1)
    for _ in ("written", "read"):
        other = short_fit(type(fit.model)(), TABLE, checkpoint=tmp_path / "run")
        assert other.posterior.equals(fit.posterior)
        np.testing.assert_array_equal(other.pooled("noise"), fit.pooled("noise")[::10])


@pytest.mark.parametrize("kind", [KINDS[0], *(pytest.param(kind, marks=slow) for kind in KINDS[1:])])
@pytest.mark.parametrize(("shape", "truncation"), [((10, 10), 10), ((7, 5), 3)])
def test_the_numpyro_model_has_the_right_shapes_and_likelihood(kind, shape, truncation):
    x = hidden(np.random.default_rng(0).normal(3, 2, shape))[0]
    model = kind(truncation=truncation).resolve(x)

    @jit
    def draw_and_score(key):
        drawn = {name: v[0] for name, v in Predictive(model, num_samples=1)(key, shape=shape).items()}
        site = log_density(model, (x,), {}, {name: v for name, v in drawn.items() if name != "x"})[1]["x"]
        return drawn["x"], site["fn"].log_prob(site["value"]).sum(), site["fn"].mean, site["fn"].variance

    drawn, found, means, variances = draw_and_score(jax.random.key(0))
    assert drawn.shape == means.shape == shape
    assert found == pytest.approx(np.nansum(stats.norm(means, np.sqrt(variances)).logpdf(x)), rel=1e-4)


@pytest.mark.parametrize(
    ("model", "data", "error", "message"),
    [
        (npb.ShrinkageSVD, np.full((3, 2), np.nan), ValueError, "no observed cells"),
        (npb.IBPFeatures, np.zeros((3, 2)), ValueError, "nothing to explain"),
        (npb.IBPFeatures, [[1.0, np.inf]], ValueError, "column 1 of data holds inf"),
        (npb.IBPFeatures, sparse.eye(3), TypeError, "toarray"),
        (npb.ShrinkageSVD, sparse.coo_array(([1, 2], ([0, 0], [1, 1]))), ValueError, "row 0, column 1 is given twice"),
        (npb.InfiniteFactorAnalysis, {"a": [1, 2], "flat": [3, 3]}, ValueError, "column 'flat' is constant"),
        (npb.InfiniteFactorAnalysis, {"a": [1, 2], "b": [np.nan] * 2}, ValueError, "column 'b' has no observed"),
        (lambda: npb.InfiniteFactorAnalysis(concentration=2), np.eye(3), ValueError, "does not belong"),
        (lambda: npb.InfiniteFactorAnalysis(shrinkage="lasso"), np.eye(3), ValueError, "shrinkage must be"),
        (lambda: npb.ShrinkageSVD(center=[1, 2]), np.eye(3), ValueError, "center must be one number or 3"),
        (lambda: npb.ShrinkageSVD(noise_scale=0), np.eye(3), ValueError, "noise_scale must be finite and positive"),
        (lambda: npb.IBPFeatures(truncation=10**4), np.eye(3), ValueError, "at most 512"),
    ],
)
def test_refusals(model, data, error, message):
    with pytest.raises(error, match=message):
        npb.fit(model(), data)
