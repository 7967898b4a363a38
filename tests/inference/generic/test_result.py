"""What a fit of a user's own model offers: groups, predictions, pictures and files."""

import io
import json
from functools import partial

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from fitting import assert_means, quiet_fit
from numpyro import deterministic, handlers, plate, sample
from scipy import stats
from scipy.special import expit

import npbayes as npb
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.packing import pack, unpack
from npbayes.inference.generic.target import Target

fit = partial(quiet_fit, num_chains=2)
pytestmark = pytest.mark.arviz

SLOPE = "$slope_{<b>$"
TABLE = pd.DataFrame({"x": np.linspace(-1, 1, 12)}, index=list("abcdefghijkl"))
TABLE["y"] = 2 * TABLE.x + 4 * (np.arange(12) % 4 == 0) + np.random.default_rng(0).normal(0, 1, 12)
SHORT = {"method": "nuts", "num_warmup": 200, "num_samples": 500}


def jumps(x, y=None):
    slope = sample(SLOPE, dist.Normal(0.0, 3.0))
    with plate("row", len(x)):
        with handlers.scope(prefix="jump"):
            z = sample("z", dist.Bernoulli(0.25))
        sample("y", dist.Normal(deterministic("mean", slope * x + 4.0 * z)), obs=y)


def direct_log_likelihood(result):
    residuals = TABLE.y.values - result.draws(SLOPE).values[..., None] * TABLE.x.values
    return np.log(0.75 * stats.norm.pdf(residuals) + 0.25 * stats.norm.pdf(residuals, 4))


@pytest.fixture(scope="module")
def result():
    return fit(jumps, TABLE.x, y=TABLE.y, **SHORT)


def test_arviz_gets_named_rows_and_their_likelihood_with_the_jump_summed_out(result):
    import arviz as az

    idata = result.idata
    assert idata.posterior["jump.z"].dims == idata.posterior["mean"].dims == ("chain", "draw", "row")
    assert list(idata.posterior["row"].values) == list(TABLE.index)
    np.testing.assert_allclose(idata.observed_data["y"], TABLE.y, rtol=1e-6)
    np.testing.assert_allclose(idata.log_likelihood["y"], direct_log_likelihood(result), atol=1e-4)
    exact = -np.log(np.exp(-direct_log_likelihood(result)).mean((0, 1)))
    np.testing.assert_allclose(pointwise_loo(az, idata), exact, atol=0.1)
    assert len(az.summary(idata)) == 25
    assert not idata.sample_stats["diverging"].any()


def pointwise_loo(az, idata):
    loo = az.loo(idata, pointwise=True)
    return loo.loo_i if az.__version__.startswith("0.") else loo.elpd_i


@pytest.mark.slow
@pytest.mark.parametrize("form", [np.asarray, jnp.asarray, list])
def test_every_form_of_the_arguments_gives_the_same_draws(result, form):
    other = fit(jumps, form(TABLE.x.values), form(TABLE.y.values), **SHORT)
    np.testing.assert_array_equal(other.draws(SLOPE), result.draws(SLOPE))


def test_arguments_are_left_as_given_if_the_model_can_use_them():
    def model(table, sizes):
        mean = sample("mean", dist.Normal().expand([*sizes + sizes, table["group"].nunique()]))
        sample("y", dist.Normal(mean.sum()), obs=table["y"])

    target = Target.of(model, Arguments((TABLE.assign(group=list("pqr") * 4), [2]), {}))
    assert target.layout.shapes["mean"].shape == (2, 2, 3)


@pytest.mark.parametrize("num_rows", [12, 3])
def test_new_rows_get_new_jumps_and_the_old_slope(result, num_rows):
    new = result.predictive(np.full(num_rows, 2.0), np.zeros(num_rows) if num_rows == 12 else None)
    assert new["y"].shape == (2, 500, num_rows)
    assert_means(new["jump.z"][..., 0], 0.25)
    noise = (new["y"] - 2 * result.draws(SLOPE) - 4 * new["jump.z"]).values
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3


def test_a_kept_site_must_keep_its_shape(result):
    with pytest.raises(ValueError, match=r"'jump/z' was fitted with shape \(12,\)"):
        result.predictive(np.zeros(3), redraw=[])
    with pytest.raises(ValueError, match="'slope' is not one"):
        result.predictive(np.zeros(3), redraw=["slope"])


