"""The Gaussian columns among a mixture's others."""

from typing import Any, NamedTuple

from npbayes.priors.components.product import Product, atoms_of_part
from npbayes.priors.components.units import Units
from npbayes.priors.components.whitening import Whitening


class GaussianPart(NamedTuple):
    """`number` is its place in a product of families, or None if it is the only family."""

    places: list[int]
    units: Whitening
    number: int | None

    def atoms(self, atoms: dict[str, Any]) -> dict[str, Any]:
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
