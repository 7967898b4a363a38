"""Several families side by side. Given its cluster, each one's columns are independent of the others'."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Floats, Key
from npbayes.priors.compiling import pytree
from npbayes.priors.components.family import Atoms, Family, FamilyOf, Statistics
from npbayes.priors.components.rows import RowAtoms
from npbayes.priors.components.units import Encoded, Units

T = TypeVar("T")
Rows = TypeVar("Rows", Array, Floats)

Part = tuple[tuple[int, ...], Units]
"""The places of some columns, and their units."""


def atoms_of_part(atoms: dict[str, T], number: int) -> dict[str, T]:
    return {name.removeprefix(f"{number}_"): values for name, values in atoms.items() if name.startswith(f"{number}_")}


class Joined(NamedTuple):
    count: Array  # type: ignore[assignment]
    parts: tuple[Statistics, ...]


@pytree
@dataclass(frozen=True)
class ProductFamily(FamilyOf[Joined]):
    """Each of the `parts` takes the next so many columns of a row, and its atoms' names begin with its number."""

    parts: tuple[Family, ...]
    widths: tuple[int, ...] = field(metadata={"static": True})

    @property
    def has_missing(self) -> bool:
        return any(part.has_missing for part in self.parts)

    @property
    def needs_64_bits(self) -> bool:
        return any(part.needs_64_bits for part in self.parts)

    def columns(self, x: Rows) -> list[Rows]:
        ends = np.cumsum(self.widths)
        return [x[:, end - width : end] for end, width in zip(ends, self.widths, strict=True)]

    def features(self, x: Array) -> Array:
        return jnp.hstack(self._each("features", self.columns(x)))

    def summarise(self, x: Array, labels: Array, size: int) -> Joined:
        return _joined(self._each("summarise", self.columns(x), labels=labels, size=size))

    def summarise_weighted(self, x: Array, weights: Array) -> Joined:
        return _joined(self._each("summarise_weighted", self.columns(x), weights=weights))

    def expect(self, statistics: Joined, x: Array, weights: Array) -> tuple[Joined, Array | float]:
        parts, entropies = zip(*self._each("expect", statistics.parts, self.columns(x), weights=weights), strict=True)
        return _joined(parts), sum(entropies)

    def merge(self, first: Joined, second: Joined) -> Joined:
        return _joined(self._each("merge", first.parts, second.parts))

    def reweight(self, statistics: Joined, factor: Array | float) -> Joined:
        return _joined(self._each("reweight", statistics.parts, factor=factor))

    def log_marginal_terms(self, statistics: Joined) -> Array:
        return _total(self._each("log_marginal_terms", statistics.parts))

    def draw(self, key: Key, statistics: Joined) -> Atoms:
        return _numbered(self._each("draw", self._keys(key), statistics.parts))

    def log_likelihood(self, atoms: Atoms, x: Array) -> Array:
        return _total(self._each("log_likelihood", self._atoms(atoms), self.columns(x)))

    def expected_log_likelihood(self, statistics: Joined, x: Array) -> Array:
        return _total(self._each("expected_log_likelihood", statistics.parts, self.columns(x)))

    def log_predictive(self, statistics: Joined, x: Array) -> Array:
        return _total(self._each("log_predictive", statistics.parts, self.columns(x)))

    def log_new_cluster(self, atoms: Atoms, x: Array) -> Array:
        return _total(self._each("log_new_cluster", self._atoms(atoms), self.columns(x)))

    def draw_rows(self, key: Key, atoms: Atoms, new: Array) -> Array:
        return jnp.hstack(self._each("draw_rows", self._keys(key), self._atoms(atoms), new=new))

    def given_cells(self) -> Self:
        return replace(self, parts=tuple(self._each("given_cells")))

    def sample_cells(self, name: str, x: Array) -> Self:
        return replace(self, parts=tuple(self._each("sample_cells", _names(name, self.parts), self.columns(x))))

    def augment(self, key: Key, atoms: Atoms, labels: Array, x: Array) -> Array:
        everyone = [labels] * len(self.parts)
        return jnp.hstack(self._each("augment", self._keys(key), self._atoms(atoms), everyone, self.columns(x)))

    def fill(self, key: Key, atoms: Atoms, x: Array) -> Array:
        return jnp.hstack(self._each("fill", self._keys(key), self._atoms(atoms), self.columns(x)))

    def sample_atoms(self, name: str, size: int) -> Atoms:
        return _numbered(self._each("sample_atoms", _names(name, self.parts), size=size))

    def site_values(self, name: str, atoms: Atoms) -> dict[str, Array]:
        parts = self._each("site_values", _names(name, self.parts), self._atoms(atoms))
        return {site: value for part in parts for site, value in part.items()}

    def _each(self, method: str, *by_part: Iterable[object], **shared: object) -> list[Any]:
        return [getattr(part, method)(*own, **shared) for part, *own in zip(self.parts, *by_part, strict=True)]

    def _atoms(self, atoms: Atoms) -> list[Atoms]:
        return [atoms_of_part(atoms, number) for number in range(len(self.parts))]

    def _keys(self, key: Key) -> Array:
        return jax.random.split(key, len(self.parts))


