"""The species model as a NumPyro model."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpyro
import numpyro.distributions as dist

from npbayes.datasets.counts import read_counts
from npbayes.inference.hyperparameters import Hyperparameter, Hyperparameters, checked_pitman_yor
from npbayes.inference.serialization import registered
from npbayes.inference.zoo import Definition
from npbayes.models.species.laws import Spectrum
from npbayes.models.species.problem import SpeciesProblem
from npbayes.priors.restaurant import ChineseRestaurantProcess


@registered("PitmanYorSpecies")
@dataclass(frozen=True, eq=False, repr=False)
class PitmanYorSpecies(Definition):
    """Species, words or other kinds drawn from a Pitman-Yor process: how many are still unseen?

    After n draws of K kinds::

        P(the next is kind k) = (n_k − discount) / (n + concentration)
        P(the next is new)    = (concentration + K·discount) / (n + concentration)

    The data are the count n_k of each kind. Nothing is truncated. `fit` works in 64 bits, and if you run NumPyro's own
    samplers on more than about 10,000 draws, so should you.

    Parameters
    ----------
    concentration
        A number, or a prior to learn it under. By default LogNormal(3, 3), which spans 0.05 to 8,000.
    discount
        A number from 0 to below 1, or a prior to learn it under. By default uniform.

    References
    ----------
    Pitman (1995); Favaro, Lijoi, Mena and Prünster (2009).
    """

    concentration: Hyperparameter = field(default_factory=lambda: dist.LogNormal(3.0, 3.0))
    discount: Hyperparameter = field(default_factory=lambda: dist.Uniform(0.0, 1.0))

    def __call__(self, counts: Any = None, *, num_draws: int | None = None) -> None:
        """Run the generative process: observe `counts`, or draw the kinds of `num_draws` individuals."""
        values = self.hyperparameters.sample()
        if counts is not None:
            numpyro.factor("counts", Spectrum.of(read_counts(counts)).log_probability(**values))
        elif num_draws is not None:
            numpyro.sample("kinds", ChineseRestaurantProcess(num_customers=num_draws, **values))
        else:
            raise TypeError("give the counts, or num_draws to draw from the prior")

    def __post_init__(self) -> None:
        self._set(**checked_pitman_yor(self.concentration, self.discount))

    def resolve(self, counts: Any) -> Self:
        """Return the model itself, since none of its defaults depends on the data."""
        return self

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(concentration=self.concentration, discount=self.discount)

    def _bind(self, counts: Any = None, *extra: Any, **unknown: Any) -> SpeciesProblem:
        self._refuse_surplus("one column of counts", extra, unknown)
        return SpeciesProblem(self, read_counts(counts))
