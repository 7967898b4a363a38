"""Bayesian nonparametric models on NumPyro, JAX and ArviZ.

The public names are those in ``__all__`` here and in the modules `datasets`, `priors`, `testing`, `zoo` and `sklearn`.
"""

from npbayes import datasets, priors, testing, zoo
from npbayes.inference.comparison import compare
from npbayes.inference.diagnostics import DiagnosticWarning
from npbayes.inference.discrete import EnumeratedGibbs
from npbayes.inference.fitting import fit, load
from npbayes.inference.options import NUTS, SVI, Gibbs
from npbayes.inference.pooling import pool
from npbayes.inference.result import Fit
from npbayes.models import (
    HDPHMM,
    HDPLDA,
    LDA,
    DPMixture,
    DPRegression,
    FiniteMixture,
    GPClassification,
    GPRegression,
    HDPMixture,
    IBPFactorAnalysis,
    IBPFeatures,
    InfiniteFactorAnalysis,
    MixtureOfFiniteMixtures,
    PitmanYorMixture,
    PitmanYorSpecies,
    PolyaTree,
    ShrinkageSVD,
)
from npbayes.priors.components.columns import Columns
from npbayes.priors.components.conjugate import Conjugate
from npbayes.priors.components.discrete import Bernoulli, Categorical, Multinomial, Poisson
from npbayes.priors.components.gaussian import Gaussian
from npbayes.priors.components.numeric import Censored, Numeric
from npbayes.priors.components.regression import Autoregressive, Regression
from npbayes.priors.components.student import StudentT

__version__ = "0.2.0"

__all__ = [
    "HDPHMM",
    "HDPLDA",
    "LDA",
    "NUTS",
    "SVI",
    "Autoregressive",
    "Bernoulli",
    "Categorical",
    "Censored",
    "Columns",
    "Conjugate",
    "DPMixture",
    "DPRegression",
    "DiagnosticWarning",
    "EnumeratedGibbs",
    "FiniteMixture",
    "Fit",
    "GPClassification",
    "GPRegression",
    "Gaussian",
    "Gibbs",
    "HDPMixture",
    "IBPFactorAnalysis",
    "IBPFeatures",
    "InfiniteFactorAnalysis",
    "MixtureOfFiniteMixtures",
    "Multinomial",
    "Numeric",
    "PitmanYorMixture",
    "PitmanYorSpecies",
    "Poisson",
    "PolyaTree",
    "Regression",
    "ShrinkageSVD",
    "StudentT",
    "compare",
    "datasets",
    "fit",
    "load",
    "pool",
    "priors",
    "testing",
    "zoo",
]
