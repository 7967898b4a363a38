"""Intervals, point masses, Student rows and the learned base measure, against exact answers."""

from functools import cache

import jax
import numpy as np
import numpyro
import pytest
from fitting import STANDARD_ERRORS, assert_means, quiet_fit, worst_score
from scipy import stats
from scipy.special import betaln, logsumexp

import npbayes as npb
from npbayes.models.mixture import learning
from npbayes.models.mixture.loops.rows import loop_rows
from npbayes.priors.components.choosing import rating
from npbayes.priors.components.readings import Reading

from . import exact

pytestmark = pytest.mark.optimised
slow = pytest.mark.slow
PRIOR = {"mean": [0.3, 0.6], "mean_precision": 0.5, "degrees_of_freedom": 6.0, "scale": 2.5 * exact.MATRIX}
NUM_ATOMS = 400_000
METHODS = {
    "collapsed": npb.Gibbs(collapsed=True, sweeps_per_draw=2),
    "blocked": npb.Gibbs(collapsed=False, sweeps_per_draw=2),
    "nuts": npb.NUTS(target_accept_prob=0.9, max_tree_depth=6),
}


@cache
def atoms():
    """Draws from the base measure. A cluster's evidence is its likelihood's mean over them, to about 1%."""
    rng = np.random.default_rng(0)
    covariance = np.linalg.inv(stats.wishart(6, np.linalg.inv(PRIOR["scale"])).rvs(NUM_ATOMS, rng))
    noise = np.linalg.cholesky(covariance) @ rng.normal(size=(NUM_ATOMS, 2, 1))
    return PRIOR["mean"] + noise[..., 0] / np.sqrt(PRIOR["mean_precision"]), covariance


def box(lower, upper):
    """Return each atom's likelihood of two cells, by quadrature over the first, which is bounded or missing."""
    mean, covariance = atoms()
    first, slope = stats.norm(mean[:, 0], np.sqrt(covariance[:, 0, 0])), covariance[:, 0, 1] / covariance[:, 0, 0]

    def second(centre, variance):
        own = stats.norm(centre, np.sqrt(variance))
        return own.pdf(lower[1]) if lower[1] == upper[1] else own.cdf(upper[1]) - own.cdf(lower[1])

    if np.isnan(lower[0]):
        return second(mean[:, 1], covariance[:, 1, 1])
    nodes, weights = np.polynomial.legendre.leggauss(6)
    points, width = (lower[0] + upper[0] + nodes * (upper[0] - lower[0])) / 2, upper[0] - lower[0]
    left = covariance[:, 1, 1] - slope * covariance[:, 0, 1]
    terms = (first.pdf(at) * second(mean[:, 1] + slope * (at - mean[:, 0]), left) for at in points)
    return sum(weight * term for weight, term in zip(weights, terms, strict=True)) * (width or 1) / 2


def log_joints(likelihoods, truncation=None, extra=lambda rows: 0.0):
    block = cache(lambda rows: np.log(np.prod([likelihoods[i] for i in rows], 0).mean()) + extra(list(rows)))
    prior = cache(lambda sizes: exact.log_partition_prior(sizes, 1.5, 0.0, truncation))
    return np.array(
        [
            prior(tuple(sorted(np.bincount(z)))) + sum(block(tuple(np.flatnonzero(z == k))) for k in set(z))
            for z in exact.partitions(len(likelihoods))
        ]
    )


def sampled(component, rows, method):
    model = npb.DPMixture(component, 1.5, 3 if method == "nuts" else "auto")
    return quiet_fit(model, rows, method=METHODS[method], num_chains=2, num_warmup=250, num_samples=3000)


RATED = np.array([[-2, -1], [-1, -1], [np.nan, 0], [0, 1], [2, 2], [3, 2]])


@cache
def rated_likelihoods(open_ends):
    lower, upper = RATED - 0.5, RATED + 0.5
    if open_ends:
        lower[RATED[:, 1] == -1, 1], upper[RATED[:, 1] == 2, 1] = -np.inf, np.inf
    return [box(*pair) for pair in zip(lower, upper, strict=True)]


