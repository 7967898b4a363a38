"""The label-free quantities that our priors add to a model, and whether their truncations bind."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.inference.diagnostics import Check
from npbayes.inference.discrete.terms import Values
from npbayes.inference.generic.layout import Layout, Piece


class _Tail(NamedTuple):
    """How much of a prior's last component is in use, and how much may be: in rows if `per_row`, else as a share."""

    suffix: str
    measure: Callable[[Array], Array]
    most: float
    per_row: bool
    finding: str


def _last_share(scales: Array) -> Array:
    variances = jnp.square(scales / scales.max(-1, keepdims=True))
    return variances[..., -1] / variances.sum(-1)


_TAILS = {
    "weights": _Tail("last_mass", lambda w: w[..., -1], 0.1, True, "the last stick holds {} of the mass"),
    "probabilities": _Tail(
        "least_probability", lambda p: p.min(-1), 0.1, True, "the rarest feature has a chance of {}"
    ),
    "scales": _Tail("last_share", _last_share, 0.01, False, "the last column has {} of the prior variance"),
    "activity": _Tail("last", lambda p: p[..., -1], 0.05, False, "the last column is active with a chance of {}"),
}


def label_free(layout: Layout, values: Values) -> dict[str, Array]:
    """Return the quantities of every piece, given the values of all sites in one draw."""
    quantities: dict[str, Array] = {}
    for piece in layout.pieces:
        if piece.is_first:
            quantities |= _counts(layout, piece, values)
        quantities[tail_name(piece)] = _TAILS[piece.role].measure(values[piece.name]).mean()
    if taken := quantities.keys() & layout.shapes.keys():
        raise ValueError(f"site {taken.pop()!r} has the name of a quantity that npbayes adds; rename it")
    return quantities


def tail_name(piece: Piece) -> str:
    return f"{piece.name}_{_TAILS[piece.role].suffix}"


def occupancy(layout: Layout, piece: Piece, values: Values) -> Array:
    """Return how many rows are in each of a piece's clusters, or hold each of its features."""
    counts = [jnp.bincount(values[name].ravel(), length=piece.size) for name in piece.labels]
    for name in layout.indicators(piece):
        counts.append(jnp.moveaxis(values[name], piece.axes[name][-1], -1).reshape(-1, piece.size).sum(0))
    return sum(counts, jnp.zeros(piece.size, int))


def _counts(layout: Layout, piece: Piece, values: Values) -> dict[str, Array]:
    if piece.labels or layout.indicators(piece):
        noun = "clusters" if piece.labels else "features"
        return {f"{piece.name}_num_{noun}": jnp.count_nonzero(occupancy(layout, piece, values))}
    return {f"{piece.name}_rank": values[piece.name].sum(-1).mean()} if piece.role == "activity" else {}


def check_truncation(piece: Piece, num_rows: int, draws: np.ndarray) -> Check:
    """Judge a truncation by the posterior mean of its piece's tail."""
    tail, mean = _TAILS[piece.role], float(draws.mean())
    found = f"at level {piece.size}, " + tail.finding.format(f"{100 * mean:.2g}%" if mean < 0.1 else f"{mean:.0%}")
    used = mean * num_rows if tail.per_row else mean
    if tail.per_row:
        found += f", or {used:.2g} rows" if used < 10 else f", or {used:,.0f} rows"
    if used <= tail.most:
        return Check(f"truncation of {piece.name}", "ok", f"{found}, so it does not bind.")
    return Check(f"truncation of {piece.name}", "failure", f"it binds: {found}. Try truncation={2 * piece.size}.")
