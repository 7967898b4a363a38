"""Ordinary fits, and what follows them, compile nothing with XLA."""

import json
import subprocess
import sys

import pytest

SCRIPT = """
import json, sys, warnings
import jax, numpy as np
import npbayes as npb

COMPILED = "/jax/core/compile/backend_compile_duration"
warnings.simplefilter("ignore")
events, counts = [], {}
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
penguins, words = npb.datasets.penguins(), np.random.default_rng(0).poisson(1, (30, 20))
cases = {
    "one column": (npb.DPMixture(), npb.datasets.galaxies()),
    "mixed columns with missing cells": (npb.PitmanYorMixture(), penguins),
    "finite": (npb.FiniteMixture(3, npb.Gaussian("tied")), npb.datasets.faithful()),
    "a prior on the count": (npb.MixtureOfFiniteMixtures(), npb.datasets.galaxies()),
    "many rows": (npb.DPMixture(), np.random.default_rng(0).normal(size=(5001, 2))),
    "groups": (npb.HDPMixture(), penguins.drop(columns="island"), penguins["island"]),
    "regression": (npb.DPRegression(), penguins[["bill_depth_mm", "sex"]], penguins["body_mass_g"]),
    "sequence": (npb.HDPHMM(), penguins[["body_mass_g", "bill_depth_mm", "sex"]]),
    "lines": (npb.DPMixture(npb.Regression("body_mass_g", ["bill_depth_mm", "sex"])), penguins),
    "dynamics": (npb.HDPHMM(npb.Autoregressive(2)), penguins[["body_mass_g", "bill_depth_mm", "sex"]]),
    "topics": (npb.HDPLDA(), words),
    "features": (npb.IBPFeatures(), np.where(words > 2, np.nan, words)),
    "weighted features": (npb.IBPFactorAnalysis(truncation=4), words),
    "singular values": (npb.ShrinkageSVD(), penguins.filter(regex="_mm")),
    "factors": (npb.InfiniteFactorAnalysis(), penguins.filter(regex="_mm").mask(np.eye(344, 3, dtype=bool))),
    "species": (npb.PitmanYorSpecies(), words.sum(0)),
    "tree": (npb.PolyaTree(), npb.datasets.galaxies()),
    "tree within bounds": (npb.PolyaTree(bounds=(0, 50_000)), npb.datasets.galaxies()),
}
results = ("labels", "clusters", "states", "emissions", "summary", "impute", "top_words", "step_mean")
for name, (model, *data) in cases.items():
    events.clear()
    fit = npb.fit(model, *data, num_chains=2, num_warmup=20, num_samples=50, progress_bar=False)
    repr(fit), fit.log_density(*data), fit.sample(3), fit.plot(), fit.save(sys.argv[1]), repr(npb.load(sys.argv[1]))
    calls = dict.fromkeys(results, ()) | {"transform": data[:1], "predict": data[:1], "forecast": (3,)}
    [getattr(fit, method)(*arguments) for method, arguments in calls.items() if hasattr(fit, method)]
    if name not in ("topics", "species"):  # those have no unit to leave out
        fit.add_groups("log_likelihood")
    counts[name] = events.count(COMPILED)
npb.fit(npb.GPRegression(), words[:, 0], words[:, 1], method="svi", num_chains=1, num_samples=5, progress_bar=False)
counts["a control"] = events.count(COMPILED)
print(json.dumps(counts))
"""


@pytest.mark.slow
def test_a_default_fit_and_its_results_compile_nothing(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path / "fit.nc"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    counts = json.loads(done.stdout)
    assert counts.pop("a control") > 0
    assert counts == dict.fromkeys(counts, 0)
