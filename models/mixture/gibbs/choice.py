"""Which Gibbs sampler suits a table in memory, and the short run of one from which other chains start."""

from collections.abc import Callable

import numpy as np

from npbayes.arrays import Floats, Ints, Key
from npbayes.inference.kernels import MarkovKernel
from npbayes.inference.options import Gibbs
from npbayes.inference.partitions.point import by_size
from npbayes.models.mixture.definition import DPDefinition, Mixture
from npbayes.models.mixture.encoded import EncodedTable
from npbayes.models.mixture.gibbs.blocked import BlockedGibbs
from npbayes.models.mixture.gibbs.collapsed import SWEEP, CollapsedGibbs
from npbayes.models.mixture.starts import scattered_start
from npbayes.models.mixture.tables.parts import can_collapse, gaussian_parts, linear_parts
from npbayes.models.mixture.target import Target
from npbayes.priors.logspace import new_key

MAX_ROWS_FOR_COLLAPSED = 10_000
_PILOT_ROWS = 1_000
_PILOT_SWEEPS = 10


def is_collapsed(model: Mixture, data: EncodedTable, truncation: int | None, options: Gibbs) -> bool:
    suits = data.num_rows <= MAX_ROWS_FOR_COLLAPSED and not data.why_not_collapsed(model, truncation)
    return suits if options.collapsed is None else options.collapsed


def gibbs_kernel(
    model: Mixture,
    data: EncodedTable,
    truncation: int | None,
    options: Gibbs,
    num_tracked: int,
    first: Ints | None = None,
) -> MarkovKernel:
    """Chains start from the `first` labels, if there are any."""
    if is_collapsed(model, data, truncation, options):
        num_sweeps = options.sweeps_per_draw or _affordable_sweeps(data, _useful_sweeps(data.num_rows))
        return _collapsed(model, data, truncation, slice(None), num_sweeps, num_tracked, first)
    num_sweeps = options.sweeps_per_draw or _affordable_sweeps(data, 5)
    target = data.target(model, truncation, ordered=model.has_ordered_sticks)
    return _blocked(target, data, lambda key: pilot(model, data, truncation, key, first)[0], num_sweeps, num_tracked)


def pilot(
    model: Mixture, data: EncodedTable, truncation: int | None, key: Key, first: Ints | None = None
) -> tuple[Ints, Floats]:
    """Return labels in order of size for the first rows, and a position. The run ignores any groups."""
    rng, rows = np.random.default_rng(key), slice(_PILOT_ROWS)
    if first is not None:
        return first, model.hyperparameters.start(rng)
    if data.groups:
        pooled = DPDefinition(model.component, 1.0)
        return pilot(pooled, data.without_groups, None, key)[0], model.hyperparameters.start(rng)
    kernel: CollapsedGibbs | BlockedGibbs
    if can_collapse(data.units):
        kernel, num_steps = _collapsed(model, data, truncation, rows, _PILOT_SWEEPS, _PILOT_ROWS), 3
    else:
        target = data.target(model, truncation, ordered=False, rows=rows)
        labels = scattered_start(rng, target.features(), min(10, target.weights.max_clusters(len(target.x))))
        kernel, num_steps = _blocked(target, data, lambda _: labels, _PILOT_SWEEPS, _PILOT_ROWS), 10
    state = kernel.init(key)
    for step_key in new_key(rng, num_steps):
        state = kernel.step(step_key, state)
    return by_size(state.labels), kernel.position(state)


def _blocked(
    target: Target, data: EncodedTable, start: Callable[[Key], Ints], num_sweeps: int, num_tracked: int
) -> BlockedGibbs:
    return BlockedGibbs(target, data.units, data.x[: len(target.x)], start, num_tracked, num_sweeps)


def _collapsed(
    model: Mixture,
    data: EncodedTable,
    truncation: int | None,
    rows: slice,
    num_sweeps: int,
    num_tracked: int,
    first: Ints | None = None,
) -> CollapsedGibbs:
    target = data.target(model, truncation, ordered=False, rows=rows)
    return CollapsedGibbs(target, data.units, data.x[rows], SWEEP, num_tracked, num_sweeps, first)


def _useful_sweeps(num_rows: int) -> int:
    """After three or four, a draw is seldom much like the last. More pay only while they cost less than its record."""
    return int(np.clip(1_000 // num_rows, 3, 10))


def _affordable_sweeps(data: EncodedTable, max_sweeps: int) -> int:
    full = [part.units.dimension for part in gaussian_parts(data.units) if part.units.structure == "full"]
    full += [part.units.dimension for part in linear_parts(data.units)]
    num_others = max(data.units.dimension - sum(full), 0) + bool(data.groups)
    row_cost = 1 + sum(size**2 for size in full) / 40 + num_others / 20
    return int(np.clip(10_000 / (data.num_rows * row_cost), 1, max_sweeps))
