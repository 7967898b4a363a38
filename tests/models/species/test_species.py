import io
from collections import Counter

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from fitting import STANDARD_ERRORS, assert_means, quiet_fit, short_fit, worst_score
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import expit, gammaln, logsumexp, softmax

import npbayes as npb
from npbayes.datasets.counts import read_counts
from npbayes.models.species import urn as urns
from npbayes.models.species.urn import Spectrum, Urn
from npbayes.priors.compiling import jit

slow = pytest.mark.slow
COUNTS = pd.Series([28, 12, 7, 4, 3, 2, 2, 2, *[1] * 12], [f"kind {i}" for i in range(20)])
LARGE = np.repeat([1, 2, 3, 5, 9, 40, 1000, 300_000], [90_000, 25_000, 11_000, 12_000, 8000, 6000, 400, 10])


def seat(rng, concentration, discount, counts, more):
    """Go on with the urn one draw at a time, and return the counts."""
    counts = list(counts)
    for _ in range(more):
        weights = np.append(np.subtract(counts, discount), concentration + len(counts) * discount)
        k = np.searchsorted(weights.cumsum(), rng.random() * weights.sum())
        counts[k : k + 1] = [counts[k] + 1 if k < len(counts) else 1]
    return np.array(counts)


def quadrature(counts, log_concentrations, logit_discounts):
    """Return the default model's posterior means and standard deviations, and its log evidence."""
    alpha, d = np.exp(log_concentrations)[:, None], expit(logit_discounts)
    kinds, (sizes, repeats) = len(counts), np.unique(counts, return_counts=True)
    heights = (kinds - 1) * np.log(d) + gammaln(alpha / d + kinds) - gammaln(alpha / d + 1)
    heights += (
        gammaln(alpha + 1) - gammaln(alpha + sum(counts)) + repeats @ (gammaln(sizes[:, None] - d) - gammaln(1 - d))
    )
    heights += stats.norm(3, 3).logpdf(np.log(alpha)) + np.log(d * (1 - d))
    values = np.stack(np.broadcast_arrays(np.log(alpha), d), -1)
    mean, square = (np.tensordot(softmax(heights), values**power, 2) for power in (1, 2))
    cell = np.diff(log_concentrations)[0] * np.diff(logit_discounts)[0]
    return mean, np.sqrt(square - mean**2), logsumexp(heights) + np.log(cell)


def exact(counts):
    grids = ((-12, 8), (-12, 4)) if counts is COUNTS else ((4, 8), (-0.3, 0.6))
    return quadrature(counts, *(np.linspace(*ends, 1200) for ends in grids))


def parameters(fit):
    return np.stack([np.log(fit._urn.concentration), fit._urn.discount], -1)


@pytest.mark.parametrize("counts", [COUNTS, pytest.param(LARGE, marks=slow)], ids=["72 draws", "4 million draws"])
@pytest.mark.parametrize("method", ["gibbs", "nuts"])
def test_the_posterior_matches_quadrature(method, counts):
    fit = quiet_fit(npb.PitmanYorSpecies(), counts, method=method, num_chains=2, num_samples=4000)
    draws, (mean, sd, _) = parameters(fit), exact(counts)
    assert_means(draws, mean)
    assert_means((draws - mean) ** 2, sd**2)


def test_a_prior_that_jax_evaluates_matches_too_and_a_planted_fault_is_caught(monkeypatch):
    def score():
        model = npb.PitmanYorSpecies(discount=dist.Kumaraswamy(1.0, 1.0))  # the uniform distribution
        fit = quiet_fit(model, COUNTS, method=npb.Gibbs(sweeps_per_draw=1), num_chains=2, num_samples=1000)
        return worst_score(parameters(fit), exact(COUNTS)[0])

    assert score() < STANDARD_ERRORS
    right = urns._log_probability
    monkeypatch.setattr(urns, "_log_probability", lambda *args: right(*args) + 8 * gammaln(1 - args[3]))
    assert score() > STANDARD_ERRORS


@pytest.mark.parametrize("counts", [COUNTS, LARGE, [1], [7]], ids=["72 draws", "4 million draws", "one", "one kind"])
def test_the_loop_is_the_definitions_likelihood(counts):
    spectrum = Spectrum.of(counts)
    for values in [(2.0, 0.0), (1e-3, 1e-7), (0.0, 0.99), (-0.3, 0.5), (1e6, 0.2)]:
        with jax.enable_x64(True):
            expected = float(jit(Spectrum.log_probability)(spectrum, *values))
        assert spectrum.log_probability_at(np.array(values)) == pytest.approx(expected, rel=1e-9, abs=1e-5)


@pytest.mark.parametrize(("counts", "gap"), [(COUNTS, 0.5), (LARGE, 0.05)], ids=["72 draws", "4 million draws"])
def test_the_variational_bound_is_close_below_the_evidence(counts, gap):
    fit, (mean, sd, evidence) = quiet_fit(npb.PitmanYorSpecies(), counts, method="svi", num_chains=1), exact(counts)
    assert fit.run.converged
    assert evidence - gap < fit.run.elbos[-1] < evidence + 1e-3
    assert (np.abs(parameters(fit).mean((0, 1)) - mean) < 0.3 * sd).all()


