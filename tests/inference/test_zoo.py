"""What `ZooModel` gives a model that brings its own kernel, and what it refuses."""

from dataclasses import dataclass

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from fitting import quiet_fit
from scipy import stats

import npbayes as npb
from npbayes.zoo import MarkovKernel, ZooModel, registered

COUNTS = np.array([3, 0, 4, 2])


@dataclass(frozen=True)
class Conjugate(MarkovKernel):
    shape: float
    rate: float
    site: str
    algorithm = "Exact draws"

    def init(self, key):
        return self.step(key, None)

    def step(self, key, state):
        return np.random.default_rng(key).gamma(self.shape, 1 / self.rate)

    def record(self, key, state):
        return {self.site: state}


@registered("OneRate")
@dataclass(frozen=True)
class OneRate(ZooModel):
    fault: float = 0.0
    site: str = "rate"

    def __call__(self, counts):
        rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0))
        with numpyro.plate("row", len(counts)):
            numpyro.sample("counts", dist.Poisson(rate), obs=counts)

    def gibbs_kernel(self, counts):
        return Conjugate(2 + counts.sum() + self.fault, 1 + len(counts), self.site)


@pytest.mark.parametrize(("fault", "is_exact"), [(0.0, True), (1.0, False)])
def test_a_models_own_kernel_is_what_gibbs_runs(fault, is_exact):
    fit = quiet_fit(OneRate(fault), COUNTS, num_warmup=0, num_samples=500)
    draws = fit.draws("rate").values
    assert "Exact draws" in repr(fit)
    assert (stats.kstest(draws.ravel(), stats.gamma(11, scale=1 / 5).cdf).pvalue > 1e-4) == is_exact
    np.testing.assert_allclose(
        fit.idata["log_likelihood"]["counts"][0, 0], stats.poisson.logpmf(COUNTS, draws[0, 0]), 1e-4
    )


def test_a_kernel_must_record_the_latent_sites():
    with pytest.raises(ValueError, match="must hold the latent site 'rate'"):
        quiet_fit(OneRate(site="mean"), COUNTS)


def test_a_model_that_could_not_be_loaded_is_refused_before_it_is_fitted():
    class Unnamed(OneRate):
        pass

    with pytest.raises(TypeError, match="mark Unnamed with"):
        npb.fit(Unnamed(), COUNTS)
    with pytest.raises(ValueError, match="'DPMixture' is taken"):
        registered("DPMixture")(Unnamed)


def test_load_refuses_a_fit_of_another_model_than_it_was_told(tmp_path):
    quiet_fit(OneRate(), COUNTS, num_warmup=0, num_samples=10).save(tmp_path / "fit.nc")
    assert npb.load(tmp_path / "fit.nc", OneRate()).model == OneRate()
    with pytest.raises(ValueError, match="holds a fit of OneRate, and not of HDPLDA"):
        npb.load(tmp_path / "fit.nc", npb.HDPLDA())
