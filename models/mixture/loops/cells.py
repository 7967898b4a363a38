"""New rows and missing cells from a mixture's atoms, without XLA. They come back as `Units.decode` takes them."""

from collections.abc import Iterator

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.models.mixture.loops.family import Named
from npbayes.models.mixture.loops.rows import loop_rows
from npbayes.models.mixture.loops.table import KNOWN
from npbayes.models.mixture.tables.parts import parts_of
from npbayes.priors.components.conjugate import AdditiveUnits
from npbayes.priors.components.linear_units import LinearUnits
from npbayes.priors.components.product import Product, atoms_of_part
from npbayes.priors.components.units import Units
from npbayes.priors.components.whitening import Whitening


def draw_rows(rng: np.random.Generator, units: Units, atoms: Named, is_new: Bools) -> Floats:
    """Draw one row from each atom or, where `is_new`, from a cluster of its own."""
    rows, atoms = (
        loop_rows(units, units.family, np.zeros((1, sum(part.dimension for part in parts_of(units))))),
        _copied(atoms),
    )
    prior, mean, root = rows.family.prior, f"{rows.prefix}mean", f"{rows.prefix}root"
    fresh = rows.named(rows.family.draw_atoms(rng, rows.x[:0], np.zeros(0, np.int64), int(is_new.sum())))
    for name in atoms:
        if not (name == root and prior.structure == KNOWN):
            atoms[name][is_new] = fresh[name]
    if prior.dimension:
        atoms[mean][is_new] = 0.0
        atoms[root][is_new] /= np.sqrt(1 + 1 / prior.mean_precision)
    return np.hstack([_draw_part(rng, part, own) for part, own in _by_part(units, atoms)])


def filled(
    rng: np.random.Generator, units: Units, atoms: Named, values: Floats, labels: Ints, size: int
) -> Iterator[Floats]:
    """Yield blocks of `size` rows completed by draws, as (draw, row, column), given their `labels` in each draw."""
    family, x, _ = units.encode(values)
    rows = loop_rows(units, family, x)
    unnamed = rows.unnamed(atoms)
    for start in range(0, len(x), size):
        own, parts = labels[:, start : start + size], []
        places = np.resize(np.arange(start, start + own.shape[1]), own.size)
        for part, named in _by_part(units, atoms):
            if isinstance(part, Whitening):
                parts.append(rows.drawn_cells(rng, unnamed, places, own.ravel()))
            elif isinstance(part, LinearUnits):
                parts.append(np.zeros((own.size, part.dimension)))
            else:
                parts.append(_draw_part(rng, part, {name: array[own.ravel()] for name, array in named.items()}))
        yield np.hstack(parts).reshape(*own.shape, -1)


def _copied(atoms: Named) -> dict[str, Floats]:
    return {name: values.astype(float) for name, values in atoms.items()}


def _by_part(units: Units, atoms: Named) -> Iterator[tuple[Units, Named]]:
    for number, part in enumerate(parts_of(units)):
        yield part, atoms_of_part(dict(atoms), number) if isinstance(units, Product) else atoms


def _draw_part(rng: np.random.Generator, part: Units, atoms: Named) -> Floats:
    if isinstance(part, AdditiveUnits):
        return part.draw_cells(rng, *_copied(atoms).values())
    if isinstance(part, LinearUnits):  # responses are drawn when their inputs are known
        return np.zeros((len(atoms["frame"]), part.dimension))
    root, noise = atoms["root"], rng.standard_normal(atoms["mean"].shape)
    if root.ndim == 2:
        return np.asarray(atoms["mean"] + noise / root)
    for d in reversed(range(part.dimension)):
        noise[:, d] = (noise[:, d] - np.einsum("ij,ij->i", root[:, d + 1 :, d], noise[:, d + 1 :])) / root[:, d, d]
    return np.asarray(atoms["mean"] + noise)
