"""DP-means.

The rows are 32 clouds in 16 columns with unit noise. The spacing is the standard deviation of their centres.
"""

from collections.abc import Iterator

import numpy as np

import npbayes as npb
from benchmarks.figures import Figure, at_most
from benchmarks.harness import Inputs, peer, timed
from npbayes.inference.options import Schedule
from npbayes.models.small_variance import dp_means
from npbayes.models.small_variance.nearest import Rows
from npbayes.priors.logspace import new_key

COUNT, WIDTH, NUM_PASSES = 32, 16, 10
EVEN = np.full(COUNT, 1 / COUNT)
CHECKED_STEPS = (0, 10, 50, 250)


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
    for kind in (np.float64, np.float32):
        data = x.astype(kind, copy=False)
        short, long = (timed(kmeans(COUNT, init=centres, max_iter=n, tol=0).fit, data) for n in (1, 1 + NUM_PASSES))
        ours, theirs = np.mean(times), (long.seconds - short.seconds) / (long.value.n_iter_ - 1)
        shown = f"{1e3 * ours:.0f} ms", f"{1e3 * theirs:.0f} ms"
        yield Figure(f"{len(x):,} rows, `KMeans` in {kind.__name__}", *shown, at_most(ours / theirs, 1.5))


def passes(_: Inputs) -> Iterator[Figure]:
    """A pass beside an iteration of scikit-learn's `KMeans`. Both go on from the same random rows as centres."""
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


def follow_chain(sampler, state, truth: np.ndarray, rng: np.random.Generator) -> list[float]:
    agreements, adjusted_rand_score = [], peer("sklearn.metrics").adjusted_rand_score
    for step in range(CHECKED_STEPS[-1] + 1):
        if step in CHECKED_STEPS:
            agreements.append(adjusted_rand_score(truth, state.labels))
        state = sampler.step(new_key(rng), state)
    return agreements


def compare_starts(label: str, x: np.ndarray, truth: np.ndarray, num_chains: int = 3) -> Figure:
    problem = npb.DPMixture().declare(x).under(npb.Gibbs())
    sampler, truth = problem.markov_kernel(Schedule(1, 250, 1, 1)), truth[problem.data.order]

    def from_dp_means(key: np.ndarray):
        found = (
            peer("npbayes.sklearn")
            .DPMeans(rough_count=len(set(truth)), n_init=3, random_state=int(key[0]))
            .fit(problem.data.x)
        )
        return sampler.state_at(np.unique(found.labels_, return_inverse=True)[1], [1.0])

    def agreement(start) -> str:
        rng = np.random.default_rng(0)
        keys = new_key(rng, num_chains)
        return ", ".join(
            f"{value:.3f}" for value in np.mean([follow_chain(sampler, start(k), truth, rng) for k in keys], 0)
        )

    return Figure(f"{label}, {sampler.algorithm.split()[0].lower()}", agreement(sampler.init), agreement(from_dp_means))


def starts(_: Inputs) -> Iterator[Figure]:
    """Whether Gibbs gains by starting from DP-means: the adjusted Rand index against the truth after 0, 10, 50 and 250
    steps, over three chains. Ours is the sampler's own start, and the peer is DP-means, told the true count."""
    birds, uneven = npb.datasets.penguins().dropna(subset="body_mass_g"), 1 / np.arange(1, 21)
    yield compare_starts("Penguins", birds.filter(regex="_mm|_g").to_numpy(), birds["species"].to_numpy())
    for num_rows in (2_000, 10_000):
        yield compare_starts(f"{num_rows:,} × 4, 20 uneven clouds", *clouds(num_rows, 6.0, uneven / uneven.sum(), 4))


PARTS = [passes, errors, starts]
