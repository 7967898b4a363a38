"""The topic, feature and factor models as transformers."""

from dataclasses import dataclass
from typing import Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from npbayes import models
from npbayes.arrays import Floats
from npbayes.inference.hyperparameters import Hyperparameter
from npbayes.models.factors.result import FactorFit
from npbayes.models.features.result import FeatureFit
from npbayes.models.topics.result import TopicFit
from npbayes.sklearn._base import Transformer, Wrapper, labelled, read_values

Latent = TypeVar("Latent", TopicFit, FeatureFit, FactorFit)


class _LatentWrapper(Transformer, Wrapper[Latent]):
    def transform(self, X: object) -> Floats:
        """Return the posterior mean of each row's coefficient on each of `components_`."""
        values = read_values(self, X)
        return np.array(self.fit_.transform(values), float)


@dataclass(kw_only=True, eq=False, repr=False)
class HDPLDA(_LatentWrapper[TopicFit]):
    """`npbayes.HDPLDA` on a matrix of counts, such as ``CountVectorizer`` makes. It gives documents' topic shares.

    Parameters
    ----------
    concentration, top_concentration, word_concentration, truncation
        As for the model. None leaves its default.
    method, num_chains, num_warmup, num_samples, random_state
        As for `npbayes.fit`, with `random_state` for its seed.

    Attributes
    ----------
    fit_, converged_
        The whole `Fit`, and whether its report is ok.
    components_
        Each topic's probability of each word.
    """

    concentration: Hyperparameter | None = None
    top_concentration: Hyperparameter | None = None
    word_concentration: Hyperparameter | None = None
    truncation: int | Literal["auto"] = "auto"

    def fit(self, X: object, y: object = None) -> Self:
        """Learn the topics of `X`, which has a row for each document and a column for each word."""
        model = models.HDPLDA(**self._given("concentration", "top_concentration", "word_concentration", "truncation"))
        self._run(model, read_values(self, X, reset=True), vocabulary=getattr(self, "feature_names_in_", None))
        self.components_ = np.array(self.fit_.topics(), float)
        return self

    def perplexity(self, X: object) -> float:
        """Return exp(−log probability for each token). Lower is better."""
        counts = read_values(self, X)
        return float(self.fit_.perplexity(counts))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        takes = tags.input_tags
        takes.allow_nan, takes.sparse, takes.positive_only = False, True, True
        takes.categorical = True  # the only tag that asks for whole numbers
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class IBPFeatures(_LatentWrapper[FeatureFit]):
    """`npbayes.IBPFeatures`. It gives the probability that a row holds each feature. Cells may be NaN.

    Parameters
    ----------
    concentration, noise_scale, feature_scale, center, truncation
        As for the model. None leaves its default.
    method, num_chains, num_warmup, num_samples, random_state
        As for `npbayes.fit`, with `random_state` for its seed.

    Attributes
    ----------
    fit_, converged_
        The whole `Fit`, and whether its report is ok.
    components_
        The features, as (feature, column).
    """

    concentration: Hyperparameter | None = None
    noise_scale: Hyperparameter | None = None
    feature_scale: Hyperparameter | None = None
    center: ArrayLike = False
    truncation: int | Literal["auto"] = "auto"

    def fit(self, X: object, y: object = None) -> Self:
        """Learn the features of `X`."""
        given = self._given("concentration", "noise_scale", "feature_scale", "center", "truncation")
        self._run(models.IBPFeatures(**given), labelled(self, read_values(self, X, reset=True, min_rows=2), X))
        self.components_ = np.array(self.fit_.features(), float)
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class InfiniteFactorAnalysis(_LatentWrapper[FactorFit]):
    """`npbayes.InfiniteFactorAnalysis`. It gives a row's scores on the factors. Cells may be NaN.

    Parameters
    ----------
    shrinkage, relative_noise, truncation
        As for the model. None leaves its default.
    method, num_chains, num_warmup, num_samples, random_state
        As for `npbayes.fit`, with `random_state` for its seed.

    Attributes
    ----------
    fit_, converged_
        The whole `Fit`, and whether its report is ok.
    components_
        The loadings of as many factors as the most probable rank, as (factor, column).
    """

    shrinkage: str = "multiplicative"
    relative_noise: Hyperparameter | None = None
    truncation: int | Literal["auto"] = "auto"

    def fit(self, X: object, y: object = None) -> Self:
        """Learn the factors of `X`."""
        model = models.InfiniteFactorAnalysis(**self._given("shrinkage", "relative_noise", "truncation"))
        self._run(model, labelled(self, read_values(self, X, reset=True, min_rows=2), X))
        self.components_ = np.array(self.fit_.loadings(), float).T
        return self

    def get_covariance(self) -> Floats:
        """Return the posterior mean of the columns' covariance."""
        check_is_fitted(self)
        return np.array(self.fit_.covariance(), float)
