"""The README's workloads under this checkout and another, side by side, through public names alone.

``python -m benchmarks.headlines DATA OTHER [WORKLOAD ...]`` takes the folders of the data and of the other checkout.
Each workload gets a fresh process under each, for a first fit and then the quicker of two more.
"""

import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import npbayes as npb


def short(num_warmup: int, num_samples: int, **options: object) -> dict[str, object]:
    return {"num_chains": 2, "num_warmup": num_warmup, "num_samples": num_samples} | options


def numbers(path: Path) -> pd.DataFrame:
    return pd.read_csv(path).select_dtypes("float")


def million() -> np.ndarray:
    rng = np.random.default_rng(0)
    labels = rng.choice(20, 10**6, p=rng.dirichlet(np.full(20, 5.0)))
    return rng.normal(0, 3, (20, 10))[labels] + rng.uniform(0.5, 1.5, (20, 10))[labels] * rng.normal(size=(10**6, 10))


def gvhd(data: Path) -> pd.DataFrame:
    return pd.read_csv(data / "gvhd.csv.gz").select_dtypes("number")[:7000]


WORKLOADS = {
    "galaxies": lambda data: (npb.DPMixture(), npb.datasets.galaxies(), {}),
    "penguins": lambda data: (npb.DPMixture(), npb.datasets.penguins().filter(regex="_mm|_g").dropna(), {}),
    "gvhd, Gibbs": lambda data: (npb.DPMixture(), gvhd(data), short(100, 200)),
    "gvhd, SVI": lambda data: (npb.DPMixture(), gvhd(data), {"method": "svi"}),
    "a million rows": lambda data: (npb.DPMixture(), million(), {}),
    "a sequence": lambda data: (npb.HDPHMM(), numbers(data / "well_log.csv"), short(50, 100)),
    "topics": lambda data: (npb.HDPLDA(), data / "ap.ldac.gz", short(20, 5)),
    "factors": lambda data: (npb.InfiniteFactorAnalysis(), numbers(data / "golub.csv.gz"), short(50, 100)),
}


def seconds(name: str, data: Path) -> tuple[float, float]:
    (model, table, options), times = WORKLOADS[name](data), []
    for _ in range(3):
        began = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            npb.fit(model, table, progress_bar=False, **options)
        times.append(time.perf_counter() - began)
    return times[0], min(times[1:])


def under(checkout: Path, name: str, data: str) -> np.ndarray:
    command, environment = (
        [sys.executable, "-P", __file__, data, name],
        os.environ | {"PYTHONPATH": str(checkout / "src")},
    )
    return np.array(subprocess.check_output(command, env=environment).split(), float)


if __name__ == "__main__":
    folder, other, *chosen = sys.argv[1:]
    if other in WORKLOADS:
        print(*seconds(other, Path(folder)))
    else:
        for workload in chosen or WORKLOADS:
            here, there = (under(checkout, workload, folder) for checkout in (Path(__file__).parents[1], Path(other)))
            pairs = zip(("first", "later"), here, there, strict=True)
            print(
                workload,
                *(f"{fit} {a:.1f} s against {b:.1f} (× {a / b:.2f})" for fit, a, b in pairs),
                sep="; ",
                flush=True,
            )
