"""Covariance matrices too large to keep, which are drawn again from the stored partitions when they are needed.

Given a draw's partition and missing cells, its clusters' parameters have a conjugate posterior that involves nothing
else in the draw. A new draw of them is a Gibbs step: an MCMC draw stays exact, and a variational one can only come
closer to the posterior. A fit and its saved copy both use the new draw. It comes from NumPy's `RandomState`, whose
stream is frozen. Saved fits rely on that, so the order of the calls must not change.
"""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from npbayes.inference.groups import Groups, pooled
from npbayes.models.mixture.parts import GaussianPart, gaussian_parts
from npbayes.models.mixture.predictive import Predictive
from npbayes.models.mixture.target import ATOM_PREFIX, atoms_of
from npbayes.priors.components.units import Floats, Units
from npbayes.priors.components.whitening import Whitening

_MOST_BYTES_KEPT = 2**21
_FEWEST_COLUMNS = 4
_MOST_ROWS = 10_000


def without_large_atoms(groups: Groups, units: Units, values: Floats, seed: int) -> Groups:
    """Leave out of the raw draws the atoms that `missing_atoms` can supply, if that saves much."""
    raw, tracked = groups["raw"], groups["raw"]["tracked_row"].values
    for part in gaussian_parts(units):
        own, (mean, root, gaps) = values[:, part.places], _names(part)
        is_cheap = part.units.structure == "full" and len(tracked) <= _MOST_ROWS
        if not (is_cheap and len(part.places) >= _FEWEST_COLUMNS and np.isnan(np.delete(own, tracked, 0)).all()):
            continue
        num_bytes = raw[root].nbytes * np.mean(raw["weight"].values > 0) / 2  # its occupied triangles
        num_gaps = np.isnan(own[tracked]).sum()
        if num_bytes > _MOST_BYTES_KEPT + 4 * num_gaps * raw.sizes["chain"] * raw.sizes["draw"]:
            if num_gaps:
                raw = raw.assign({gaps: (("chain", "draw", f"{gaps}_cell"), _draw_gaps(raw, part, own[tracked], seed))})
            raw = raw.drop_vars([mean, root])
    return groups | {"raw": raw}


def missing_atoms(raw: xr.Dataset, units: Units, values: Floats, seed: int) -> dict[str, NDArray[Any]]:
    """Return the atoms that `raw` lacks, with the draws of all chains on the first axis."""
    found: dict[str, NDArray[Any]] = {}
    weights, assignments = raw["weight"].values, raw["assignment"].values
    for part in gaussian_parts(units):
        mean, root, gaps = _names(part)
        if root in raw:
            continue
        own = values[raw["tracked_row"].values][:, part.places]
        missing = np.nonzero(np.isnan(own))
        cells, centres, scales = raw[gaps].values if gaps in raw else None, *_standards(part.units, missing[1])
        x = part.units.whiten(np.nan_to_num(own))
        means = np.zeros((*weights.shape, x.shape[1]), weights.dtype)
        roots = np.zeros((*means.shape, x.shape[1]), weights.dtype)
        for chain, partitions in enumerate(assignments):
            rng = np.random.RandomState(np.random.MT19937([seed, chain, part.places[0]]))
            for draw, labels in enumerate(partitions):
                if cells is not None:
                    own[missing] = centres + scales * cells[chain, draw]
                    x = part.units.whiten(own)
                size = 1 + int(np.flatnonzero(weights[chain, draw]).max(initial=labels.max()))
                means[chain, draw, :size], roots[chain, draw, :size] = _draw(rng, part.units, x, labels, size)
        found |= {mean: pooled(means), root: pooled(roots)}
    return found


def _names(part: GaussianPart) -> tuple[str, str, str]:
    number = "" if part.number is None else f"{part.number}_"
    return f"{ATOM_PREFIX}{number}mean", f"{ATOM_PREFIX}{number}root", f"imputed_{number}value"


def _standards(prior: Whitening, columns: NDArray[Any]) -> tuple[Floats, Floats]:
    """Return the centres and scales in which missing cells are stored, so that float32 holds them in any units."""
    return prior.mean[columns], np.linalg.norm(prior.factor, axis=1)[columns]


def _draw_gaps(raw: xr.Dataset, part: GaussianPart, values: Floats, seed: int) -> Floats:
    """Draw the missing cells, row by row, given each draw's atoms and partition."""
    atoms = part.atoms(atoms_of({str(name): raw[name].values for name in raw}))
    draws = {f"{ATOM_PREFIX}{name}": pooled(array) for name, array in atoms.items()}
    weights, rows = pooled(raw["weight"].values), np.isnan(values).any(1)
    predictive = Predictive(part.units, draws | {"weight": weights, "rest": np.zeros(len(weights))})
    missing, cells, start = np.isnan(values[rows]), [], 0
    assignments = pooled(raw["assignment"].values)[:, rows]
    for block in predictive.filled(np.random.default_rng(seed), values[rows], assignments):
        own = missing[start : (start := start + block.shape[1])]
        centres, scales = _standards(part.units, np.nonzero(own)[1])
        cells.append(((block[:, own] - centres) / scales).astype(np.float32))
    return np.hstack(cells).reshape(*raw["weight"].shape[:2], -1)


def _draw(
    rng: np.random.RandomState, prior: Whitening, x: Floats, labels: NDArray[Any], size: int
) -> tuple[Floats, Floats]:
    """Draw means and precisions' roots from their normal-Wishart posteriors, by Bartlett's decomposition."""
    identity, counts = np.eye(prior.dimension), np.bincount(labels, minlength=size)
    precisions = prior.mean_precision + counts
    centres, scales = np.zeros((size, prior.dimension)), np.tile(identity, (size, 1, 1))
    for atom in np.flatnonzero(counts):
        rows = x[labels == atom]
        centres[atom] = centre = rows.sum(0) / precisions[atom]
        rows -= centre
        scales[atom] += rows.T @ rows + prior.mean_precision * np.outer(centre, centre)
    # A ridge at the level of rounding error keeps a very elongated scatter positive definite.
    scales *= 1 + 8 * np.finfo(float).eps * identity
    squares = rng.chisquare((prior.degrees_of_freedom + counts)[:, None] - np.arange(prior.dimension))
    bartlett = np.maximum(np.sqrt(squares), 1e-15)[..., None] * identity
    below = np.tril_indices(prior.dimension, -1)
    bartlett[:, *below] = rng.standard_normal((size, len(below[0])))
    # Factored in reverse order, a scale's inverse has a lower triangular root.
    roots = np.tril(np.linalg.solve(np.linalg.cholesky(scales[:, ::-1, ::-1])[:, ::-1, ::-1].mT, bartlett))
    noise = np.linalg.solve(roots.mT, rng.standard_normal((size, prior.dimension, 1)))[..., 0]
    return centres + noise / np.sqrt(precisions)[:, None], roots
