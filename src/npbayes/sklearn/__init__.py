"""Estimators for scikit-learn.

`DPMeans`, `HDPMeans` and `BPMeans` give fast point estimates. The others wrap the models of the same names.
"""

from npbayes.sklearn._mixture import DPMixture
from npbayes.sklearn._small_variance import BPMeans, DPMeans, HDPMeans
from npbayes.sklearn._transformers import HDPLDA, IBPFeatures, InfiniteFactorAnalysis

__all__ = ["HDPLDA", "BPMeans", "DPMeans", "DPMixture", "HDPMeans", "IBPFeatures", "InfiniteFactorAnalysis"]
