"""What the estimators share: reading input as scikit-learn does, and running `fit`."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from npbayes.datasets.tables import LARGEST_VALUE
from npbayes.inference.fitting import fit
from npbayes.priors.components.component import refuse_cells

Floats = NDArray[np.float64]


class Estimator(BaseEstimator):  # type: ignore[misc]
    random_state: Any

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments as they came, which is all that scikit-learn allows it to do."""
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    def _read(self, X: Any, *, reset: bool = False, **options: Any) -> Any:
        """Return checked values. `reset` says that they are the ones to fit."""
        if not reset:
            check_is_fitted(self)
        takes = get_tags(self).input_tags
        formats = takes.sparse and "csr"
        values = validate_data(
            self, X, reset=reset, dtype=np.float64, accept_sparse=formats, ensure_all_finite=takes.sparse, **options
        )
        if not takes.sparse and not -LARGEST_VALUE <= values.min() <= values.max() <= LARGEST_VALUE:
            faulty = (np.abs(values) > LARGEST_VALUE) | (np.isnan(values) & (not takes.allow_nan))
            refused = f"{'' if takes.allow_nan else 'NaN, '}inf or value beyond ±{LARGEST_VALUE:g}"
            refuse_cells(self._labelled(values, X), faulty, f"X may hold no {refused}")
        return values

    def _labelled(self, values: Floats, X: Any) -> pd.DataFrame:
        rows = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(values, rows, getattr(self, "feature_names_in_", None), copy=False)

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


class Wrapper(Estimator):
    """An estimator that keeps the `Fit` of a zoo model as `fit_`."""

    method: Any
    num_chains: int
    num_warmup: int | None
    num_samples: int | None

    def score_samples(self, X: Any) -> Floats:
        """Return each row's log posterior predictive density."""
        values = self._read(X)
        return np.array(self.fit_.log_density(values), float)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def _run(self, model: Any, data: Any, *, progress_bar: bool = False, **further: Any) -> None:
        lengths = {name: getattr(self, name) for name in ("num_chains", "num_warmup", "num_samples")}
        self.fit_ = fit(
            model, data, method=self.method, seed=self._seed(), progress_bar=progress_bar, **lengths, **further
        )
        self.converged_ = self.fit_.diagnose().ok

    def _given(self, *names: str) -> dict[str, Any]:
        """Return those of the parameters that are set, so that the model's own defaults serve for the rest."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
