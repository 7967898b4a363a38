"""Gibbs and NUTS on users' models, against enumeration and closed forms."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from fitting import assert_means, quiet_fit
from jax.flatten_util import ravel_pytree
from numpyro import factor, handlers, plate, sample
from numpyro.contrib.control_flow import scan
from scipy import stats
from scipy.special import betaln, logsumexp, softmax

import npbayes as npb
from npbayes import priors
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.relabel import exchanged, ordered_pieces
from npbayes.inference.generic.target import Target

pytestmark = pytest.mark.optimised
fit = partial(quiet_fit, num_chains=2)
slow = pytest.mark.slow
Y = np.array([-1.6, -1.2, -1.4, 1.5, 0.3])
T = 4
ALIKE, TILTED = np.zeros(T), np.linspace(-1.5, 1.5, T)


def sticks_mixture(y, centres):
    alpha = sample("alpha", dist.LogNormal(0.0, 0.5))
    log_weights = priors.stick_breaking("weights", alpha, truncation=T)
    with plate("component", T):
        loc = sample("loc", dist.Normal(centres, 2.0))
    with plate("row", len(y)):
        z = sample("z", dist.Categorical(logits=log_weights))
        sample("y", dist.Normal(loc[z], 0.6), obs=y)


def exact_means(centres):
    """Sum over all assignments and a grid of concentrations, with the sticks and locations integrated out."""
    z = np.array(list(itertools.product(range(T), repeat=len(Y))))
    members = z[:, :, None] == np.arange(T)
    counts = members.sum(1)
    beyond = len(Y) - counts.cumsum(1)
    covariances = 0.36 * np.eye(len(Y)) + 4.0 * (z[:, :, None] == z[:, None, :])
    likelihood = np.array(
        [stats.multivariate_normal.logpdf(Y, centres[k], c) for k, c in zip(z, covariances, strict=True)]
    )
    log_alpha = np.linspace(-3, 3, 121)[:, None]
    alpha = np.exp(log_alpha)
    sticks = (betaln(1 + counts[:, :-1], alpha[..., None] + beyond[:, :-1]) + log_alpha[..., None]).sum(-1)
    posterior = softmax(stats.norm.logpdf(log_alpha, 0, 0.5) + sticks + likelihood)
    first_loc = (centres[0] / 4 + members[:, :, 0] @ Y / 0.36) / (1 / 4 + counts[:, 0] / 0.36)
    quantities = {
        "alpha": alpha,
        "clusters": (counts > 0).sum(1),
        "together": z[:, 0] == z[:, 4],
        "label": z[:, 0],
        "first loc": first_loc,
        "first loc squared": first_loc**2 + 1 / (1 / 4 + counts[:, 0] / 0.36),
        "last mass": ((alpha[..., None] + beyond) / (1 + alpha[..., None] + beyond + counts))[..., :-1].prod(-1),
    }
    return {name: (posterior * values).sum() for name, values in quantities.items()}


@pytest.mark.parametrize("centres", [pytest.param(ALIKE, marks=slow), TILTED], ids=["alike", "tilted"])
@pytest.mark.parametrize("method", [npb.Gibbs(sweeps_per_draw=2), npb.NUTS()], ids=["gibbs", "nuts"])
def test_a_mixture_matches_enumeration(method, centres):
    """Tilted priors make the components unlike, so exchanging them must be judged on the whole density."""
    result = fit(sticks_mixture, Y, centres, method=method, num_warmup=300, num_samples=4000)
    z, loc = result.draws("z").values, result.draws("loc").values
    drawn = {
        "alpha": result.draws("alpha"),
        "clusters": result.draws("weights_num_clusters"),
        "together": z[..., 0] == z[..., 4],
        "label": z[..., 0],
        "first loc": loc[..., 0],
        "first loc squared": loc[..., 0] ** 2,
        "last mass": result.draws("weights_last_mass"),
    }
    for name, exact in exact_means(centres).items():
        assert_means(drawn[name], exact)
    # An energy left stale by an exchange shows as rejections at any step size, and so as very long trajectories.
    assert result.stored["sample_stats"]["n_steps"].mean() < 50
    assert "too small" in repr(result.diagnose())


@pytest.mark.parametrize("first", range(T - 1))
def test_an_exchange_is_its_own_inverse_and_has_its_jacobian(first):
    (piece,) = ordered_pieces(Target.of(sticks_mixture, Arguments((Y, ALIKE), {})).layout)
    continuous, z = {"weights_breaks": jnp.array([-1.0, 0.4, -0.3]), "loc": jnp.arange(4.0)}, jnp.arange(5) % T
    flat, unravel = ravel_pytree(continuous)
    move = jax.jit(lambda point: exchanged(piece, point, jnp.array(first)))
    there, log_jacobian = move(continuous | {"z": z})
    np.testing.assert_array_equal(there["loc"][there["z"]], continuous["loc"][z])
    np.testing.assert_allclose(ravel_pytree(move(there)[0])[0], ravel_pytree(continuous | {"z": z})[0], atol=1e-5)
    jacobian = jax.jit(jax.jacfwd(lambda flat: ravel_pytree(move(unravel(flat))[0])[0]))(flat)
    assert log_jacobian == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-4)


def coupled_rows(y):
    with plate("row", len(y)):
        z = sample("z", dist.Bernoulli(0.4))
        sample("y", dist.Normal(z - jnp.roll(z, 1), 0.9), obs=y)


def test_only_discrete_sites_match_enumeration():
    result = fit(coupled_rows, Y, num_warmup=20, num_samples=2000)
    states = np.array(list(itertools.product(range(2), repeat=len(Y))))
    terms = stats.bernoulli.logpmf(states, 0.4) + stats.norm.logpdf(Y, states - np.roll(states, 1, 1), 0.9)
    for row, exact in enumerate(softmax(terms.sum(1)) @ states):
        assert_means(result.draws("z")[..., row], exact)
    assert result.method == "gibbs"
    assert result.diagnose().ok


def poisson_rate(counts):
    sample("counts", dist.Poisson(sample("rate", dist.Gamma(2.0, 1.0))), obs=counts)


@pytest.mark.parametrize(
    ("method", "x64"),
    [("auto", False), pytest.param("gibbs", False, marks=slow), pytest.param("nuts", True, marks=slow)],
)
def test_only_continuous_sites_match_the_conjugate_posterior(method, x64):
    with jax.enable_x64(x64):
        result = fit(poisson_rate, [3, 0, 4], method=method, num_samples=2000)
    assert result.draws("rate").dtype == (np.float64 if x64 else np.float32)
    assert_means(result.draws("rate"), 9 / 4)
    assert_means(result.draws("rate") ** 2, 9 * 10 / 16)
    assert result.diagnose().ok
    assert method != "auto" or "NUTS. Chosen because every latent site is continuous" in repr(result)


@slow
@pytest.mark.parametrize("method", ["gibbs", "nuts"])
def test_a_feature_model_matches_enumeration(method):
    def features(y):
        log_chances = priors.beta_bernoulli("chances", 1.5, truncation=3)
        effects = sample("effects", dist.Normal(0.0, 2.0).expand([3]).to_event(1))
        with plate("row", len(y)):
            z = sample("z", dist.Bernoulli(logits=priors.log_odds(log_chances)).to_event(1))
            sample("y", dist.Normal(z @ effects, 0.7), obs=y)

    y = Y[2:]
    z = np.array(list(itertools.product(range(2), repeat=9))).reshape(-1, 3, 3)
    likelihood = [stats.multivariate_normal.logpdf(y, cov=0.49 * np.eye(3) + 4 * each @ each.T) for each in z]
    posterior = softmax(betaln(0.5 + z.sum(1), 4 - z.sum(1)).sum(1) + likelihood)
    with jax.enable_x64(method == "gibbs"):
        result = fit(features, y, method=method, num_warmup=300, num_samples=3000)
    assert_means(result.draws("chances_num_features"), posterior @ z.any(1).sum(1))
    assert_means(result.draws("z")[..., 0, :].sum(axis=-1), posterior @ z[:, 0].sum(1))


@slow
def test_without_data_a_hierarchy_of_gaussian_clusters_keeps_its_prior():
    """Exchanges must carry along the groups' weights and the matrices, and allow for a discount."""
    component = npb.Gaussian(mean=[1.0, 2.0], mean_precision=1.0, degrees_of_freedom=8.0, scale=5.0)

    def hierarchy(group):
        log_top = priors.stick_breaking("top", 1.0, truncation=3, discount=0.3)
        with plate("group", 2):
            log_weights = priors.hdp_weights("weights", 3.0, log_top)
        atoms = component.base_measure("cluster", 3)
        with plate("row", len(group)):
            z = sample("z", dist.Categorical(logits=log_weights[group]))
            sample("x", atoms[z].mask(False), obs=np.zeros((len(group), 2)))

    method = npb.Gibbs(sweeps_per_draw=1)
    result = fit(hierarchy, np.array([0, 0, 1]), method=method, num_warmup=500, num_samples=2500)
    for stick, exact in enumerate([0.35, 0.65 * 0.7 / 2.3, 0.65 * 1.6 / 2.3]):
        assert_means(result.draws("top")[..., stick], exact)
        assert_means(result.draws("z")[..., 2] == stick, exact)
    assert_means(result.draws("cluster_covariance")[..., 0, 1, 1], 1.0)


