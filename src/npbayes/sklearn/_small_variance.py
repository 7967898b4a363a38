"""DP-means, the hard HDP and BP-means as estimators. `npbayes.models.small_variance` has the algorithms."""

import warnings
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, check_is_fitted

from npbayes.arrays import Floats, Ints
from npbayes.datasets.labels import codes_of, labels_of
from npbayes.datasets.leftovers import refuse_totals
from npbayes.datasets.tables import by_position
from npbayes.models.mixture.tables.membership import read_groups
from npbayes.models.small_variance import bp_means, dp_means, hdp_means
from npbayes.models.small_variance.descent import Descent, Search, State
from npbayes.models.small_variance.nearest import Rows, distances
from npbayes.models.small_variance.relocation import relocated
from npbayes.priors.checks import check_count, check_finite, check_numbers
from npbayes.sklearn._base import Estimator, Transformer, labelled, read_values

_NUM_PENALTIES = 15


@dataclass(kw_only=True, eq=False, repr=False)
class _Penalised(Estimator):
    penalty: float | None = field(default=None, kw_only=False)
    rough_count: int = 8
    n_init: int = 10
    max_iter: int = 300
    tol: float = 1e-6

    _max_count: ClassVar[int]
    _counted: ClassVar[str]

    def penalty_path(self, X: object, penalties: ArrayLike | None = None, **fit_params: object) -> pd.DataFrame:
        """Fit a copy at each penalty, and return its ``count``, ``inertia`` and ``objective``, indexed by the penalty.

        A count that holds over a wide range of penalties is one that the data support. By default the penalties run
        from the one for a rough count of 1 to the one for twice `rough_count`.
        """
        self._check_parameters()
        if penalties is None:
            values = read_values(clone(self), X, reset=True)
            ends = [self._penalty_for(values, count) for count in (1, min(2 * self.rough_count, self._max_count))]
            penalties = np.unique(np.geomspace(ends[0], ends[1], _NUM_PENALTIES))[::-1]
        check_finite(penalties=penalties, positive=True)
        index = pd.Index(np.ravel(penalties), float, name="penalty")
        fits = (clone(self).set_params(penalty=penalty).fit(X, **fit_params) for penalty in index)
        rows = [(getattr(fit, self._counted), fit.inertia_, fit.objective_) for fit in fits]
        return pd.DataFrame(rows, index, ["count", "inertia", "objective"])

    def _penalty_for(self, values: Floats, count: int) -> float:
        raise NotImplementedError

    def _check_parameters(self) -> None:
        for name in ("rough_count", "n_init", "max_iter"):
            check_count(name, getattr(self, name), 1)
        check_count("batch_size", getattr(self, "batch_size", None), 1, optional=True)
        if self.rough_count > self._max_count:
            raise ValueError(f"rough_count is at most {self._max_count:,}, not {self.rough_count:,}")
        penalties = {name: v for name, v in self.get_params().items() if name.endswith("penalty") and v is not None}
        check_numbers(tol=self.tol, **penalties)
        check_finite(**penalties, positive=True)
        if not self.tol >= 0:
            raise ValueError(f"tol must be at least 0, not {self.tol}")

    def _begin(self, X: object) -> Floats:
        self._check_parameters()
        values = read_values(self, X, reset=True)
        refuse_totals(labelled(self, values, X), "X")
        self.penalty_ = float(self.penalty or self._penalty_for(values, self.rough_count))
        return values

    def _search(self) -> Search:
        return Search(self.n_init, self.max_iter, self.tol, self._seed())

    def _record(self, descent: Descent[State]) -> State:
        state, history, converged = descent
        self.objectives_, self.objective_, self.n_iter_ = np.array(history), history[-1], len(history) - 1
        if not converged:
            warnings.warn(
                f"the objective had not converged after max_iter={self.max_iter} passes", ConvergenceWarning, 3
            )
        return state


