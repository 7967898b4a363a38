"""On plain data, a default fit finds the truth and its report says ok. The mixtures have theirs in their own folder."""

import numpy as np
import pytest
from fitting import quiet_fit
from matrices import corner_patterns, finds, images, low_rank

import npbayes as npb

pytestmark = pytest.mark.slow


def test_a_hidden_markov_model():
    states = np.arange(120) // 20 % 2
    fit = quiet_fit(npb.HDPHMM(), np.random.default_rng(0).normal(8.0 * states))
    assert fit.diagnose().ok, fit.diagnose()
    assert len(set(zip(states, fit.states(), strict=True))) == fit.states().nunique() == 2


def test_a_feature_model():
    fit = quiet_fit(npb.IBPFeatures(), images(0, corner_patterns(), 100)[0])
    assert fit.diagnose().ok, fit.diagnose()
    assert finds(fit, corner_patterns())


@pytest.mark.parametrize("model", [npb.InfiniteFactorAnalysis(), npb.ShrinkageSVD()], ids=lambda m: type(m).__name__)
def test_a_low_rank_model(model):
    fit = quiet_fit(model, low_rank(0, 100, 20, 3)[0])
    assert fit.diagnose().ok, fit.diagnose()
    assert np.median(fit.idata["posterior"]["rank"]) == 3
