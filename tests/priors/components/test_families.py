"""One suite for every family: Bayes' identity, and draws against densities. Mixtures add enumeration."""

from dataclasses import dataclass

import families
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from fitting import assert_means

import npbayes as npb
from npbayes.models.hmm.dynamics import autoregressions
from npbayes.models.hmm.sequences import with_lags
from npbayes.models.mixture.tables.reading import read
from npbayes.priors.components.rows import Row
from npbayes.priors.components.units import Encoded

NUM_DRAWS = 20_000
MATRIX = np.array([[1.5, 0.5, -0.3], [0.5, 0.8, 0.2], [-0.3, 0.2, 1.1]])
NUMBERS = pd.DataFrame(np.random.default_rng(0).normal(size=(7, 3)), columns=list("xyz")).mask(
    np.array([[0, 0, 0], [1, 0, 0], [0, 1, 1], [0, 0, 0], [1, 0, 1], [0, 0, 0], [1, 1, 1]], bool)
)
TABLE = NUMBERS.join(families.TABLE)
slow = pytest.mark.slow


def gaussian(structure):
    if structure == "known":
        return npb.Gaussian(MATRIX, mean=0.2, mean_precision=0.8)
    return npb.Gaussian(
        structure, 0.2, 0.8, 9.0, {"diagonal": np.diag(6 * MATRIX), "spherical": 7.0}.get(structure, 6 * MATRIX)
    )


CASES = {name: (family, families.columns_of(name)) for name, (family, _) in families.FAMILIES.items()}
CASES |= {name: (gaussian(name), list("xyz")) for name in ("full", "diagonal", "spherical", "tied", "known")}
CASES["Columns"] = (
    npb.Columns({"visits": npb.Poisson(), ("z", "x", "y"): gaussian("full")}),
    ["x", "ward", "y", "visits", "z"],
)
CASES["Regression"] = (
    npb.Regression("effect", ["dose", "arm"], precision=8.0, degrees_of_freedom=9.0, scale=14.0),
    list(families.LINES),
)
CASES["Autoregressive"] = (
    npb.Autoregressive(precision=8.0, degrees_of_freedom=14.0, scale=12 * MATRIX[:2, :2]),
    ["p", "q"],
)
SERIES = pd.DataFrame(np.random.default_rng(1).normal(size=(9, 2)), columns=["p", "q"])


def table_of(columns):
    """Every one ends in an empty row."""
    own = next(table for table in (TABLE, families.LINES, SERIES) if columns[0] in table)[columns]
    return own.reindex(range(len(own) + own.iloc[-1].notna().any()))


def held_rows(units, values):
    """Return some complete rows. An autoregression must encode them in their places."""
    if not autoregressions(units):
        return units.encode(values[[0, 3, 5]])
    family, x, log_jacobian = units.encode(values)
    return Encoded(family, x[[1, 3, 5]], log_jacobian[[1, 3, 5]])


@pytest.fixture(scope="module", params=list(CASES))
def case(request):
    """Return the family's name, its units, the rows, and the statistics of a cluster that holds some complete ones."""
    component, columns = CASES[request.param]
    given = table_of(columns)
    component, table = read(given, component, starts=given.index == 0)
    units = with_lags(component.make_units(), (len(given),))
    with jax.enable_x64(True):
        held = held_rows(units, table.values)
        statistics = jax.device_get(jax.jit(lambda: held.family.summarise(held.x, jnp.zeros(3, int), 1))())
    return request.param, units, table.values, statistics


def encoded(units, values, **options):
    with jax.enable_x64(True):
        return jax.device_put(units.encode(values, **options))


def many(function, *arguments):
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(0), NUM_DRAWS)
        return jax.device_get(jax.jit(jax.vmap(lambda key: function(key, *arguments)))(keys))


