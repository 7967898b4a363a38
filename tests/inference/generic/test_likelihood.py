"""What counts as data: masked rows do not, and factors over rows do. Truncations are judged by those rows."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from fitting import short_fit
from numpyro import factor, handlers, plate, sample
from scipy import stats
from scipy.special import logsumexp

import npbayes as npb
from npbayes import priors
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.quantities import check_truncation, label_free
from npbayes.inference.generic.target import Target

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::npbayes.DiagnosticWarning")
Y = np.random.default_rng(0).normal(np.repeat([-4.0, 4.0], 15))


def target_of(model, *args):
    return Target.of(model, Arguments(args, {}))


def padded(y, length, masks_labels):
    log_weights = priors.stick_breaking("weights", 1.0, 6)
    with plate("component", 6):
        loc = sample("loc", dist.Normal(0, 10))
    is_data = jnp.arange(len(y)) < length
    with plate("row", len(y)), handlers.mask(mask=is_data if masks_labels else True):
        z = sample("z", dist.Categorical(logits=log_weights))
        sample("y", dist.Normal(loc[z]).mask(is_data), obs=y)


@pytest.mark.parametrize("masks_labels", [False, True])
def test_masked_rows_are_in_no_cluster(masks_labels):
    layout = target_of(padded, np.zeros(10), 4, masks_labels).layout
    values = {"z": jnp.array([0, 0, 2, 2, 1, 3, 4, 5, 5, 5]), "weights": jnp.full(6, 1 / 6)}
    assert label_free(layout, values)["weights_num_clusters"] == 2
    assert layout.num_rows(layout.pieces[0]) == 4


def test_masked_rows_hold_no_feature():
    def features(y):
        log_chances = priors.ibp_sticks("chances", 1.0, 3)
        with plate("row", 3, dim=-2):
            with plate("feature", 3):
                z = sample("z", dist.Bernoulli(logits=priors.log_odds(log_chances)))
            sample("y", dist.Normal(z @ np.ones((3, 2))).mask(~np.isnan(y)), obs=y)

    layout = target_of(features, np.array([[1, 1], [1, np.nan], [np.nan, np.nan]])).layout
    assert label_free(layout, {"z": jnp.eye(3, dtype=int), "chances": jnp.ones(3)})["chances_num_features"] == 2
    assert layout.num_rows(layout.pieces[0]) == 2


@slow
@pytest.mark.arviz
def test_padding_changes_no_count_and_no_score(tmp_path):
    y = pd.Series(np.append(Y, np.zeros(200)), 1000 + np.arange(230))
    fits = {"bare": short_fit(padded, Y, 30, False), "padded": short_fit(padded, y, 30, True)}
    counts = [float(fit.draws("weights_num_clusters").mean()) for fit in fits.values()]
    assert counts[1] == pytest.approx(counts[0], abs=0.4)
    fits["padded"].save(tmp_path / "fit.nc")
    fits["padded"] = npb.load(tmp_path / "fit.nc", model=padded)
    terms = fits["padded"].idata["log_likelihood"]["y"]
    assert terms["y_unmasked"].values.tolist() == y.index[:30].tolist()
    table = npb.compare(fits)
    assert table["elpd_diff"].max() < 1.5
    assert table["se"].iloc[0] == pytest.approx(table["se"].iloc[1], rel=0.1)
    (histogram,) = (ax for ax in fits["padded"].plot().axes if ax.get_ylabel() == "count")
    assert histogram.patches[0].get_data().values.sum() == 30


def written(y, form):
    """One likelihood, Student's around one of two centres, in several forms."""
    centres = sample("centre", dist.Normal(0, 5)) + np.array([-4.0, 4.0])
    with plate("row", len(y)):
        loc = centres[sample("z", dist.Bernoulli(0.5))]
        student, normal = dist.StudentT(4, loc), dist.Normal(loc, 3.0)
        if form == "whole":
            factor("all", student.log_prob(y))
            return
        sample("y", student if form == "observed" else normal, obs=y)
        if form == "part":
            factor("rest", student.log_prob(y) - normal.log_prob(y))
    if form == "prior":
        factor("penalty", -(centres[0] ** 2))


@pytest.mark.parametrize("form", ["observed", "part", "whole"])
def test_a_factor_over_the_rows_is_in_their_likelihood(form):
    (terms,) = jax.jit(target_of(written, Y, form).pointwise)({"centre": 0.3, "z": np.zeros(30, int)}).values()
    np.testing.assert_allclose(terms, logsumexp(stats.t.logpdf(Y[:, None], 4, [-3.7, 4.3]), 1, 0.5), atol=1e-5)


