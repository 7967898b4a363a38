"""Twenty default fits, through public names alone, so that any checkout can run them.

``python panel.py DATA NAME SEED`` makes one, and prints its outcome as JSON.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import npbayes as npb

Read = Callable[[str], pd.DataFrame]


def measurements(read: Read) -> pd.DataFrame:
    return read("penguins").filter(regex="_mm|_g").dropna()


def with_holes(table: pd.DataFrame) -> pd.DataFrame:
    return table.where(np.random.default_rng(0).random(table.shape) >= 0.2)


def images() -> np.ndarray:
    """Each corner of a 6 × 6 image has a pattern of five pixels, or is blank."""
    rng, corners = np.random.default_rng(0), np.eye(4).reshape(4, 2, 2)
    patterns = np.array([np.kron(corner, rng.permutation(9).reshape(3, 3) < 5).ravel() for corner in corners])
    return rng.normal((rng.random((1000, 4)) < 0.5) @ patterns, 0.5)


def crash(read: Read) -> tuple[pd.DataFrame, pd.Series]:
    return (table := read("mcycle"))[["times"]], table["accel"]


CASES: dict[str, Callable[[Read], tuple]] = {
    "galaxies": lambda read: (npb.DPMixture(), read("galaxies").velocity),
    "enzyme": lambda read: (npb.PitmanYorMixture(), read("enzyme")),
    "faithful": lambda read: (npb.MixtureOfFiniteMixtures(), read("faithful")),
    "penguins-3": lambda read: (npb.DPMixture(), measurements(read).drop(columns="body_mass_g")),
    "penguins-whole": lambda read: (npb.DPMixture(), read("penguins")),
    "penguins-gaps": lambda read: (npb.DPMixture(), with_holes(measurements(read))),
    "gvhd": lambda read: (npb.DPMixture(), read("gvhd").set_index("sample").loc["control"].reset_index(drop=True)),
    "exams": lambda read: (npb.HDPMixture(), read("exam_schools")[["normexam", "standLRT", "school"]], "school"),
    "mcycle": lambda read: (npb.DPRegression(), *crash(read)),
    "bfi-factors": lambda read: (npb.InfiniteFactorAnalysis(), read("bfi").loc[:, "A1":"O5"]),
    "golub-svd": lambda read: (npb.ShrinkageSVD(), read("golub").iloc[:, 1:501]),
    "images": lambda read: (npb.IBPFeatures(), images()),
    "bfi-sparse": lambda read: (npb.IBPFactorAnalysis(), read("bfi").loc[:499, "A1":"O5"]),
    "nile": lambda read: (npb.HDPHMM(), read("nile").flow),
    "geyser": lambda read: (npb.HDPHMM(), read("geyser").waiting),
    "earthquakes": lambda read: (npb.HDPHMM(npb.Poisson()), read("earthquakes")["count"]),
    "speeches": lambda read: (npb.HDPLDA(), read("sotu_paragraphs").text),
    "moby": lambda read: (npb.PitmanYorSpecies(), read("moby_word_counts")["count"]),
    "enzyme-tree": lambda read: (npb.PolyaTree(), read("enzyme").activity),
    "mcycle-curve": lambda read: (npb.GPRegression(), *crash(read)),
}
SLOW_TO_MIX = "penguins-gaps", "exams", "geyser", "images", "bfi-factors"


class Outcome(NamedTuple):
    """`ended` is by the wall clock. `r_hat` and `ess` are ArviZ's worst, but for topics, which have their own rule.

    `least_ess` takes in the posterior's vectors too, and the log-likelihood of every draw.
    """

    ended: float
    cpu_seconds: float = np.nan
    is_ok: bool = False
    r_hat: float = np.nan
    ess: float = np.nan
    least_ess: float = np.nan

    @property
    def is_sound(self) -> bool:
        return self.is_ok and not (self.r_hat >= 1.01 or self.ess <= 400)


def outcome(folder: Path, name: str, seed: int) -> Outcome:
    arguments = CASES[name](lambda stem: pd.read_csv(next(folder.glob(f"{stem}.csv*"))))
    fit = npb.fit(*arguments, seed=seed, progress_bar=False)
    found = Outcome(time.time(), time.process_time(), bool(fit.diagnose().ok))
    if name == "speeches":
        return found
    import arviz as az

    posterior = [draws.values for draws in fit.idata["posterior"].data_vars.values()]
    stored = fit.idata["log_likelihood"].data_vars.values() if hasattr(fit.idata, "log_likelihood") else ()
    summed = [terms.astype(float).sum(terms.dims[2:]).values for terms in stored]
    traces = varying([draws for draws in posterior if draws.ndim == 2] + summed)
    r_hat, ess = np.nan_to_num([az.rhat(trace) for trace in traces], nan=np.inf).max(), min(map(az.ess, traces))
    found = found._replace(r_hat=float(r_hat), ess=float(ess))
    if name not in SLOW_TO_MIX:
        return found
    # A matrix model stores pointwise terms for a few hundred draws, which would cap their ESS.
    traces = varying([*posterior, fit.idata["sample_stats"]["total_log_likelihood"].values])
    return found._replace(least_ess=float(min(map(az.ess, traces))))


def varying(arrays: list[np.ndarray]) -> list[np.ndarray]:
    traces = (trace for array in arrays for trace in np.moveaxis(array.reshape(*array.shape[:2], -1), 2, 0))
    return [trace.astype(float) for trace in traces if trace.min() < trace.max()]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(outcome(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))))
