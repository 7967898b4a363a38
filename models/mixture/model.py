"""The public mixtures. Each is a definition, with the way from its arguments to a declaration."""

from dataclasses import dataclass, replace
from functools import partial

from npbayes.datasets.batches import batches_of
from npbayes.datasets.tables import take_column
from npbayes.inference.declaration import Declaration
from npbayes.inference.serialization import registered
from npbayes.inference.zoo import ZooModel
from npbayes.models.mixture import declaration_in_passes, definition
from npbayes.models.mixture.declaration import declare, declare_coded
from npbayes.models.mixture.encoded import EncodedTable
from npbayes.models.mixture.results.grouped import GroupedFit
from npbayes.models.mixture.results.mixture import MixtureFit
from npbayes.models.mixture.results.regression import RegressionFit
from npbayes.models.mixture.tables.membership import read_groups
from npbayes.models.mixture.tables.outcome import with_outcome
from npbayes.models.mixture.tables.stream import Stream


class _OfOneTable(definition.Mixture, ZooModel[MixtureFit]):
    def declare(self, data: object = None, *extra: object, **unknown: object) -> Declaration:
        self._refuse_surplus("one table of data", extra, unknown)
        batches = batches_of(data)
        if callable(self.component):
            return declare_coded(*self.read(data))
        stream = Stream.scanned(batches, declaration_in_passes.SAMPLE_ROWS) if batches else None
        model, table = self.read(stream.sample if stream else data)
        encoded, automatic = EncodedTable.of(model.conjugate, table), self.truncation == "auto"
        advice = "method='svi' with no batch_size works through the rows in blocks"
        declared = declare(model, encoded, automatic, MixtureFit, advice)
        return replace(
            declared,
            variant=partial(declaration_in_passes.declare_in_passes, model, encoded, automatic, stream),
            choose_method=(lambda: ("svi", "the rows come in batches")) if stream else declared.choose_method,
        )

    def finite(self, num_components: int) -> "FiniteMixture":
        return FiniteMixture(num_components, self.component, concentration=1.0)


@registered("DPMixture")
@dataclass(frozen=True, eq=False, repr=False)
class DPMixture(definition.DPDefinition, _OfOneTable):
    """A Dirichlet process mixture: clusters, or a density, with no number of clusters to choose.

    ::

        v_k ~ Beta(1, concentration)        w_k = v_k ∏_{l<k} (1 − v_l)
        θ_k ~ the component's base measure
        z_i ~ Categorical(w)                x_i ~ component(θ_{z_i})

    The data are a table of shape (rows, columns) or one series, and any cell may be missing. The posterior count of
    clusters does not converge to a true finite number, because a few tiny clusters always persist (Miller and Harrison
    2014). Read ``labels()`` too, or use `MixtureOfFiniteMixtures`.

    Parameters
    ----------
    component
        The clusters' family, such as ``Gaussian()`` or ``Columns({...})``, or a NumPyro function that draws a cluster's
        parameters and returns its distribution. By default numbers are jointly ``Numeric``, text is categorical,
        and so is a number column with at most five distinct values in 50 rows or more.
    concentration
        A number, or a prior to learn it under. Larger means more clusters. By default Gamma(2, 2).
    truncation
        ``"auto"`` is the infinite process. Gibbs targets that exactly, and NUTS and SVI pick a number of sticks and
        raise it as needed. An integer is the process cut to that many sticks, the last taking the rest.

    References
    ----------
    Escobar and West (1995); Ishwaran and James (2001).
    """


@registered("PitmanYorMixture")
@dataclass(frozen=True, eq=False, repr=False)
class PitmanYorMixture(definition.PitmanYorDefinition, _OfOneTable):
    """A Pitman-Yor mixture: as `DPMixture`, with a long tail of small clusters.

    ::

        v_k ~ Beta(1 − discount, concentration + k·discount)

    The count of clusters grows as rows^discount. A truncation's error falls only as a power, so prefer Gibbs.

    Parameters
    ----------
    component, concentration, truncation
        As for `DPMixture`. With a fixed discount, a fixed concentration may be anything above −discount.
    discount
        A number from 0 to below 1, or a prior to learn it under. By default Beta(1, 3).

    References
    ----------
    Pitman and Yor (1997); Ishwaran and James (2001).
    """


