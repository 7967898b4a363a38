"""The label-free quantities that our priors add to a model, and whether their truncations are too small."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.inference.diagnostics import Check
from npbayes.inference.discrete.terms import Values
from npbayes.inference.generic.layout import Layout, Piece

_MAX_SHARE_IN_USE = 0.85
_MIN_ROWS = 10  # that a model of clusters or features is taken to have


class _Tail(NamedTuple):
    """How much of a prior's last component is in use, and how much may be: in rows if `per_row`, else as a share."""

    suffix: str
    measure: Callable[[Array], Array]
    limit: float
    per_row: bool
    finding: str


def _last_share(scales: Array) -> Array:
    variances = jnp.square(scales / scales.max(-1, keepdims=True))
    return variances[..., -1] / variances.sum(-1)


def _entering(transitions: Array) -> Array:
    """Return the mean chance of moving to each state from another. A sticky state stays even if never reached."""
    size = transitions.shape[-1]
    return jnp.where(jnp.eye(size, dtype=bool), 0, transitions).sum(-2) / (size - 1) if size > 1 else transitions


def _least_mass(weights: Array) -> Array:
    return weights.reshape(-1, weights.shape[-1]).mean(0).min()


_LAST_MASS = _Tail("last_mass", lambda w: w[..., -1], 0.1, True, "the last stick holds {} of the mass")
_MIN_MASS = _Tail("least_mass", _least_mass, 0.1, True, "the rarest component holds {} of the mass")
_UNORDERED_TAILS = {
    "shares": _MIN_MASS,
    "transitions": _Tail(
        "least_mass", lambda p: _least_mass(_entering(p)), 0.1, True, "the rarest state is entered with a chance of {}"
    ),
}
_TAILS = {
    "weights": _LAST_MASS,
    "shares": _LAST_MASS,
    "transitions": _Tail(
        "last_mass", lambda p: _entering(p)[..., -1], 0.1, True, "the last state is entered with a chance of {}"
    ),
    "probabilities": _Tail(
        "least_probability", lambda p: p.min(-1), 0.1, True, "the rarest feature has a chance of {}"
    ),
    "scales": _Tail("last_share", _last_share, 0.01, False, "the last column has {} of the prior variance"),
    "activity": _Tail("last", lambda p: p[..., -1], 0.05, False, "the last column is active with a chance of {}"),
}


def label_free(layout: Layout, values: Values, infinite: Collection[str] = ()) -> dict[str, Array]:
    """Return the quantities of every piece, given all sites of one draw. An `infinite` one has no tail."""
    quantities: dict[str, Array] = {}
    for piece in layout.pieces:
        if piece.is_first:
            quantities |= _counts(layout, piece, values)
        if piece.name not in infinite:
            quantities[tail_name(piece)] = _tail(piece).measure(values[piece.name]).mean()
    if taken := quantities.keys() & layout.shapes.keys():
        raise ValueError(f"site {taken.pop()!r} has the name of a quantity that npbayes adds; rename it")
    return quantities


def _tail(piece: Piece) -> _Tail:
    """Without sticks above them, components have no order, and the last is no rarer than any other."""
    return (_TAILS | _UNORDERED_TAILS if piece.is_first else _TAILS)[piece.role]


def tail_name(piece: Piece) -> str:
    return f"{piece.title}_{_tail(piece).suffix}"


def occupancy(layout: Layout, piece: Piece, values: Values, *, of_prior: bool = False) -> Array:
    """Return how many rows of data are in each of a piece's clusters, or hold each of its features.

    With `of_prior`, a masked row counts too if its discrete variables are still drawn from the piece.
    """
    counted = layout.unmasked if of_prior else layout.has_data
    counts = jnp.zeros(piece.size, int)
    for name in piece.labels:
        counts += jnp.bincount(values[name].ravel(), counted(name).ravel().astype(int), length=piece.size)
    for name in layout.indicators(piece):
        counts += jnp.moveaxis(values[name] * counted(name), piece.axes[name][-1], -1).reshape(-1, piece.size).sum(0)
    return counts


def _counts(layout: Layout, piece: Piece, values: Values) -> dict[str, Array]:
    if piece.labels or layout.indicators(piece):
        noun = "clusters" if piece.labels else "features"
        return {f"{piece.title}_num_{noun}": jnp.count_nonzero(occupancy(layout, piece, values))}
    return {f"{piece.name}_rank": values[piece.name].sum(-1).mean()} if piece.role == "activity" else {}


def check_slots(piece: Piece, num_rows: int, counts: np.ndarray) -> Check:
    """Judge the components of a sampler of the infinite process, which is exact unless they are all taken."""
    name, found = f"truncation of {piece.title}", f"at most {counts.max()} of {piece.size} components were in use"
    if num_rows <= piece.size or counts.max() <= _MAX_SHARE_IN_USE * piece.size:
        return Check(name, "ok", f"{found}, so the draws are those of the infinite process.")
    return Check(name, "failure", f"too small: {found}. Try truncation={2 * piece.size}.")


def check_truncation(piece: Piece, num_rows: int | None, draws: np.ndarray) -> Check:
    """Judge a truncation by the posterior mean of its piece's tail."""
    tail, mean = _tail(piece), float(draws.mean())
    found = f"at truncation {piece.size}, " + tail.finding.format(f"{100 * mean:.2g}%" if mean < 0.1 else f"{mean:.0%}")
    used = mean * (_MIN_ROWS if num_rows is None else num_rows) if tail.per_row else mean
    if tail.per_row and num_rows is None and used <= tail.limit:
        found += f". That is too much beyond {tail.limit / max(mean, 1e-30):.2g} rows"
        why = "cannot tell, since the likelihood is one factor; give it a term for each row, in a plate."
        return Check(f"truncation of {piece.title}", "notice", f"{why} {found[0].upper()}{found[1:]}.")
    if tail.per_row and num_rows is not None:
        found += f", or {used:.2g} rows" if used < 10 else f", or {used:,.0f} rows"
    if used <= tail.limit:
        return Check(f"truncation of {piece.title}", "ok", f"{found}, so it is large enough.")
    return Check(f"truncation of {piece.title}", "failure", f"too small: {found}. Try truncation={2 * piece.size}.")
