"""Small inputs that break other libraries, under each engine."""

import subprocess
import sys

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from fitting import STANDARD_ERRORS, compilations, quiet_fit, short_fit
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import npbayes as npb
from npbayes.priors.compiling import jit

slow = pytest.mark.slow
ENGINES = ["gibbs", pytest.param("nuts", marks=slow), "svi"]
SHALLOW = {"nuts": npb.NUTS(max_tree_depth=5)}  # for tests that do not rest on how well it mixes


def groups(sizes, centres, seed=0):
    truth = np.repeat(np.arange(len(sizes)), sizes)
    return np.random.default_rng(seed).normal(np.asarray(centres, float)[truth]), truth


@slow
@pytest.mark.parametrize("method", ["gibbs", "nuts", "svi"])
def test_weights_that_underflow(method):
    x = np.random.default_rng(0).normal(size=200)
    fit = short_fit(npb.DPMixture(concentration=0.01, truncation=100), x, method=SHALLOW.get(method, method))
    assert fit.labels().nunique() == 1
    assert np.isfinite(fit.log_density(x)).all()
    assert np.isfinite(fit.summary()[["mean", "sd"]]).all(axis=None)


@slow
def test_the_model_has_finite_gradients_where_weights_underflow():
    x = np.random.default_rng(0).normal(size=200)
    model = npb.DPMixture(concentration=0.01, truncation=100).resolve(x)

    @jit
    def potential_and_gradient(key):
        draws = numpyro.handlers.trace(numpyro.handlers.seed(model, key)).get_trace(x)
        sites = {name: site["value"] for name, site in draws.items() if site["type"] == "sample" and name != "x"}
        z = {"z": sites.pop("z")}
        return jax.value_and_grad(lambda s: numpyro.infer.util.log_density(model, (x,), {}, s | z)[0])(sites)

    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(potential_and_gradient(jax.random.key(0))))


@slow
@pytest.mark.parametrize("method", ENGINES)
def test_units_change_nothing_but_the_units(method):
    x, truth = groups([100, 100, 100], [-5, 0, 5])
    fits = {unit: short_fit(npb.DPMixture(), x * unit, method=SHALLOW.get(method, method)) for unit in (1e-4, 1.0, 1e6)}
    for unit, fit in fits.items():
        assert fit.labels().nunique() == 3
        assert adjusted_rand_score(truth, fit.labels()) > 0.93
        assert fit.labels().equals(fits[1.0].labels())
        np.testing.assert_allclose(fit.log_density(x * unit) + np.log(unit), fits[1.0].log_density(x), atol=1e-3)