@registered("FiniteMixture")
@dataclass(frozen=True, eq=False, repr=False)
class FiniteMixture(definition.FiniteDefinition, _OfOneTable):
    """A mixture of a given number of components, of which some may stay empty.

    ::

        w ~ Dirichlet(concentration, …, concentration)      θ_k ~ the component's base measure
        z_i ~ Categorical(w)                                x_i ~ component(θ_{z_i})

    Parameters
    ----------
    num_components
        From 1 to 1,000.
    component
        As for `DPMixture`.
    concentration
        The Dirichlet parameter of each component: a number, or a prior to learn it under. By default Gamma(2, 2).
    """


@registered("MixtureOfFiniteMixtures")
@dataclass(frozen=True, eq=False, repr=False)
class MixtureOfFiniteMixtures(definition.RandomCountDefinition, _OfOneTable):
    """A finite mixture with a prior on its number of components.

    ::

        K ~ num_components, given that it is at least 1
        w ~ Dirichlet(concentration, …, concentration), with K entries

    Unlike a Dirichlet process's, its count converges to the true one as rows are added, provided that the clusters
    really belong to the component's family. The posterior has ``num_components``, which is K, and ``num_clusters``,
    which counts those that hold rows.

    Parameters
    ----------
    component
        As for `DPMixture`.
    num_components
        A NumPyro distribution on the integers. By default Geometric(0.1).
    concentration
        A number, or a prior to learn it under. By default it is fixed at 1, because a small one would let components
        be nearly empty, and so blur their count.
    truncation
        The largest K. Under ``"auto"`` Gibbs allows 1,000, and NUTS and SVI pick a truncation and raise it as needed.

    References
    ----------
    Miller and Harrison (2018).
    """


@registered("HDPMixture")
@dataclass(frozen=True, eq=False, repr=False)
class HDPMixture(definition.HierarchicalDefinition, ZooModel[GroupedFit]):
    """A hierarchical Dirichlet process mixture: groups of rows share clusters, each group in its own proportions.

    ::

        β ~ stick breaking(top_concentration)       θ_k ~ the component's base measure
        π_g ~ Dirichlet(concentration·β)            z_i ~ Categorical(π_{g_i})      x_i ~ component(θ_{z_i})

    Fit it with ``fit(model, data, groups=...)``, where `groups` has a label for each row or names a column of the data.
    A small group borrows its proportions from β, and a large one follows its own rows.

    Parameters
    ----------
    component, truncation
        As for `DPMixture`, but the component must be conjugate.
    concentration
        How closely groups follow β. A number, or a prior to learn it under. By default LogNormal(1.5, 1.5).
    top_concentration
        Larger means more clusters. By default Gamma(2, 2).

    References
    ----------
    Teh, Jordan, Beal and Blei (2006).
    """

    def declare(self, data: object = None, groups: object = None, *extra: object, **unknown: object) -> Declaration:
        self._refuse_surplus("a table and its groups", extra, unknown)
        data, groups = take_column(data, groups, "groups")
        model, table = self.read(data)
        encoded = EncodedTable.of(model.conjugate, table, read_groups(groups, table.rows, table.filled))
        return declare(model, encoded, self.truncation == "auto", GroupedFit)


@registered("DPRegression")
@dataclass(frozen=True, eq=False, repr=False)
class DPRegression(definition.RegressionDefinition, ZooModel[RegressionFit]):
    """The whole distribution of y given x, from a Dirichlet process mixture of the two together.

    ::

        (x_i, y_i) ~ Σ_k w_k·component(θ_k),   so that   p(y | x) = Σ_k w_k(x)·Normal(y | a_k + b_k·x, σ_k²)

    Each Gaussian cluster is a linear model, whose weight w_k(x) follows how well the cluster explains x. So the mean
    may curve, the spread may change, and there may be several modes. Categorical inputs act through the weights. A
    categorical y gives classification. Fit it with ``fit(model, x, y)``. Cells of either may be missing.

    The clusters must describe x as well, so with tens of inputs y has little say in them.

    Parameters
    ----------
    component
        The family of the columns of x and of y, which goes by its name or by ``"y"``. It must be categorical, or
        within a Gaussian with a full covariance. The default is that of `DPMixture`.
    concentration, truncation
        As for `DPMixture`.

    References
    ----------
    Müller, Erkanli and West (1996).
    """

    def declare(self, x: object = None, y: object = None, *extra: object, **unknown: object) -> Declaration:
        self._refuse_surplus("x and y", extra, unknown)
        model, table = self.read(with_outcome(x, y))
        return declare(model, EncodedTable.of(model.conjugate, table), self.truncation == "auto", RegressionFit)
