"""The latent feature models."""

from npbayes.inference.declaration import Declaration
from npbayes.inference.serialization import registered
from npbayes.inference.zoo import ZooModel
from npbayes.models.features.declaration import declare
from npbayes.models.features.definition import BuffetDefinition
from npbayes.models.features.result import FeatureFit


class _BuffetModel(BuffetDefinition, ZooModel[FeatureFit]):
    def declare(self, data: object = None, *extra: object, **unknown: object) -> Declaration:
        self._refuse_surplus("one matrix", extra, unknown)
        return declare(self, data)


@registered("IBPFeatures")
class IBPFeatures(_BuffetModel):
    """Each row as a sum of the features that it holds, with no number of features to choose.

    ::

        ν_k ~ Beta(concentration, 1)        z_ik ~ Bernoulli(∏_{l≤k} ν_l)
        A_kj ~ Normal(0, feature_scale²)    x_ij ~ Normal(center_j + Σ_k z_ik·A_kj, noise_scale²)

    The data are a table whose cells may be missing, with all columns in one unit.

    Parameters
    ----------
    concentration
        The mean number of features in a row. Like the next two, it is a number, or a prior to learn it under. By
        default Gamma(2, 1).
    noise_scale, feature_scale
        In the data's units. By default log-uniform from 0.0001 to 10 times `scale`, and log-normal around half of it.
    center
        ``True`` subtracts the columns' means, and numbers subtract those. Centring hides features that add up from 0.
    scale
        The size of a typical cell, by default their root mean square.
    truncation
        ``"auto"`` is the infinite process. Gibbs targets that exactly, and NUTS and SVI pick a number of features and
        raise it as needed. An integer keeps that many sticks.

    References
    ----------
    Griffiths and Ghahramani (2011); Teh, Görür and Ghahramani (2007).
    """


@registered("IBPFactorAnalysis")
class IBPFactorAnalysis(_BuffetModel):
    """Beta-process factor analysis: as `IBPFeatures`, with a real weight on each feature that a row holds.

    ::

        w_ik ~ Normal(0, 1)                 x_ij ~ Normal(center_j + Σ_k z_ik·w_ik·A_kj, noise_scale²)

    It takes the same parameters. The weights have mean 0, so use ``center=True`` unless the columns' means are near 0.

    References
    ----------
    Knowles and Ghahramani (2007); Paisley and Carin (2009).
    """

    weighted = True
