"""Clusters' parameters that are too large to keep, and are drawn again from the stored partitions when needed.

Given a draw's partition and missing cells, its clusters' parameters have a conjugate posterior that involves nothing
else in the draw. A new draw of them is a Gibbs step: an MCMC draw stays exact, and a variational one can only come
closer to the posterior. A fit and its saved copy both use the new draw, which follows from the fit's seed.
"""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from scipy import sparse

from npbayes.arrays import Floats, Ints
from npbayes.inference.groups import Groups, pooled
from npbayes.models.mixture.conjugate_draws import draw_frames, draw_gaussians, draw_parameters
from npbayes.models.mixture.draws import ATOM_PREFIX, atoms_of
from npbayes.models.mixture.loops.rows import loop_rows
from npbayes.models.mixture.tables.parts import (
    GaussianPart,
    LinearPart,
    gaussian_parts,
    has_standard_posterior,
    linear_parts,
)
from npbayes.priors.components.additive import AdditiveFamily
from npbayes.priors.components.conjugate import AdditiveUnits
from npbayes.priors.components.product import Product
from npbayes.priors.components.units import Units
from npbayes.priors.components.whitening import Whitening

_MAX_BYTES_KEPT = 2**21
_MIN_COLUMNS = 4
_MAX_ROWS = 10_000


def without_large_atoms(groups: Groups, units: Units, values: Floats, seed: int) -> Groups:
    """Leave out of the raw draws the atoms that `missing_atoms` can supply, if that saves much."""
    raw, tracked = groups["raw"], groups["raw"]["tracked_row"].values
    if len(tracked) > _MAX_ROWS or not np.isnan(np.delete(values, tracked, 0)).all():
        return groups
    in_use = np.mean(raw["weight"].values > 0)  # the rest are zeros, which compress
    for part in gaussian_parts(units):
        if part.units.structure == "known" or part.units.dimension < _MIN_COLUMNS or not part.units.is_gaussian:
            continue
        own, (mean, root, imputed) = values[tracked][:, part.places], _names(part)
        num_bytes = in_use * (raw[mean].nbytes + raw[root].nbytes / 2)
        num_missing = np.sum(~part.units.bounds(own).is_exact)
        if num_bytes > _MAX_BYTES_KEPT + 4 * num_missing * raw.sizes["chain"] * raw.sizes["draw"]:
            if num_missing:
                raw = raw.assign({imputed: (("chain", "draw", f"{imputed}_cell"), _draw_missing(raw, part, own, seed))})
            raw = raw.drop_vars([mean, root])
    for name, _, own_units in _additive_parts(units):
        if in_use * raw[name].nbytes > _MAX_BYTES_KEPT and has_standard_posterior(own_units.family):
            raw = raw.drop_vars(name)
    for linear in linear_parts(units):
        name = f"{ATOM_PREFIX}{linear.name}"
        if linear.units.num_responses >= _MIN_COLUMNS and in_use * raw[name].nbytes > _MAX_BYTES_KEPT:
            raw = raw.drop_vars(name)
    return groups | {"raw": raw}


def missing_atoms(raw: xr.Dataset, units: Units, values: Floats, seed: int) -> dict[str, Floats]:
    """Return the atoms that `raw` lacks, with the draws of all chains on the first axis."""
    found: dict[str, Floats] = {}
    rows = values[raw["tracked_row"].values]
    for part in gaussian_parts(units):
        if (names := _names(part))[1] not in raw:
            found |= zip(names[:2], _gaussians(raw, part, rows[:, part.places], seed), strict=True)
    for name, places, own in _additive_parts(units):
        if name not in raw:
            found[name] = _parameters(raw, own.family, own.encode(rows[:, places]).x, [seed, places[0]])
    for linear in linear_parts(units):
        if (name := f"{ATOM_PREFIX}{linear.name}") not in raw:
            found[name] = _frames(raw, linear, values[:, linear.places], seed)
    return found


def _additive_parts(units: Units) -> Iterator[tuple[str, list[int], AdditiveUnits]]:
    """Yield the name of the atoms, the columns and the units of each part that is not Gaussian."""
    for number, (places, part) in enumerate(units.parts if isinstance(units, Product) else ()):
        if isinstance(part, AdditiveUnits):
            yield f"{ATOM_PREFIX}{number}_{part.family.conjugate.parameter}", list(places), part


def _stream(*key: int) -> np.random.RandomState:
    return np.random.RandomState(np.random.MT19937(key))