@slow
def test_a_markov_chain_in_a_scan_matches_enumeration_and_asks_what_to_redraw():
    def markov(y):
        def step(previous, value):
            z = sample("z", dist.Bernoulli(0.2 + 0.6 * previous))
            sample("y", dist.Normal(z - 1.0), obs=value)
            return z, None

        scan(step, jnp.array(0), y)

    result = fit(markov, Y, num_warmup=20, num_samples=2000)
    z = np.array(list(itertools.product(range(2), repeat=len(Y))))
    terms = stats.bernoulli.logpmf(z, 0.2 + 0.6 * np.pad(z[:, :-1], [(0, 0), (1, 0)])) + stats.norm.logpdf(Y, z - 1)
    assert_means(result.draws("z").values.sum(-1), softmax(terms.sum(1)) @ z.sum(1))
    with pytest.raises(ValueError, match="'z' runs along the rows but is in no plate"):
        result.predictive(np.zeros(5))
    assert_means(result.predictive(np.zeros(2), redraw=["z"])["y"][..., 1], 0.8 * 0.2 + 0.2 * 0.8 - 1)


@slow
def test_a_second_fit_compiles_nothing_yet_sees_new_data_and_globals():
    settings, compilations = {"shape": 2.0}, []

    def model(counts):
        sample("counts", dist.Poisson(sample("rate", dist.Gamma(settings["shape"], 1.0))), obs=counts)

    def count(event, _, **details):
        compilations.extend([event] if "backend_compile" in event else [])

    first = fit(model, np.array([3, 0, 4]))
    jax.monitoring.register_event_duration_secs_listener(count)
    try:
        assert_means(fit(model, np.array([9, 8, 7])).draws("rate"), 26 / 4)
        assert not compilations
        settings["shape"] = 20.0
        assert_means(fit(model, np.array([3, 0, 4])).draws("rate"), 27 / 4)
        assert compilations
    finally:
        jax.monitoring.unregister_event_duration_listener(count)
    with pytest.raises(ValueError, match="'rate' is not as it was in this fit"):
        first.predictive(np.zeros(2, int))


