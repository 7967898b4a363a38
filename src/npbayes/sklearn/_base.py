"""What the estimators share: reading input as scikit-learn does, and running `fit`."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from npbayes.arrays import Floats
from npbayes.datasets.documents import check_size
from npbayes.datasets.tables import LARGEST_VALUE
from npbayes.inference.fitting import fit
from npbayes.inference.options import Engine
from npbayes.inference.zoo import ZooModel
from npbayes.models.factors.result import FactorFit
from npbayes.models.features.result import FeatureFit
from npbayes.models.mixture.results.mixture import MixtureFit
from npbayes.models.topics.result import TopicFit
from npbayes.priors.components.component import refuse_cells

Result = TypeVar("Result", MixtureFit, TopicFit, FeatureFit, FactorFit)


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(BaseEstimator):  # type: ignore[misc]
    """A dataclass stores its arguments as they came, which is all that scikit-learn allows a constructor to do."""

    random_state: int | np.random.RandomState | None = None

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer) and self.random_state >= 0:
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin):  # type: ignore[misc]
    """It has an output column for each row of `components_`."""

    components_: Floats

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)


@dataclass(kw_only=True, eq=False, repr=False)
class Wrapper(Estimator, Generic[Result]):
    """An estimator that keeps the `Fit` of a zoo model as `fit_`."""

    method: str | Engine = "auto"
    num_chains: int = 4
    num_warmup: int | None = None
    num_samples: int | None = None

    def score_samples(self, X: object) -> Floats:
        """Return each row's log posterior predictive density."""
        values = read_values(self, X)
        return np.array(self.fit_.log_density(values), float)

    def score(self, X: object, y: object = None) -> float:
        """Return the mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def _run(self, model: ZooModel[Result], data: object, *, progress_bar: bool = False, **further: Any) -> None:
        lengths = {name: getattr(self, name) for name in ("num_chains", "num_warmup", "num_samples")}
        self.fit_: Result = fit(
            model, data, method=self.method, seed=self._seed(), progress_bar=progress_bar, **lengths, **further
        )
        self.converged_ = self.fit_.diagnose().ok

    def _given(self, *names: str) -> dict[str, Any]:
        """Return those of the parameters that are set, so that the model's own defaults serve for the rest."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def read_values(estimator: Estimator, X: object, *, reset: bool = False, min_rows: int = 1) -> Floats:
    """Check `X` against the estimator's tags. `reset` says that these are the values to fit."""
    if not reset:
        check_is_fitted(estimator)
    takes = get_tags(estimator).input_tags
    if takes.sparse and isinstance(X, sparse.sparray | sparse.spmatrix) and X.ndim == 2:
        check_size(X.shape[0], X.shape[1], X.nnz, "X")  # before scikit-learn makes an index of every row
    options = {"accept_sparse": takes.sparse and "csr", "ensure_all_finite": takes.sparse}
    values: Floats = validate_data(estimator, X, reset=reset, dtype=np.float64, ensure_min_samples=min_rows, **options)
    if takes.positive_only:
        check_non_negative(values, type(estimator).__name__)
    if not takes.sparse and not -LARGEST_VALUE <= values.min() <= values.max() <= LARGEST_VALUE:
        faulty = (np.abs(values) > LARGEST_VALUE) | (np.isnan(values) & (not takes.allow_nan))
        refused = f"{'' if takes.allow_nan else 'NaN, '}inf or value beyond ±{LARGEST_VALUE:g}"
        refuse_cells(labelled(estimator, values, X), faulty, f"X may hold no {refused}")
    return values


def labelled(estimator: Estimator, values: Floats, X: object) -> pd.DataFrame:
    rows = X.index if isinstance(X, pd.DataFrame) else None
    return pd.DataFrame(values, rows, getattr(estimator, "feature_names_in_", None), copy=False)
