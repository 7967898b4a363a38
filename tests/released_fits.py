"""A small fit of every result class, and the questions that each must answer alike in every release.

To add a format, run this file with that release: ``python tests/released_fits.py tests/released/format-N``.
The files of a released format are never made again.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import xarray as xr
from zoo import CASES, CLASSES, GROUPS, KINDS, PAIR, TABLE, WORDS, X, Y, locations

import npbayes as npb


def student():
    return dist.StudentT(4.0, numpyro.sample("loc", dist.Normal(0, 5)), numpyro.sample("scale", dist.LogNormal()))


def _with_gaps(table):
    return table.mask(np.arange(table.size).reshape(table.shape) % 13 == 5)


MIXED = _with_gaps(PAIR).assign(kind=CLASSES.astype("category"), flag=np.arange(len(PAIR)) % 3 == 0)
DATED = _with_gaps(Y.to_frame()).set_axis(pd.date_range("2020-01-01", periods=len(Y), tz="Europe/Paris"))
GRID = np.array([-1.0, 1.0, 4.0, 7.0])

# name: model, data, options
FITS = {
    "generic": (locations, (Y.to_numpy(),), {}),
    "coded": (npb.DPMixture(component=student, truncation=5), (Y,), {}),
    "mixture": (npb.DPMixture(), (MIXED,), {}),
    "mixture-svi": (npb.PitmanYorMixture(), (PAIR,), {"method": "svi"}),
    "partial": (npb.DPMixture(truncation=8), (lambda: iter([PAIR[:20], PAIR[20:]]),), {}),
    "grouped": (npb.HDPMixture(), (PAIR, GROUPS), {}),
    "regression": (npb.DPRegression(), (X, Y), {}),
    "topics": (npb.HDPLDA(), (WORDS,), {}),
    "features": (npb.IBPFeatures(), (_with_gaps(TABLE),), {}),
    "svd": (npb.ShrinkageSVD(), (_with_gaps(TABLE),), {}),
    "factors": (npb.InfiniteFactorAnalysis(), (_with_gaps(TABLE),), {}),
    "hmm": (npb.HDPHMM(), (DATED,), {}),
    "polya": (npb.PolyaTree(), (Y,), {}),
    "species": (npb.PitmanYorSpecies(), (KINDS,), {}),
    "gp-regression": (CASES["GPRegression"].model, (X, Y), {}),
    "gp-classification": (CASES["GPClassification"].model, (X, CLASSES), {}),
}
OWN_CODE = {"generic", "coded"}

_PARTITION = {"labels": (), "assignments": (), "similarity": (), "uncertainty": (), "clusters": ()}
_MIXTURE = _PARTITION | {"covariances": (), "log_density": (PAIR,), "predict": (PAIR,), "predict_proba": (PAIR,)}
_MATRIX = {"impute": (), "reconstruct": (), "log_density": (TABLE[:4],)}
# name: {method: its arguments}
QUESTIONS = {
    "generic": {"draws": ("sigma",)},
    "coded": {"labels": (), "assignments": (), "draws": ("loc",)},
    "mixture": _PARTITION | {"covariances": (), "impute": (), "log_density": (MIXED,), "predict": (MIXED,)},
    "mixture-svi": _MIXTURE,
    "partial": {name: _MIXTURE[name] for name in _MIXTURE if name != "labels"},
    "grouped": _PARTITION | {"group_weights": (), "log_density": (PAIR, GROUPS), "predict": (PAIR, GROUPS)},
    "regression": _PARTITION | {"log_density": (X, Y), "predict": (X,), "quantiles": (X[:4], [0.1, 0.9])},
    "topics": {"topics": (), "top_words": (3,), "topic_prior": (), "transform": (WORDS,), "log_density": (WORDS,)},
    "features": _MATRIX | {"features": (), "activations": (), "transform": (TABLE[:4],)},
    "svd": _MATRIX | {"singular_values": ()},
    "factors": _MATRIX | {"covariance": (), "correlation": (), "loadings": (), "transform": (TABLE[:4],)},
    "hmm": dict.fromkeys(["states", "state_probabilities", "change_probability", "impute"], ())
    | dict.fromkeys(["emissions", "transitions", "dwell_times"], ())
    | {"log_density": (DATED,)},
    "polya": {"density": (GRID,), "cdf": (GRID,), "log_density": (Y,)},
    "species": {"coverage": (), "new_species": (10,), "log_density": (KINDS.index,)},
    "gp-regression": {"curve": (X[:4],), "predict": (X[:4], 0.9), "log_density": (X, Y)},
    "gp-classification": {"predict": (X,), "predict_proba": (X[:4],), "log_density": (X, CLASSES)},
}


def checkpointed(path, num_samples, method="auto"):
    """Nothing here is derived from the data by arithmetic, whose rounding would differ between machines."""
    model = npb.DPMixture(npb.Gaussian(mean=0.0, mean_precision=0.1, degrees_of_freedom=4.0, scale=2.0))
    lengths = {"num_chains": 2, "num_warmup": 10, "num_samples": num_samples}
    return npb.fit(model, np.arange(20.0) % 7, method=method, checkpoint=path, progress_bar=False, **lengths)


def described(answer):
    """Return an answer's numbers, and its labels and text, in JSON's types."""
    if isinstance(answer, xr.DataArray):
        return {"text": list(answer.dims), "numbers": answer.values.ravel().tolist()}
    frame = pd.DataFrame(answer if np.ndim(answer) else [answer])
    numbers = frame.select_dtypes("number")
    text = [*frame.index, *frame.columns, *frame.drop(columns=numbers.columns).to_numpy().ravel()]
    values = numbers.to_numpy(float).ravel()
    return {"text": [str(part) for part in text], "numbers": [float(f"{value:.6g}") for value in values]}


def answer(fit, name, method):
    if method == "summary":
        return described(fit.summary()[["mean", "sd"]])
    return described(getattr(fit, method)(*QUESTIONS[name][method]))


def save(folder, name):
    model, data, options = FITS[name]
    fit = npb.fit(model, *data, num_chains=2, num_warmup=100, num_samples=12, progress_bar=False, **options)
    fit.save(folder / f"{name}.nc")
    fit = npb.load(folder / f"{name}.nc", model=model if name in OWN_CODE else None)
    answers = {method: answer(fit, name, method) for method in ("summary", *QUESTIONS[name])}
    record = {"class": type(fit).__name__, "ok": fit.diagnose().ok, "answers": answers}
    (folder / f"{name}.json").write_text(json.dumps(record, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    warnings.simplefilter("ignore", npb.DiagnosticWarning)
    for chosen in sys.argv[2:] or FITS:
        save(Path(sys.argv[1]), chosen)
    checkpointed(Path(sys.argv[1], "mixture.chains"), 12)
    checkpointed(Path(sys.argv[1], "blocked.chains"), 12, npb.Gibbs(collapsed=False))
    checkpointed(Path(sys.argv[1], "nuts.chains"), 12, "nuts")