class _Clusterer(Transformer, ClusterMixin, _Penalised):  # type: ignore[misc]
    _max_count, _counted = dp_means.MAX_CLUSTERS, "n_clusters_"
    cluster_centers_: Floats

    def transform(self, X: object) -> Floats:
        """Return each row's distance to each centre."""
        return np.sqrt(distances(read_values(self, X), self.cluster_centers_))

    def score(self, X: object, y: object = None) -> float:
        """Return minus the squared distances to the nearest centres. As for ``KMeans``, more clusters score higher."""
        rows = Rows(read_values(self, X))
        return -rows.squared_error(self.cluster_centers_, rows.nearest(self.cluster_centers_))

    @property
    def _n_features_out(self) -> int:
        return self.n_clusters_

    def _found(self, rows: Rows, centres: Floats, labels: Ints) -> None:
        self.cluster_centers_, self.labels_, self.n_clusters_ = centres, labels.astype(np.int32), len(centres)
        self.inertia_ = rows.squared_error(centres, labels)


@dataclass(kw_only=True, eq=False, repr=False)
class DPMeans(_Clusterer):
    """K-means with a penalty for each cluster in place of their number. It is a point estimate, with no uncertainty.

    It finds a local minimum of Σ‖x − μ‖² + penalty·clusters. A row opens a cluster when its squared distance to every
    centre exceeds the penalty. That is the limit of a Dirichlet process mixture's Gibbs sampler as the clusters'
    variance goes to 0. Columns should share a unit.

    Parameters
    ----------
    penalty
        A squared distance. By default it follows from `rough_count`, by farthest-first traversal.
    rough_count
        About how many clusters to expect. There may be 4,000.
    n_init, max_iter, tol
        The starts, of which the best is kept; the most passes of each; and the share of the objective that a pass
        must gain for another to follow.
    batch_size
        If given, a start is `max_iter` steps on this many random rows, and then one pass over all of them. The
        objective may rise between such steps, so `objectives_` has only the last.
    random_state
        For the starts, and for the order of the rows.

    Attributes
    ----------
    cluster_centers_, labels_, n_clusters_, penalty_
        What was found, and under which penalty.
    inertia_, objective_
        The squared error, without and with the penalties.
    objectives_, n_iter_
        The best start's objective before and after each pass, which never rises, and the number of passes.

    References
    ----------
    Kulis and Jordan (2012).
    """

    batch_size: int | None = None

    def fit(self, X: object, y: object = None) -> Self:
        """Find the clusters of `X`."""
        rows = Rows(self._begin(X))
        if self.batch_size is None:
            return self._finish(rows, self._record(relocated(self._search(), dp_means.DPMeans(rows, self.penalty_))))
        algorithm = dp_means.MinibatchDPMeans(rows, self.penalty_, self.batch_size, self.max_iter)
        state, history, _ = replace(self._search(), max_passes=0).best(algorithm)
        self.objectives_, self.n_iter_ = np.array(history), self.max_iter
        return self._finish(rows, state)

    def partial_fit(self, X: object, y: object = None) -> Self:
        """Take one minibatch step. The first batch sets a penalty left out. Labels and errors are those of the last."""
        if hasattr(self, "cluster_centers_"):
            values, sizes, centres = read_values(self, X), self._sizes, self.cluster_centers_
        else:
            values, sizes, centres = self._begin(X), np.zeros(0), np.zeros((0, self.n_features_in_))
        rng = np.random.default_rng([self._seed(), int(sizes.sum())])
        return self._finish(Rows(values), dp_means.absorb(rng, values, sizes, centres, self.penalty_))

    def predict(self, X: object) -> Ints:
        """Return each row's nearest centre."""
        return Rows(read_values(self, X)).nearest(self.cluster_centers_)

    def _penalty_for(self, values: Floats, count: int) -> float:
        return dp_means.farthest_first(Rows(values), count)

    def _finish(self, rows: Rows, state: dp_means.Clusters) -> Self:
        self._found(rows, state.centres, rows.nearest(state.centres))
        self._sizes, self.objective_ = state.sizes, self.inertia_ + self.penalty_ * self.n_clusters_
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class HDPMeans(_Clusterer):
    """The hard HDP: `DPMeans` for groups that each use some of the clusters. It is a point estimate.

    It finds a local minimum of Σ‖x − μ‖² + penalty·clusters + local_penalty·(clusters used by each group, summed).

    Parameters
    ----------
    penalty
        For each cluster. By default half of what `DPMeans` derives from `rough_count`.
    local_penalty
        For each cluster that a group uses. By default the same as `penalty`.
    rough_count, n_init, max_iter, tol, random_state
        As for `DPMeans`.

    Attributes
    ----------
    group_sizes_, local_penalty_
        A table of each group's rows in each cluster, and the local penalty. The others are those of `DPMeans`.

    References
    ----------
    Kulis and Jordan (2012).
    """

    local_penalty: float | None = None

    def fit(self, X: object, y: object = None, groups: object = None) -> Self:
        """Find the clusters of `X`. `groups` has a label for each row. Without it, all rows are one group."""
        rows = Rows(values := self._begin(X))
        codes, names = read_groups(np.zeros(len(values)) if groups is None else groups, labelled(self, values, X).index)
        self.local_penalty_ = float(self.local_penalty or self.penalty_)
        algorithm = hdp_means.HDPMeans(rows, codes, self.penalty_, self.local_penalty_)
        state = self._record(self._search().best(algorithm))
        self._found(rows, state.centres, state.labels)
        self.group_sizes_ = pd.DataFrame(algorithm.sizes_by_group(state), names).rename_axis(columns="cluster")
        return self

    def predict(self, X: object, groups: object = None) -> Ints:
        """Return each row's nearest centre, adding the local penalty to those that its group does not use."""
        values = read_values(self, X)
        if groups is None:
            return Rows(values).nearest(self.cluster_centers_)
        labels = labels_of(by_position(groups, labelled(self, values, X).index, "groups"), "groups")
        codes = np.nan_to_num(codes_of(labels, self.group_sizes_.index.tolist())[0], nan=-1).astype(int)
        unused = np.vstack([self.group_sizes_ == 0, np.ones(self.n_clusters_)])  # the last row is for a new group
        return np.asarray(np.argmin(distances(values, self.cluster_centers_) + self.local_penalty_ * unused[codes], 1))

    def _penalty_for(self, values: Floats, count: int) -> float:
        return dp_means.farthest_first(Rows(values), count) / 2


