"""Ways to draw from a prior, and to hold the draws to a known distribution."""

from functools import partial

import jax
import numpy as np
from numpyro import handlers
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS
from scipy import special, stats

LEVEL = 1e-4  # The chance that one check refuses a right answer at a fresh seed.
STANDARD_ERRORS = stats.norm.isf(LEVEL / 2)

# These tests run each program about once, and it compiles several times sooner without optimisation.
_OLDER_EMITTERS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0, **_OLDER_EMITTERS})


def keys(count, seed=0):
    return jax.random.split(jax.random.key(seed), count)


def forward(count):
    """Turn a model into `count` runs of it, compiled once for any values of its arguments."""

    def decorate(model):
        run = jit(lambda *args: jax.vmap(lambda key: handlers.seed(model, key)(*args))(keys(count)))
        return lambda *args: jax.tree.map(lambda x: np.asarray(x, float), run(*args))

    return decorate


def site_shapes(model):
    """Return the shape of each site, without compiling anything."""

    def values():
        sites = handlers.trace(handlers.seed(model, 0)).get_trace()
        return {name: site["value"] for name, site in sites.items() if site["type"] != "plate"}

    return {name: value.shape for name, value in jax.eval_shape(values).items()}


def nuts(model, num_samples=4000, **options):
    def run(key):
        mcmc = MCMC(NUTS(model, **options), num_warmup=500, num_samples=num_samples, progress_bar=False)
        mcmc.run(key)
        return mcmc.get_samples(), mcmc.get_extra_fields()["diverging"]

    draws, diverging = jit(run)(jax.random.key(0))
    assert not np.any(diverging)
    return {name: np.asarray(value, float) for name, value in draws.items()}


def assert_mean(draws, expected, *, chain=False):
    draws = np.asarray(draws, float)
    size = effective_sample_size(draws[None]) if chain else len(draws)
    assert np.all(size > 200)  # A stuck chain would pass by the width of its error.
    np.testing.assert_array_less(np.abs(draws.mean(0) - expected), STANDARD_ERRORS * draws.std(0) / np.sqrt(size))


def assert_distribution(draws, cdf):
    assert stats.kstest(np.asarray(draws, float), cdf).pvalue > LEVEL


def assert_frequencies(outcomes, probabilities):
    """Hold integer outcomes to their probabilities by a chi-squared test, pooling the rare ones."""
    observed = np.bincount(outcomes, minlength=len(probabilities))
    expected = np.asarray(probabilities, float) * len(outcomes)
    common = expected >= 10
    assert common.sum() > 1
    common[np.argmin(np.where(common, expected, np.inf))] = False
    observed, expected = observed[common], expected[common]
    pooled = [np.append(counts, len(outcomes) - counts.sum()) for counts in (observed, expected)]
    assert stats.chisquare(*pooled).pvalue > LEVEL


def assert_density(grid, log_density, cdf_values):
    """Hold a density on an even grid to the distribution function at the same points, normalisation included."""
    density = np.exp(np.asarray(log_density, float))
    integral = (np.cumsum(density) - density / 2) * (grid[-1] - grid[0]) / (len(grid) - 1)
    # At a parameter of 1e3 the terms of a log density reach 7e3, where float32 resolves 5e-4.
    np.testing.assert_allclose(integral, cdf_values, atol=1e-3)


def log_gamma_cdf(log_value, shape):
    log_value = np.asarray(log_value, float)
    near_zero = np.exp(shape * np.minimum(log_value, -30) - special.gammaln(shape + 1))
    return np.where(log_value < -30, near_zero, special.gammainc(shape, np.exp(log_value)))


def logit_beta_cdf(logit, a, b):
    """Return the distribution function of log(v / (1 − v)) for v ~ Beta(a, b), far beyond where v underflows."""

    def lower_tail(x, a, b):
        near_zero = np.exp(a * np.minimum(x, -40) - np.log(a) - special.betaln(a, b))
        return np.where(x < -40, near_zero, special.betainc(a, b, special.expit(x)))

    logit = np.asarray(logit, float)
    return np.where(logit < 0, lower_tail(logit, a, b), 1 - lower_tail(-logit, b, a))


def seating_probabilities(n, concentration, discount=0.0):
    """Return the probability of every seating of n customers, by following the restaurant's rule."""
    seatings = {(0,): 1.0}
    for seated in range(1, n):
        seatings = {
            (*tables, table): probability * weight / (concentration + seated)
            for tables, probability in seatings.items()
            for table, weight in enumerate([*np.bincount(tables) - discount, concentration + discount * len({*tables})])
        }
    return seatings


def assert_partitions(draws, concentration, discount=0.0):
    """Hold the ties within each row of draws to the restaurant's distribution."""
    seatings = seating_probabilities(draws.shape[1], concentration, discount)
    index = {tables: i for i, tables in enumerate(seatings)}
    outcomes = [index[tuple(map(list(dict.fromkeys(row)).index, row))] for row in np.asarray(draws).tolist()]
    assert_frequencies(outcomes, list(seatings.values()))
