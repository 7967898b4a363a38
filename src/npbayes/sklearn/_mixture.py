"""The Dirichlet process mixture, with the arguments and methods of ``BayesianGaussianMixture``."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from npbayes import models
from npbayes.arrays import Floats, Ints
from npbayes.inference.hyperparameters import Hyperparameter
from npbayes.inference.zoo import ZooModel
from npbayes.models.mixture.results.mixture import MixtureFit
from npbayes.priors.checks import check_count
from npbayes.priors.components.gaussian import Gaussian
from npbayes.priors.components.gaussian_defaults import Setting
from npbayes.sklearn._base import Wrapper, labelled, read_values

_STRUCTURES = {"full": "full", "tied": "tied", "diag": "diagonal", "spherical": "spherical"}
_WEIGHTS = ("dirichlet_process", "dirichlet_distribution")


@dataclass(kw_only=True, eq=False, repr=False)
class DPMixture(DensityMixin, Wrapper[MixtureFit]):  # type: ignore[misc]
    """`npbayes.DPMixture` with Gaussian clusters, as a replacement for ``BayesianGaussianMixture``. Cells may be NaN.

    Parameters
    ----------
    n_components
        The most clusters. By default there is no limit.
    covariance_type
        ``"full"``, ``"tied"``, ``"diag"`` or ``"spherical"``.
    weight_concentration_prior_type
        ``"dirichlet_distribution"`` fits `npbayes.FiniteMixture` instead, and needs `n_components`.
    weight_concentration_prior
        The concentration: a number, or a NumPyro prior. By default it is learned.
    mean_prior, mean_precision_prior, degrees_of_freedom_prior, covariance_prior
        The ``mean``, ``mean_precision``, ``degrees_of_freedom`` and ``scale`` of `npbayes.Gaussian`.
    method, num_chains, num_warmup, num_samples
        As for `npbayes.fit`.
    random_state, verbose
        The seed, and whether to show a progress bar.
    tol, reg_covar, max_iter, n_init, init_params, warm_start, verbose_interval
        These steer scikit-learn's optimiser. They are accepted so that existing calls run, and have no effect.

    Attributes
    ----------
    fit_
        The whole `Fit`, with its posterior, report and pictures.
    labels_
        ``fit_.labels()``. The other attributes have an entry for each of these clusters, the largest first.
    weights_, means_, covariances_, precisions_
        Posterior means, in scikit-learn's shapes. The weights are scaled to sum to 1, and the precisions are the
        inverses of `covariances_`.
    converged_, n_iter_
        Whether ``fit_.diagnose()`` is ok, and the steps that a chain or the variational search took.
    """

    score = Wrapper.score  # the mixin's own does nothing

    n_components: int | None = None
    covariance_type: str = "full"
    weight_concentration_prior_type: str = "dirichlet_process"
    weight_concentration_prior: Hyperparameter | None = None
    mean_prior: Setting | None = None
    mean_precision_prior: float | None = None
    degrees_of_freedom_prior: float | None = None
    covariance_prior: Setting | None = None
    verbose: int = 0
    tol: float | None = None
    reg_covar: float | None = None
    max_iter: int | None = None
    n_init: int | None = None
    init_params: str | None = None
    warm_start: bool = False
    verbose_interval: int | None = None

    def fit(self, X: object, y: object = None) -> Self:
        """Draw from the posterior given `X`."""
        model, values = self._model(), read_values(self, X, reset=True, min_rows=2)
        self._run(model, labelled(self, values, X), progress_bar=bool(self.verbose))
        clusters, run = self.fit_.clusters(), self.fit_.run
        self.labels_ = np.array(self.fit_.labels())
        self.weights_ = np.array(clusters["weight"], float) / np.array(clusters["weight"], float).sum()
        self.means_ = np.array(clusters.filter(regex=r"^mean\["), float)
        self.covariances_, self.precisions_ = self._second_moments(self.fit_.covariances().values)
        self.n_iter_ = run.steps[-1] if run.steps else run.num_warmup + run.num_draws
        return self

    def fit_predict(self, X: object, y: object = None) -> Ints:
        """Fit, and return ``predict(X)``. It may differ from `labels_` in rows that lie between clusters."""
        return self.fit(X).predict(X)

    def predict(self, X: object) -> Ints:
        """Return each row's most probable cluster."""
        return np.asarray(self.predict_proba(X).argmax(1))

    def predict_proba(self, X: object) -> Floats:
        """Return each row's probability of each cluster, given that it does not start a new one."""
        values = read_values(self, X)
        chances = np.array(self.fit_.predict_proba(values))[:, :-1]
        chances += np.finfo(float).tiny * self.weights_  # all of a very far row's chances underflow
        return np.asarray(chances / chances.sum(1, keepdims=True))

    def sample(self, n_samples: int = 1) -> tuple[Floats, Ints]:
        """Return rows from the posterior predictive, and a draw of each one's cluster."""
        check_is_fitted(self)
        check_count("n_samples", n_samples, 1)
        rows, rng = self.fit_.sample(n_samples, seed := self._seed()), np.random.default_rng([seed, 1])
        chances = self.predict_proba(rows if hasattr(self, "feature_names_in_") else rows.to_numpy())
        return np.array(rows), rng.multinomial(1, chances).argmax(1)

    def _model(self) -> ZooModel[MixtureFit]:
        check_count("n_components", self.n_components, 1, optional=True)
        for name, allowed in (("covariance_type", tuple(_STRUCTURES)), ("weight_concentration_prior_type", _WEIGHTS)):
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}")
        prior = self.mean_prior, self.mean_precision_prior, self.degrees_of_freedom_prior, self.covariance_prior
        given: dict[str, Any] = {"component": Gaussian(_STRUCTURES[self.covariance_type], *prior)}
        if self.weight_concentration_prior is not None:
            given["concentration"] = self.weight_concentration_prior
        if self.weight_concentration_prior_type == "dirichlet_process":
            return models.DPMixture(truncation=self.n_components or "auto", **given)
        if self.n_components is None:
            raise ValueError("weight_concentration_prior_type='dirichlet_distribution' needs n_components")
        return models.FiniteMixture(self.n_components, **given)

    def _second_moments(self, matrices: Floats) -> tuple[Floats, Floats]:
        if self.covariance_type in ("full", "tied"):
            covariances = matrices if self.covariance_type == "full" else np.tensordot(self.weights_, matrices, 1)
            return covariances, np.asarray(np.linalg.inv(covariances), float)
        variances = np.einsum("kii->ki", matrices)
        variances = variances if self.covariance_type == "diag" else variances.mean(1)
        return variances, 1 / variances
