"""Each step's mean and standard deviation: those of its state in a draw, at its own inputs or after its own past."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference.intervals import summarised
from npbayes.models.mixture.tables.parts import gaussian_parts, linear_parts
from npbayes.priors.components.conjugate import AdditiveUnits
from npbayes.priors.components.discrete import Bernoulli, Poisson
from npbayes.priors.components.product import Product
from npbayes.priors.components.units import Units

Moment: TypeAlias = Literal["mean", "sd"]


@dataclass(frozen=True)
class StepMoments:
    """`atoms` are the states that some draws visit, and `places` has them by draw and step. `units` know the lags."""

    units: Units
    atoms: dict[str, Floats]
    places: Ints
    values: Floats

    @classmethod
    def of(cls, units: Units, atoms: Mapping[str, Floats], which: Ints, paths: Ints, values: Floats) -> "StepMoments":
        is_visited = np.zeros((len(which), paths.max() + 1), bool)
        np.put_along_axis(is_visited, paths, True, 1)
        (draw, atom), numbers = np.nonzero(is_visited), np.cumsum(is_visited, dtype=np.int32).reshape(is_visited.shape)
        visited = {name: own[which[draw], atom] for name, own in atoms.items()}
        return cls(units, visited, np.take_along_axis(numbers - 1, paths, 1), values)

    def summaries(self, moment: Moment, interval: float | None) -> dict[int, list[Floats]]:
        """Return, by each column's place, the posterior mean at each step and the ends of any interval."""
        found = {place: self._summarised(own, interval) for place, own in self._by_state(moment)}
        for part in linear_parts(self.units):
            lines, offsets = part.units.lines(self.atoms[part.name]), part.units.offsets(self.values[:, part.places])[1]
            for column, place in enumerate(part.responses):
                if moment == "sd":
                    found[place] = self._summarised(lines.sd[:, column], interval)
                else:
                    found[place] = self._summarised(
                        lines.level[:, column], interval, (lines.slopes[..., column], offsets)
                    )
        if not found:
            raise ValueError(
                "this fit has no columns of numbers with a mean; see emissions() and state_probabilities()"
            )
        return dict(sorted(found.items()))

    def _summarised(
        self, levels: Floats, interval: float | None, line: tuple[Floats, Floats] | None = None
    ) -> list[Floats]:
        def draws_of(block: slice) -> Floats:
            own = self.places[:, block]
            return np.asarray(levels[own] + (np.einsum("dtp,tp->dt", line[0][own], line[1][block]) if line else 0))

        return summarised(draws_of, len(self.values), len(self.places) * (line[1].shape[1] if line else 1), interval)

    def _by_state(self, moment: Moment) -> Iterator[tuple[int, Floats]]:
        for part in gaussian_parts(self.units):
            yield from zip(part.places, part.units.parameters(part.atoms(self.atoms))[moment].T, strict=False)
        for number, (places, own) in enumerate(self.units.parts if isinstance(self.units, Product) else ()):
            if isinstance(own, AdditiveUnits) and isinstance(family := own.family.conjugate, Poisson | Bernoulli):
                means = self.atoms[f"{number}_{family.parameter}"].T
                variances = means if isinstance(family, Poisson) else means * (1 - means)
                yield from zip(places, means if moment == "mean" else np.sqrt(variances), strict=True)
