"""A discrete site that is a Markov chain: its sum by the forward algorithm, and its path by backward sampling."""

from collections.abc import Mapping
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Key
from npbayes.inference.discrete.sites import Site
from npbayes.inference.discrete.tables import by_cell, checked_terms, plus
from npbayes.inference.discrete.terms import BoundModel, Trace, Values, log_term, run
from npbayes.priors.markov import draw_path, filtered


def potentials(model: BoundModel, sites: Mapping[str, Site], site: Site, values: Values) -> Array:
    """Return the sum of the terms that read a chain, as (sequence, step, last state, state)."""
    states, readers = jnp.arange(site.support.start, site.support.stop), site.readers(sites)
    lagged = [reader for reader in readers if site.name in reader.lagged and reader is not site]

    def own_term(trace: Trace, state: Array) -> Array:
        return log_term(trace[site.name] | {"value": jnp.full(site.shape, state)}, trace)

    def held_at(last: Array) -> tuple[Array, Array]:
        trace = run(model, {**values, site.name: jnp.full(site.shape, last)})
        own = jax.vmap(partial(own_term, trace))(states)
        others = [r for r in readers if r is not site and r not in lagged]
        present = [by_cell(log_term(trace[r.name], trace), r, site) for r in others]
        return own, reduce(plus, present, jnp.zeros(site.shape))

    moves, present = jax.vmap(held_at)(states)
    table, is_even = plus(moves, present), (np.arange(site.shape[0]) % 2 == 0).reshape(-1, *[1] * (len(site.shape) - 1))

    def alternating(odd: Array, even: Array) -> Array:
        path = jnp.broadcast_to(jnp.where(is_even, even, odd), site.shape)
        terms = checked_terms(model, sites, {**values, site.name: path})
        return reduce(plus, [by_cell(terms[reader.name], reader, site) for reader in lagged])

    if lagged:
        pairs = jax.vmap(jax.vmap(alternating, (None, 0)), (0, None))(states, states)
        table = plus(table, jnp.where(is_even, pairs, pairs.swapaxes(0, 1)))
    return table.reshape(len(states), len(states), site.shape[0], -1).transpose(3, 2, 0, 1)


def log_steps(table: Array) -> Array:
    """Return what each step adds to the log sum over all paths, as (sequence, step)."""
    return jax.vmap(filtered)(table)[1]


def draw(key: Key, site: Site, table: Array) -> tuple[Array, Array]:
    """Return a value of the site, and whether any was possible and no density NaN."""
    paths, totals = jax.vmap(draw_path)(jax.random.split(key, len(table)), table)
    return site.support.start + paths.T.reshape(site.shape).astype(int), (totals > -1e29).all()
