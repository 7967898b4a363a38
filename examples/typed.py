"""What an editor knows of npbayes. ``mypy examples/typed.py`` checks it, and fits nothing."""

from collections.abc import Callable
from typing import assert_type

import npbayes as npb
from npbayes.inference.intervals import Interval
from npbayes.models.factors.result import FactorFit, SVDFit
from npbayes.models.features.result import FeatureFit
from npbayes.models.gp.result import GPClassificationFit, GPRegressionFit
from npbayes.models.hmm.result import HMMFit
from npbayes.models.mixture.results.grouped import GroupedFit
from npbayes.models.mixture.results.mixture import MixtureFit
from npbayes.models.mixture.results.regression import RegressionFit
from npbayes.models.polya.result import PolyaFit
from npbayes.models.species.result import SpeciesFit
from npbayes.models.topics.result import TopicFit
from npbayes.zoo import GenericFit


def fits(data: object, y: object, own_model: Callable[[object], None]) -> None:
    assert_type(npb.fit(npb.DPMixture(), data), MixtureFit)
    assert_type(npb.fit(npb.PitmanYorMixture(), data), MixtureFit)
    assert_type(npb.fit(npb.FiniteMixture(3), data), MixtureFit)
    assert_type(npb.fit(npb.MixtureOfFiniteMixtures(), data), MixtureFit)
    assert_type(npb.fit(npb.HDPMixture(), data, y), GroupedFit)
    assert_type(npb.fit(npb.DPRegression(), data, y), RegressionFit)
    assert_type(npb.fit(npb.HDPLDA(), data), TopicFit)
    assert_type(npb.fit(npb.LDA(5), data), TopicFit)
    assert_type(npb.fit(npb.IBPFeatures(), data), FeatureFit)
    assert_type(npb.fit(npb.IBPFactorAnalysis(), data), FeatureFit)
    assert_type(npb.fit(npb.ShrinkageSVD(), data), SVDFit)
    assert_type(npb.fit(npb.InfiniteFactorAnalysis(), data), FactorFit)
    assert_type(npb.fit(npb.HDPHMM(), data), HMMFit)
    assert_type(npb.fit(npb.PolyaTree(), data), PolyaFit)
    assert_type(npb.fit(npb.GPRegression(), data, y), GPRegressionFit)
    assert_type(npb.fit(npb.GPClassification(), data, y), GPClassificationFit)
    assert_type(npb.fit(npb.PitmanYorSpecies(), data), SpeciesFit)
    assert_type(npb.fit(own_model, data, method=npb.NUTS()), GenericFit)


def loads(path: str, own_model: Callable[[object], None]) -> None:
    assert_type(npb.load(path, npb.HDPLDA()), TopicFit)
    assert_type(npb.load(path, model=npb.DPMixture()), MixtureFit)
    assert_type(npb.load(path, own_model), GenericFit)


def methods(counts: object) -> None:
    fit = npb.fit(npb.PitmanYorSpecies(), counts)
    assert_type(fit.extend(1000), SpeciesFit)
    assert_type(fit.coverage(), float)
    assert_type(fit.coverage(interval=0.9), Interval[float])
