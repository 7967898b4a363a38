"""A pass in blocks gives what the family gives on all rows at once."""

import jax
import numpy as np
import pytest
from scipy.special import entr, logsumexp, softmax

import npbayes as npb
from npbayes.inference.process_group import ProcessGroup
from npbayes.models.mixture.rows import passes
from npbayes.models.mixture.rows.blocks import Layout, Rows
from npbayes.models.mixture.rows.scorers import Clusters
from npbayes.priors.compiling import jit

slow = pytest.mark.slow
RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=5000)
X = RNG.normal(size=(5000, 3)) @ RNG.normal(size=(3, 3)) + 2.0 * LABELS[:, None]
PARTNERS, ALL = np.array([1, 2, 0]), np.ones(3, bool)


@pytest.fixture(autouse=True)
def _in_64_bits():
    with jax.enable_x64(True):
        yield


def shared_and_exact(component, values, batches=None):
    units = component.resolve(values).make_units()
    family, x, _ = units.encode(values)
    family, x = jax.device_put((family, x))
    clusters = Clusters(np.log([0.5, 0.3, 0.2]), statistics=jit(lambda: family.summarise(x, LABELS, 3))())
    weights = softmax(jit(clusters.logits)(family, x), 0)
    layout = Layout.of(units, ProcessGroup(), np.float32, len(values))
    rows = Rows.streamed(layout, lambda: batches or np.split(values, [7, 4500]), len(values))
    exact = jit(lambda: family.expect(clusters.statistics, x, weights)[0])()
    return passes.share(rows, clusters, ALL, PARTNERS), exact, weights


@pytest.mark.parametrize(
    ("component", "values"),
    [
        (npb.Gaussian(), X),
        pytest.param(npb.Gaussian("diagonal"), X, marks=slow),
        pytest.param(npb.Gaussian(np.eye(3)), X, marks=slow),
        pytest.param(
            npb.Gaussian("tied"), np.where(np.arange(15_000).reshape(-1, 3) % 14_000 == 9, np.nan, X), marks=slow
        ),
        pytest.param(npb.Poisson(), np.round(np.abs(X)), marks=slow),
        pytest.param(npb.Gaussian(mean=0.0, scale=np.eye(3)), X + 3000, marks=slow),
    ],
    ids=["full", "diagonal", "known", "tied with missing values", "counts", "far from the prior mean"],
)
def test_statistics_and_entropies(component, values):
    assert_exact(component, values)


def test_gaussian_rows_as_other_devices_take_them(monkeypatch):
    monkeypatch.setattr(ProcessGroup, "is_one_processor", False)
    assert_exact(npb.Gaussian(), X)


def assert_exact(component, values):
    shared, exact, weights = shared_and_exact(component, values)
    for found, expected in zip(jax.tree.leaves(shared.statistics), jax.tree.leaves(exact), strict=True):
        np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-4)
    np.testing.assert_allclose(shared.entropies, entr(weights).sum(1), rtol=1e-3)
    np.testing.assert_allclose(shared.joint_entropies, entr(weights + weights[PARTNERS]).sum(1), rtol=1e-3)


@pytest.mark.parametrize("in_tiles", [True, pytest.param(False, marks=slow)])
def test_a_draw_sums_the_rows_that_move_and_finds_the_likelihood_of_all(in_tiles, monkeypatch):
    monkeypatch.setattr(ProcessGroup, "is_one_processor", in_tiles)
    units = npb.Gaussian().resolve(X).make_units()
    family, x, log_jacobian = units.encode(X)
    atoms = jit(lambda: family.draw(jax.random.key(0), family.summarise(x, LABELS, 3)))()
    clusters, before = Clusters(np.log([0.5, 0.3, 0.2]), atoms), np.where(np.arange(5000) % 7, 0, passes.STAYING)
    rows, logits = Rows.held(Layout.of(units, ProcessGroup(), np.float32, 5000), X), jit(clusters.logits)(family, x)
    drawn, statistics, log_likelihood = passes.draw(np.array([1, 2], np.uint32), rows, clusters, ALL, before)
    assert np.array_equal(drawn == passes.STAYING, before == passes.STAYING)
    np.testing.assert_allclose(statistics.mean, [x[drawn == k].mean(0) for k in range(3)], atol=1e-4)
    assert log_likelihood == pytest.approx(logsumexp(logits, 0).sum() + log_jacobian.sum(), rel=1e-5)
    chances = softmax(logits, 0)[:, before == 0]
    assert np.all(np.abs(statistics.count - chances.sum(1)) < 4.5 * np.sqrt(np.sum(chances * (1 - chances), 1)))


@slow
def test_ten_million_float32_rows_keep_their_precision():
    many, exact, _ = shared_and_exact(npb.Gaussian(), X, [X] * 2000)
    np.testing.assert_allclose(many.statistics.count, 2000 * exact.count, rtol=1e-6)
    np.testing.assert_allclose(many.statistics.scatter / 2000, exact.scatter, atol=1e-5 * exact.scatter.max())