@slow
def test_the_posterior_is_prior_times_likelihood_over_the_marginal(case):
    """A mean under the posterior is one under the prior, weighted by likelihood over marginal likelihood."""
    name, units, values, statistics = case
    family, x, _ = encoded(units, values)
    held, empty = held_rows(units, values), jax.tree.map(np.zeros_like, statistics)

    def draw(key):
        prior, posterior = family.draw(key, empty), family.draw(key, statistics)
        weight = jnp.exp(held.family.log_likelihood(prior, held.x).sum() - family.log_marginal_terms(statistics)[0])
        under_prior = jnp.exp(family.log_likelihood(prior, x)[0] - family.log_new_cluster(prior, x))
        whole = held.family.log_likelihood(posterior, held.x)[0]
        predicted = jnp.exp(whole - held.family.log_predictive(statistics, held.x)[0])
        expected = whole - held.family.expected_log_likelihood(statistics, held.x)[0] + 1
        return jnp.concatenate([weight[None], under_prior[:2], under_prior[4:5], predicted, expected])

    ratios = many(draw)
    varies = ratios.std(0) > 1e-9
    assert_means(ratios[None][..., varies], 1)
    np.testing.assert_allclose(ratios[0, ~varies], 1)
    if name in families.FAMILIES:
        with jax.enable_x64(True):
            found = jax.jit(lambda: family.log_marginal_terms(family.summarise(x, jnp.zeros(7, int), 1))[0])()
        assert float(found) + units.encode(values).log_jacobian.sum() == pytest.approx(
            families.log_evidence(name, range(7))
        )


@slow
def test_drawn_and_filled_rows_follow_the_densities(case):
    """For rows from a density p, the mean of q / p is 1 for any other density q."""
    name, units, values, statistics = case
    (family, x, _), whole = encoded(units, values), units.family
    if name in ("Regression", "Autoregressive"):  # a response can be drawn only where the inputs are known
        with jax.enable_x64(True):
            x = x[1:4].at[:, : family.parts[0].num_responses].set(np.nan)

    def draw(key):
        first, second = (whole.draw(jax.random.key(seed), whole.reweight(statistics, 30.0)) for seed in range(2))
        known, new = (whole.draw_rows(key, first, jnp.array([flag])) for flag in (False, True))
        filled = family.fill(key, jax.tree.map(lambda a: jnp.repeat(a, len(x), 0), first), x)
        odds = [
            whole.log_likelihood(second, rows)[0] - whole.log_likelihood(first, rows)[0] for rows in (known, filled)
        ]
        given = family.log_likelihood(second, x)[0] - family.log_likelihood(first, x)[0]
        fresh = whole.log_likelihood(first, new)[0] - whole.log_new_cluster(first, new)
        return jnp.exp(jnp.concatenate([odds[0], fresh, odds[1] - given]))

    ratios = many(draw)
    varies = ratios.std(0) > 1e-9
    assert varies.sum() >= 4
    assert_means(ratios[None][..., varies], 1)
    np.testing.assert_allclose(ratios[0, ~varies], 1)


@slow
def test_the_numpyro_distribution_has_the_engines_density(case):
    _, units, values, statistics = case
    family, x, log_jacobian = encoded(units, values, fitted=True)

    @jax.jit
    def both():
        atoms = family.draw(jax.random.key(0), statistics)
        with numpyro.handlers.substitute(data=family.site_values("c", atoms)):
            distribution = units.base_measure("c", 1)[jnp.zeros(len(x), int)]
        distribution = (
            Row((distribution,), ((0, 1, 2),)) if isinstance(distribution, dist.MultivariateNormal) else distribution
        )
        return distribution.log_prob(values), family.log_likelihood(atoms, x)[0] + log_jacobian

    with jax.enable_x64(True):
        defined, ours = map(np.asarray, both())
    np.testing.assert_allclose(ours, defined, atol=1e-8)
    assert ours[-1] == pytest.approx(0, abs=1e-8)


def test_a_family_whose_methods_disagree_is_refused():
    @dataclass(frozen=True)
    class Swapped(families.Waiting):
        def statistics(self, x):
            return super().statistics(x)[..., ::-1]

    with pytest.raises(ValueError, match="posterior and likelihood of Swapped disagree"):
        npb.fit(npb.DPMixture(Swapped()), TABLE["wait"])
    with pytest.raises(ValueError, match=r"column 'x' holds -0\.\d+ in row 2, and Waiting gives that value no"):
        npb.fit(npb.DPMixture(families.Waiting()), pd.DataFrame({"x": [1, 2, -0.5]}))
