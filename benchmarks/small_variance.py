"""DP-means.

The rows are 32 clouds in 16 columns with unit noise. The spacing is the standard deviation of their centres.
"""

from collections.abc import Iterator

import numpy as np

from benchmarks.figures import Figure, at_most
from benchmarks.harness import Inputs, peer, timed
from npbayes.models.small_variance import dp_means
from npbayes.models.small_variance.nearest import Rows

COUNT, WIDTH, NUM_PASSES = 32, 16, 10
EVEN = np.full(COUNT, 1 / COUNT)


def clouds(num_rows: int, spacing: float, shares: np.ndarray, width: int = WIDTH) -> tuple[np.ndarray, np.ndarray]:
    """Return rows around centres that are Normal(0, spacing²), with unit noise, and each one's cloud."""
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(0, spacing, (len(shares), width)), rng.choice(len(shares), num_rows, p=shares)
    x = rng.standard_normal((num_rows, width))
    x += centres[labels]
    return x, labels


def time_passes(x: np.ndarray) -> Iterator[Figure]:
    rows, rng, kmeans = Rows(x), np.random.default_rng(0), peer("sklearn.cluster").KMeans
    algorithm, centres = dp_means.DPMeans(rows, 1000.0), x[:COUNT].copy()
    state, times = dp_means.Clusters.of(x, rows.nearest(centres)), []
    for _ in range(NUM_PASSES):
        run = timed(lambda old: (new := algorithm.step(rng, old), algorithm.objective(new)), state)
        state, times = run.value[0], [*times, run.seconds]
    assert len(state.sizes) == COUNT
    data = x.astype(np.float32)
    short, long = (timed(kmeans(COUNT, init=centres, max_iter=n, tol=0).fit, data) for n in (1, 1 + NUM_PASSES))
    ours, theirs = np.mean(times), (long.seconds - short.seconds) / (long.value.n_iter_ - 1)
    yield Figure(f"{len(x):,} rows", f"{1e3 * ours:.0f} ms", f"{1e3 * theirs:.0f} ms", at_most(ours / theirs, 1.5))


def passes(_: Inputs) -> Iterator[Figure]:
    """A pass beside an iteration of scikit-learn's `KMeans` in float32, from the same random rows as centres."""
    for num_rows in (10**6, 10**7):
        yield from time_passes(clouds(num_rows, 2.0, EVEN)[0])


def compare_fits(label: str, x: np.ndarray, **options: int) -> Figure:
    kmeans = peer("sklearn.cluster").KMeans
    ours, seconds, _ = timed(peer("npbayes.sklearn").DPMeans(rough_count=COUNT, random_state=0, **options).fit, x)
    theirs, taken, _ = timed(kmeans(ours.n_clusters_, random_state=0).fit, x)
    shown = f"{ours.n_clusters_} clusters in {seconds:.1f} s", f"{taken:.1f} s"
    return Figure(label, *shown, at_most(ours.inertia_ / theirs.inertia_, 1, "× {:.4f}"))


def errors(_: Inputs) -> Iterator[Figure]:
    """The squared error of a whole fit to a million rows, as a ratio to that of `KMeans`, which is told our count."""
    for spacing in (5, 2, 1):
        yield compare_fits(f"Spacing {spacing}", clouds(10**6, spacing, EVEN)[0])
    yield compare_fits(
        "Spacing 2, in batches of 2,048", clouds(10**6, 2, EVEN)[0], batch_size=2048, max_iter=100, n_init=3
    )
    yield compare_fits("Spacing 2, ten million rows, one start", clouds(10**7, 2, EVEN)[0], n_init=1)


PARTS = [passes, errors]
