"""The low-rank models."""

from npbayes.inference.declaration import Declaration
from npbayes.inference.serialization import registered
from npbayes.inference.zoo import ZooModel
from npbayes.models.factors.declaration import declare
from npbayes.models.factors.definition import FactorDefinition, SVDDefinition
from npbayes.models.factors.result import FactorFit, SVDFit


@registered("ShrinkageSVD")
class ShrinkageSVD(SVDDefinition, ZooModel[SVDFit]):
    """A low-rank matrix plus noise, with no rank to choose.

    ::

        δ_1 ~ Gamma(first_shape, 1)     δ_l ~ Gamma(later_shape, 1)     λ_k ~ Normal(0, 1 / ∏_{l≤k} δ_l)
        u_ik, v_jk ~ Normal(0, 1)       x_ij ~ Normal(center_j + scale·Σ_k λ_k·u_ik·v_jk, noise_scale²)

    The data are a table whose cells may be missing, or a SciPy sparse matrix whose stored cells are the observed ones.

    Parameters
    ----------
    center
        ``True`` subtracts the columns' means, and numbers subtract those.
    scale
        The size of a typical cell, by default their root mean square.
    noise_scale
        In the data's units. Like the next two, it is a number, or a prior to learn it under. By default log-uniform
        from 0.0001 to 10 times `scale`.
    first_shape, later_shape
        Larger means a smaller first component, and a faster decay. By default LogNormal(1.5, 1) and Uniform(2, 6).
    truncation
        The number of components. ``"auto"`` starts at 20, and doubles it while the weakest can still be detected.

    References
    ----------
    Bhattacharya and Dunson (2011), for the multiplicative gamma process.
    """

    def declare(self, data: object = None, *extra: object, **unknown: object) -> Declaration:
        self._refuse_surplus("one matrix", extra, unknown)
        return declare(self, data)


@registered("InfiniteFactorAnalysis")
class InfiniteFactorAnalysis(FactorDefinition, ZooModel[FactorFit]):
    """Factor analysis, with no number of factors to choose. In units of `scale` around `mean`:

    ::

        δ_1 ~ Gamma(first_shape, 1)     δ_l ~ Gamma(later_shape, 1)     Λ_jk ~ StudentT(3) / √∏_{l≤k} δ_l
        μ_j ~ Normal(0, 1)              ψ_j ~ InverseGamma(2, relative_noise²)
        η_i ~ Normal(0, I)              x_i ~ Normal(μ + Λ·η_i, diag ψ)

    The data are a table whose cells may be missing. Each column has its own units and its own noise.

    Parameters
    ----------
    shrinkage
        ``"multiplicative"`` is the above. Under ``"cumulative"``, a factor's loadings are normal, and are either of a
        useful size or next to 0, the more likely the later the factor (`priors.cumulative_shrinkage_loadings`).
    mean, scale
        For each column, by default its mean and standard deviation. They set the priors, and μ is still learned.
    relative_noise
        The typical noise as a share of a column's scale. Like the next three, it is a number, or a prior to learn it
        under. By default LogUniform(0.003, 3).
    first_shape, later_shape
        Of the multiplicative process, as for `ShrinkageSVD`.
    concentration
        Of the cumulative process: the expected number of useful factors. By default Gamma(2, 0.4).
    truncation
        The number of factors. ``"auto"`` starts at 20, and doubles it while the weakest can still be detected.

    References
    ----------
    Bhattacharya and Dunson (2011); Legramanti, Durante and Dunson (2020).
    """

    def declare(self, data: object = None, *extra: object, **unknown: object) -> Declaration:
        self._refuse_surplus("one matrix", extra, unknown)
        return declare(self, data)
