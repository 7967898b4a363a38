"""Estimators for scikit-learn, which ``pip install npbayes[sklearn]`` installs.

`DPMeans`, `HDPMeans` and `BPMeans` give fast point estimates. The others wrap the models of the same names.
"""

try:
    from sklearn.utils.validation import validate_data  # noqa: F401
except ImportError as error:
    raise ImportError("npbayes.sklearn needs scikit-learn 1.6 or later: pip install 'npbayes[sklearn]'") from error

from npbayes.sklearn._mixture import DPMixture
from npbayes.sklearn._small_variance import BPMeans, DPMeans, HDPMeans
from npbayes.sklearn._transformers import HDPLDA, IBPFeatures, InfiniteFactorAnalysis

__all__ = ["HDPLDA", "BPMeans", "DPMeans", "DPMixture", "HDPMeans", "IBPFeatures", "InfiniteFactorAnalysis"]
