"""DP-means beside scikit-learn's KMeans, and as a start for the Gibbs samplers.

Run with ``python benchmarks/small_variance.py``. The largest table needs about 5 GiB.
"""

import numpy as np
from harness import describe_machine, timed
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import npbayes as npb
from npbayes.inference.options import Schedule
from npbayes.models.small_variance import dp_means
from npbayes.models.small_variance.nearest import Rows
from npbayes.sklearn import DPMeans

COUNT, WIDTH, NUM_PASSES = 32, 16, 10
CHECKED_STEPS = (0, 10, 50, 250)


def clouds(num_rows: int, spacing: float, shares: np.ndarray, width: int = WIDTH) -> tuple[np.ndarray, np.ndarray]:
    """Return rows around centres that are Normal(0, spacing²), with unit noise, and each one's cloud."""
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(0, spacing, (len(shares), width)), rng.choice(len(shares), num_rows, p=shares)
    x = rng.standard_normal((num_rows, width))
    x += centres[labels]
    return x, labels


def time_passes(x: np.ndarray) -> None:
    """Both go on from the same centres, at random rows, so that many rows still move."""
    rows, rng = Rows(x), np.random.default_rng(0)
    algorithm, centres = dp_means.DPMeans(rows, 1000.0), x[:COUNT].copy()
    copying = timed(lambda: rows._shares)
    first, again = timed(rows.nearest, centres), timed(rows.nearest, centres)
    state, ours = dp_means.Clusters.of(x, first.value), []
    for _ in range(NUM_PASSES):
        run = timed(lambda old: (new := algorithm.step(rng, old), algorithm.objective(new)), state)
        state, ours = run.value[0], [*ours, run.seconds]
    assert len(state.sizes) == COUNT
    print(f"  once: {copying.seconds:.2f} s to copy the rows, {first.seconds - again.seconds:.2f} s to compile")
    for kind in (np.float64, np.float32):
        data = x.astype(kind, copy=False)
        short, long = (timed(KMeans(COUNT, init=centres, max_iter=n, tol=0).fit, data) for n in (1, 1 + NUM_PASSES))
        theirs = (long.seconds - short.seconds) / (long.value.n_iter_ - 1)
        times = f"a pass {1e3 * np.mean(ours):.0f} ms, a KMeans iteration in {kind.__name__} {1e3 * theirs:.0f} ms"
        print(f"  {times}: ratio {np.mean(ours) / theirs:.2f}")


def compare_fits(x: np.ndarray, label: str, num_seeds: int, **options: int) -> None:
    ours = timed(DPMeans(rough_count=COUNT, random_state=0, **options).fit, x)
    theirs = [timed(KMeans(ours.value.n_clusters_, random_state=seed).fit, x) for seed in range(num_seeds)]
    ratios = ", ".join(f"{ours.value.inertia_ / run.value.inertia_:.4f}" for run in theirs)
    times = f"{ours.seconds:.1f} s, KMeans {np.mean([run.seconds for run in theirs]):.1f} s"
    print(f"  {label}: {ours.value.n_clusters_} clusters in {times}; squared error over KMeans's, by seed: {ratios}")


def follow_chain(sampler, state, truth: np.ndarray, rng: np.random.Generator) -> list[float]:
    agreements = []
    for step in range(CHECKED_STEPS[-1] + 1):
        if step in CHECKED_STEPS:
            agreements.append(adjusted_rand_score(truth, np.asarray(getattr(state, "partition", state).labels)))
        state = sampler.step(rng.integers(2**32, size=2, dtype=np.uint32), state)
    return agreements


def compare_starts(label: str, x: np.ndarray, truth: np.ndarray, num_chains: int = 3) -> None:
    """DP-means is told the true count, which favours it."""
    problem = npb.DPMixture()._bind(x).prepare(npb.Gibbs())
    sampler, truth = problem.gibbs(npb.Gibbs(), Schedule(1, 250, 1, 1)), truth[problem._order]

    def from_dp_means(key: np.ndarray):
        found = DPMeans(rough_count=len(set(truth)), n_init=3, random_state=int(key[0])).fit(problem._x)
        labels, position = np.unique(found.labels_, return_inverse=True)[1].astype(np.int32), np.zeros(1, np.float32)
        is_blocked = sampler.algorithm.startswith("Blocked")
        return sampler.state_at(labels, position) if is_blocked else sampler.state_at(key, labels, position)

    print(f"  {label}, {sampler.algorithm.split()[0].lower()}")
    for name, start in (("its own start", sampler.init), ("from DP-means", from_dp_means)):
        rng = np.random.default_rng(0)
        keys = rng.integers(2**32, size=(num_chains, 2), dtype=np.uint32)
        found = np.mean([follow_chain(sampler, start(key), truth, rng) for key in keys], 0)
        print(f"    {name}: {', '.join(f'{value:.3f}' for value in found)}")


def main() -> None:
    describe_machine()
    even = np.full(COUNT, 1 / COUNT)
    print(f"1,000,000 × {WIDTH}, {COUNT} clouds")
    time_passes(x := clouds(10**6, 2.0, even)[0])
    compare_fits(x, "spacing 2", 2)
    compare_fits(x, "spacing 2, batches of 2,048", 1, batch_size=2048, max_iter=100, n_init=3)
    compare_fits(clouds(10**6, 5.0, even)[0], "spacing 5", 2)
    compare_fits(clouds(10**6, 1.0, even)[0], "spacing 1", 1)
    print(f"10,000,000 × {WIDTH}")
    time_passes(x := clouds(10**7, 2.0, even)[0])
    compare_fits(x, "spacing 2, one start", 1, n_init=1)
    del x

    print(f"Adjusted Rand index against the truth after {CHECKED_STEPS} steps, averaged over chains")
    birds, uneven = npb.datasets.penguins().dropna(subset="body_mass_g"), 1 / np.arange(1, 21)
    compare_starts("penguins", birds.filter(regex="_mm|_g").to_numpy(), birds["species"].to_numpy())
    for num_rows in (2_000, 10_000):
        compare_starts(f"{num_rows:,} × 4, 20 uneven clouds", *clouds(num_rows, 6.0, uneven / uneven.sum(), 4))


if __name__ == "__main__":
    main()
