"""What every fit promises, for every zoo model under every engine that it takes."""

import dataclasses
import json
import os
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import pytest
import recorded_draws
import xarray as xr
from fitting import compilations, matrix_products
from matplotlib import rcParams
from numpyro.distributions import Distribution
from zoo import CASES, ENGINES, KINDS, Case

import npbayes as npb
from npbayes.inference.checkpoint import Checkpoint
from npbayes.inference.zoo import ZooModel

QUICK = {"DPMixture", "HDPLDA", "PitmanYorSpecies"}
LIKE_ANOTHER = {"PitmanYorMixture", "FiniteMixture", "MixtureOfFiniteMixtures", "LDA", "IBPFactorAnalysis"}
PAIRS = [(name, engine) for name, case in CASES.items() for engine in case.engines]
UNIT = 2.0**-20


class Fitted(NamedTuple):
    case: Case
    engine: str
    fit: Any
    warned: list[type]
    settings_before: Any
    products: list[str]

    @property
    def data(self):
        return self.case.data(same)


def same(values):
    return values


def settings():
    return dict(jax.config.values), np.geterr(), dict(os.environ, PYTEST_CURRENT_TEST=""), dict(rcParams)


def run(case, engine, unit=same, **options):
    """Return a short fit, and the kinds of warning that it gave."""
    lengths = {"num_chains": 2, "num_warmup": 30, "num_samples": 30, "progress_bar": False}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", DeprecationWarning)  # among other libraries, and hidden from users
        fit = npb.fit(case.model, *case.data(unit), method=ENGINES[engine], **lengths | options)
    return fit, [warning.category for warning in caught]


def scores(fit, data):
    return fit.log_density(KINDS.index) if data[0] is KINDS else fit.log_density(*data)


def marked(name, engine):
    is_first = engine == CASES[name].engines[0]
    marks = [pytest.mark.slow] * (not (is_first and name in QUICK))
    marks += [pytest.mark.arviz] * (is_first and name not in LIKE_ANOTHER)
    return pytest.param((name, engine), id=f"{name}-{engine}", marks=marks)


@pytest.fixture(scope="module", params=[marked(*pair) for pair in PAIRS])
def fitted(request, tmp_path_factory):
    (name, engine), before = request.param, settings()
    with matrix_products(tmp_path_factory.mktemp("programs")) as products:
        fit, warned = run(CASES[name], engine)
        scores(fit, CASES[name].data(same))
    return Fitted(CASES[name], engine, fit, warned, before, products)


def test_every_zoo_model_is_here():
    public = (getattr(npb, name) for name in npb.__all__)
    assert {kind.__name__ for kind in public if isinstance(kind, type) and issubclass(kind, ZooModel)} == set(CASES)


def test_the_model_is_frozen_and_resolved(fitted):
    model = fitted.fit.model
    assert (type(model), fitted.fit.method) == (type(fitted.case.model), fitted.engine)
    assert model.resolve(*fitted.data) == model
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(model, dataclasses.fields(model)[0].name, None)


def test_the_posterior_holds_only_what_the_data_identify(fitted):
    import arviz as az

    posterior = fitted.fit.idata["posterior"]
    assert set(posterior.data_vars) == set(fitted.case.posterior.split())
    assert not {"atom", "component", "row"} & set(posterior.dims)
    assert np.isfinite(fitted.fit.summary()["mean"]).all()
    assert len(az.summary(fitted.fit.idata, kind="stats")) == len(fitted.fit.summary())


def test_the_report_judges_the_run_and_fit_warns_once(fitted):
    report, is_svi = fitted.fit.diagnose(), fitted.engine == "svi"
    assert isinstance(report.ok, bool)
    assert fitted.warned == [npb.DiagnosticWarning] * (not report.ok)
    assert ("converged at" in repr(report), "r_hat" in fitted.fit.summary()) == (is_svi, not is_svi)
    if not is_svi and "num_topics" not in fitted.case.posterior:
        assert not report.ok, "60 draws cannot be worth 400"
        assert "R-hat" in repr(report)
    assert ("truncation='auto'" in fitted.fit._contents()[1]["Model"]) == ("infinite process," in repr(report))
    assert ("divergences" in repr(report)) == (fitted.engine == "nuts")
    assert ("truncation:" in repr(report)) == ("truncation" in vars(fitted.case.model))


def test_loo_leaves_out_the_documented_unit(fitted):
    import arviz as az

    if fitted.case.terms is None:
        with pytest.raises(ValueError, match="score held-out"):
            fitted.fit.add_groups("log_likelihood")
        return
    with warnings.catch_warnings(action="ignore"):  # of high Pareto k, from so few draws
        assert az.loo(fitted.fit.idata, pointwise=True).pareto_k.size == fitted.case.terms


@pytest.mark.slow
def test_predictive_groups_come_on_request(fitted):
    with_prior = fitted.engine == fitted.case.engines[0]  # no engine plays a part in the prior
    idata = fitted.fit.add_groups("posterior_predictive", *["prior"] * with_prior)
    for group in ("posterior_predictive", *["prior_predictive"] * with_prior):
        ((name, replicates),) = idata[group].data_vars.items()
        assert replicates.shape[2:] == idata["observed_data"][name].shape
        assert replicates.std() > 0
    if with_prior:
        assert set(idata["prior"].data_vars) <= set(idata["posterior"].data_vars)


