"""The parts of a component: its Gaussian columns, and the others."""

from typing import NamedTuple, TypeVar

import jax
import numpy as np
import numpyro.distributions as dist

from npbayes.arrays import Bools, Floats, Ints
from npbayes.datasets.tables import Table
from npbayes.inference.result import DENSITY, INTERVAL, PROBABILITY
from npbayes.priors.components.additive import AdditiveFamily
from npbayes.priors.components.conjugate import AdditiveUnits
from npbayes.priors.components.linear_units import LinearUnits
from npbayes.priors.components.product import Product
from npbayes.priors.components.readings import Bounds, Reading
from npbayes.priors.components.units import Units
from npbayes.priors.components.whitening import Whitening

T = TypeVar("T")

_STANDARD_POSTERIORS = dist.Gamma, dist.Beta, dist.Dirichlet

_FARTHEST_ROW = 1e12


class GaussianPart(NamedTuple):
    """`number` is its place in the `whole` product of families, or None if it is the only family.

    Its `places` end with the upper bounds of any censored columns.
    """

    places: list[int]
    units: Whitening
    number: int | None
    whole: Units

    def atoms(self, atoms: dict[str, T]) -> dict[str, T]:
        return self.whole.atoms_for(self.number or 0, atoms) if isinstance(self.whole, Product) else atoms

    def bounds(self, values: Floats) -> Bounds:
        return self.units.bounds(values[:, self.places] if self.number is not None else values)


def gaussian_parts(units: Units) -> list[GaussianPart]:
    if isinstance(units, Whitening):
        return [GaussianPart(list(range(units.dimension)), units, None, units)]
    assert isinstance(units, Product)
    numbered = enumerate(units.parts)
    return [GaussianPart(list(places), part, i, units) for i, (places, part) in numbered if isinstance(part, Whitening)]


class LinearPart(NamedTuple):
    """Its `places` begin with the responses'. `number` is its place in the product of families."""

    places: list[int]
    units: LinearUnits
    number: int

    @property
    def name(self) -> str:
        """That of its atoms."""
        return f"{self.number}_frame"

    @property
    def responses(self) -> list[int]:
        return self.places[: self.units.num_responses]


def linear_parts(units: Units) -> list[LinearPart]:
    numbered = enumerate(units.parts if isinstance(units, Product) else ())
    return [LinearPart(list(places), own, i) for i, (places, own) in numbered if isinstance(own, LinearUnits)]


def response_places(units: Units) -> list[int]:
    return [place for part in linear_parts(units) for place in part.responses]


def input_places(units: Units) -> list[int]:
    """Return those of the columns that no family models."""
    parts = units.parts if isinstance(units, Product) else ()
    modelled = {place for places, own in parts if not isinstance(own, LinearUnits) for place in places}
    return sorted({place for places, _ in parts for place in places} - modelled - set(response_places(units)))


def scored_cells(units: Units, values: Floats) -> Bools:
    """Mark the cells that have a density or a probability."""
    scored = ~np.isnan(values)
    scored[:, input_places(units)] = False
    return scored


def gaussian_places(units: Units) -> list[int]:
    """Return them in the order of the Gaussian parameters."""
    return [place for part in gaussian_parts(units) for place in part.places[: part.units.dimension]]


def readings_of(units: Units) -> dict[int, Reading]:
    """Return those of the Gaussian columns, by place."""
    return dict(
        zip(gaussian_places(units), (own for part in gaussian_parts(units) for own in part.units.readings), strict=True)
    )


def spike_chances(part: GaussianPart, column: int, atoms: dict[str, Floats]) -> Floats | None:
    """Return each of the part's atoms' chance of no point mass in one of its columns, and then of each."""
    earlier = sum(bool(reading.spikes) for reading in part.units.readings[:column])
    return atoms[f"spike_{earlier}"][:, 0] if part.units.readings[column].spikes else None


