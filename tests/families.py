"""A few rows for each family, with marginal likelihoods in closed form that share no code with the package."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import stats
from scipy.special import betaln, gammaln, multigammaln

import npbayes as npb

GAP = np.nan


@dataclass(frozen=True)
class Waiting(npb.Conjugate):
    parameter = "rate"

    def statistics(self, x):
        return jnp.stack([jnp.ones_like(x), x], -1)

    def posterior(self, totals):
        return dist.Gamma(3.0 + totals[..., 0], 4.0 + totals[..., 1])

    def likelihood(self, parameter):
        return dist.Exponential(parameter)


def poisson(x, shape=2.0, rate=0.6):
    rest = shape * np.log(rate) - gammaln(shape) - gammaln(x + 1).sum()
    return gammaln(shape + x.sum()) - (shape + x.sum()) * np.log(rate + len(x)) + rest


def waiting(x):
    return gammaln(3 + len(x)) - gammaln(3) + 3 * np.log(4) - (3 + len(x)) * np.log(4 + x.sum())


def bernoulli(x):
    return betaln(0.7 + x.sum(), 1.2 + len(x) - x.sum()) - betaln(0.7, 1.2)


def categorical(x, size=3):
    counts = np.array([np.sum(x == label) for label in set(x)])
    return (gammaln(0.6 + counts) - gammaln(0.6)).sum() + gammaln(0.6 * size) - gammaln(0.6 * size + len(x))


def multinomial(x):
    before = np.cumsum(x, 0) - x
    return sum(stats.dirichlet_multinomial.logpmf(row, 0.8 + b, row.sum()) for row, b in zip(x, before, strict=True))


TABLE = pd.DataFrame(
    {
        "visits": [0, 1, GAP, 3, 7, 5, GAP],
        "wait": [0.2, GAP, 0.5, 1.0, 6.0, 3.5, GAP],
        "smokes": [0, 0, 1, GAP, 1, 1, GAP],
        "ward": ["a", "a", "b", "a", None, "c", None],
        "sex": ["f", None, "f", "m", "m", "m", None],
        "red": [3, 2, GAP, 1, 0, 0, GAP],
        "green": [0, 1, GAP, 1, 2, 1, GAP],
        "blue": [1, 0, GAP, 2, 1, 4, GAP],
    }
)
FAMILIES = {
    "Poisson": (npb.Poisson(2.0, 0.6), {"visits": poisson}),
    "own": (Waiting(), {"wait": waiting}),
    "Bernoulli": (npb.Bernoulli(0.7, 1.2), {"smokes": bernoulli}),
    "Categorical": (npb.Categorical(0.6), {"ward": categorical, "sex": lambda x: categorical(x, 2)}),
    "Multinomial": (npb.Multinomial(0.8), {("red", "green", "blue"): multinomial}),
}


def linear(x, y, component):
    """Return the marginal likelihood of a set of rows under the g-prior, whose centre comes from all complete ones.

    Given the covariance, the responses are matrix normal. A row that is not complete has one fixed normal.
    """
    x, y = np.column_stack([np.ones(len(x)), x]).astype(float), np.reshape(y, (len(x), -1)).astype(float)
    whole, freedom = ~np.isnan(np.hstack([x, y])).any(1), component.degrees_of_freedom
    residuals = y - x @ np.linalg.lstsq(x[whole], y[whole])[0]
    among_rows = x @ np.linalg.inv(component.precision * x[whole].T @ x[whole] / whole.sum()) @ x.T + np.eye(len(x))
    mean, covariance = y[whole].mean(0), np.atleast_2d(np.cov(y[whole].T, ddof=0))
    scale, seen = np.atleast_2d(component.scale), ~np.isnan(y)

    def of_rows(rows):
        fixed = sum(
            stats.multivariate_normal(mean[seen[i]], covariance[np.ix_(seen[i], seen[i])]).logpdf(y[i, seen[i]])
            for i in rows
            if seen[i].any() and not whole[i]
        )
        rows = [i for i in rows if whole[i]]
        own, (n, p) = among_rows[np.ix_(rows, rows)], y[rows].shape
        updated = scale + residuals[rows].T @ np.linalg.solve(own, residuals[rows])
        log_dets = [np.linalg.slogdet(matrix)[1] for matrix in (own, scale, updated)]
        gammas = multigammaln((freedom + n) / 2, p) - multigammaln(freedom / 2, p)
        return fixed + gammas - n * p / 2 * np.log(np.pi) + np.dot([-p, freedom, -freedom - n], log_dets) / 2

    return of_rows


def lags(y, starts, order):
    steps = pd.DataFrame(y).groupby(np.cumsum(starts))
    return np.hstack([steps.shift(lag).to_numpy() for lag in range(1, order + 1)])


LINES = pd.DataFrame(
    {
        "dose": [-1.5, -0.4, 0.3, 0.9, GAP, 2.0, 1.2],
        "arm": ["a", "b", "a", "b", "a", "a", "b"],
        "effect": [-2.0, 1.1, 0.5, -0.9, 0.7, 2.6, 2.2],
    }
)
REGRESSION = npb.Regression("effect", ["dose", "arm"], precision=0.6, degrees_of_freedom=4.0, scale=1.5)


def names_of(key):
    return list(key) if isinstance(key, tuple) else [key]


def columns_of(name):
    return [column for key in FAMILIES[name][1] for column in names_of(key)]


def log_evidence(name, rows):
    """Return the marginal likelihood of these rows of `TABLE` as one cluster."""
    blocks = {key: TABLE.loc[list(rows), names_of(key)].dropna().to_numpy() for key in FAMILIES[name][1]}
    return sum(FAMILIES[name][1][key](x if isinstance(key, tuple) else x[:, 0]) for key, x in blocks.items())