@dataclass(frozen=True)
class Product:
    """A table's columns, shared out among `parts`. Point masses share a column with the Gaussian before them."""

    parts: tuple[Part, ...]

    @classmethod
    def flattened(cls, parts: Sequence[Part]) -> "Product":
        return cls(
            tuple((tuple(places[p] for p in own), part) for places, units in parts for own, part in _parts(units))
        )

    @property
    def dimension(self) -> int:
        return len({place for places, _ in self.parts for place in places})

    @property
    def family(self) -> ProductFamily:
        return ProductFamily(*zip(*((units.family, units.dimension) for _, units in self.parts), strict=True))

    def encode(self, values: Floats, *, fitted: bool = False) -> Encoded:
        parts = [units.encode(values[:, list(places)], fitted=fitted) for places, units in self.parts]
        families, xs, log_jacobians = zip(*parts, strict=True)
        return Encoded(ProductFamily(families, tuple(x.shape[1] for x in xs)), np.hstack(xs), np.sum(log_jacobians, 0))

    def decode(self, rows: Floats) -> Floats:
        values, start = np.full((len(rows), self.dimension), np.nan), 0
        for places, units in self.parts:
            own = units.decode(rows[:, start : (start := start + units.dimension)])
            values[:, list(places)] = np.where(np.isnan(own), values[:, list(places)], own)
        return values

    def atoms_for(self, number: int, atoms: dict[str, T]) -> dict[str, T]:
        """Return a part's atoms, with the chances of any point masses in its columns."""
        own, places = atoms_of_part(atoms, number), self.parts[number][0]
        sharing = (other for other in range(number + 1, len(self.parts)) if self.parts[other][0][0] in places)
        sharing = (other for other in sharing if f"{other}_probability" in atoms)
        return own | {f"spike_{i}": atoms[f"{other}_probability"] for i, other in enumerate(sharing)}

    def parameters(self, atoms: dict[str, Floats]) -> dict[str, Floats]:
        parts = [units.parameters(self.atoms_for(number, atoms)) for number, (_, units) in enumerate(self.parts)]
        return _gathered(parts, np.hstack)

    def labels(self, columns: Sequence[Hashable]) -> dict[str, list[Hashable]]:
        parts = [units.labels([columns[place] for place in places]) for places, units in self.parts]
        return _gathered(parts, lambda lists: [label for labels in lists for label in labels])

    def base_measure(self, name: str, size: int) -> RowAtoms:
        pairs = zip(_names(name, self.parts), self.parts, strict=True)
        atoms = tuple(units.base_measure(own, size) for own, (_, units) in pairs)
        return RowAtoms(atoms, tuple(places for places, _ in self.parts))


def _parts(units: Units) -> Iterator[Part]:
    yield from units.parts if isinstance(units, Product) else [(tuple(range(units.dimension)), units)]


def _names(name: str, parts: Sequence[object]) -> list[str]:
    return [name] if len(parts) == 1 else [f"{name}_{number}" for number in range(len(parts))]


def _total(terms: list[Array]) -> Array:
    return jnp.asarray(sum(terms))


def _joined(parts: Sequence[Statistics]) -> Joined:
    return Joined(parts[0].count, tuple(parts))


def _numbered(parts: list[Atoms]) -> Atoms:
    return {f"{number}_{name}": values for number, atoms in enumerate(parts) for name, values in atoms.items()}


def _gathered(parts: list[dict[str, T]], join: Callable[[list[T]], T]) -> dict[str, T]:
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: join([part[name] for part in parts if name in part]) for name in names}