def exact_cells(units: Units, values: Floats) -> Floats:
    """Return the table with NaN in all but the cells that have a Gaussian density."""
    found = np.full(values.shape, np.nan)
    found[:, response_places(units)] = values[:, response_places(units)]
    for part in gaussian_parts(units):
        places = part.places[: part.units.dimension]
        found[:, places] = np.where(part.bounds(values).is_exact, values[:, places], np.nan)
    return found


def measure_of(units: Units, values: Floats) -> Ints:
    """Return how each cell is scored, as `Fit.scored_measure` has it."""
    found = np.full(values.shape, PROBABILITY, np.int8)
    found[:, response_places(units)] = DENSITY
    for part in gaussian_parts(units):
        found[:, part.places[: part.units.dimension]] = np.where(part.bounds(values).is_exact, DENSITY, INTERVAL)
    for places, own in units.parts if isinstance(units, Product) else ():
        if isinstance(own, AdditiveUnits) and not own.is_ours and not _is_discrete(own.family):
            found[:, list(places)] = DENSITY
    return found


def _is_discrete(family: AdditiveFamily) -> bool:
    return bool(jax.eval_shape(lambda: family.conjugate.likelihood(family.reference())).is_discrete)


def censored_pairs(units: Units) -> list[tuple[int, int]]:
    """Return the places of each censored value's bounds."""
    lowers = [place for place, reading in readings_of(units).items() if reading.is_censored]
    uppers = [place for part in gaussian_parts(units) for place in part.places[part.units.dimension :]]
    return list(zip(lowers, uppers, strict=True))


def has_latent_cells(units: Units, values: Floats) -> bool:
    """Whether a sampler must draw something for the rows besides their clusters."""
    return any(not (part.units.is_gaussian and part.bounds(values).is_exact.all()) for part in gaussian_parts(units))


def interval_columns(units: Units) -> int:
    """Return the dimension of the Gaussian that has intervals, or 0."""
    parts = (part.units for part in gaussian_parts(units))
    return max((own.dimension for own in parts if any(reading.has_intervals for reading in own.readings)), default=0)


def parts_of(units: Units) -> list[Units]:
    return [part for _, part in units.parts] if isinstance(units, Product) else [units]


def has_standard_posterior(family: AdditiveFamily) -> bool:
    return type(jax.eval_shape(family.prior)) in _STANDARD_POSTERIORS


def can_collapse(units: Units) -> bool:
    """Whether the collapsed sampler's loop takes the component."""
    others = [part.family for part in parts_of(units) if isinstance(part.family, AdditiveFamily)]
    gaussians = [part.units.is_gaussian for part in gaussian_parts(units)]
    return gaussians in ([], [True]) and len(linear_parts(units)) <= 1 and all(map(has_standard_posterior, others))


def can_draw_on_host(units: Units) -> bool:
    return can_collapse(units) and all(part.is_ours for part in parts_of(units) if isinstance(part, AdditiveUnits))


def refuse_far_rows(table: Table, units: Units) -> None:
    for part in gaussian_parts(units):
        places, own, values = part.places, part.units, part.bounds(table.values).points
        # No row is farther than the worst corner of the columns' ranges, so few data need to be whitened here.
        reach = np.nan_to_num(np.fmax.reduce(np.abs(_extremes(values) - own.mean)))
        if (np.abs(np.linalg.inv(own.factor)) @ reach).max() <= _FARTHEST_ROW:
            continue
        values = np.where(np.isnan(values), own.mean, values)
        if (farthest := np.abs(own.whiten(values)).max(0)).max() > _FARTHEST_ROW:
            raise ValueError(
                f"column {table.columns[places[farthest.argmax()]]!r} has values over {_FARTHEST_ROW:g} prior scales "
                "from the prior mean; check for a wrong value, and that the component's prior is in the data's units"
            )


def _extremes(values: Floats) -> Floats:
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