@slow
def test_a_large_offset_costs_no_precision():
    x, _ = groups([100, 100, 100], [-5, 0, 5])
    near, far = (short_fit(npb.DPMixture(), x + offset) for offset in (0, 1e9))
    assert adjusted_rand_score(near.labels(), far.labels()) > 0.97
    np.testing.assert_allclose(far.log_density(x + 1e9), near.log_density(x), atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("method", ENGINES)
def test_every_engine_gives_assignments(method):
    x, truth = groups([30, 30, 30], [-10, 0, 10])
    fit = short_fit(npb.DPMixture(), x, method=method)
    assert fit.method == method
    assert fit.assignments().dims == ("chain", "draw", "row")
    assert fit.assignments().shape == (2, 100, 90)
    assert np.mean([adjusted_rand_score(truth, draw) for draw in fit.assignments().values[0]]) > 0.85
    assert adjusted_rand_score(truth, fit.labels()) == 1


@pytest.mark.arviz
def test_pointwise_likelihood_has_the_assignment_summed_out():
    x, _ = groups([30, 20], [0, 40])
    gaussian = npb.Gaussian(mean=10.0, mean_precision=0.1, degrees_of_freedom=5.0, scale=9.0)
    idata = short_fit(npb.DPMixture(gaussian), x).idata
    raw = {name: idata["raw"][name].values.astype(float) for name in ("weight", "rest", "atom_mean", "atom_root")}
    means, sds = 10 + 3 * raw["atom_mean"], 3 / np.where(raw["weight"][..., None] > 0, raw["atom_root"], 1)
    occupied = (raw["weight"][..., None] * stats.norm(means, sds).pdf(x)).sum(2)
    new = raw["rest"][..., None] * stats.t(5, 10, np.sqrt(9 / 5 * (1 + 1 / 0.1))).pdf(x)
    np.testing.assert_allclose(idata["log_likelihood"]["x"], np.log(occupied + new), atol=2e-4)
    np.testing.assert_allclose(raw["weight"].sum(2) + raw["rest"], 1, atol=1e-5)


@slow
@pytest.mark.parametrize("method", ENGINES)
def test_the_density_integrates_to_one(method):
    x, _ = groups([14, 6], [-5, 3])
    grid = np.sinh(np.linspace(-9, 9, 2001))
    assert np.trapezoid(short_fit(npb.DPMixture(), x, method=method).density(grid), grid) == pytest.approx(1, abs=1e-3)


@slow
@pytest.mark.arviz
def test_labels_do_not_switch():
    import arviz as az

    table = az.summary(quiet_fit(npb.DPMixture(), npb.datasets.faithful()["waiting"]).idata)
    means = table.loc[["mean[0, waiting]", "mean[1, waiting]"]].astype(float)
    np.testing.assert_allclose(means["mean"], [80, 55], atol=1)
    assert (table["r_hat"].astype(float) <= 1.01).all()  # ArviZ rounds to two places


@slow
def test_chains_of_nuts_agree_on_which_cluster_is_which():
    fit = short_fit(npb.DPMixture(), npb.datasets.faithful()["waiting"], method=SHALLOW["nuts"], num_chains=4)
    means = fit.posterior["mean"]
    np.testing.assert_allclose(means.values[:, :, :2, 0].mean(1), [[80, 55]] * 4, atol=1.5)


@pytest.mark.parametrize(
    ("truncation", "method"),
    [
        (1, "gibbs"),
        (2, "svi"),
        *(
            pytest.param(t, m, marks=slow)
            for t, m in [(1, "nuts"), (1, "svi"), (2, "gibbs"), (5, "gibbs"), (5, "nuts")]
        ),
    ],
)
def test_a_cap_that_is_too_small_is_reported(truncation, method):
    x, _ = groups([14, 6], [-5, 3])
    fit = short_fit(npb.DPMixture(concentration=50.0, truncation=truncation), x, method=method)
    np.testing.assert_allclose(fit.raw["weight"].sum("atom") + fit.raw["rest"], 1, atol=1e-5)
    (check,) = (check for check in fit.diagnose().checks if check.name == "truncation")
    assert check.status == "failure"
    assert f"a truncation of {truncation} leaves out" in check.message
    size = int(check.message.split("truncation=")[1].split()[0])
    assert 20 * (50 / 51) ** size < 0.1 < 20 * (50 / 51) ** (size - 20)


@slow
def test_a_heavy_tail_outgrows_the_cap_of_nuts():
    x, _ = groups([14, 6], [-5, 3])
    fit = short_fit(
        npb.PitmanYorMixture(discount=0.75), x, method=npb.NUTS(max_tree_depth=5), num_warmup=30, num_samples=30
    )
    assert "at this engine's cap" in fit.diagnose().warning
    assert "method='gibbs'" in fit.diagnose().warning


@slow
def test_the_answer_is_not_the_last_draw():
    x, _ = groups([14, 14], [[0, 0], [3, 3]])
    first, second = (quiet_fit(npb.DPMixture(), x, seed=seed) for seed in (0, 1))
    counts = pd.DataFrame([fit.summary().loc["num_clusters"] for fit in (first, second)])
    assert np.ptp(counts["mean"]) < STANDARD_ERRORS * np.sqrt((counts["sd"] ** 2 / counts["ess_bulk"]).sum())
    assert first.labels().equals(second.labels())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": np.arange(20.0), "flat": np.ones(20)}, "column 'flat', because it is constant"),
        ({"a": [1.5] * 20, "b": [2.0] * 20}, "column 'a', because it is constant"),
        ({"a": [1.5], "b": [2.0]}, "column 'a', because there is only one row"),
    ],
)
def test_degenerate_data_get_a_message_that_names_the_column(data, message):
    with pytest.raises(ValueError, match=message):
        npb.fit(npb.DPMixture(), pd.DataFrame(data))


