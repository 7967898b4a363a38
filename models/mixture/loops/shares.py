"""Rows' densities under all of a mixture's draws, without XLA."""

from collections.abc import Iterator, Mapping

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.models.mixture.draws import atoms_of
from npbayes.models.mixture.loops.boxes import cost_of_a_box
from npbayes.models.mixture.loops.likelihoods import with_new_cluster
from npbayes.models.mixture.loops.rows import loop_rows
from npbayes.models.mixture.loops.table import KNOWN
from npbayes.models.mixture.tables.parts import gaussian_parts, interval_columns
from npbayes.priors.components.units import Encoded, Units

_ELEMENTS_AT_ONCE = 2**19
_MIN_ROWS = 32
_MAX_COST_UNASKED = 5e10


def is_slow_to_score(units: Units, values: Floats, num_atoms: int) -> bool:
    """Whether the rows' intervals would take more than some seconds under this many atoms."""
    dimension = interval_columns(units)
    num_rows = sum(part.bounds(values).is_interval.any(1).sum() for part in gaussian_parts(units)) if dimension else 0
    return bool(num_rows * num_atoms * cost_of_a_box(dimension) > _MAX_COST_UNASKED)


def log_shares_on_host(
    units: Units, draws: Mapping[str, Floats], encoded: Encoded, groups: Ints | None
) -> Iterator[tuple[slice, Floats]]:
    """Yield blocks of rows, with what `draws.log_shares` gives for every draw, as (atom, row, draw)."""
    rows, weights = loop_rows(units, encoded.family, encoded.x), np.column_stack([draws["weight"], draws["rest"]])
    prior, fresh = rows.family.prior, rows.log_marginal_new_cluster()
    by_group = weights[..., None]
    if groups is not None:
        by_group = np.dstack([np.hstack([draws["group_weight"], draws["group_rest"][:, None]]), by_group])
    with np.errstate(divide="ignore"):
        log_weights = np.log(by_group, dtype=float).transpose(1, 2, 0)
    # An unused slot holds nothing valid, and a new cluster needs a root, so both start as their draw's likeliest atom.
    slots = np.where(weights > 0, np.arange(weights.shape[1]), draws["weight"].argmax(1)[:, None]).T
    slots[-1], which = draws["weight"].argmax(1), np.arange(len(weights))
    log_weights[:-1][np.broadcast_to(weights.T[:-1, None] == 0, log_weights[:-1].shape)] = -np.inf
    atoms = [rows.unnamed({name: values[which, own] for name, values in atoms_of(draws).items()}) for own in slots]
    for draw in range(len(weights) if prior.structure == KNOWN else 0):
        with_new_cluster(prior, atoms[-1], draw)
    size = max(_ELEMENTS_AT_ONCE // weights.size, _MIN_ROWS)
    scorers = [rows.scorer(own) for own in atoms[: len(slots) - (prior.structure != KNOWN)]]
    for block in (slice(start, start + size) for start in range(0, len(rows.x), size)):
        terms = np.zeros((len(slots), len(rows.x[block]), len(weights)))
        for slot, score in enumerate(scorers):
            terms[slot] = score(block)
        terms[-1] += fresh[block, None]
        yield block, terms + (log_weights if groups is None else log_weights[:, groups[block]])