def test_optional_groups_follow_their_laws(result):
    idata = result.add_groups("posterior_predictive", "prior")
    for noise in (
        idata.posterior_predictive["y"] - idata.posterior["mean"],
        idata.prior_predictive["y"] - idata.prior["mean"],
        idata.prior[SLOPE] / 3,
    ):
        assert stats.kstest(noise.values.ravel(), "norm").pvalue > 1e-3


def test_past_the_budget_large_arrays_come_on_request(monkeypatch):
    for module in ("memory", "result"):
        monkeypatch.setattr(f"npbayes.inference.{module}.STORAGE_BUDGET", 1000)
    lean = fit(jumps, TABLE.x, TABLE.y, **SHORT)
    assert list(lean.idata.posterior.data_vars) == [SLOPE]
    assert not hasattr(lean.idata, "log_likelihood")
    np.testing.assert_allclose(
        lean.add_groups("log_likelihood").log_likelihood["y"], direct_log_likelihood(lean), atol=1e-4
    )
    z, line = lean.draws("jump/z").values, lean.draws(SLOPE).values[..., None] * TABLE.x.values
    np.testing.assert_allclose(lean.draws("mean"), line + 4 * z, atol=1e-5)
    assert_means((z - expit(np.log(1 / 3) + 4 * (TABLE.y.values - line) - 8)).sum(-1), 0.0)


def test_users_names_stay_text(result):
    assert "$slope_{&lt;b&gt;$" in result._repr_html_()
    assert [check.name for check in result.diagnose().checks][:4] == [SLOPE, "mean", "log-likelihood", "log density"]
    figure = result.plot()
    figure.savefig(io.BytesIO())
    assert [ax.get_xlabel() for ax in figure.axes] == ["y", "draw", SLOPE, "row"]
    plt.close(figure)


def test_a_saved_fit_comes_back_whole(result, tmp_path):
    result.save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match=r"your own 'jumps'.*model="):
        npb.load(tmp_path / "fit.nc")
    loaded = npb.load(tmp_path / "fit.nc", model=jumps)
    assert repr(loaded) == repr(result)
    xr.testing.assert_equal(loaded.predictive(np.zeros(3)), result.predictive(np.zeros(3)))
    np.testing.assert_array_equal(*(each._stored.replicates(0)["y"] for each in (loaded, result)))
    xr.testing.assert_equal(*(each.extend(10, progress_bar=False).posterior for each in (loaded, result)))
    other = npb.load(tmp_path / "fit.nc", model=lambda x, y=None: jumps(-x, y))
    with pytest.raises(ValueError, match="'y' is not as it was in this fit"):
        other.predictive(np.zeros(3))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([["a", "bc"], ["a", ""]]),
        np.array(["a", "bc"], object),
        pd.Categorical(["a", "bc"], ["bc", "spare", "a"]),
        pd.Index(["a", "bc"], name="group"),
        pd.array(["a", None], "string"),
    ],
    ids=["text", "objects", "categorical", "index", "pandas array"],
)
def test_arrays_of_labels_come_back_as_they_were(labels):
    described, arrays = pack(Arguments((labels,), {}))
    (back,) = unpack(json.loads(json.dumps(described)), arrays).args
    assert (type(back), back.dtype, repr(back)) == (type(labels), labels.dtype, repr(labels))


def test_arguments_survive_a_file_or_are_named(tmp_path):
    table = TABLE.assign(kind=pd.Categorical(list("pq") * 6, list("qrp")), count=pd.array([1, None] * 6), flag=True)
    described, arrays = pack(
        Arguments((table, TABLE.x, [1, (2.5, "a")]), {"prior": dist.Normal(1.0, 2.0), "d": {3: None}})
    )
    arrays.to_netcdf(tmp_path / "arrays.nc", engine="h5netcdf")
    back = unpack(described, xr.load_dataset(tmp_path / "arrays.nc", engine="h5netcdf"))
    pd.testing.assert_frame_equal(back.args[0], table)
    pd.testing.assert_series_equal(back.args[1], TABLE.x)
    assert (back.args[2], back.kwargs["d"], back.kwargs["prior"].scale) == ([1, (2.5, "a")], {3: None}, 2.0)
    with pytest.raises(ValueError, match="could not hold the model's argument of type function"):
        unpack(*pack(Arguments((jumps,), {})))
