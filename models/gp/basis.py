"""Choosing between the exact process and a basis, and the basis's centres.

A pilot on a few rows finds the hyperparameters roughly. Each centre is then the row whose value the centres so far
explain least (a pivoted Cholesky factorisation), until what they leave out is small beside what the data leave unsure.
"""

from typing import NamedTuple

import jax
import numpy as np

from npbayes.arrays import Floats
from npbayes.inference.blas import one_blas_thread
from npbayes.models.gp.modes import Mode, find_modes, starts_for, unpack
from npbayes.models.gp.process import Process
from npbayes.models.gp.target import Target
from npbayes.priors.compiling import jit
from npbayes.priors.gaussian_process import jitter_for
from npbayes.priors.kernel_algebra import Points

MAX_EXACT_ROWS = 5000
MAX_CENTRES = 2000
MAX_ENTRIES = 2**25
"""The limit on rows × centres. A gradient holds about ten matrices of that size."""

_SIZES = (16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
_SMALL_REGRESSION, _SMALL_CLASSIFIER, _MAX_AUTOMATIC_EXACT = 200, 100, 2000
_PILOT_ROWS, _NUM_CLUMPS = 200, 8
_AIMED_SHARE = 0.05
_SHORTENING = 0.8  # a margin for the posterior's shorter length scales
_MAX_REVISIONS = 4

Basis = str | int | Floats
"""``"auto"``, ``"exact"``, a number of centres, or the centres."""

_covariance, _variance = jit(Process.covariance), jit(Process.variance)


class Survey(NamedTuple):
    """The basis, which is ``"exact"`` or its centres, the target that it gives, and that target's modes."""

    basis: Basis
    target: Target
    modes: list[Mode]


def check_size(num_rows: int, basis: Basis) -> None:
    """Refuse at once what would not fit in memory."""
    if isinstance(basis, str) and basis == "exact":
        if num_rows > MAX_EXACT_ROWS:
            raise ValueError(f"basis='exact' takes at most {MAX_EXACT_ROWS:,} rows, not {num_rows:,}; use 'auto'")
        return
    size = 2 * _SIZES[0] if isinstance(basis, str) else basis if isinstance(basis, int) else len(basis)
    if size > MAX_CENTRES or size * num_rows > MAX_ENTRIES:
        raise ValueError(
            f"a basis of {size:,} functions on {num_rows:,} rows is past the limit of {MAX_CENTRES:,} functions and "
            f"{MAX_ENTRIES:,} for the product; use a smaller basis or fewer rows"
        )


def max_automatic(num_rows: int) -> int:
    return max(size for size in _SIZES if size * num_rows <= MAX_ENTRIES)


def is_small(target: Target) -> bool:
    return len(target.x) <= (_SMALL_CLASSIFIER if target.process.classifies else _SMALL_REGRESSION)


def centres_of(basis: Basis, process: Process, x: Points) -> Floats | None:
    """An exact classifier has a centre at each distinct row, and an exact regression needs none."""
    if isinstance(basis, np.ndarray):
        return basis
    return np.unique(x, axis=0) if process.classifies else None


def with_basis(target: Target, basis: Basis) -> Target:
    return target._replace(centres=centres_of(basis, target.process, target.x))


@one_blas_thread()
def survey(target: Target, basis: Basis, min_centres: int = 0) -> Survey:
    """Choose the centres of a basis that is ``"auto"`` or a number, and find the modes."""
    with jax.enable_x64(True), jax.core.eval_context():
        if isinstance(basis, str) and basis == "auto" and is_small(target):
            basis = "exact"
        pilot = with_basis(pilot_of(target), "exact")
        found = Survey("exact", pilot, find_modes(pilot, starts_for(target.process)))
        if isinstance(basis, str) and basis == "auto":
            return _grown(target, found, min_centres)
        if isinstance(basis, int):
            found = _moved(target, _centres(target, found, [basis]), found)
            basis = _centres(target, found, [basis])
        return _moved(target, basis, found)


def pilot_of(target: Target) -> Target:
    """Keep rows of which half are scattered and half lie in clumps, so that both long and short scales show."""
    if len(target.x) <= _PILOT_ROWS:
        return target
    scaled, order = standardised(target.x), np.random.default_rng(0).permutation(len(target.x))
    distances = (np.sum((scaled - scaled[seed]) ** 2, 1) for seed in order[:_NUM_CLUMPS])
    clumps = [np.argsort(own, kind="stable")[: _PILOT_ROWS // (2 * _NUM_CLUMPS)] for own in distances]
    rows = list(dict.fromkeys(np.concatenate([*clumps, order[:_PILOT_ROWS]])))[:_PILOT_ROWS]
    return target._replace(x=target.x[rows], y=target.y[rows])


def standardised(x: Points) -> Floats:
    return np.asarray((x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1))


def _moved(target: Target, basis: Basis, found: Survey) -> Survey:
    target = with_basis(target, basis)
    return Survey(basis, target, find_modes(target, [mode.position for mode in found.modes]))


def _grown(target: Target, found: Survey, min_centres: int) -> Survey:
    rows, size = len(target.x), 0
    for _ in range(_MAX_REVISIONS):
        sizes = [each for each in _SIZES if max(min_centres, size) <= each <= max_automatic(rows)]
        centres = _centres(target, found, sizes or [max_automatic(rows)])
        if rows <= _MAX_AUTOMATIC_EXACT and (2 * len(centres) > rows or len(centres) == _SIZES[-1] or not sizes):
            return _moved(target, "exact", found)
        if len(centres) <= size:
            break
        found, size = _moved(target, centres, found), len(centres)
    return found


def _centres(target: Target, found: Survey, sizes: list[int]) -> Floats:
    """Return the first of these numbers of centres that is enough, or the last, or as many as tell anything."""
    mode = found.modes[0]
    values = jax.device_get(unpack(target.process, mode.position)[0])
    process = target.process.at({k: v * _SHORTENING if k.endswith("length_scale") else v for k, v in values.items()})
    precision = float(process.noise) ** -2 if mode.sites is None else mode.sites[1].mean()
    x, chosen = jax.device_put(target.x), list[int]()
    left_out, features = np.array(_variance(process, x)), np.zeros((sizes[-1], len(x)))
    floor = float(jitter_for(left_out.mean()))
    for size in sizes:
        while len(chosen) < size and left_out[row := int(left_out.argmax())] > floor:
            earlier, column = features[: len(chosen)], np.asarray(_covariance(process, target.x[[row]], x))[0]
            features[len(chosen)] = (column - earlier[:, row] @ earlier) / np.sqrt(left_out[row])
            left_out -= features[len(chosen)] ** 2
            chosen.append(row)
        strengths = np.linalg.eigvalsh(features[:size] @ features[:size].T).clip(0)
        if left_out.sum() < _AIMED_SHARE * np.sum(strengths / (1 + precision * strengths)):
            break
    return np.asarray(target.x[chosen])
