"""The zoo. Each family has a folder with its NumPyro model, its conditionals, its result and its pictures."""

from npbayes.models.factors.definitions import InfiniteFactorAnalysis, ShrinkageSVD
from npbayes.models.features.definitions import IBPFactorAnalysis, IBPFeatures
from npbayes.models.grouped.definition import HDPMixture
from npbayes.models.hmm.definition import HDPHMM
from npbayes.models.mixture.definitions import DPMixture, PitmanYorMixture
from npbayes.models.mixture.finite import FiniteMixture, MixtureOfFiniteMixtures
from npbayes.models.regression.definition import DPRegression
from npbayes.models.species.definition import PitmanYorSpecies
from npbayes.models.topics.definitions import HDPLDA, LDA

__all__ = [
    "HDPHMM",
    "HDPLDA",
    "LDA",
    "DPMixture",
    "DPRegression",
    "FiniteMixture",
    "HDPMixture",
    "IBPFactorAnalysis",
    "IBPFeatures",
    "InfiniteFactorAnalysis",
    "MixtureOfFiniteMixtures",
    "PitmanYorMixture",
    "PitmanYorSpecies",
    "ShrinkageSVD",
]