@pytest.mark.parametrize("method", ["collapsed", pytest.param("blocked", marks=slow), pytest.param("nuts", marks=slow)])
def test_interval_cells_and_ends_wrongly_taken_as_closed(method):
    readings = {0: Reading(1.0, 0.0, True), 1: rating(-1.0, 2.0)}
    fit, truncation = sampled(npb.Numeric(**PRIOR, read_as=readings), RATED, method), 3 if method == "nuts" else None
    right, wrong = (log_joints(rated_likelihoods(open_ends), truncation) for open_ends in (True, False))
    assert_means(*exact.events_and_chances(fit.assignments().values, right))
    assert worst_score(*exact.events_and_chances(fit.assignments().values, wrong)) > STANDARD_ERRORS
    new = box([0.5, 1.5], [1.5, np.inf])
    expected = logsumexp(log_joints([*rated_likelihoods(True), new], truncation)) - logsumexp(right)
    assert fit.log_density([[1, 2]])[0] == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize("method", ["collapsed", pytest.param("blocked", marks=slow)])
def test_one_censored_column_and_open_ends_wrongly_taken_as_values(method):
    rows = np.array([[-np.inf, -1], [-1.5, 0.5], [0.2, 0.2], [0, np.inf], [1.5, np.inf], [2.5, 4]])
    (mean, covariance), prior = atoms(), {"mean": 0.3, "degrees_of_freedom": 5.0, "scale": PRIOR["scale"][0, 0]}
    column = stats.norm(mean[:, 0], np.sqrt(covariance[:, 0, 0]))
    component = npb.Numeric(**PRIOR | prior, read_as={0: Reading(is_censored=True)})
    assignments = sampled(component, np.where(np.isinf(rows), np.nan, rows), method).assignments().values
    right, wrong = (
        log_joints([column.pdf(a) if a == b else column.cdf(b) - column.cdf(a) for a, b in own])
        for own in (rows, np.where(np.isinf(rows), rows[:, ::-1], rows))
    )
    assert_means(*exact.events_and_chances(assignments, right))
    assert worst_score(*exact.events_and_chances(assignments, wrong)) > STANDARD_ERRORS


@pytest.mark.parametrize("method", ["collapsed", pytest.param("nuts", marks=slow)])
def test_a_point_mass_and_a_sampler_that_ignores_it(method):
    rows = np.array([[0, -0.5], [0, 0.9], [0, 0.1], [-1.2, -0.4], [1.1, 1.6], [1.8, 0.7]])
    is_zero, truncation = rows[:, 0] == 0, 3 if method == "nuts" else None
    fit = sampled(npb.Numeric(**PRIOR, read_as={0: Reading(spikes=(0.0,)), 1: Reading()}), rows, method)
    likelihoods = [box(row, row) for row in np.where(rows == 0, np.nan, rows)]
    right = log_joints(likelihoods, truncation, lambda own: betaln(1 + is_zero[own].sum(), 1 + (~is_zero[own]).sum()))
    assert_means(*exact.events_and_chances(fit.assignments().values, right))
    wrong = log_joints(likelihoods, truncation)
    assert worst_score(*exact.events_and_chances(fit.assignments().values, wrong)) > STANDARD_ERRORS


@slow
@pytest.mark.parametrize("method", ["blocked", "nuts"])
def test_student_rows_and_tails_of_the_wrong_weight(method):
    rows = np.array([[-1.9, 0.4], [np.nan, -0.5], [-0.2, 0.9], [0.3, 0.1], [1.1, 1.6], [5.0, -1.0]])
    (mean, covariance), truncation = atoms(), 3 if method == "nuts" else None

    def likelihood(row, df):
        seen = ~np.isnan(row)
        offsets, own = (row - mean)[:, seen], covariance[:, seen][:, :, seen]
        squares = np.sum(offsets * np.linalg.solve(own, offsets[..., None])[..., 0], 1)
        return (1 + squares / df) ** (-(df + seen.sum()) / 2) / np.sqrt(np.linalg.det(own))

    assignments = sampled(npb.StudentT(3.0, **PRIOR), rows, method).assignments().values
    right, wrong = (log_joints([likelihood(row, df) for row in rows], truncation) for df in (3, 30))
    assert_means(*exact.events_and_chances(assignments, right))
    assert worst_score(*exact.events_and_chances(assignments, wrong)) > STANDARD_ERRORS


