import io

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from fitting import quiet_fit, short_fit
from scipy import stats

import npbayes as npb

slow = pytest.mark.slow
RNG = np.random.default_rng(0)
TWO_GROUPS = pd.Series(RNG.normal(np.repeat([-5, 3], [14, 6])), [f"r{i}" for i in range(20)], name="cost in $ and $")
THREE_GROUPS = RNG.normal(np.repeat([-5, 0, 5], 100))
SKEWED = np.append(RNG.beta(2, 8, 200), [0, 1])


@pytest.mark.parametrize("method", ["gibbs", *(pytest.param(m, marks=slow) for m in ("nuts", "svi"))])
def test_the_density_integrates_to_one_and_agrees_with_the_rest(method):
    fit = short_fit(npb.PolyaTree(), TWO_GROUPS, method=method)
    grid = np.sinh(np.linspace(-12, 12, 100_001))
    below = np.cumsum(fit.density(grid) * np.gradient(grid))
    assert below.iloc[-1] == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(fit.cdf(grid), below, atol=1e-3)
    assert stats.kstest(fit.cdf(fit.sample(5000)), "uniform").pvalue > 1e-3
    shuffled = TWO_GROUPS.sample(frac=1, random_state=0).to_frame().assign(other="text")
    pd.testing.assert_series_equal(fit.log_density(shuffled), fit.log_density(TWO_GROUPS)[shuffled.index])
    np.testing.assert_allclose(fit.log_density(TWO_GROUPS), np.log(fit.density(TWO_GROUPS)))


@slow
@pytest.mark.parametrize("bounds", [(0, 1), None, (0, None)])
def test_values_on_the_edges_make_no_spike(bounds):
    fit, grid = short_fit(npb.PolyaTree(bounds=bounds), SKEWED), np.linspace(0, 1, 2001)
    density = fit.density(grid).to_numpy()
    assert density[grid > 0.8].max() < 0.3
    assert density[grid < 0.01].max() < density[(grid > 0.1) & (grid < 0.2)].min()
    assert np.abs(density - stats.beta(2, 8).pdf(grid)).mean() < 0.2
    if bounds:
        assert fit.log_density([-1e-9]).item() == -np.inf
        assert fit.sample(1000).min() >= 0 == fit.cdf([0]).item()


def test_waiting_times_are_never_negative_unless_the_bounds_are_open():
    waits = np.ceil(np.random.default_rng(0).exponential(40, 60))
    fit = short_fit(npb.PolyaTree(), waits)
    assert fit.sample(1000).min() >= 0 == fit.cdf([0]).item()
    assert npb.PolyaTree(bounds=(None, None)).resolve(waits).ends[0] == -np.inf


def test_values_that_are_positive_by_chance_get_no_bound():
    samples = np.random.default_rng(0).normal(2, 1, (40, 30))
    assert {npb.PolyaTree().resolve(x).ends[0] for x in samples[samples.min(1) > 0]} == {-np.inf}


@slow
def test_units_change_only_the_jacobian():
    scales = (1e-4, 1, 1e6)
    found = [short_fit(npb.PolyaTree(), THREE_GROUPS * s).log_density(THREE_GROUPS * s) + np.log(s) for s in scales]
    np.testing.assert_allclose(found, [found[1]] * 3, atol=1e-5)


@slow
def test_rounded_values_do_not_become_spikes():
    x, halves = np.round(2 * np.random.default_rng(1).normal(size=500)), np.arange(-2, 2.1, 0.5)
    fit = short_fit(npb.PolyaTree(), x)
    np.testing.assert_allclose(fit.density(halves), stats.norm(0, 2).pdf(halves), rtol=0.25)
    assert "taken as rounded to 1," in repr(fit.diagnose())
    spiked = short_fit(npb.PolyaTree(resolution=0), x)
    assert spiked.density([0]).item() > 10 * spiked.density([0.5]).item()
    assert "Raise depth" in repr(spiked.diagnose())


