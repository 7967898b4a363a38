"""Features and factors, against a known truth."""

import runpy
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import npbayes as npb
from benchmarks.figures import LINEAR, Figure, at_least, at_most, judged
from benchmarks.harness import Inputs, timed_fit

SEEDS = range(10)
make = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "tests/matrices.py")))


def tally(label: str, fits: list, successes: list[bool]) -> Figure:
    num_ok = sum(fit.diagnose().ok for fit in fits)
    return Figure(label, f"{num_ok} reports ok", "", at_least(sum(successes), 9, "found in {}"))


def patterns(_: Inputs) -> Iterator[Figure]:
    """`IBPFeatures` with its defaults on noisy images, for ten seeds."""
    for num_rows, patterns_of in {100: lambda seed: make.corner_patterns(), 1000: make.overlapping_patterns}.items():
        fits = [timed_fit(npb.IBPFeatures(), make.images(s, patterns_of(s), num_rows)[0], seed=s).value for s in SEEDS]
        found = [make.finds(fit, patterns_of(seed)) for seed, fit in zip(SEEDS, fits, strict=True)]
        yield tally(f"{len(patterns_of(0))} patterns in {num_rows:,} images", fits, found)


def ranks(_: Inputs) -> Iterator[Figure]:
    """The rank of 100 rows, for ten seeds, by one chain, which is too few draws for an ok report."""
    for model in (npb.ShrinkageSVD(), npb.InfiniteFactorAnalysis()):
        for width, rank in [(20, 5), (50, 10), (100, 15), (50, 0)]:
            fits = [timed_fit(model, make.low_rank(s, 100, width, rank)[0], seed=s, num_chains=1).value for s in SEEDS]
            yield tally(
                f"`{type(model).__name__}`, rank {rank} in {width} columns", fits, [f._rank == rank for f in fits]
            )


def coverage(_: Inputs) -> Iterator[Figure]:
    """The share of hidden cells within their 90% intervals."""
    low_rank, patterns = make.low_rank(0, 400, 50, 10)[0], make.overlapping_patterns(0)
    for name, model, x in [
        ("`IBPFeatures`", npb.IBPFeatures(), make.images(0, patterns, 600)[0]),
        ("`IBPFactorAnalysis`", npb.IBPFactorAnalysis(), make.images(0, patterns, 600, share=0.3, weighted=True)[0]),
        ("`ShrinkageSVD`", npb.ShrinkageSVD(), low_rank),
        ("`InfiniteFactorAnalysis`", npb.InfiniteFactorAnalysis(), low_rank),
        ("The same with cumulative shrinkage", npb.InfiniteFactorAnalysis(shrinkage="cumulative"), low_rank),
    ]:
        (given, gaps), shares = make.hidden(x), []
        for method in ("gibbs", "svi"):
            _, lower, upper = timed_fit(model, given, method=method).value.impute(0.9)
            shares.append(((lower <= x) & (x <= upper)).to_numpy()[gaps].mean())
        result = judged("", "87% to 93%", all(0.87 <= share <= 0.93 for share in shares))
        yield Figure(name, "Gibbs {:.1%}, SVI {:.1%}".format(*shares), "", result)


def rows(_: Inputs) -> Iterator[Figure]:
    """`IBPFeatures` from 10,000 to 100,000 rows. A sweep's time is the difference of a longer and a shorter chain."""
    patterns, costs = make.overlapping_patterns(0), []
    for num_rows in (10_000, 100_000):
        x, options = make.images(0, patterns, num_rows)[0], {"method": "gibbs", "num_chains": 1, "num_samples": 1}
        _, short, long = (timed_fit(npb.IBPFeatures(), x, num_warmup=n, **options).seconds for n in (0, 0, 100))
        _, again = (timed_fit(npb.IBPFeatures(), x, method="svi").seconds for _ in range(2))
        costs.append((10 * (long - short), again))
    for name, unit, small, large in zip(("A Gibbs sweep", "SVI"), ("ms", "s"), *costs, strict=True):
        yield Figure(name, f"{small:.1f} to {large:.1f} {unit}", "", at_most(large / small, LINEAR, "× {:.1f}"))


PARTS = [patterns, ranks, coverage, rows]
