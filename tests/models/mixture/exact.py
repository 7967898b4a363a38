"""A mixture's posterior by listing every partition. It shares no code with the package, and does not whiten."""

import itertools
import math
from functools import cache

import numpy as np
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp, multigammaln, softmax

import npbayes as npb

ROWS = np.array([[-1.9, 0.4], [-1.3, -0.5], [-0.2, 0.9], [0.3, 0.1], [1.1, 1.6], [1.8, 0.7], [3.0, 2.9]])
NEW_ROWS = np.array([[-1.0, 0.0], [1.5, 1.0], [6.0, -2.0]])
MATRIX = np.array([[1.5, 0.5], [0.5, 0.8]])


def component(structure, dimension):
    matrix, prior = MATRIX[:dimension, :dimension], {"mean": [0.3, 0.6][:dimension], "mean_precision": 0.3}
    if structure == "known":
        return npb.Gaussian(matrix / 2, **prior)
    scale = {"diagonal": np.diag(matrix), "spherical": 1.2}.get(structure, matrix)
    return npb.Gaussian(structure, degrees_of_freedom=4.0, scale=scale, **prior)


@cache
def partitions(num_rows):
    """List the labellings whose clusters are numbered in order of first appearance."""
    if num_rows == 1:
        return np.zeros((1, 1), int)
    return np.array([[*z, k] for z in partitions(num_rows - 1) for k in range(z.max() + 2)])


def log_evidence(gaussian, x, z):
    """Return log p(x | z). With the means integrated out, the rows are matrix normal given the covariance."""
    if isinstance(gaussian.covariance, str) and gaussian.covariance != "tied" and z.max() > z.min():
        return sum(log_evidence(gaussian, x[z == k], z[z == k]) for k in set(z))
    (n, p), residuals, freedom = x.shape, x - gaussian.mean, gaussian.degrees_of_freedom
    among_rows = np.eye(n) + (z == z[:, None]) / gaussian.mean_precision
    if not isinstance(gaussian.covariance, str):
        return stats.matrix_normal(rowcov=among_rows, colcov=gaussian.covariance).logpdf(residuals)
    if gaussian.covariance == "spherical":
        shape = np.kron(among_rows, np.eye(p)) * gaussian.scale / freedom
        return stats.multivariate_t(shape=shape, df=freedom).logpdf(residuals.ravel())
    if gaussian.covariance == "diagonal":
        distributions = [
            stats.multivariate_t(shape=among_rows * scale / freedom, df=freedom) for scale in gaussian.scale
        ]
        return sum(distribution.logpdf(column) for distribution, column in zip(distributions, residuals.T, strict=True))
    updated = gaussian.scale + residuals.T @ np.linalg.solve(among_rows, residuals)
    log_dets = [np.linalg.slogdet(matrix)[1] for matrix in (among_rows, gaussian.scale, updated)]
    gammas = multigammaln((freedom + n) / 2, p) - multigammaln(freedom / 2, p)
    return gammas - n * p / 2 * np.log(np.pi) + np.dot([-p, freedom, -freedom - n], log_dets) / 2


def log_partition_prior(sizes, concentration, discount, truncation=None):
    if truncation is None:
        openings = np.log(concentration + discount * np.arange(1, len(sizes))).sum()
        joinings = (gammaln(np.subtract(sizes, discount)) - gammaln(1 - discount)).sum()
        return openings + joinings - np.log(concentration + np.arange(1, sum(sizes))).sum()
    a, b, placings = 1 - discount, concentration + discount * np.arange(1, truncation), [-np.inf]
    for sticks in itertools.permutations(range(truncation), len(sizes)):
        counts = np.bincount(sticks, sizes, truncation)
        placings.append((betaln(a + counts[:-1], b + sum(sizes) - counts.cumsum()[:-1]) - betaln(a, b)).sum())
    return logsumexp(placings)


