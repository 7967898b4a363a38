"""The clusters, scores and starts of a user's own model."""

import io
from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from fitting import quiet_fit, short_fit
from numpyro import deterministic, handlers, plate, sample
from scipy import stats
from scipy.special import logsumexp

import npbayes as npb
from npbayes import priors
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.partitions import parts_of
from npbayes.inference.generic.starts import Starts
from npbayes.inference.generic.target import Target

slow = pytest.mark.slow
TRUTH = np.repeat([0, 1, 2], [20, 12, 8])
Y = pd.Series(np.array([0.0, 6.0, -6.0])[TRUTH] + np.random.default_rng(0).normal(0, 0.5, 40), range(100, 140))
Y[139] = np.nan


def mixture(y):
    log_weights = priors.stick_breaking("weights", 0.3, 6)
    with plate("component", 6):
        loc = sample("loc", dist.Normal(0.0, 10.0))
    deterministic("mean", jnp.exp(log_weights) @ loc)
    deterministic("first", loc[0])
    with plate("row", len(y)), handlers.mask(mask=~np.isnan(np.asarray(y))):
        z = sample("z", dist.Categorical(logits=log_weights))
        sample("y", dist.Normal(deterministic("own", loc[z]), 0.5), obs=y)
    deterministic("together", z[0] == z[1 % len(y)])
    deterministic("in first", (z == 0).mean())


@pytest.fixture(scope="module")
def result():
    return short_fit(mixture, Y, num_samples=200)


@pytest.mark.arviz
def test_arviz_sees_only_what_is_free_of_labels_and_the_report_judges_it(result):
    assert set(result.idata["posterior"].data_vars) == {
        "mean",
        "own",
        "together",
        "weights_num_clusters",
        "weights_last_mass",
    }
    assert set(result.idata["raw"].data_vars) == {"weights_breaks", "weights", "loc", "z", "first", "in first"}
    assert {"mean", "own", "together"} <= {check.name for check in result.diagnose().checks}


@pytest.mark.arviz
def test_clusters_have_their_own_parameters_here_and_in_a_file(result, tmp_path):
    result.save(tmp_path / "fit.nc")
    for fit in (result, npb.load(tmp_path / "fit.nc", model=mixture)):
        pd.testing.assert_series_equal(
            fit.labels(), pd.Series([*TRUTH[:-1], -1], Y.index), check_names=False, check_index_type=False
        )
        mean, lower, upper = fit.clusters(interval=0.9)
        assert mean["size"].tolist() == [20, 12, 7]
        np.testing.assert_allclose(mean["loc"], Y.groupby(TRUTH).mean(), atol=0.05)
        np.testing.assert_allclose(upper["loc"] - lower["loc"], 3.29 * 0.5 / np.sqrt(mean["size"]), rtol=0.2)
        np.testing.assert_allclose(mean["weight"], mean["size"] / 39, atol=0.03)
    assert result.similarity().loc[100, [101, 125]].round().tolist() == [1, 0]
    result.plot().savefig(io.BytesIO())
    with pytest.raises(ValueError, match=r"sets of clusters, \['weights'\], not 'loc'"):
        result.labels("loc")


@pytest.mark.parametrize("new", [[0.2], [0.2, np.nan, 30.0]])
def test_new_rows_are_scored_with_their_labels_summed_out(result, new):
    weights, loc = (result.draws(name).values.reshape(-1, 6) for name in ("weights", "loc"))
    exact = logsumexp(stats.norm.logpdf(np.array(new)[:, None, None], loc, 0.5), (1, 2), weights / len(weights))
    found = result.log_density(pd.Series(new, list("abc")[: len(new)]))
    np.testing.assert_allclose(found, np.nan_to_num(exact), atol=1e-3)
    assert found.index[0] == "a"


def effects(y, noise=1.0, spread=2.0):
    mean = sample("mean", dist.Normal())
    with plate("row", len(y)):
        sample("y", dist.Normal(sample("own", dist.Normal(mean, spread)), noise), obs=y)


@slow
def test_continuous_latents_are_integrated_out_and_folds_score_them():
    y = np.random.default_rng(0).normal(1, 2, 12)
    fits = {spread: quiet_fit(effects, y, spread=spread, num_chains=2, num_samples=500) for spread in (2.0, 0.1)}

    def exact(seen, new, variance):
        precision = 1 + len(seen) / variance
        return stats.norm.logpdf(new, seen.sum() / variance / precision, np.sqrt(variance + 1 / precision))

    np.testing.assert_allclose(fits[2.0].log_density(np.array([-1.0, 3.0])), exact(y, [-1, 3], 5), atol=0.04)
    with pytest.warns(UserWarning, match="few simulations of own came near"):
        fits[2.0].log_density(np.array([1.0]), noise=1e-5)
    folds = np.random.default_rng(0).permutation(12) % 2
    scores = npb.compare(fits, folds=2)["elpd"]
    assert scores[2.0] == pytest.approx(sum(exact(y[folds != k], y[folds == k], 5).sum() for k in (0, 1)), abs=0.3)