@slow
@pytest.mark.arviz
def test_forms_of_one_likelihood_score_alike_and_a_doubtful_factor_is_refused():
    def fit(form, y=Y):
        return short_fit(written, y, form, method="nuts", num_samples=300)

    fits = {form: fit(form) for form in ("observed", "part", "whole")}
    assert npb.compare(fits)["elpd_diff"].max() < 0.5
    with pytest.raises(ValueError, match="different data"):
        npb.compare(fits | {"whole": fit("whole", Y + 1)})
    with pytest.raises(ValueError, match="'prior' cannot be scored: the factor 'penalty' may be a prior"):
        npb.compare(fits | {"prior": fit("prior")})


def test_factors_that_may_be_priors_are_told_from_those_that_score_rows():
    def model(y):
        log_weights, scale = priors.stick_breaking("weights", 1.0, 30), sample("scale", dist.LogNormal())
        with plate("component", 30):
            loc = sample("loc", dist.Normal())
            factor("on components", -jnp.abs(loc))
        with plate("pair", 29):
            factor("on pairs", -(jnp.diff(loc) ** 2))
        with plate("row", 30):
            effect, z = sample("effect", dist.Normal()), sample("z", dist.DiscreteUniform(0, 29))
            factor("on effects", -jnp.abs(effect))
            factor("on labels", log_weights[z])
            sample("y", dist.Normal(loc[z] + effect, scale).mask(y < 4), obs=y)
            with handlers.mask(mask=y >= 4):
                factor("censored", jax.scipy.stats.norm.logsf(4, loc[z], scale))

    likelihood = target_of(model, Y).likelihood
    assert likelihood.factors == {"censored": "y"}
    assert likelihood.masks["y"].all()


def summed_in_a_factor(y, in_plate):
    log_weights = priors.stick_breaking("weights", 1.0, 4)
    terms = jax.nn.logsumexp(
        log_weights + dist.Normal(sample("loc", dist.Normal().expand([4]))).log_prob(y[:, None]), 1
    )
    with plate("row", len(y)) if in_plate else handlers.scope():
        factor("rows", terms if in_plate else terms.sum())


@pytest.mark.parametrize(
    ("in_plate", "mass", "status", "words"),
    [
        (True, 0.005, "failure", "0.15 rows"),
        (True, 0.001, "ok", "0.03 rows"),
        (False, 0.005, "notice", "cannot tell"),
        (False, 0.05, "failure", "too small"),
    ],
)
def test_a_truncation_under_a_factor_uses_the_rows_or_says_that_it_cannot(in_plate, mass, status, words):
    layout = target_of(summed_in_a_factor, Y, in_plate).layout
    check = check_truncation(layout.pieces[0], layout.num_rows(layout.pieces[0]), np.array([mass]))
    assert (check.status, words in check.message) == (status, True)


def regimes(x, size):
    log_top = priors.stick_breaking("weights", 1.0, truncation=size)
    log_rows = priors.sticky_transitions("transitions", 2.0, log_top, stickiness=20.0)
    with plate("state", size):
        level = sample("level", dist.Normal(900, 200))
    sample("x", priors.HiddenMarkovModel(log_top, log_rows, dist.StudentT(4, level, 120), len(x)), obs=x)


@slow
def test_twenty_sticky_states_are_enough_for_the_nile():
    flow = npb.datasets.nile()["flow"].to_numpy(float)
    checks = short_fit(regimes, flow, 20, method=npb.SVI(num_steps=800)).diagnose().checks
    assert [check.status for check in checks if check.name.startswith("truncation")] == ["ok", "ok"]


@pytest.mark.parametrize(("entering", "status"), [(1e-4, "ok"), (1e-2, "failure")])
def test_a_sticky_truncation_fails_only_if_the_last_state_is_entered(entering, status):
    layout = target_of(regimes, np.zeros(100), 3).layout
    rows = jnp.array([[0.9, 0.1 - entering, entering], [0.1 - entering, 0.9, entering], [0.05, 0.05, 0.9]])
    mass = label_free(layout, {"weights": rows[0], "transitions": rows})["transitions_last_mass"]
    assert check_truncation(layout.pieces[1], layout.num_rows(layout.pieces[1]), np.array([mass])).status == status


def test_weights_without_sticks_are_judged_by_their_rarest_component():
    def weak_limit():
        top = sample("top", dist.Dirichlet(np.full(3, 0.1)))
        with plate("group", 2):
            priors.hdp_weights("weights", 1.0, jnp.log(top))

    values = {"weights": jnp.array([[0.5, 0.0, 0.5], [0.0, 0.02, 0.98]])}
    assert label_free(target_of(weak_limit).layout, values) == {"weights_least_mass": pytest.approx(0.01)}