@slow
def test_one_row_needs_only_a_base():
    fit = short_fit(npb.PolyaTree(base=dist.Normal()), [0.3])
    assert fit.density([0.3]).item() > stats.norm.pdf(0.3)
    fit.plot().savefig(io.BytesIO())


@slow
@pytest.mark.parametrize("step", [1e-9, 0.5], ids=["exact", "rounded"])
def test_the_bayes_factor_tells_shapes_apart(step):
    rng, model = np.random.default_rng(2), npb.PolyaTree()
    one, same = np.round(rng.normal(size=(2, 200)) / step) * step
    two_modes = np.round((0.9 * rng.choice([-1, 1], 200) + 0.44 * rng.normal(size=200)) / step) * step
    assert model.log_bayes_factor(one, same) > 1 > -3 > model.log_bayes_factor(one, two_modes)
    assert model.log_bayes_factor(one, same) == model.log_bayes_factor(same[::-1], one)


@slow
def test_saving_loo_optional_groups_and_the_picture(tmp_path):
    import arviz as az

    fit = quiet_fit(npb.PolyaTree(bounds=(-10, None)), TWO_GROUPS, checkpoint=tmp_path / "chains")
    assert fit.diagnose().ok, fit
    fit.add_groups("prior", "posterior_predictive")
    fit.save(tmp_path / "fit.nc")
    opened = npb.load(tmp_path / "fit.nc")
    assert (repr(opened), opened.model) == (repr(fit), fit.model)
    pd.testing.assert_series_equal(opened.density(TWO_GROUPS, 0.9).upper, fit.density(TWO_GROUPS, 0.9).upper)
    assert az.summary(opened.idata).index.tolist() == ["precision", "median"]
    assert az.loo(opened.idata, pointwise=True).pareto_k.shape == (20,)
    assert (opened.idata["posterior_predictive"]["x"] < 0).mean() == pytest.approx(fit.cdf([0]).item(), abs=0.015)
    assert (opened.idata["prior_predictive"]["x"] < 0).mean() == pytest.approx(float(fit.model.base.cdf(0.0)), abs=0.06)
    figure = opened.plot()
    figure.savefig(io.BytesIO())
    assert not figure.axes[0].xaxis.label.get_parse_math()


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({}, {"a": [1, 2], "b": [3, 4]}, "one variable"),
        ({}, pd.Series([2, 2], name="a"), "column 'a' of data has the one value 2"),
        ({}, [np.nan, np.nan], "has no values"),
        ({}, [1, np.inf], "row 1"),
        ({}, ["1", "1,5"], "decimal"),
        ({"bounds": (0, 1)}, pd.Series([0.5, 1.5], ["p", "q"]), "1.5 in row 'q', outside"),
        ({"base": dist.Gamma(2.0)}, [1, 0], "row 1, where the base's density is 0"),
        ({"bounds": (1, 0)}, None, "low below high"),
        ({"bounds": 0}, None, "bounds must be a pair"),
        ({"bounds": (0, 1), "base": dist.Normal()}, None, "not both"),
        ({"base": stats.norm()}, None, "NumPyro distribution"),
        ({"base": dist.Poisson(1.0)}, None, "continuous"),
        ({"base": dist.VonMises(0.0, 1.0)}, None, "must have a cdf"),
        ({"depth": 13}, None, "at most 12"),
        ({"precision": 0}, None, "precision must be finite and positive"),
        ({"resolution": -1}, None, "resolution"),
    ],
)
def test_bad_input_is_named(options, data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        npb.fit(npb.PolyaTree(**options), data)


@slow
def test_loo_at_a_fixed_precision_is_close_to_the_closed_form():
    import arviz as az

    fit = quiet_fit(npb.PolyaTree(precision=3, shifted=False), TWO_GROUPS)
    cells, log_base = fit.model.cells(TWO_GROUPS.to_numpy())
    exact = fit._trees.expected_log_masses(leave_one_out=True)[0, cells] + log_base + np.log(256)
    loo = az.loo(fit.idata)
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(exact.sum(), abs=0.5)
