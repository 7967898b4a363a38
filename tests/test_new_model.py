"""A ready model written outside the package, through public names alone."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import npbayes as npb
from npbayes import priors
from npbayes.zoo import GenericFit, ZooModel, registered


@registered("RateFit")
class RateFit(GenericFit):
    def rates(self):
        rates, z = self.draws("rate").values, self.draws("z").values
        return np.take_along_axis(rates, z, -1).mean((0, 1))


@registered("RateMixture")
@dataclass(frozen=True)
class RateMixture(ZooModel[RateFit]):
    concentration: float = 1.0
    truncation: int | Literal["auto"] = "auto"
    result_type = RateFit

    def __call__(self, exposure, events):
        log_weights = priors.stick_breaking("weights", self.concentration, self.truncation)
        with numpyro.plate("group", self.truncation):
            rate = numpyro.sample("rate", dist.LogNormal(0, 2))
        with numpyro.plate("unit", len(events)):
            z = numpyro.sample("z", dist.Categorical(logits=log_weights))
            numpyro.sample("events", dist.Poisson(exposure * rate[z]), obs=events)


TRUTH, EXPOSURE = np.repeat([0.5, 6.0], 20), np.full(40, 10.0)
EVENTS = np.random.default_rng(0).poisson(EXPOSURE * TRUTH)
SHORT = {"num_chains": 2, "num_warmup": 150, "num_samples": 150}
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::npbayes.DiagnosticWarning")]


@pytest.mark.parametrize("method", ["gibbs", "nuts", "svi"])
def test_it_gets_the_engines_growth_the_report_progress_and_saving(method, tmp_path, capsys):
    fit = npb.fit(RateMixture(concentration=2.5), EXPOSURE, EVENTS, method=method, **SHORT)
    assert "100%" in capsys.readouterr().err
    np.testing.assert_allclose(fit.rates().reshape(2, -1).mean(1), [0.5, 6.0], rtol=0.2)
    checks = {check.name: check.status for check in fit.diagnose().checks}
    assert fit.model.truncation > RateMixture().resolve(EXPOSURE, EVENTS).truncation
    assert checks["truncation of weights"] == "ok"
    fit.save(tmp_path / "fit.nc")
    loaded = npb.load(tmp_path / "fit.nc")
    assert (type(loaded), loaded.model, repr(loaded)) == (RateFit, fit.model, repr(fit))
    np.testing.assert_array_equal(loaded.rates(), fit.rates())


def test_it_resumes_from_a_checkpoint(tmp_path):
    options, path = SHORT | {"progress_bar": False}, tmp_path / "chains"
    npb.fit(RateMixture(0.5), EXPOSURE, EVENTS, checkpoint=path, **options | {"num_samples": 50})
    with pytest.raises(ValueError, match="another model"):
        npb.fit(RateMixture(0.6), EXPOSURE, EVENTS, checkpoint=path, **options)
    resumed = npb.fit(RateMixture(0.5), EXPOSURE, EVENTS, checkpoint=path, **options)
    np.testing.assert_array_equal(resumed.rates(), npb.fit(RateMixture(0.5), EXPOSURE, EVENTS, **options).rates())