def _gaussians(raw: xr.Dataset, part: GaussianPart, rows: Floats, seed: int) -> tuple[Floats, Floats]:
    weights, prior, imputed = raw["weight"].values, part.units, _names(part)[2]
    bounds = prior.bounds(rows)
    missing, rows = np.nonzero(~bounds.is_exact), np.nan_to_num(bounds.points)
    x = prior.whiten(rows)
    cells, (centres, scales) = raw[imputed].values if imputed in raw else None, _standards(prior, missing[1])
    root_shape = {"diagonal": x.shape[1:], "spherical": (1,)}.get(prior.structure, 2 * x.shape[1:])
    means, roots = (np.zeros((*weights.shape, *shape), weights.dtype) for shape in (x.shape[1:], root_shape))
    for chain, partitions in enumerate(raw["assignment"].values):
        rng = _stream(seed, part.places[0], chain)
        for draw, labels in enumerate(partitions):
            if cells is not None:
                rows[missing] = centres + scales * cells[chain, draw]
                x = prior.whiten(rows)
            size = 1 + int(np.flatnonzero(weights[chain, draw]).max(initial=labels.max()))
            means[chain, draw, :size], roots[chain, draw, :size] = draw_gaussians(rng, prior, x, labels, size)
    return pooled(means), pooled(roots)


def _frames(raw: xr.Dataset, part: LinearPart, values: Floats, seed: int) -> Floats:
    x, weights, family = part.units.encode(values).x[raw["tracked_row"].values], raw["weight"].values, part.units.family
    x = x[counts := ~np.isnan(x).any(1)]
    frames = np.zeros((*weights.shape, family.width, family.num_responses))
    for chain, partitions in enumerate(raw["assignment"].values):
        rng = _stream(seed, part.places[0], chain)
        for draw, labels in enumerate(partitions):
            size = 1 + int(np.flatnonzero(weights[chain, draw]).max(initial=labels.max()))
            frames[chain, draw, :size] = draw_frames(rng, family, x, labels[counts], size)
    return pooled(frames)


def _parameters(raw: xr.Dataset, family: AdditiveFamily, rows: Floats, key: list[int]) -> Floats:
    """The columns are independent, so a missing cell only adds nothing to its cluster's totals."""
    chains, size, places = [], raw.sizes["atom"], np.arange(len(rows) + 1)
    kind, prior, added = family.arguments(rows)
    for chain, partitions in enumerate(raw["assignment"].values):
        members = (sparse.csc_array((np.ones(len(rows)), z, places), (size, len(rows))) for z in partitions)
        totals = np.array([each @ added.reshape(len(rows), -1) for each in members]).reshape(-1, *prior.shape)
        drawn = draw_parameters(_stream(*key, chain), kind, prior + totals)
        chains.append(drawn.reshape(len(partitions), size, *drawn.shape[1:]))
    return np.concatenate(chains)


def _names(part: GaussianPart) -> tuple[str, str, str]:
    number = "" if part.number is None else f"{part.number}_"
    return f"{ATOM_PREFIX}{number}mean", f"{ATOM_PREFIX}{number}root", f"imputed_{number}value"


def _standards(prior: Whitening, columns: Ints) -> tuple[Floats, Floats]:
    """Return the centres and scales in which missing cells are stored, so that float32 holds them in any units."""
    return prior.mean[columns], np.linalg.norm(prior.factor, axis=1)[columns]


def _draw_missing(raw: xr.Dataset, part: GaussianPart, values: Floats, seed: int) -> Floats:
    """Draw the missing cells, row by row, given each draw's atoms and partition."""

    atoms = part.atoms(atoms_of({str(name): pooled(raw[name].values) for name in raw if "atom" in raw[name].dims}))
    missing, rng = ~part.units.bounds(values).is_exact, np.random.default_rng(seed)
    is_incomplete, missing = missing.any(1), missing[missing.any(1)]
    rows = loop_rows(part.units, *part.units.encode(values[is_incomplete])[:2])
    (centres, scales), cells = _standards(part.units, np.nonzero(missing)[1]), []
    for draw, labels in enumerate(pooled(raw["assignment"].values)[:, is_incomplete].astype(np.int64)):
        own = rows.unnamed({name: each[draw] for name, each in atoms.items()})
        x = rows.drawn_cells(rng, own, np.arange(len(labels)), labels)
        cells.append(((part.units.latent.decode(x)[missing] - centres) / scales).astype(np.float32))
    return np.reshape(cells, (*raw["weight"].shape[:2], -1))