@slow
def test_the_seed_decides_the_draws_with_or_without_a_checkpoint(tmp_path, monkeypatch):
    options = {"method": npb.Gibbs(sweeps_per_draw=2), "num_warmup": 300, "num_samples": 400}
    unbroken = fit(sticks_mixture, Y, ALIKE, **options)

    def interrupt(bar, progress, schedule):
        if all(chain.draws for chain in progress):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("npbayes.inference.chains._show", interrupt)
        patch.setattr("npbayes.inference.chains._TURN_SECONDS", 0.01)
        broken = fit(sticks_mixture, Y, ALIKE, checkpoint=tmp_path / "run", **options)
    assert broken.draws("loc").sizes["draw"] < 400
    assert "interrupted" in repr(broken.diagnose())
    resumed = fit(sticks_mixture, Y, ALIKE, checkpoint=tmp_path / "run", **options)
    np.testing.assert_array_equal(resumed.draws("loc"), unbroken.draws("loc"))
    with pytest.raises(ValueError, match="another model, other data"):
        fit(sticks_mixture, Y + 1, ALIKE, checkpoint=tmp_path / "run", **options)


@pytest.mark.parametrize("method", ["gibbs", pytest.param("nuts", marks=slow)])
def test_a_nan_density_is_never_silent(method):
    def model():
        z = sample("z", dist.DiscreteUniform(-1, 1))
        factor("root", jnp.sqrt(z * 1.0))
        if method == "nuts":
            sample("x", dist.Normal(z))

    if method == "nuts":
        with pytest.raises(ValueError, match="no starting point with a finite density"):
            fit(model, method=method)
    else:
        assert "densities: some were NaN" in fit(model, method=method, num_samples=50).diagnose().warning


