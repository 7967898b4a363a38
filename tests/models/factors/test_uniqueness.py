"""The trade of noise for a loading keeps each column's variance, so its target can be found on a grid."""

import numpy as np
import pytest
from fitting import assert_means
from scipy import stats

from npbayes.models.factors import uniqueness
from npbayes.models.factors.hamiltonian import Marginal


@pytest.mark.parametrize("freedom", [3.0, 0.0])
def test_two_columns_of_one_factor_match_quadrature(freedom):
    rng, scale, totals = np.random.default_rng(0), 0.3, np.array([0.4, 0.25])
    x = rng.normal(0, 0.5, (6, 2))
    marginal = Marginal(products := x.T @ x, len(x), np.array([scale]), freedom, 2.0, 0.3)
    standard, precisions, draws = np.zeros((1, 2)), 1 / totals, np.empty((40_000, 2))
    for draw in draws:
        uniqueness.trade(rng, marginal, standard, precisions)
        draw[:] = scale * standard[0]

    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 602)[1:-1]] * 2), -1).reshape(-1, 2) * np.sqrt(totals)
    of_loadings = (stats.t(freedom) if freedom else stats.norm).pdf(grid / scale)
    prior, shared = np.prod(of_loadings * stats.invgamma.pdf(totals - grid**2, 2.0, scale=0.3), 1), grid.prod(1)
    determinant = totals.prod() - shared**2
    squares = (np.diag(products) @ totals[::-1] - 2 * shared * products[0, 1]) / determinant
    weights = prior * determinant ** (-len(x) / 2) * np.exp(-squares / 2)

    def statistics(loadings):
        return np.column_stack([np.abs(loadings), loadings.prod(1)])

    assert_means(statistics(draws)[None], np.average(statistics(grid), 0, weights))
