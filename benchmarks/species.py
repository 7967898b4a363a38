"""Species.

`moby_word_counts.csv` (column `count`) is `moby` of the R package poweRlaw. `est_naegleria.csv` (`library`,
`frequency`, `n_genes`) is from Susko and Roger (2004).
"""

from collections.abc import Iterator

import jax
import numpy as np
from numpyro.infer.util import log_density
from scipy.optimize import minimize
from scipy.special import expit

import npbayes as npb
from benchmarks.figures import Figure, judged, verdict
from benchmarks.harness import Inputs, timed_fit

PAIR = "{:.3f}, {:.1f}"
REFERENCE = {"moby": (0.510, 421.8), "aerobic": (0.669, 46.2), "anaerobic": (0.656, 155.4)}


def maximum_likelihood(counts: np.ndarray) -> tuple[float, float]:
    def loss(point: np.ndarray) -> float:
        model = npb.PitmanYorSpecies(discount=expit(point[0]), concentration=np.exp(point[1]))
        return -float(log_density(model, (counts,), {}, {})[0])

    with jax.enable_x64(True):
        best = minimize(loss, [0.1, 3.0], method="Nelder-Mead", options={"xatol": 1e-6, "fatol": 1e-8}).x
    return expit(best[0]), np.exp(best[1])


def estimates(inputs: Inputs) -> Iterator[Figure]:
    """The Pitman-Yor discount and concentration. The peer is the reference value."""
    sets = {"moby": inputs.table("moby_word_counts.csv")["count"].to_numpy()}
    for name, rows in inputs.table("est_naegleria.csv").groupby("library"):
        sets[name] = np.repeat(rows["frequency"].to_numpy(), rows["n_genes"])
    for name, counts in sets.items():
        ours, theirs = (PAIR.format(*values) for values in (maximum_likelihood(counts), REFERENCE[name]))
        yield Figure(f"{name}: maximum likelihood", ours, theirs, judged("", "equal", ours == theirs))
        for label, scaled in (("Posterior means", counts), ("With ten times the kinds", np.tile(counts, 10))):
            timed_fit(npb.PitmanYorSpecies(), scaled, num_samples=10)
            fit, seconds, _ = timed_fit(npb.PitmanYorSpecies(), scaled)
            means = fit.summary()["mean"][["discount", "concentration"]]
            yield Figure(label, f"{PAIR.format(*means)} in {seconds:.1f} s, {verdict(fit)}")


PARTS = [estimates]
