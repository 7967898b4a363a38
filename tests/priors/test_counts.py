import sys

import numpy as np
import pytest
from scipy import special

from npbayes import priors

from .distributions import seating_probabilities

SETTINGS = [(1e-3, 0.0), (1.0, 0.0), (1e3, 0.0), (1e3, 1e-12), (-0.2, 0.25), (0.0, 0.5), (5.0, 0.75), (1e3, 0.99)]


@pytest.mark.parametrize(("concentration", "discount"), SETTINGS)
def test_the_count_matches_enumeration(concentration, discount):
    seatings = seating_probabilities(6, concentration, discount)
    exact = np.bincount([max(tables) + 1 for tables in seatings], list(seatings.values()))
    np.testing.assert_allclose(priors.num_clusters_pmf(6, concentration, discount), exact, rtol=1e-10)


@pytest.mark.parametrize(("concentration", "discount"), SETTINGS)
def test_the_count_matches_a_step_for_each_customer(concentration, discount):
    n = 3000
    exact, counts = np.eye(1, n + 1, 1)[0], np.arange(n + 1)
    for seated in range(1, n):
        opened = exact * (concentration + discount * counts) / (concentration + seated)
        exact += np.roll(opened, 1) - opened
    np.testing.assert_allclose(priors.num_clusters_pmf(n, concentration, discount), exact, rtol=1e-9, atol=1e-30)
    assert priors.expected_num_clusters(n, concentration, discount) == pytest.approx(exact @ counts, rel=1e-10)


def test_means_match_the_closed_forms_at_a_billion_rows():
    n = 10**9
    assert priors.expected_num_clusters(n, 3.0) == pytest.approx(3 * (special.psi(n + 3) - special.psi(3)), rel=1e-9)
    growth = special.poch(n + 3, 0.5) / special.poch(3, 0.5)
    assert priors.expected_num_clusters(n, 3.0, 0.5) == pytest.approx(6 * (growth - 1), rel=1e-9)
    assert priors.expected_num_features(n, 3.0) == pytest.approx(3 * (special.psi(n + 1) + np.euler_gamma), rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("discount", [0.0, 0.5])
def test_the_count_holds_at_a_million_rows(discount):
    pmf = priors.num_clusters_pmf(10**6, 2.0, discount)
    assert pmf.sum() == pytest.approx(1, abs=1e-10)
    assert pmf @ np.arange(len(pmf)) == pytest.approx(priors.expected_num_clusters(10**6, 2.0, discount), rel=1e-9)


@pytest.mark.parametrize("n", [0, 1])
def test_no_row_makes_no_cluster_and_one_makes_one(n):
    assert priors.expected_num_clusters(n, 2.0, 0.5) == n
    assert priors.num_clusters_pmf(n, 2.0).tolist() == [0] * n + [1]
    assert priors.expected_num_features(n, 2.0) == 2 * n


@pytest.mark.parametrize(("error", "concentration", "discount"), [(1e-3, 1e-3, 0), (1e-6, 1e3, 0), (1.1e-5, 1.0, 0.5)])
def test_the_truncation_is_the_smallest_that_is_enough(error, concentration, discount):
    k = np.arange(1, 400_000)
    left = np.cumprod((concentration + k * discount) / (concentration + 1 + (k - 1) * discount))
    assert priors.truncation_for(error, concentration, discount) == k[left <= error][0]


def test_the_truncation_at_a_tie_and_out_of_reach():
    assert priors.truncation_for(1 / 8, 1.0) == 3
    assert priors.truncation_for(1e-6, 1.0, 0.99) == sys.maxsize


@pytest.mark.parametrize("discount", [0.0, 0.5])
@pytest.mark.parametrize("wanted", [1.001, 7, 999.9])
def test_the_concentration_gives_the_wanted_count(wanted, discount):
    concentration = priors.concentration_for_clusters(1000, wanted, discount)
    assert priors.expected_num_clusters(1000, concentration, discount) == pytest.approx(wanted, rel=1e-9)
    pmf = priors.num_features_pmf(1000, priors.concentration_for_features(1000, wanted))
    assert pmf @ np.arange(len(pmf)) == pytest.approx(wanted, rel=1e-9)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "name"),
    [
        (priors.expected_num_clusters, (10.5, 1.0), TypeError, "n"),
        (priors.expected_num_clusters, (10, [1.0, 2.0]), TypeError, "concentration"),
        (priors.num_clusters_pmf, (-1, 1.0), ValueError, "n"),
        (priors.num_clusters_pmf, (10, 1.0, 1.0), ValueError, "discount"),
        (priors.truncation_for, (0.0, 1.0), ValueError, "error"),
        (priors.concentration_for_clusters, (10, 10), ValueError, "num_clusters"),
        (priors.concentration_for_features, (10, 0), ValueError, "num_features"),
        (priors.num_features_pmf, (10, np.nan), ValueError, "concentration"),
    ],
)
def test_bad_arguments_are_refused_by_name(function, arguments, error, name):
    with pytest.raises(error, match=f"^{name} must"):
        function(*arguments)