@slow
@pytest.mark.parametrize("structure", ["full", "diagonal", "spherical", "tied", "known"])
def test_numba_jax_and_the_definition_agree_on_intervals(structure):
    plain = exact.component(structure, 2)
    readings = {0: Reading(1.0, 0.0, True), 1: Reading(floor=-1.0)}
    component = npb.Numeric(**vars(plain), read_as=readings)
    values, units = np.vstack([RATED, [[40, -1], [np.nan, 0.3]]]), component.make_units()
    family, x, log_jacobian = units.encode(values)
    rows, rng = loop_rows(units, family, x), np.random.default_rng(0)
    drawn = rows.family.draw_atoms(rng, rows.x[:6], np.arange(6) % 3, 3)
    named, ours = rows.named(drawn), rows.scorer(drawn)(slice(None))
    if structure in ("diagonal", "spherical"):
        np.testing.assert_allclose(rows.family.log_likelihoods(drawn, rows.x)[:6], ours[:6], rtol=1e-6)
    with jax.enable_x64(True):
        np.testing.assert_allclose(family.log_likelihood(named, x).T, ours, rtol=1e-5, atol=1e-6)
        if structure not in ("tied", "known"):
            np.testing.assert_allclose(
                family.log_new_cluster(named, x)[:6], rows.log_marginal_new_cluster()[:6], atol=1e-3
            )
        with numpyro.handlers.seed(rng_seed=0):
            declared = type(component.base_measure("component", 3))
        by_atom = declared(units.latent.decode(named["mean"]), units.latent.covariances(named), units.readings)
        found = by_atom[np.arange(3)].log_prob(values[:, None])
        np.testing.assert_allclose(found, ours + log_jacobian[:, None], rtol=1e-5, atol=1e-6)
        # Both draw a row's latent cells alike.
        own, labels = {name: np.repeat(each[:1], 4000, 0) for name, each in named.items()}, np.zeros(4000, np.int64)
        by_jax = np.asarray(family.fill(jax.random.key(0), own, np.repeat(x[:1], 4000, 0)))
    by_numba = rows.drawn_cells(rng, drawn, labels, labels)
    assert min(stats.ks_2samp(*pair).pvalue for pair in zip(by_jax.T, by_numba.T, strict=True)) > 1e-4


def joint_scores(structure, num_draws=1200):
    """Return how far hyperparameters are from their prior after an update, in data that were drawn from them."""
    rng, labels = np.random.default_rng(0), np.array([0, 0, 0, 1, 1, 2])
    first = exact.component(structure, 2).make_units()
    hierarchy, found = learning.Hierarchy(first, True, True), []
    shift = hierarchy.block - 1
    for _ in range(num_draws):
        stretches = np.exp(learning.STRETCH_SD * rng.normal(size=1 if structure == "spherical" else 2)) * np.ones(2)
        freedom = shift + (first.degrees_of_freedom - shift) * np.exp(0.5 * rng.normal())
        before = learning.Values(rng.gamma(2.0) * first.mean_precision / 2, freedom, stretches)
        units = hierarchy.units(before)
        if hierarchy.block > 1:
            precisions = stats.wishart(freedom + 1e-9, np.eye(2)).rvs(3, rng)[[0] * 3 if structure == "tied" else ...]
        else:
            precisions = rng.chisquare(freedom, (3, 1 if structure == "spherical" else 2, 1)) * np.eye(2)
        colouring = np.linalg.cholesky(np.linalg.inv(precisions))[labels]
        noise = rng.normal(size=(3, 2))[labels] / np.sqrt(before.mean_precision) + rng.normal(size=(6, 2))
        rows = units.decode((colouring @ noise[..., None])[..., 0])
        after, size = hierarchy.update(rng, before, rows, labels), np.log(np.abs(rows - first.mean).mean())
        logs = [np.log([own.mean_precision, own.freedom, *own.stretches]) for own in (before, after)]
        found.append(np.subtract(*(np.concatenate([own, own**2, own * size]) for own in logs)))
    return np.abs(np.mean(found, 0) / stats.sem(found))


@pytest.mark.parametrize(
    "structure", ["full", *(pytest.param(own, marks=slow) for own in ("diagonal", "spherical", "tied"))]
)
def test_the_base_measures_hyperparameters_keep_their_joint_distribution(structure, monkeypatch):
    monkeypatch.setattr(learning, "FREEDOM_SD", 0.5)  # which keeps the simulated Wisharts away from singular ones
    assert joint_scores(structure).max() < STANDARD_ERRORS
    if structure == "full":
        right = learning.draw_roots
        monkeypatch.setattr(learning, "draw_roots", lambda rng, units, counts, own: right(rng, units, 2 * counts, own))
        assert joint_scores(structure).max() > STANDARD_ERRORS
