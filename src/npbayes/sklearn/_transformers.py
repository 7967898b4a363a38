"""The topic, feature and factor models as transformers."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted, check_non_negative

from npbayes import models
from npbayes.datasets.documents import check_size
from npbayes.sklearn._base import Floats, Transformer, Wrapper


class _LatentWrapper(Transformer, Wrapper):
    def transform(self, X: Any) -> Floats:
        """Return the posterior mean of each row's coefficient on each of `components_`."""
        values = self._read(X)
        return np.array(self.fit_.transform(values), float)


class HDPLDA(_LatentWrapper):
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

    def __init__(
        self,
        *,
        concentration: Any = None,
        top_concentration: Any = None,
        word_concentration: Any = None,
        truncation: Any = "auto",
        method: Any = "auto",
        num_chains: int = 4,
        num_warmup: int | None = None,
        num_samples: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the topics of `X`, which has a row for each document and a column for each word."""
        model = models.HDPLDA(**self._given("concentration", "top_concentration", "word_concentration", "truncation"))
        self._run(model, self._read(X, reset=True), vocabulary=getattr(self, "feature_names_in_", None))
        self.components_ = np.array(self.fit_.topics(), float)
        return self

    def perplexity(self, X: Any) -> float:
        """Return exp(−log probability for each token). Lower is better."""
        counts = self._read(X)
        return float(self.fit_.perplexity(counts))

    def _read(self, X: Any, *, reset: bool = False, **options: Any) -> Any:
        if sparse.issparse(X) and X.ndim == 2:  # before scikit-learn makes an index of every row
            check_size(X.shape[0], X.shape[1], X.nnz, "X")
        counts = super()._read(X, reset=reset, **options)
        check_non_negative(counts, "HDPLDA")
        return counts

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        takes = tags.input_tags
        takes.allow_nan, takes.sparse, takes.positive_only = False, True, True
        takes.categorical = True  # the only tag that asks for whole numbers
        return tags


class IBPFeatures(_LatentWrapper):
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

    def __init__(
        self,
        *,
        concentration: Any = None,
        noise_scale: Any = None,
        feature_scale: Any = None,
        center: Any = False,
        truncation: Any = "auto",
        method: Any = "auto",
        num_chains: int = 4,
        num_warmup: int | None = None,
        num_samples: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the features of `X`."""
        given = self._given("concentration", "noise_scale", "feature_scale", "center", "truncation")
        self._run(models.IBPFeatures(**given), self._labelled(self._read(X, reset=True, ensure_min_samples=2), X))
        self.components_ = np.array(self.fit_.features(), float)
        return self


class InfiniteFactorAnalysis(_LatentWrapper):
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

    def __init__(
        self,
        *,
        shrinkage: str = "multiplicative",
        relative_noise: Any = None,
        truncation: Any = "auto",
        method: Any = "auto",
        num_chains: int = 4,
        num_warmup: int | None = None,
        num_samples: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the factors of `X`."""
        model = models.InfiniteFactorAnalysis(**self._given("shrinkage", "relative_noise", "truncation"))
        self._run(model, self._labelled(self._read(X, reset=True, ensure_min_samples=2), X))
        self.components_ = np.array(self.fit_.loadings(), float).T
        return self

    def get_covariance(self) -> Floats:
        """Return the posterior mean of the columns' covariance."""
        check_is_fitted(self)
        return np.array(self.fit_.covariance(), float)
