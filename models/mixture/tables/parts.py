"""The parts of a component: its Gaussian columns, and the others."""

from typing import NamedTuple, TypeVar

import jax
import numpy as np
import numpyro.distributions as dist

from npbayes.arrays import Floats
from npbayes.datasets.tables import Table
from npbayes.priors.components.additive import AdditiveFamily
from npbayes.priors.components.conjugate import AdditiveUnits
from npbayes.priors.components.product import Product, atoms_of_part
from npbayes.priors.components.units import Units
from npbayes.priors.components.whitening import Whitening

T = TypeVar("T")

_STANDARD_POSTERIORS = dist.Gamma, dist.Beta, dist.Dirichlet

_FARTHEST_ROW = 1e12


class GaussianPart(NamedTuple):
    """`number` is its place in a product of families, or None if it is the only family."""

    places: list[int]
    units: Whitening
    number: int | None

    def atoms(self, atoms: dict[str, T]) -> dict[str, T]:
        return atoms if self.number is None else atoms_of_part(atoms, self.number)


def gaussian_parts(units: Units) -> list[GaussianPart]:
    if isinstance(units, Whitening):
        return [GaussianPart(list(range(units.dimension)), units, None)]
    assert isinstance(units, Product)
    numbered = enumerate(units.parts)
    return [GaussianPart(list(places), part, i) for i, (places, part) in numbered if isinstance(part, Whitening)]


def gaussian_places(units: Units) -> list[int]:
    """Return them in the order of the Gaussian parameters."""
    return [place for part in gaussian_parts(units) for place in part.places]


def parts_of(units: Units) -> list[Units]:
    return [part for _, part in units.parts] if isinstance(units, Product) else [units]


def has_standard_posterior(family: AdditiveFamily) -> bool:
    return type(jax.eval_shape(family.prior)) in _STANDARD_POSTERIORS


def can_collapse(units: Units) -> bool:
    """Whether the collapsed sampler's loop takes the component."""
    others = [part.family for part in parts_of(units) if isinstance(part.family, AdditiveFamily)]
    return len(parts_of(units)) - len(others) <= 1 and all(map(has_standard_posterior, others))


def can_draw_on_host(units: Units) -> bool:
    return can_collapse(units) and all(part.is_ours for part in parts_of(units) if isinstance(part, AdditiveUnits))


def refuse_far_rows(table: Table, units: Units) -> None:
    for places, own, _ in gaussian_parts(units):
        # No row is farther than the worst corner of the columns' ranges, so few data need to be whitened here.
        reach = np.nan_to_num(np.fmax.reduce(np.abs(_extremes(table.values)[:, places] - own.mean)))
        if (np.abs(np.linalg.inv(own.factor)) @ reach).max() <= _FARTHEST_ROW:
            continue
        values = np.where(np.isnan(table.values[:, places]), own.mean, table.values[:, places])
        if (farthest := np.abs(own.whiten(values)).max(0)).max() > _FARTHEST_ROW:
            raise ValueError(
                f"column {table.columns[places[farthest.argmax()]]!r} has values over {_FARTHEST_ROW:g} prior scales "
                "from the prior mean; check for a wrong value, and that the component's prior is in the data's units"
            )


def _extremes(values: Floats) -> Floats:
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
