"""The Pitman-Yor maximum-likelihood values for three sets of counts, beside the posterior.

Run with ``python benchmarks/species.py FOLDER``. The folder holds moby_word_counts.csv (column `count`; the data set
`moby` of the R package poweRlaw) and est_naegleria.csv (`library`, `frequency`, `n_genes`; Susko and Roger 2004).
"""

import argparse
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from harness import describe_machine, timed_fit
from numpyro.infer.util import log_density
from scipy.optimize import minimize
from scipy.special import expit

import npbayes as npb

REFERENCE = {"moby": (0.510, 421.8), "aerobic": (0.669, 46.2), "anaerobic": (0.656, 155.4)}


def maximum_likelihood(counts: np.ndarray) -> tuple[float, float]:
    def loss(point: np.ndarray) -> float:
        model = npb.PitmanYorSpecies(discount=expit(point[0]), concentration=np.exp(point[1]))
        return -float(log_density(model, (counts,), {}, {})[0])

    with jax.enable_x64(True):
        best = minimize(loss, [0.1, 3.0], method="Nelder-Mead", options={"xatol": 1e-6, "fatol": 1e-8}).x
    return expit(best[0]), np.exp(best[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    sets = {"moby": pd.read_csv(folder / "moby_word_counts.csv")["count"].to_numpy()}
    for name, rows in pd.read_csv(folder / "est_naegleria.csv").groupby("library"):
        sets[name] = np.repeat(rows["frequency"].to_numpy(), rows["n_genes"])
    describe_machine()
    print(f"A first fit, with compiling: {timed_fit(npb.PitmanYorSpecies(), sets['moby']).seconds:.1f} s")
    for name, counts in sets.items():
        discount, concentration = maximum_likelihood(counts)
        print(f"{name}: discount {discount:.3f}, concentration {concentration:.1f}; reference {REFERENCE[name]}")
        for label, scaled in (("the counts", counts), ("ten times the kinds", np.tile(counts, 10))):
            timed_fit(npb.PitmanYorSpecies(), scaled, num_samples=10)
            run = timed_fit(npb.PitmanYorSpecies(), scaled)
            means = run.value.summary()["mean"]
            found = f"{means['discount']:.3f}, {means['concentration']:.1f}, ok: {run.value.diagnose().ok}"
            print(f"  posterior means for {label}: {found}, in {run.seconds:.1f} s")


if __name__ == "__main__":
    main()
