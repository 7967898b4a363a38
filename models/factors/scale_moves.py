"""Exact moves of the scales that leave the standardised entries alone. Given the entries, a scale hardly moves."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from npbayes.arrays import Key
from npbayes.models.factors.scales import Scales, Shrinkage
from npbayes.priors.logspace import draw_log_gamma


def refreshed(
    key: Key, shrinkage: Shrinkage, scales: Scales, log_likelihood: Callable[[Array], Array], num_offers: int
) -> Scales:
    """Offer scales from the prior. `log_likelihood` takes their logs, and is 0 at the start."""

    def attempt(carry: tuple[Scales, Array], key: Key) -> tuple[tuple[Scales, Array], None]:
        proposal_key, accept_key = jax.random.split(key)
        proposal = shrinkage.proposed(proposal_key, carry[0])
        value = log_likelihood(proposal.logs)
        accepted = jnp.log(jax.random.uniform(accept_key)) < value - carry[1]
        return jax.tree.map(lambda new, old: jnp.where(accepted, new, old), (proposal, value), carry), None

    return jax.lax.scan(attempt, (scales, jnp.zeros(())), jax.random.split(key, num_offers))[0][0]


def traded(key: Key, shrinkage: Shrinkage, scales: Scales, squares: Array, size: int) -> tuple[Scales, Array]:
    """Trade length between the scales and one side, whose components are `size` standard normals with these `squares`.

    The product stays as it is. New lengths come from that side's prior, so the scales' prior alone decides. Return the
    scales, and the factors by which to multiply the side.
    """
    gamma_key, accept_key = jax.random.split(key)
    steps = (draw_log_gamma(gamma_key, jnp.full(len(squares), size / 2)) - jnp.log(squares / 2)) / 2
    log_uniforms, moved = jnp.log(jax.random.uniform(accept_key, squares.shape)), scales
    for parity in range(2):  # neighbours share a term of the prior
        turn = scales.active & (jnp.arange(len(squares)) % 2 == parity)
        proposal = moved._replace(logs=moved.logs - turn * steps)
        gains = shrinkage.log_terms(proposal) - shrinkage.log_terms(moved)
        accepted = turn & (log_uniforms < gains + jnp.append(gains[1:], 0.0))
        moved = moved._replace(logs=jnp.where(accepted, proposal.logs, moved.logs))
    return moved, jnp.exp(scales.logs - moved.logs)