def log_joints(gaussian, x, concentration, discount, truncation=None):
    prior = cache(lambda sizes: log_partition_prior(sizes, concentration, discount, truncation))
    block = cache(lambda rows: log_evidence(gaussian, x[list(rows)], np.zeros(len(rows), int)))
    tied = isinstance(gaussian.covariance, str) and gaussian.covariance == "tied"
    return np.array(
        [
            prior(tuple(sorted(np.bincount(z))))
            + (log_evidence(gaussian, x, z) if tied else sum(block(tuple(np.flatnonzero(z == k))) for k in set(z)))
            for z in partitions(len(x))
        ]
    )


def log_predictive(gaussian, x, new, *weights):
    evidence = logsumexp(log_joints(gaussian, x, *weights))
    return np.array([logsumexp(log_joints(gaussian, np.vstack([x, row]), *weights)) - evidence for row in new])


def events(assignments):
    """Mark which pairs share a cluster, each count of clusters, and each partition of the first four rows."""
    together = assignments[..., :, None] == assignments[..., None, :]
    num_rows = assignments.shape[-1]
    count = (together.argmax(-1) == np.arange(num_rows)).sum(-1)
    patterns = partitions(4)[:, :, None] == partitions(4)[:, None, :]
    first_four = (together[..., None, :4, :4] == patterns).all((-2, -1))
    pairs = together[..., *np.triu_indices(num_rows, 1)]
    return np.concatenate([pairs, count[..., None] == np.arange(1, num_rows + 1), first_four], -1)


def events_and_chances(assignments, log_joint):
    """Return the sampled events that are neither rare nor nearly sure, and their exact probabilities."""
    chances = softmax(log_joint) @ events(partitions(assignments.shape[-1]))
    common = (chances > 0.02) & (chances < 0.98)
    return events(assignments)[..., common], chances[common]


INCOMPLETE_ROWS = np.where([[1, 1], [0, 1], [1, 1], [0, 1], [1, 1], [1, 1], [0, 0]], ROWS, np.nan)


def log_evidence_with_missing(gaussian, x, z):
    """Return log p(observed cells | z), if a row that lacks its second cell lacks the first too."""
    seen, structure = ~np.isnan(x), gaussian.covariance if isinstance(gaussian.covariance, str) else "known"
    if structure not in ("tied", "known") and len(set(z)) > 1:
        return sum(log_evidence_with_missing(gaussian, x[z == k], z[z == k]) for k in set(z))
    if not seen.any():
        return 0.0
    if structure in ("known", "spherical"):
        within = gaussian.covariance if structure == "known" else np.eye(2) * gaussian.scale / 4
        shape = np.kron(np.eye(len(x)) + (z == z[:, None]) / gaussian.mean_precision, within)[
            np.ix_(*[seen.ravel()] * 2)
        ]
        distribution = (
            stats.multivariate_normal(cov=shape) if structure == "known" else stats.multivariate_t(shape=shape, df=4)
        )
        return distribution.logpdf((x - gaussian.mean)[seen])
    freedom, scale = (4.0, gaussian.scale[1:]) if structure == "diagonal" else (3.0, gaussian.scale[1:, 1:])
    second = npb.Gaussian(structure, gaussian.mean[1:], gaussian.mean_precision, freedom, scale)
    total, whole = log_evidence(second, x[seen[:, 1], 1:], z[seen[:, 1]]), seen[:, 0]
    if whole.any():  # the first column given the second
        total += log_evidence(gaussian, x[whole], z[whole]) - log_evidence(second, x[whole, 1:], z[whole])
    return total


def log_finite_prior(sizes, concentration, chances):
    """Return a partition's probability under Dirichlet weights, given the chances of 1, 2, 3 … components."""
    terms = [
        np.log(chance * math.perm(count, len(sizes)))
        + gammaln(count * concentration)
        - gammaln(count * concentration + sum(sizes))
        for count, chance in enumerate(chances, 1)
        if count >= len(sizes) and chance
    ]
    return logsumexp([-np.inf, *terms]) + (gammaln(np.add(sizes, concentration)) - gammaln(concentration)).sum()
