from itertools import product

import jax
import numpy as np
import pytest
from scipy import special

from npbayes import priors
from npbayes.priors import ChineseRestaurantProcess

from .distributions import assert_frequencies, assert_mean, assert_partitions, jit, seating_probabilities

SETTINGS = [(1.5, 0.0), (0.7, 0.6), (-0.3, 0.5), (0.0, 0.3)]
LABELLINGS = np.array(list(product(range(5), repeat=5)))


@jit
def draw_and_score(concentration, discount):
    process = ChineseRestaurantProcess(concentration, 5, discount)
    return process.sample(jax.random.key(0), (10_000,)), process.log_prob(LABELLINGS)


@pytest.mark.parametrize(("concentration", "discount"), SETTINGS)
def test_draws_follow_the_seating_rule(concentration, discount):
    draws = np.asarray(draw_and_score(concentration, discount)[0])
    assert set(map(tuple, draws)) <= seating_probabilities(5, concentration, discount).keys()
    assert_partitions(draws, concentration, discount)
    assert_partitions(draws[:, [4, 2, 0, 3, 1]], concentration, discount)  # The customers are exchangeable.


@pytest.mark.parametrize(("concentration", "discount"), [*SETTINGS, (1e-3, 0.0), (1e3, 0.99)])
def test_each_partition_has_its_probability_on_one_labelling(concentration, discount):
    seatings = seating_probabilities(5, concentration, discount)
    exact = [seatings.get(tuple(labels), 0.0) for labels in LABELLINGS]
    np.testing.assert_allclose(np.exp(draw_and_score(concentration, discount)[1]), exact, rtol=1e-4)


@pytest.mark.slow
def test_the_count_grows_by_its_law_in_each_member_of_a_batch():
    discounts = np.array([0.0, 0.5])
    sample = jit(lambda process: process.sample(jax.random.key(0), (600,)))
    draws = np.asarray(sample(ChineseRestaurantProcess(3.0, 400, discounts)))
    for tables, discount in zip(draws.swapaxes(0, 1), discounts, strict=True):
        assert_frequencies(tables.max(1) + 1, priors.num_clusters_pmf(400, 3.0, discount))
        assert_mean(tables[:, :20].max(1) + 1, priors.expected_num_clusters(20, 3.0, discount))
        assert_mean(tables[:, -1] == tables[:, -2], (1 - discount) / 4)


@pytest.mark.parametrize(("concentration", "discount"), [(400.0, 0.5), (0.01, 0.0), (0.0, 0.99)])
def test_gradients_hold_at_many_customers(concentration, discount):
    sizes = np.array([1500, 800, 200, *[7] * 50, *[1] * 150])
    n, opened = sizes.sum(), np.arange(1, len(sizes))
    slopes = restaurant_slopes(concentration, discount, np.repeat(np.arange(len(sizes)), sizes))
    rates = 1 / (concentration + discount * opened)
    by_concentration = rates.sum() - special.digamma(concentration + n) + special.digamma(concentration + 1)
    by_discount = opened @ rates - np.sum(special.digamma(sizes - discount) - special.digamma(1 - discount))
    np.testing.assert_allclose(slopes, [by_concentration, by_discount], rtol=1e-3)


@jit
def restaurant_slopes(concentration, discount, tables):
    def log_prob(concentration, discount):
        return ChineseRestaurantProcess(concentration, len(tables), discount).log_prob(tables)

    return jax.grad(log_prob, (0, 1))(concentration, discount)


def test_bad_arguments_are_refused_by_name():
    with pytest.raises(ValueError, match=r"^concentration"):
        ChineseRestaurantProcess(-0.5, 3, 0.5)
    with pytest.raises(TypeError, match=r"^num_customers"):
        ChineseRestaurantProcess(1.0, 0.5)
    with pytest.raises(ValueError, match=r"^value"):
        ChineseRestaurantProcess(1.0, 3).log_prob(np.zeros(4, int))


@pytest.mark.slow
def test_one_customer_sits_at_the_first_table():
    process = ChineseRestaurantProcess(2.0, 1)
    tables, log_prob = jit(lambda key: (process.sample(key), process.log_prob(np.zeros(1, int))))(jax.random.key(0))
    assert (tables.tolist(), log_prob) == ([0], 0)
