"""What a user gets with no options at all."""

import numpy as np
import pytest
from fitting import short_fit
from sklearn.metrics import adjusted_rand_score

import npbayes as npb

slow = pytest.mark.slow


@pytest.mark.parametrize("name", ["galaxies", pytest.param("faithful", marks=slow)])
@pytest.mark.parametrize("model", [npb.DPMixture, pytest.param(npb.PitmanYorMixture, marks=slow)])
def test_the_report_is_ok(model, name):
    fit = npb.fit(model(), getattr(npb.datasets, name)(), progress_bar=False)
    assert fit.method == "gibbs"
    assert fit.diagnose().ok, fit


@slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=slow) for seed in range(1, 5))])
def test_the_penguins_fall_into_their_species(seed):
    penguins = npb.datasets.penguins()
    measurements = penguins.filter(regex="_mm|_g").dropna()
    fit = npb.fit(npb.DPMixture(), measurements, seed=seed, progress_bar=False)
    assert fit.diagnose().ok, fit
    assert adjusted_rand_score(penguins["species"][measurements.index], fit.labels()) >= 0.9


@slow
@pytest.mark.parametrize("method", ["gibbs", "svi"])
@pytest.mark.parametrize("dimension", [1, 3, 10, 50])
def test_one_cluster_and_four_are_told_apart_in_any_dimension(dimension, method):
    rng = np.random.default_rng(dimension)
    noise, truth = rng.normal(size=(400, dimension)), rng.integers(4, size=400)
    centres = np.arange(4.0)[:, None] * 8 if dimension == 1 else rng.normal(size=(4, dimension)) * 12 / dimension**0.4
    units = 10 ** rng.uniform(-3, 3, dimension)
    options = {"method": method, "num_warmup": 40, "num_samples": 40}
    assert (short_fit(npb.DPMixture(), noise * units, **options).labels() == 0).mean() > 0.97
    labels = short_fit(npb.DPMixture(), (centres[truth] + noise) * units, **options).labels()
    assert adjusted_rand_score(truth, labels) > 0.95
