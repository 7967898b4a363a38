"""What every model piece promises: shapes, sites, refusals, and finite values and gradients at extreme settings."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density

from npbayes import priors

from .distributions import jit, keys, site_shapes


def hdp(a, truncation, discount):
    top = priors.stick_breaking("top", 1 / a, truncation=truncation, discount=discount)
    return priors.hdp_weights("x", a, top)


def dependent(a, truncation, discount):
    scores = jnp.multiply(a, 100)[..., None] * jnp.linspace(-1, 1, truncation - 1)
    return priors.dependent_sticks("x", scores)


PIECES = {
    "sticks": lambda a, truncation, d: priors.stick_breaking("x", a, truncation=truncation, discount=d),
    "hdp": hdp,
    "dependent": dependent,
    "ibp": lambda a, truncation, d: priors.log_odds(priors.ibp_sticks("x", a, truncation=truncation)),
    "finite": lambda a, truncation, d: priors.log_odds(priors.beta_bernoulli("x", a, truncation=truncation)),
    "gamma": lambda a, truncation, d: priors.multiplicative_gamma_scales("x", truncation, first_shape=a),
    "cumulative": lambda a, truncation, d: priors.cumulative_shrinkage_loadings("x", a, truncation, size=2),
}


@pytest.mark.parametrize("truncation", [1, 3])
@pytest.mark.parametrize("name", PIECES)
def test_batches_and_plates_broadcast(name, truncation):
    def model():
        with numpyro.plate("outer", 4, dim=-2), numpyro.plate("inner", 3, dim=-1):
            numpyro.deterministic("returned", PIECES[name](np.ones(3), truncation, 0.0))

    expected = {"dependent": (3, truncation), "cumulative": (4, 3, 2, truncation)}.get(name, (4, 3, truncation))
    shapes = site_shapes(model)
    assert shapes["x"] == shapes["returned"] == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", PIECES)
def test_values_and_gradients_are_finite_at_extremes(name):
    truncation = 500

    def score(parameters, latents):
        total, sites = log_density(lambda: PIECES[name](parameters[0], truncation, parameters[1]), (), {}, latents)
        returned = handlers.substitute(PIECES[name], latents)(parameters[0], truncation, parameters[1])
        return total + jnp.mean(returned) / 1e3, sites["x"]["value"]

    def everything(parameters, key):
        def drawn(parameters):
            sites = handlers.trace(handlers.seed(PIECES[name], key)).get_trace(parameters[0], truncation, parameters[1])
            return {site: entry["value"] for site, entry in sites.items() if entry["type"] == "sample"}

        return jax.jvp(drawn, [parameters], [jnp.ones(2)]), jax.value_and_grad(score, (0, 1), has_aux=True)(
            parameters, drawn(parameters)
        )

    settings = np.repeat(list(product([1e-3, 1.0, 1e3], [0.0, 0.99])), 2, 0)
    draws, ((total, natural), gradients) = jit(jax.vmap(everything))(settings, keys(len(settings)))
    for value in jax.tree.leaves((draws, total, gradients)):
        assert np.isfinite(value).all()
    # A first shape of 1e-3 truly gives scales near exp(500).
    assert np.isfinite(natural[settings[:, 0] >= 1] if name == "gamma" else natural).all()


@pytest.mark.parametrize(
    ("call", "error", "argument"),
    [
        (lambda: priors.stick_breaking("x", 0.0, truncation=3), ValueError, "concentration"),
        (lambda: priors.stick_breaking("x", 1.0, truncation=3, discount=1.0), ValueError, "discount"),
        (lambda: priors.stick_breaking("x", 1.0, truncation=3.0), TypeError, "truncation"),
        (lambda: priors.hdp_weights("x", -1.0, np.log([0.5, 0.5])), ValueError, "concentration"),
        (lambda: priors.hdp_weights("x", 1.0, np.array([0.5, 0.5])), ValueError, "log_weights"),
        (lambda: priors.hdp_weights("x", 1.0, 0.0), ValueError, "log_weights"),
        (lambda: priors.dependent_sticks("x", np.zeros(2), link="cloglog"), ValueError, "link"),
        (lambda: priors.dependent_sticks("x", np.array([np.nan])), ValueError, "scores"),
        (lambda: priors.dependent_sticks("x", 0.0), ValueError, "scores"),
        (lambda: priors.ibp_sticks("x", np.array([1.0, np.inf]), truncation=3), ValueError, "concentration"),
        (lambda: priors.ibp_sticks("x", "1", truncation=3), TypeError, "concentration"),
        (lambda: priors.beta_bernoulli("x", 1.0, truncation=0), ValueError, "truncation"),
        (lambda: priors.log_odds(np.array([0.3])), ValueError, "log_probabilities"),
        (lambda: priors.multiplicative_gamma_scales("x", 3, later_shape=0.0), ValueError, "later_shape"),
        (lambda: priors.cumulative_shrinkage_loadings("x", 1.0, 3, size=0), ValueError, "size"),
        (lambda: priors.cumulative_shrinkage_loadings("x", 1.0, 3, size=2, spike_variance=0), ValueError, "spike"),
    ],
)
def test_bad_arguments_are_refused_by_name(call, error, argument):
    with pytest.raises(error, match=f"^{argument}"):
        call()