def test_it_draws_new_data_and_scores_them(fitted):
    new = fitted.fit.sample(5)
    assert len(new) == 5
    assert new.equals(fitted.fit.sample(5))
    assert np.isfinite(fitted.fit.log_density(new)).all()


def test_users_names_stay_text(fitted):
    assert "<script>" not in fitted.fit._repr_html_()
    fitted.fit.plot().draw_without_rendering()  # which raises if a name is read as mathematics


def test_a_change_of_units_changes_nothing_else(fitted):
    case = fitted.case
    if case.cells is None:
        pytest.skip("counts have no units")

    def changed(values):
        return (values + 64 * case.centres) * UNIT

    other = run(case, fitted.engine, changed)[0]
    found = scores(other, case.data(changed)) + case.cells * np.log(UNIT) - scores(fitted.fit, fitted.data)
    # Rounding parts the chains, so they agree only to Monte Carlo error. A prior in the wrong units costs about 10.
    assert abs(found.mean()) / max(case.cells, 1) < 0.15


@pytest.mark.slow
def test_a_refit_to_other_values_compiles_nothing(fitted):
    with compilations() as names:
        run(fitted.case, fitted.engine)
        names.clear()
        run(fitted.case, fitted.engine, lambda values: 1.7 * values)
    assert names == []


def test_a_checkpoint_and_a_progress_bar_change_no_draw(fitted, tmp_path, monkeypatch):
    def save(checkpoint, chains, original=Checkpoint.save):
        """The order of a distribution's leaves follows Python's hash seed, so another process would swap them."""
        nodes = jax.tree.leaves(chains[0].state, is_leaf=lambda node: isinstance(node, Distribution))
        assert not any(isinstance(node, Distribution) for node in nodes)
        original(checkpoint, chains)

    monkeypatch.setattr(Checkpoint, "save", save)
    for progress_bar in (True, False):  # the first writes the checkpoint, and the second reads it
        other = run(fitted.case, fitted.engine, progress_bar=progress_bar, checkpoint=tmp_path / "chains")[0]
        xr.testing.assert_equal(other.posterior, fitted.fit.posterior)
    with pytest.raises(ValueError, match="other settings"):
        run(fitted.case, fitted.engine, seed=1, checkpoint=tmp_path / "chains")


def test_matrix_products_are_in_full_precision(fitted):
    assert [line for line in fitted.products if "[HIGHEST, HIGHEST]" not in line] == []


@pytest.mark.slow
def test_the_posterior_is_the_recorded_one(fitted):
    if fitted.engine == "svi":
        pytest.skip("test_released.py compares it")
    assert recorded_draws.least_p_value(f"{type(fitted.case.model).__name__}-{fitted.engine}") > recorded_draws.LEVEL


def test_no_global_setting_changes(fitted):
    assert settings() == fitted.settings_before


def test_it_is_saved_as_one_file_that_opens_whole(fitted, tmp_path):
    import arviz as az

    fit, path = fitted.fit, tmp_path / "fit.nc"
    fit.save(path)
    assert list(tmp_path.iterdir()) == [path]
    with xr.open_datatree(path) as tree:
        header = json.loads(tree.attrs["npbayes"])
    assert (header["format_version"], header["model"]["class"]) == (2, type(fit.model).__name__)
    assert set(az.from_netcdf(path)["posterior"].data_vars) == set(fit.idata["posterior"].data_vars)
    opened = npb.load(path)
    assert (opened.model, repr(opened)) == (fit.model, repr(fit))
    pd.testing.assert_series_equal(scores(opened, fitted.data), scores(fit, fitted.data))
    if fitted.engine == fitted.case.engines[0]:
        with warnings.catch_warnings(action="ignore", category=npb.DiagnosticWarning):
            again, unbroken = (each.extend(6, progress_bar=False) for each in (opened, fit))
        xr.testing.assert_allclose(again.posterior, unbroken.posterior)
        for name in {"observed_data", "constant_data"} & unbroken.stored.keys():
            xr.testing.assert_identical(again.stored[name], unbroken.stored[name])


@pytest.mark.slow
def test_64_bits_give_the_same_answer(fitted):
    more = {"num_chains": 8} if fitted.engine == "nuts" else {}  # whose short chains differ the most
    in_32_bits = scores(run(fitted.case, fitted.engine, **more)[0] if more else fitted.fit, fitted.data)
    with jax.enable_x64(True):
        other, warned = run(fitted.case, fitted.engine, **more)
        found = scores(other, fitted.data) - in_32_bits
    assert set(warned) <= {npb.DiagnosticWarning}
    assert abs(found.mean()) / max(fitted.case.cells or 20, 1) < 0.15


@pytest.mark.parametrize(("name", "engine"), PAIRS)
def test_bad_input_is_refused_before_anything_compiles(name, engine):
    case = CASES[name]
    first, *rest = case.data(same)
    spoilt = first.astype(float)
    spoilt.iloc[2] = -np.inf

    with compilations() as compiled:
        with pytest.raises(ValueError, match="inf"):
            npb.fit(case.model, spoilt, *rest, method=engine)
        with pytest.raises(TypeError, match="'num_sample'"):
            npb.fit(case.model, first, *rest, method=engine, num_sample=10)
        with pytest.raises(ValueError, match="num_chains"):
            npb.fit(case.model, first, *rest, method=engine, num_chains=0)
    assert not compiled
