"""What a release saved still opens and answers as it did, and no posterior has moved.

`CORRECTED` lists the saved answers that were wrong. Their right values are tested with their models.
`recorded_draws.py` says how to record a run anew.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import recorded_draws
import xarray as xr
from released_fits import FITS, OWN_CODE, QUESTIONS, answer, checkpointed, described

import npbayes as npb
from npbayes.inference import serialization

FOLDER = Path(__file__).with_name("released") / "format-1"
CORRECTED = {  # a fit's name: its methods
    "mixture": ("summary", "clusters", "covariances"),
    "grouped": ("summary", "clusters"),
    "regression": ("summary", "clusters"),
    "hmm": ("summary", "emissions"),
}
SIMULATED = ("mixture", "hmm")  # they impute by averaging random draws, which a seed does not fix across releases


def record_of(name):
    return json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))


def load(path, name):
    return npb.load(path, model=FITS[name][0] if name in OWN_CODE else None)


def assert_same_answer(found, expected, what):
    assert found["text"] == expected["text"], what
    np.testing.assert_allclose(found["numbers"], expected["numbers"], rtol=2e-3, atol=2e-3, err_msg=what)


def assert_within_simulation_error(fit, expected):
    answers = [described(fit.impute(seed=seed)) for seed in range(100)]
    numbers = np.array([found["numbers"] for found in answers])
    assert (abs(numbers.mean(0) - expected["numbers"]) < 2e-3 + 4 * numbers.std(0)).all()
    assert all(text in seen for text, *seen in zip(expected["text"], *(own["text"] for own in answers), strict=True))


def test_every_result_class_has_a_saved_fit():
    ours = {name: kind for name, kind in serialization._CLASSES.items() if kind.__module__.startswith("npbayes.")}
    results = {name for name, kind in ours.items() if issubclass(kind, npb.Fit)}
    assert {record_of(name)["class"] for name in FITS} == {serialization.class_named(name).__name__ for name in results}
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 2e6


@pytest.mark.slow
@pytest.mark.arviz
@pytest.mark.parametrize("name", FITS)
def test_a_saved_fit_opens_whole_and_answers_as_it_did(name, tmp_path):
    fit, record = load(FOLDER / f"{name}.nc", name), record_of(name)
    assert (type(fit).__name__, fit.diagnose().ok) == (record["class"], record["ok"])
    with xr.open_datatree(FOLDER / f"{name}.nc") as tree:
        assert all(set(group.data_vars) <= set(fit.idata[kept].data_vars) for kept, group in tree.children.items())
    fit.save(tmp_path / "again.nc")
    again = load(tmp_path / "again.nc", name)
    for method in ("summary", *QUESTIONS[name]):
        found = answer(fit, name, method)
        assert_same_answer(answer(again, name, method), found, f"{method}, saved again")
        if method == "impute" and name in SIMULATED:
            assert_within_simulation_error(fit, record["answers"][method])
        elif method not in CORRECTED.get(name, ()):
            assert_same_answer(found, record["answers"][method], method)
    assert repr(again) == repr(fit)
    fit.plot().draw_without_rendering()


@pytest.mark.arviz
def test_a_fit_of_faithful_scores_as_its_stored_log_likelihood_says():
    fit = npb.load(FOLDER / "faithful.nc")
    assert fit.model.concentration.rate == 2
    assert fit.labels()[:4].tolist() == [0, 1, 0, 1]
    assert fit.predict(pd.DataFrame({"waiting": [80, 54], "eruptions": [4.3, 2.0]})).tolist() == [0, 1]
    stored = np.exp(fit.idata["log_likelihood"]["x"]).mean(("chain", "draw"))
    np.testing.assert_allclose(fit.log_density(npb.datasets.faithful()), np.log(stored), atol=1e-4)
    assert "DPMixture fitted to 272 rows" in repr(fit)


@pytest.mark.filterwarnings("ignore::npbayes.DiagnosticWarning")
@pytest.mark.slow
def test_a_released_checkpoint_goes_on(tmp_path):
    path = shutil.copy(FOLDER / "nuts.chains", tmp_path)
    with np.load(path) as archive:
        saved = archive["0/0/draws/concentration"]
    concentration = checkpointed(path, 20, "nuts").idata["posterior"]["concentration"]
    assert concentration.shape == (2, 20)
    np.testing.assert_allclose(concentration[0, :12], saved, rtol=1e-5)


@pytest.mark.parametrize(("name", "method"), [("mixture", "auto"), ("blocked", npb.Gibbs(collapsed=False))])
def test_one_whose_sampler_has_changed_is_refused_by_its_version_and_left_readable(name, method, tmp_path):
    path = shutil.copy(FOLDER / f"{name}.chains", tmp_path)
    with pytest.raises(ValueError, match=r"has version 1.*numpy\.load reads its draws"):
        checkpointed(path, 20, method)
    with np.load(path) as archive:
        assert archive["0/0/draws/labels" if name == "mixture" else "0/0/draws/assignment"].shape == (12, 20)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["gibbs", "nuts", "svi"])
def test_a_user_s_posterior_is_the_recorded_one(engine):
    """`test_promises.py` does the same for the zoo."""
    assert recorded_draws.least_p_value(f"locations-{engine}") > recorded_draws.LEVEL


@pytest.mark.slow
@pytest.mark.optimised  # point estimates are compared to five digits
@pytest.mark.parametrize("name", recorded_draws.CASES)
def test_a_variational_posterior_is_the_recorded_one(name):
    assert recorded_draws.least_p_value(f"{name}-svi") > recorded_draws.LEVEL


@pytest.mark.slow
def test_a_posterior_that_has_moved_is_caught():
    assert recorded_draws.least_p_value("DPMixture-gibbs") > recorded_draws.LEVEL
    assert recorded_draws.least_p_value("DPMixture-gibbs", concentration=2) < recorded_draws.LEVEL
