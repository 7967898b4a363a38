"""Your own models.

They are in `benchmarks/user_models.py`. `posteriordb.json` has the data and the reference moments of three posteriors
from the Stan developers' posteriordb. `avandia.csv` has 48 trials of rosiglitazone, as in NIMBLE's training material.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import algorithm_8, galaxies, user_models
from benchmarks.figures import LINEAR, Figure, at_most, judged, verdict
from benchmarks.harness import Inputs, in_a_fresh_process, r_peer, timed_fit

NUM_REFERENCE_DRAWS = 10_000
POSTERIORS = {
    "low_dim_gauss_mix": (user_models.two_normals, ["y"], ["gibbs", "nuts"]),
    "hmm_example": (user_models.two_states, ["y"], ["gibbs", "nuts"]),
    "gp_regr": (user_models.smooth_curve, ["x", "y"], ["gibbs", "nuts"]),
}
TRIALS = """
import json, time, numpy, npbayes as npb
from benchmarks import user_models

def run():
    fit = npb.fit(user_models.{model}, *numpy.loadtxt({path!r}, int).T, num_samples={length}, progress_bar=False)
    return time.time(), [fit.draws(name).values.tolist() for name in ("effect", "baseline_num_clusters")]

(first, draws), (second, _) = run(), run()
print(json.dumps([first, second - first, *draws]))
"""


def posteriordb(inputs: Inputs) -> Iterator[Figure]:
    """Default fits. The worst mean's distance from the reference is in Monte Carlo errors, ours and the reference's
    together. The worst standard deviation is as a ratio to the reference's."""
    for name, posterior in json.loads(inputs.path("posteriordb.json").read_text()).items():
        (model, columns, methods), reference = POSTERIORS[name], posterior["reference"]
        for method in methods:
            run = timed_fit(model, *(np.array(posterior["data"][key], float) for key in columns), method=method)
            rows = [key.replace("[1]", "[0]").replace("[2]", "[1]") for key in reference]
            found, (means, sds) = (
                run.value.summary().loc[rows],
                np.array([[*own.values()] for own in reference.values()]).T,
            )
            errors = np.abs(found["mean"] - means) / (sds * np.sqrt(1 / found["ess_bulk"] + 1 / NUM_REFERENCE_DRAWS))
            ratio = max(found["sd"] / sds, key=lambda each: abs(each - 1))
            result = judged(
                f"{errors.max():.1f} errors, × {ratio:.2f}", "3 and a tenth", errors.max() < 3 and abs(ratio - 1) < 0.1
            )
            yield Figure(f"{name}, {method}", f"{run.seconds:.0f} s, {verdict(run.value)}", "", result)


def _arms(inputs: Inputs) -> np.ndarray:
    table = inputs.table("avandia.csv")
    return np.c_[
        np.tile(np.arange(len(table)), 2),
        np.repeat([1, 0], len(table)),
        np.r_[table["treated"], table["control"]],
        np.r_[table["treated_events"], table["control_events"]],
    ]


def _compared(*draws: np.ndarray) -> tuple[list[str], str]:
    """Return two means with their Monte Carlo errors, and the verdict on their distance."""
    means, errors = np.transpose([(np.mean(each), np.std(each) / galaxies.ess(each) ** 0.5) for each in draws])
    shown = [f"{mean:.3f} ± {error:.3f}" for mean, error in zip(means, errors, strict=True)]
    return shown, at_most(abs(means[0] - means[1]) / np.hypot(*errors), 3, "{:.1f} errors")


def trials(inputs: Inputs) -> Iterator[Figure]:
    """The trials' baselines as draws from a DP ("points"), and from a DP mixture of normals with a learned
    concentration. Times run from the start of a process. We take 250 draws in each of four chains on both cores. NIMBLE
    takes its default samplers on one, and is charged for 1,000 iterations of burn-in and just enough more for 400
    effective draws of both the effect and the count. Our time without compiling is that of a second fit."""
    nimble, arms, iterations = r_peer("nimble"), _arms(inputs), 21_000
    for model in ("points", "mixture"):
        with tempfile.TemporaryDirectory() as folder:
            np.savetxt(path := str(Path(folder, "arms.txt")), arms, "%d")
            first, again, *ours = in_a_fresh_process(TRIALS.format(model=model, path=path, length=250))
        ready, numbers = nimble([model, 1, iterations], arms)
        theirs, sampling = numbers[1:].reshape(2, -1), numbers[0]
        for name, own, other in zip(("effect", "count"), ours, theirs, strict=True):
            shown, result = _compared(own, other)
            yield Figure(f"{model}: mean {name}", *shown, result if name == "effect" else "")
        reached, needed = min(map(galaxies.ess, ours)), 400 / min(map(galaxies.ess, theirs))
        sampling *= (1000 + needed * theirs.shape[1]) / iterations
        ratio = first / (ready + sampling)
        result = judged(f"× {ratio:.2f}", "≤ 0.5", ratio <= 0.5 and reached >= 400)
        yield Figure("400 effective draws", f"{first:.1f} s for {reached:,.0f}", f"{ready + sampling:.1f} s", result)
        yield Figure("Without compiling", f"{again:.1f} s", f"{sampling:.1f} s", f"× {again / sampling:.2f}")


def count_of_trials(inputs: Inputs) -> Iterator[Figure]:
    """NIMBLE's count for points is not ours. The peer here is 100,000 sweeps of Neal's algorithm 8."""
    arms = _arms(inputs)
    ours = timed_fit(user_models.points, *arms.T, num_samples=2500).value.draws("baseline_num_clusters").values
    studies = arms[:, 2:].T.reshape(4, -1).T.astype(float)
    shown, result = _compared(ours, algorithm_8.counts(np.random.default_rng(0), studies, 101_000)[1000:])
    yield Figure("Mean count", *shown, result)


def beside_the_zoo(_: Inputs) -> Iterator[Figure]:
    """The galaxies with the same prior, by default fits after a first that compiles. The peer is our `DPMixture`."""
    rates, means = [], []
    for model, count in ((user_models.normals, "cluster_num_clusters"), (galaxies.MODEL, "num_clusters")):
        runs = [timed_fit(model, galaxies.Y, seed=seed) for seed in (0, *galaxies.SEEDS)][1:]
        counts = [run.value.posterior[count].values for run in runs]
        rates.append(np.median([galaxies.ess(own) / run.seconds for own, run in zip(counts, runs, strict=True)]))
        means.append(f"{np.mean(counts):.2f}")
    yield Figure("Mean count", *means)
    yield Figure(
        "Effective draws a second",
        *(f"{rate:,.0f}" for rate in rates),
        at_most(rates[1] / rates[0], 10, "× {:.1f} fewer"),
    )


def rows(_: Inputs) -> Iterator[Figure]:
    """A mixture of three normals, by two chains of 100 + 100 steps, after a first fit that compiles."""
    seconds = []
    for size in (5_000, 50_000):
        y = np.random.default_rng(0).normal(np.array([12, 20, 26])[np.arange(size) % 3])
        first, run = (timed_fit(user_models.normals, y, num_chains=2, num_warmup=100, num_samples=100) for _ in "12")
        seconds.append(run.seconds)
        sizes = run.value.clusters()["size"]
        yield Figure(
            f"{size:,} rows",
            f"{run.seconds:.1f} s, or {first.seconds:.1f} with compiling; {sum(sizes > size / 100)} large clusters",
        )
    yield Figure("Ten times the rows", "", "", at_most(seconds[1] / seconds[0], LINEAR, "× {:.1f}"))


PARTS = [posteriordb, trials, count_of_trials, beside_the_zoo, rows]