@slow
@pytest.mark.parametrize("method", ["gibbs", "svi"])
@pytest.mark.parametrize("kind", ["every row twice", "more columns than rows", "rounded", "collinear", "far outlier"])
def test_awkward_data_get_a_sensible_fit(kind, method):
    x, truth = groups([50, 50], [[0, 0], [8, 8]])
    x, truth = {
        "every row twice": (np.repeat(x[::2], 2, 0), truth),
        "more columns than rows": groups([6, 6], [[0] * 20, [10] * 20]),
        "rounded": (np.round(x), truth),
        "collinear": (x[:, [0, 0]] * [1, 2], truth),
        "far outlier": (np.vstack([x[:-1], [1e4, -1e4]]), np.append(truth[:-1], 2)),
    }[kind]
    fit = short_fit(npb.DPMixture(), x, method=method)
    assert np.isfinite(fit.log_density(x)).all()
    assert adjusted_rand_score(truth, fit.labels()) > 0.85


def test_one_row_with_a_given_prior():
    gaussian = npb.Gaussian(mean=0.0, mean_precision=1.0, degrees_of_freedom=4.0, scale=1.0)
    assert short_fit(npb.DPMixture(gaussian), [0.5]).labels().tolist() == [0]


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read in Linux's units")
def test_wide_data_take_bounded_memory():
    script = """
import numpy as np, npbayes as npb
truth = np.arange(2000) % 4
x = np.random.default_rng(0).normal(np.random.default_rng(1).normal(size=(4, 256))[truth])
model = npb.DPMixture(npb.Gaussian("diagonal"))
fit = npb.fit(model, x, num_chains=2, num_warmup=30, num_samples=200, progress_bar=False)
assert fit.labels().nunique() == 4 and np.isfinite(fit.log_density(x)).all()
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    peak_kib = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert peak_kib < 1.5 * 2**20


@slow
@pytest.mark.parametrize("method", [npb.NUTS(max_tree_depth=4), "svi"], ids=["nuts", "svi"])
def test_a_similar_size_compiles_nothing_and_its_padding_is_not_counted(method):
    x = groups([40, 36], [[0, 0], [9, 9]])[0]
    x[[3, 50, 74], [0, 1, 1]] = np.nan
    with compilations() as names:
        short_fit(npb.DPMixture(truncation=4), x, method=method)
        names.clear()
        fit = short_fit(npb.DPMixture(truncation=4), 2 * x[10:75], method=method)
    assert names == []
    np.testing.assert_allclose(fit.clusters()["weight"], [35 / 65, 30 / 65], atol=0.04)
    if method != "svi":
        by_row = fit.add_groups("log_likelihood")["log_likelihood"]["x"]
        np.testing.assert_allclose(fit.idata["sample_stats"]["total_log_likelihood"], by_row.sum("row"), rtol=1e-4)


@pytest.mark.slow
def test_long_clusters_side_by_side_among_many_columns():
    rng = np.random.default_rng(1)
    truth, stretch = rng.integers(2, size=1000), np.linalg.qr(rng.normal(size=(20, 20)))[0] * np.geomspace(1, 30, 20)
    fit = short_fit(npb.DPMixture(), rng.normal(np.outer(truth, 12 * np.eye(20)[0])) @ stretch.T)
    assert adjusted_rand_score(truth, fit.labels()) == 1
