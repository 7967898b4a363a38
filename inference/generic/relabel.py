"""Metropolis moves that exchange neighbouring components of a stick-breaking prior.

Sticks favour large clusters first, but neither NUTS nor Gibbs can carry a cluster past an empty stick, and every such
gap inflates the concentration. Exchanging two components with their weights leaves a mixture's likelihood as it was.
The move is its own inverse and is accepted on the model's whole density, so it is exact for any model.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from npbayes.arrays import Key
from npbayes.inference.discrete.terms import Values
from npbayes.inference.generic.layout import Layout, Piece
from npbayes.priors.logspace import log1m_exp_neg_exp, log_softplus


def ordered_pieces(layout: Layout) -> list[Piece]:
    """Return a piece for each set of components that has sticks to exchange."""
    return [
        piece
        for piece in layout.pieces
        if piece.is_first and piece.breaks and all(layout.shapes[b].shape[-1] == piece.size - 1 for b in piece.breaks)
    ]


def relabel(key: Key, pieces: Sequence[Piece], potential: Callable[[Values], Array], point: Values) -> Values:
    """Offer each pair of neighbours an exchange, from the last pair to the first.

    `point` holds unconstrained continuous sites and any discrete ones, and `potential` is its negative log density.
    """
    for number, piece in enumerate(pieces):
        point = _sweep(jax.random.fold_in(key, number), piece, potential, point)
    return point


def _sweep(key: Key, piece: Piece, potential: Callable[[Values], Array], point: Values) -> Values:
    def offer(carry: tuple[Values, Array], turn: tuple[Array, Array]) -> tuple[tuple[Values, Array], None]:
        (current, energy), (first, threshold) = carry, turn
        proposal, log_jacobian = exchanged(piece, current, first)
        proposed = potential(proposal)
        accepted = jnp.isfinite(proposed) & (proposed - energy - log_jacobian < threshold)
        return jax.tree.map(lambda new, old: jnp.where(accepted, new, old), (proposal, proposed), carry), None

    # A move that is nearly always accepted would make the sweep a rotation, so some are passed over.
    skip_key, key = jax.random.split(key)
    pairs = jnp.arange(piece.size - 1)
    offered = jax.random.bernoulli(skip_key, 0.8, pairs.shape)
    thresholds = jnp.where(offered, jax.random.exponential(key, pairs.shape), -jnp.inf)
    return jax.lax.scan(offer, (point, potential(point)), (pairs, thresholds), reverse=True)[0][0]


def exchanged(piece: Piece, point: Values, first: Array) -> tuple[dict[str, Array], Array]:
    """Return the point with components `first` and `first` + 1 exchanged, and the log Jacobian of that map."""

    def swap(labels: Array) -> Array:
        return labels + (labels == first) - (labels == first + 1)

    moved, log_jacobian = dict(point), jnp.zeros(())
    for name in (name for name in piece.axes if name in point):
        if name in piece.breaks:
            moved[name], change = _exchange_weights(point[name], first)
            log_jacobian += change
            continue
        for axis in piece.axes[name]:
            if point[name].shape[axis : axis + 1] == (piece.size,):
                moved[name] = jnp.take(moved[name], swap(jnp.arange(piece.size)), axis)
    return moved | {name: swap(moved[name]) for name in piece.labels if name in point}, log_jacobian


def _exchange_weights(breaks: Array, first: Array) -> tuple[Array, Array]:
    """Each break is log(−log(1 − v)). The last weight has none of its own, as if its v were 1."""
    places, has_second = jnp.arange(breaks.shape[-1]), first + 1 < breaks.shape[-1]
    one, two = breaks[..., first], breaks[..., first + has_second]
    # The two weights and the rest, as log shares of what the earlier sticks left.
    log_one = log1m_exp_neg_exp(one)
    log_two = jnp.where(has_second, log1m_exp_neg_exp(two), 0.0) - jnp.exp(one)
    log_rest = jnp.where(has_second, -jnp.exp(one) - jnp.exp(two), -jnp.inf)
    new_one = log_softplus(log_two - jnp.logaddexp(log_one, log_rest))
    new_two = jnp.where(has_second, log_softplus(log_one - log_rest), two)
    # The exchange keeps volume among weights, whose log Jacobian in the breaks is Σ_k (b_k − Σ_{l≤k} exp b_l).
    log_jacobian = (one - new_one) + (two - new_two) - (jnp.exp(one) - jnp.exp(new_one))
    later = jnp.where(places == first + 1, new_two[..., None], breaks)
    return jnp.where(places == first, new_one[..., None], later), log_jacobian.sum()
