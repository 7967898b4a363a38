"""How often the feature and factor models find a known truth, how well their intervals cover, and how the IBP scales.

Run with ``python benchmarks/recovery.py [patterns] [ranks] [coverage] [rows]``. All but the last use the defaults,
but `ranks` runs one chain and not four.
"""

import argparse
import runpy
from pathlib import Path
from types import SimpleNamespace

from harness import describe_machine, timed_fit

import npbayes as npb

SEEDS = range(10)
make = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "tests/matrices.py")))


def report(label: str, runs: list, successes: list[bool]) -> None:
    num_ok = sum(run.value.diagnose().ok for run in runs)
    print(f"{label}: {sum(successes)} of {len(runs)}; {num_ok} reports ok", flush=True)


def patterns() -> None:
    for num_rows, patterns_of in {100: lambda seed: make.corner_patterns(), 1000: make.overlapping_patterns}.items():
        runs = [timed_fit(npb.IBPFeatures(), make.images(s, patterns_of(s), num_rows)[0], seed=s) for s in SEEDS]
        found = [make.finds(run.value, patterns_of(seed)) for seed, run in zip(SEEDS, runs, strict=True)]
        report(f"{len(patterns_of(0))} patterns in {num_rows} images", runs, found)


def ranks() -> None:
    for model in (npb.ShrinkageSVD(), npb.InfiniteFactorAnalysis()):
        for num_columns, rank in [(20, 5), (50, 10), (100, 15), (50, 0)]:
            runs = [timed_fit(model, make.low_rank(s, 100, num_columns, rank)[0], seed=s, num_chains=1) for s in SEEDS]
            report(
                f"{type(model).__name__}, rank {rank} in {num_columns} columns",
                runs,
                [r.value._rank == rank for r in runs],
            )


def coverage() -> None:
    low_rank, patterns = make.low_rank(0, 400, 50, 10)[0], make.overlapping_patterns(0)
    for model, x in [
        (npb.IBPFeatures(), make.images(0, patterns, 600)[0]),
        (npb.IBPFactorAnalysis(), make.images(0, patterns, 600, share=0.3, weighted=True)[0]),
        (npb.ShrinkageSVD(), low_rank),
        (npb.InfiniteFactorAnalysis(), low_rank),
        (npb.InfiniteFactorAnalysis(shrinkage="cumulative"), low_rank),
    ]:
        (given, gaps), cells = make.hidden(x), []
        for method in ("gibbs", "svi"):
            _, lower, upper = timed_fit(model, given, method=method).value.impute(0.9)
            cells.append(f"{method} {((lower <= x) & (x <= upper)).to_numpy()[gaps].mean():.1%}")
        print(
            f"{type(model).__name__} {getattr(model, 'shrinkage', '')}: {', '.join(cells)} of {gaps.sum()} cells",
            flush=True,
        )


def rows() -> None:
    """A sweep's time is the difference of a longer and a shorter chain, which leaves out the start."""
    patterns = make.overlapping_patterns(0)
    for num_rows in (10_000, 100_000):
        x, options = make.images(0, patterns, num_rows)[0], {"method": "gibbs", "num_chains": 1, "num_samples": 1}
        _, short, long = (timed_fit(npb.IBPFeatures(), x, num_warmup=n, **options) for n in (0, 0, 100))
        first, again = (timed_fit(npb.IBPFeatures(), x, method="svi") for _ in range(2))
        found = [make.finds(run.value, patterns) for run in (long, again)]
        print(
            f"{num_rows:,} rows: a sweep {10 * (long.seconds - short.seconds):.0f} ms; SVI {again.seconds:.1f} s after "
            f"{first.seconds - again.seconds:.0f} s of compiling; found: {found}"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (patterns, ranks, coverage, rows)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    describe_machine()
    for name in parser.parse_args().parts:
        parts[name]()