@slow
def test_a_nan_covariate_is_traced_to_its_row():
    def model(x, y):
        sample("y", dist.Normal(sample("slope", dist.Normal()) * x), obs=y)

    with pytest.raises(ValueError, match="site 'y' has no finite density at position 1 "):
        fit(model, np.array([1.0, np.nan, 2.0]), np.zeros(3))


@slow
def test_gibbs_keeps_the_jacobian_of_a_flat_prior_and_lets_a_masked_latent_rest():
    def model(counts):
        rate = sample("rate", dist.ImproperUniform(dist.constraints.positive, (), ()))
        with plate("row", len(counts)), handlers.mask(mask=counts >= 0):
            sample("other", dist.Normal(sample("own", dist.LogNormal()) ** 2), obs=np.ones(len(counts)))
            sample("counts", dist.Poisson(rate), obs=counts)

    result = fit(model, np.array([3, 0, -1]), method="gibbs", num_samples=2000)
    assert_means(result.draws("rate"), 4 / 2)
    assert np.abs(np.log(result.draws("own"))).max() < 10


@slow
def test_masked_gaps_are_left_out_of_the_posterior():
    def model(y):
        mean = sample("mean", dist.Normal())
        with plate("row", len(y)), handlers.mask(mask=~np.isnan(y)):
            sample("y", dist.Normal(mean), obs=y)

    assert_means(fit(model, np.array([1.0, np.nan, 2.0])).draws("mean"), 1.0)


@slow
@pytest.mark.parametrize("method", ["auto", "nuts", "svi"])
def test_the_robust_mixture_finds_three_groups(robust_mixture, method):
    groups = np.repeat(np.arange(3), 20)
    y = 6.0 * (groups - 1) + 0.5 * np.random.default_rng(0).standard_normal(60)
    result = fit(robust_mixture, y.tolist(), method=method, num_warmup=200, num_samples=200)
    posterior = result.idata["raw"]
    z = posterior["z"].values.reshape(-1, 60)
    together = (z[:, :, None] == z[:, None, :]).mean(0)
    assert together[groups[:, None] == groups].mean() > 0.75
    assert together[groups[:, None] != groups].mean() < 0.02
    weights, loc, scale = (posterior[name].values[0, :5, None].astype(float) for name in ("weights", "loc", "scale"))
    direct = logsumexp(stats.t.logpdf(y[:, None], 4, loc, scale), axis=-1, b=weights)
    np.testing.assert_allclose(result.idata.log_likelihood["y"].values[0, :5], direct, atol=1e-3)
    assert "is large enough" in " ".join(check.message for check in result.diagnose().checks)


@slow
def test_chains_start_far_enough_apart_to_show_a_second_mode():
    def model():
        modes = dist.Normal(jnp.array([-5.0, 5.0]), jnp.array([0.02, 0.2]))
        sample("x", dist.MixtureSameFamily(dist.Categorical(jnp.array([0.5, 0.5])), modes))

    assert "x: R-hat" in fit(model, num_chains=8, num_warmup=100, num_samples=500).diagnose().warning