@pytest.mark.slow
@pytest.mark.parametrize("truth", [(50.0, 0.6), (300.0, 0.2), (5.0, 0.8)])
def test_parameters_are_recovered_from_simulated_counts(truth):
    fit = quiet_fit(npb.PitmanYorSpecies(), seat(np.random.default_rng(0), *truth, [1], 6000), num_chains=2)
    assert fit.diagnose().ok, fit
    low, high = np.quantile(parameters(fit), [0.001, 0.999], (0, 1))
    assert ((low < [np.log(truth[0]), truth[1]]) & (high > [np.log(truth[0]), truth[1]])).all()
    assert high[1] - low[1] < 0.25


@pytest.mark.parametrize("values", [(2.0, 0.0), (2.0, 0.5), (-0.3, 0.5)])
def test_the_likelihood_is_the_restaurants(values):
    law = npb.priors.ChineseRestaurantProcess(values[0], 72, values[1])
    ours = jit(lambda: log_density(npb.PitmanYorSpecies(*values), (COUNTS,), {}, {})[0])()
    np.testing.assert_allclose(ours, jit(law.log_prob)(np.repeat(np.arange(20), COUNTS)), atol=2e-3)


@pytest.mark.parametrize("discount", [0.0, 0.5])
def test_forecasts_match_the_urn(discount):
    fit, rng = quiet_fit(npb.PitmanYorSpecies(3.0, discount), COUNTS), np.random.default_rng(0)
    found = np.array([len(seat(rng, 3.0, discount, COUNTS, 40)) - 20 for _ in range(1500)])
    assert_means(found[None], fit.new_species(40))
    forecast = fit.new_species([40, 0, 10], interval=0.8).to_frame()
    np.testing.assert_allclose(forecast.loc[40, ["lower", "upper"]], np.quantile(found, [0.1, 0.9]), atol=1)
    assert forecast.loc[0].tolist() == [0, 0, 0]
    assert stats.ks_2samp(found, fit._urn.draw_new_kinds(rng, 40).ravel()).pvalue > 1e-3
    sampled = [fit.sample(40, seed).loc[lambda kinds: kinds.str.startswith("new")].nunique() for seed in range(400)]
    assert_means([sampled], fit.new_species(40))
    assert 1 - fit.coverage() == pytest.approx((3 + 20 * discount) / 75) == pytest.approx(fit.new_species(1), rel=1e-4)
    np.testing.assert_allclose(
        fit.coverage(0.9)[1:], stats.beta(72 - 20 * discount, 3 + 20 * discount).interval(0.9), atol=0.01
    )
    assert np.exp(fit.log_density(COUNTS.index)).sum() == pytest.approx(fit.coverage())
    assert -np.inf < fit.log_density("unseen").item() < fit.log_density(COUNTS.index).min()


def test_the_pictured_spectrum_adds_up():
    kinds = Urn(np.array([3.0]), np.array([0.4]), 30).expected_kinds_seen(np.arange(1.0, 31))[0]
    assert kinds @ np.arange(1, 31) == pytest.approx(30)
    assert kinds.sum() == pytest.approx(npb.priors.expected_num_clusters(30, 3.0, 0.4))


def test_counts_that_the_model_cannot_describe_get_a_notice():
    assert "likely to be too high" in repr(short_fit(npb.PitmanYorSpecies(), [5] * 400))


def test_saving_optional_groups_and_the_picture(tmp_path):
    import arviz as az

    fit = short_fit(npb.PitmanYorSpecies(discount=dist.Beta(2.0, 2.0)), COUNTS)
    fit.add_groups("prior", "posterior_predictive")
    fit.save(tmp_path / "fit.nc")
    opened = npb.load(tmp_path / "fit.nc")
    assert repr(opened) == repr(fit)
    pd.testing.assert_series_equal(opened.log_density(["kind 3", "?"]), fit.log_density(["kind 3", "?"]))
    assert az.summary(opened.idata).index.tolist() == ["concentration", "discount", "unseen_mass"]
    assert opened.idata["posterior_predictive"]["num_kinds"].median() == pytest.approx(20, abs=5)
    opened.plot().savefig(io.BytesIO())


@pytest.mark.parametrize(
    "counts", [[3, 0, 1], np.array([3.0, 1.0]), Counter("aaab"), {"n": [3, 1]}, pd.DataFrame(["3", "1"])]
)
def test_counts_in_any_form(counts):
    assert read_counts(counts).tolist() == [3, 1]


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"a": 1, "b": -2}, "row 'b' holds -2"),
        ([0.25, 0.75], "whole numbers"),
        ([0, 0], "add up to between 1"),
        (["cat", "dog", "cat"], "value_counts"),
        ([[1, 2], [3, 4]], "one column"),
        (pd.Series([1, 2], ["a", "a"]), "more than one row for 'a'"),
    ],
)
def test_bad_counts_are_named(counts, message):
    with pytest.raises((TypeError, ValueError), match=message):
        npb.fit(npb.PitmanYorSpecies(), counts)