@dataclass(kw_only=True, eq=False, repr=False)
class BPMeans(Transformer, _Penalised):
    """Each row as a sum of binary features, with a penalty for each feature. It is a point estimate.

    It finds a local minimum of ‖X − Z·A‖² + penalty·features, which is the limit of `npbayes.IBPFeatures` as the noise
    goes to 0. A row opens a feature when its squared residual exceeds the penalty. Columns are not centred.

    Parameters
    ----------
    penalty, rough_count, n_init, max_iter, tol, random_state
        As for `DPMeans`. There may be 100 features.

    Attributes
    ----------
    components_, activations_, n_components_
        A as (feature, column), the fitted rows' Z, and the number of features.
    penalty_, inertia_, objective_, objectives_, n_iter_
        As for `DPMeans`.

    References
    ----------
    Broderick, Kulis and Jordan (2013).
    """

    _max_count, _counted = bp_means.MAX_FEATURES, "n_components_"

    def fit(self, X: object, y: object = None) -> Self:
        """Find the features of `X`."""
        values = self._begin(X)
        state = self._record(self._search().best(bp_means.BPMeans(values, self.penalty_)))
        self.activations_, self.components_, self.n_components_ = *state, len(state.features)
        self.inertia_ = float(np.square(state.residuals(values)).sum())
        return self

    def transform(self, X: object) -> Floats:
        """Return 1 for each feature that a row holds, and otherwise 0."""
        return self._encoded(read_values(self, X)).held

    def inverse_transform(self, X: object) -> Floats:
        """Return the sums of the features that each row of `X` marks."""
        check_is_fitted(self)
        if (held := check_array(X, ensure_min_features=0)).shape[1] != self.n_components_:
            raise ValueError(f"X has {held.shape[1]} columns, and there are {self.n_components_} features")
        return np.asarray(held @ self.components_)

    def score(self, X: object, y: object = None) -> float:
        """Return minus the squared error of the rows' reconstruction. More features tend to score higher."""
        values = read_values(self, X)
        return -float(np.square(self._encoded(values).residuals(values)).sum())

    def _penalty_for(self, values: Floats, count: int) -> float:
        return bp_means.farthest_first(values, count)

    def _encoded(self, values: Floats) -> bp_means.Features:
        guess = (values @ np.linalg.pinv(self.components_) > 0.5).astype(float)
        return bp_means.Features(bp_means.improved(values, guess, self.components_), self.components_)
