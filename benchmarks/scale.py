"""Scale.

`DPMixture()` with its defaults, on simulated clusters of differing size and shape, in a fresh process. Peak memory
includes the libraries and the data. The peer is scikit-learn's `BayesianGaussianMixture` with twice the true count of
components.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

import npbayes as npb
from benchmarks.figures import LINEAR, Figure, at_least, at_most, judged
from benchmarks.harness import Inputs, apart, gigabytes, peer, timed, timed_fit
from npbayes.inference.options import Schedule
from npbayes.inference.variational import optimize

HELD_OUT = 20_000
MILLION = (1_000_000, 10, 20)


def simulated(num_rows: int, num_columns: int, num_clusters: int) -> tuple[np.ndarray, np.ndarray]:
    """Return labels and rows, of which the first are to be held out. Clusters differ in size, shape and direction."""
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 3 if num_columns <= 10 else 2, (num_clusters, num_columns))
    turns = np.linalg.qr(rng.normal(size=(num_clusters, num_columns, num_columns)))[0]
    shapes, weights = turns * rng.uniform(0.5, 1.5, centres[:, None].shape), rng.dirichlet(np.full(num_clusters, 5.0))
    labels = rng.choice(num_clusters, HELD_OUT + num_rows, p=weights)
    x = rng.standard_normal((len(labels), num_columns))
    for k in range(num_clusters):
        x[labels == k] = x[labels == k] @ shapes[k].T + centres[k]
    return labels, x


class Outcome(NamedTuple):
    seconds: float
    held_out: float
    information: float
    remark: str
    gigabytes: float = np.nan
    again: float = np.nan
    count: int = 0


def ours(shape: tuple[int, int, int]) -> Outcome:
    truth, x = simulated(*shape)
    fit, seconds, _ = timed_fit(npb.DPMixture(), x[HELD_OUT:])
    labels, score, peak = timed(fit.labels), fit.log_density(x[:HELD_OUT]).mean(), gigabytes()
    information = peer("sklearn.metrics").normalized_mutual_info_score(truth[HELD_OUT:], labels.value)
    again = timed_fit(npb.DPMixture(), x[HELD_OUT:]).seconds
    remark = f"{seconds:.1f} s with compiling, {again:.1f} s without; `labels()` {labels.seconds:.0f} s"
    return Outcome(seconds, score, information, remark, peak, again, labels.value.nunique())


def theirs(shape: tuple[int, int, int], num_rows: int, most_seconds: float, stride: int) -> Outcome:
    truth, x = (values[: HELD_OUT + num_rows] for values in simulated(*shape))
    model = peer("sklearn.mixture").BayesianGaussianMixture(n_components=2 * shape[2], max_iter=stride)
    model.set_params(warm_start=True, random_state=0)
    seconds, iterations = 0.0, 0
    while seconds < most_seconds and not getattr(model, "converged_", False):
        seconds += timed(model.fit, x[HELD_OUT:]).seconds
        iterations += model.n_iter_
    information = peer("sklearn.metrics").normalized_mutual_info_score(truth[HELD_OUT:], model.predict(x[HELD_OUT:]))
    remark = f"{'Converged' if model.converged_ else 'Not converged'} after {seconds:.0f} s and {iterations} iterations"
    return Outcome(seconds, model.score(x[:HELD_OUT]), information, remark)


def half_million(_: Inputs) -> Iterator[Figure]:
    """A whole first fit of 500,000 × 10 in 20 clusters, compiling included. The peer has 20,000 of the rows, and stops
    at its default of 100 iterations."""
    shape = 500_000, *MILLION[1:]
    found, rival = apart(ours, shape), theirs(shape, 20_000, 1e-9, 100)
    rates = shape[0] / found.seconds, 20_000 / rival.seconds
    yield Figure("Rows a second", *(f"{rate:,.0f}" for rate in rates), at_least(rates[0] / rates[1], 30))
    yield Figure("Held-out log density", f"{found.held_out:.4f}", f"{rival.held_out:.4f}")


def wide(_: Inputs) -> Iterator[Figure]:
    """100,000 × 64, in 50 clusters. The peer is stopped at ten times our time, so the ratio is a lower bound."""
    shape, target = (100_000, 64, 50), 10
    found = apart(ours, shape)
    rival = theirs(shape, shape[0], target * found.seconds, 5)
    yield Figure("Time", found.remark, rival.remark, at_least(rival.seconds / found.seconds, target))
    for name, own, other in (
        ("Held-out log density", found.held_out, rival.held_out),
        ("NMI", found.information, rival.information),
    ):
        yield Figure(name, f"{own:.4f}", f"{other:.4f}", judged("", "no lower", own >= other))
    yield Figure("Clusters", str(found.count), "", judged("", str(shape[2]), found.count == shape[2]))
    yield Figure("Peak memory", f"{found.gigabytes:.2f} GB")


def ten_million(_: Inputs) -> Iterator[Figure]:
    """10,000,000 × 10 in 20 clusters, beside our own fit of a million rows. The ratio is without compiling."""
    one, ten = apart(ours, MILLION), apart(ours, (10_000_000, *MILLION[1:]))
    yield Figure("Time", ten.remark, one.remark, at_most(ten.again / one.again, LINEAR, "× {:.1f}"))
    shown = (f"{own.count}, {own.information:.4f}" for own in (ten, one))
    yield Figure("Clusters and NMI", *shown, judged("", str(MILLION[2]), ten.count == one.count == MILLION[2]))
    shown = (f"{own.gigabytes:.2f} GB" for own in (ten, one))
    yield Figure("Peak memory", *shown, at_most(one.gigabytes, 1.5, "{:.2f} GB for a million"))


def passes(_: Inputs) -> Iterator[Figure]:
    """One step over the million rows."""
    x, keys = simulated(1_000_000, 10, 20)[1][HELD_OUT:], np.arange(44, dtype=np.uint32).reshape(-1, 2)
    problem = npb.DPMixture().declare(x).under(npb.Gibbs())
    square, product = jax.numpy.ones((3000, 3000)), jax.jit(lambda a: a @ a)
    rate = 2 * 3000**3 / min(timed(lambda: product(square).block_until_ready()).seconds for _ in range(4))
    with jax.enable_x64(True):
        sampler = problem.markov_kernel(Schedule(1, 0, 1, 1))
        search, state, sweeps = problem.declaration.svi(problem, npb.SVI()), sampler.init(keys[0]), []
        point = optimize(search, keys[0]).state
        step = np.median([timed(search.one_pass, point).seconds for _ in range(7)])
        for key in keys:
            sweeps.append(timed(sampler.step, key, state))
            state = sweeps[-1].value
    sweep = np.mean([run.seconds for run in sweeps[8:]])
    useful = 2 * 2 * len(x) * len(point.statistics.count) * 66  # two products with 66 monomials
    shown = f"{1e3 * sweep:.0f} ms", f"{1e3 * step:.0f} ms"
    yield Figure("A Gibbs sweep with its split-merge move, beside our SVI pass", *shown, at_most(sweep / step, 2))
    shown = (
        f"{useful / step / 1e9:.0f} GFLOP/s",
        f"{rate / 1e9:.0f} GFLOP/s",
        at_least(100 * useful / step / rate, 40, "{:.0f}%"),
    )
    yield Figure("The pass's two products, beside one large product", *shown)


PARTS = [half_million, wide, ten_million, passes]
