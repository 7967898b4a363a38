"""The zoo. Each family has a folder with its NumPyro model, its conditionals, its result and its pictures."""

from npbayes.models.factors.model import InfiniteFactorAnalysis, ShrinkageSVD
from npbayes.models.features.model import IBPFactorAnalysis, IBPFeatures
from npbayes.models.gp.model import GPClassification, GPRegression
from npbayes.models.hmm.model import HDPHMM
from npbayes.models.mixture.model import (
    DPMixture,
    DPRegression,
    FiniteMixture,
    HDPMixture,
    MixtureOfFiniteMixtures,
    PitmanYorMixture,
)
from npbayes.models.polya.model import PolyaTree
from npbayes.models.species.model import PitmanYorSpecies
from npbayes.models.topics.model import HDPLDA, LDA

__all__ = [
    "HDPHMM",
    "HDPLDA",
    "LDA",
    "DPMixture",
    "DPRegression",
    "FiniteMixture",
    "GPClassification",
    "GPRegression",
    "HDPMixture",
    "IBPFactorAnalysis",
    "IBPFeatures",
    "InfiniteFactorAnalysis",
    "MixtureOfFiniteMixtures",
    "PitmanYorMixture",
    "PitmanYorSpecies",
    "PolyaTree",
    "ShrinkageSVD",
]
