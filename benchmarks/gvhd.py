"""How soon Gibbs reaches BNPmix's held-out density, and SVI scikit-learn's, on flow cytometry data.

Run with ``python benchmarks/gvhd.py FOLDER``. The folder holds gvhd.csv.gz: GvHD.pos and GvHD.control of the R package
mclust (Brinkman and others 2007), stacked, with a first column `sample` of "positive" or "control". Every fifth
positive row is held out. Each library uses its default prior, and scoring is not timed.
"""

import argparse
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from harness import describe_machine, has_r_package, run_r, timed, timed_fit

import npbayes as npb


def gibbs_until(target: float, train: np.ndarray, test: np.ndarray, seed: int) -> tuple[float, float, int]:
    """Double one chain's length until it scores the target. As in the peer's run, the first half is discarded."""
    for half in 10 * 2 ** np.arange(7):
        options = {"method": "gibbs", "num_chains": 1, "num_warmup": half, "num_samples": half, "seed": seed}
        first = timed_fit(npb.DPMixture(), train, **options)
        if (score := first.value.log_density(test).mean()) >= target:
            return timed_fit(npb.DPMixture(), train, **options).seconds, score, 2 * half
    return np.inf, score, 2 * half


def compare_gibbs(train: np.ndarray, test: np.ndarray, seeds: range) -> None:
    cold = timed_fit(npb.DPMixture(), train, method="gibbs", num_chains=1, num_warmup=10, num_samples=10)
    print(f"  Gibbs, a first 20 sweeps with compiling: {cold.seconds:.1f} s")
    for seed in seeds if has_r_package("BNPmix") else ():
        seconds, (target,) = run_r("bnpmix.R", ["held-out", "ICS", seed], train, test)
        ours, score, sweeps = gibbs_until(target, train, test, seed)
        print(
            f"  BNPmix {target:.3f} in {seconds:.1f} s; Gibbs {score:.3f} in {ours:.2f} s ({sweeps} sweeps): "
            f"ratio {seconds / ours:.1f}"
        )


def compare_svi(train: np.ndarray, test: np.ndarray, seeds: range) -> None:
    print(f"  SVI, a first fit with compiling: {timed_fit(npb.DPMixture(), train, method='svi').seconds:.1f} s")
    if not find_spec("sklearn"):
        print("scikit-learn is not installed, so it is skipped.")
        return
    from sklearn.mixture import BayesianGaussianMixture

    for seed in seeds:
        peer = timed(BayesianGaussianMixture(n_components=30, max_iter=5000, random_state=seed).fit, train)
        ours = timed_fit(npb.DPMixture(), train, method="svi", seed=seed)
        print(
            f"  scikit-learn {peer.value.score(test):.3f} in {peer.seconds:.1f} s; SVI "
            f"{ours.value.log_density(test).mean():.3f} in {ours.seconds:.1f} s: "
            f"ratio {peer.seconds / ours.seconds:.1f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--times", type=int, default=1, help="draw this many times the rows from a fit to the data")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    rows = pd.read_csv(options.folder / "gvhd.csv.gz").query("sample == 'positive'").drop(columns="sample")
    rows = rows.to_numpy(float)
    held_out = np.arange(len(rows)) % 5 == 0
    train, test = rows[~held_out], rows[held_out]
    if options.times > 1:
        source = timed_fit(npb.DPMixture(), rows, method="svi").value
        train, test = source.sample(options.times * len(train)).to_numpy(), source.sample(len(test), 1).to_numpy()
    describe_machine()
    print(f"{len(train):,} rows:")
    compare_gibbs(train, test, range(options.seeds))
    compare_svi(train, test, range(options.seeds))


if __name__ == "__main__":
    main()