def test_several_measures_go_by_their_names():
    def model(y):
        loc = priors.dirichlet_process("loc", 1.0, dist.Normal(), size=len(y))
        with handlers.scope(prefix="noise"):
            scale = priors.dirichlet_process("of", 1.0, {"scale": dist.LogNormal()}, size=len(y))["scale"]
        sample("y", dist.Normal(loc, scale), obs=y)

    parts = parts_of(Target.of(model, Arguments((np.zeros(4),), {})))
    assert {name: each.parameters for name, each in parts.items()} == {
        "loc": {"loc": ("loc_atoms", 0)},
        "noise/of": {"scale": ("noise/of_scale_atoms", 0)},
    }


@slow
@pytest.mark.parametrize("form", ["scores", "covariance"])
def test_a_shrinkage_prior_gives_the_rank_above_the_noise(form):
    def factors(y):
        scales = jnp.exp(priors.multiplicative_gamma_scales("scales", 5))
        loadings = scales * sample("loadings", dist.Normal().expand([8, 5]).to_event(2))
        noise = sample("noise", dist.LogNormal())
        with plate("row", len(y)):
            if form == "scores":
                scores = sample("scores", dist.Normal().expand([5]).to_event(1))
                sample("y", dist.Normal(scores @ loadings.T, noise).to_event(1), obs=y)
            else:
                sample("y", dist.LowRankMultivariateNormal(jnp.zeros(8), loadings, jnp.full(8, noise**2)), obs=y)

    rng = np.random.default_rng(0)
    y = rng.normal(size=(80, 2)) @ rng.normal(size=(2, 8)) + rng.normal(0, 0.5, (80, 8))
    assert short_fit(factors, y, num_chains=1).draws("scales_rank").median() == 2


def two_modes():
    modes = dist.Normal(jnp.array([-20.0, 20.0]), 0.5)
    sample("x", dist.MixtureSameFamily(dist.Categorical(jnp.array([0.5, 0.5])), modes))


@pytest.mark.parametrize("engine", [npb.NUTS, *(pytest.param(each, marks=slow) for each in (npb.Gibbs, npb.SVI))])
def test_every_engine_starts_where_it_is_told(engine):
    for start in (-19.0, 19.0):
        found = short_fit(two_modes, method=engine(init={"x": start})).draws("x")
        assert (np.sign(found) == np.sign(start)).all()


@slow
def test_labels_start_the_components_on_their_rows():
    labels = np.where(TRUTH == 1, "high", "other")
    start, _ = Starts(Target.of(mixture, Arguments((Y,), {})), labels).clustered(np.zeros(2, np.uint32))
    np.testing.assert_array_equal(start.values["z"], TRUTH == 1)
    np.testing.assert_allclose(start.values["loc"][:2], Y.groupby(TRUTH == 1).mean(), atol=0.1)


@pytest.mark.parametrize(
    ("init", "message"),
    [
        ({"lock": 1.0}, "init names 'lock', which is not among the latent sites"),
        ({"loc": np.zeros((2, 2))}, r"must have the site's shape \(6,\)"),
        ({"loc": np.nan}, "only finite numbers"),
        ({"z": 6}, "outside the support"),
        (TRUTH[:5], r"a label for each row, in the shape \(40,\)"),
        (np.arange(40), "40 clusters, and the model only 6 components"),
    ],
)
def test_a_bad_start_is_refused(init, message):
    with pytest.raises(ValueError, match=message):
        npb.fit(mixture, Y, method=npb.Gibbs(init=init))


def line(x, y, unit):
    intercept, slope = (sample(name, dist.Normal(0.0, max(100 * unit, 100))) for name in ("intercept", "slope"))
    sample("y", dist.Normal(intercept + slope * x, sample("noise", dist.HalfCauchy(max(unit, 1)))), obs=y)


@slow
@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("method", ["gibbs", "nuts", "svi"])
def test_data_of_any_scale_get_the_same_answer(method, unit):
    x = np.linspace(-1, 1, 100)
    y = 50 + 2 * x + np.random.default_rng(0).normal(size=100)
    result, (slope, _) = partial(quiet_fit, num_chains=2)(line, x, unit * y, unit, method=method), np.polyfit(x, y, 1)
    drawn, noise = result.draws("slope") / unit, np.std(y - np.polyval(np.polyfit(x, y, 1), x), ddof=2)
    assert drawn.mean() == pytest.approx(slope, abs=0.03)
    assert drawn.std() == pytest.approx(noise / np.sqrt(x @ x), rel=0.15)
    assert result.diagnose().ok
