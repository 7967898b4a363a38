"""The species model as a NumPyro model."""

from dataclasses import dataclass, field
from typing import Self

import numpyro
import numpyro.distributions as dist

from npbayes.datasets.counts import read_counts
from npbayes.inference.hyperparameters import Hyperparameter, Hyperparameters, checked_pitman_yor
from npbayes.inference.scalars import Target
from npbayes.inference.zoo import Definition
from npbayes.models.species.urn import Spectrum
from npbayes.priors.restaurant import ChineseRestaurantProcess


@dataclass(frozen=True, eq=False, repr=False)
class SpeciesDefinition(Definition):
    concentration: Hyperparameter = field(default_factory=lambda: dist.LogNormal(3.0, 3.0))
    discount: Hyperparameter = field(default_factory=lambda: dist.Uniform(0.0, 1.0))

    def __call__(self, counts: object = None, *, num_draws: int | None = None) -> None:
        """Run the generative process: observe `counts`, or draw the kinds of `num_draws` individuals."""
        if counts is not None:
            Target(Spectrum.of(read_counts(counts)), self.hyperparameters).model("counts")
        elif num_draws is not None:
            numpyro.sample("kinds", ChineseRestaurantProcess(num_customers=num_draws, **self.hyperparameters.sample()))
        else:
            raise TypeError("give the counts, or num_draws to draw from the prior")

    def __post_init__(self) -> None:
        self._set(**checked_pitman_yor(self.concentration, self.discount))

    def resolve(self, counts: object) -> Self:
        """Return the model itself, since none of its defaults depends on the data."""
        return self

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(concentration=self.concentration, discount=self.discount)
