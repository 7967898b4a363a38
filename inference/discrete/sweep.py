"""One Gibbs sweep over finite discrete sites, as a pure function of a key and their values."""

from collections.abc import Mapping, Sequence
from functools import reduce
from math import prod
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from npbayes.inference.discrete import paths
from npbayes.inference.discrete.sites import Site
from npbayes.inference.discrete.tables import checked_terms, draw_possible, regrouped
from npbayes.inference.discrete.terms import BoundModel, Values


class _Scores(NamedTuple):
    """What some terms say of each candidate value of each cell."""

    logits: Array
    ruled_out: Array
    not_finite: Array
    hopeless: Array


def sweep(
    key: Array, model: BoundModel, sites: Mapping[str, Site], names: Sequence[str], values: Values
) -> tuple[dict[str, Array], Array]:
    """Draw each element of the named sites from its conditional distribution.

    Returns their new values, and the number of draws that met a NaN or +inf density or had no possible value.
    """
    values, num_faults = dict(values), jnp.zeros((), jnp.int32)
    for step, name in enumerate(names):
        values[name], faults = _update_site(jax.random.fold_in(key, step), model, sites, sites[name], values)
        num_faults += faults
    return {name: values[name] for name in names}, num_faults


def _update_site(
    key: Array, model: BoundModel, sites: Mapping[str, Site], site: Site, values: Values
) -> tuple[Array, Array]:
    """Visit the positions within a cell in random order, and draw that position of all cells at once.

    A Markov chain is drawn whole.
    """
    if site.is_chain:
        path, is_valid = paths.draw(key, site, paths.potentials(model, sites, site, values))
        return path, (~is_valid).astype(jnp.int32)
    cell_size = prod(site.cell_shape)
    positions = jnp.arange(cell_size).reshape(site.cell_shape)
    candidates = jnp.arange(site.support.start, site.support.stop)

    def visit(value: Array, turn: tuple[Array, Array]) -> tuple[Array, Array]:
        def terms_at(candidate: Array) -> dict[str, Array]:
            terms = checked_terms(model, sites, {**values, site.name: jnp.where(visited, candidate, value)})
            return {r.name: regrouped(terms[r.name], r, [site]) for r in site.readers(sites)}

        draw_key, visited = turn[0], positions == turn[1]
        terms = jax.vmap(terms_at)(candidates)
        index, faults = _draw(draw_key, [_score(term, sites[name], site) for name, term in terms.items()])
        return jnp.where(visited, candidates[index], value), faults

    if cell_size == 1:
        return visit(values[site.name], (key, positions))
    keys = jax.random.split(key, cell_size + 1)
    value, faults = jax.lax.scan(visit, values[site.name], (keys[1:], jax.random.permutation(keys[0], cell_size)))
    return value, faults.sum(dtype=jnp.int32)


def _score(term: Array, reader: Site, site: Site) -> _Scores:
    """Collect a term, whose first axis runs over the candidates, into the cells of a site."""
    followed = [
        axis + 1 for i, axis in enumerate(reader.reads[site.name]) if i in site.parallel_axes and axis is not None
    ]
    cells = [size if axis in site.parallel_axes else 1 for axis, size in enumerate(site.shape)]
    term = jnp.moveaxis(term, followed, range(1, len(followed) + 1))
    term = term.reshape(len(term), *cells, prod(term.shape[len(followed) + 1 :]))
    finite = jnp.isfinite(term)
    possible = jnp.where(finite, term, -jnp.inf)
    # Centring before the sum cancels the elements that the choice leaves alone, which would swamp it in float32.
    best = possible.max(0, keepdims=True)
    # An element that no candidate can mend has no say, so that a chain with an impossible start can find its way out.
    hopeless = jnp.isneginf(best)
    logits = jnp.where(hopeless, 0.0, possible - best).sum(-1)
    return _Scores(logits, jnp.isneginf(term).any(-1), (~finite).any(-1), hopeless.any(-1))


def _draw(key: Array, scores: list[_Scores]) -> tuple[Array, Array]:
    logits = reduce(jnp.add, [score.logits for score in scores])
    ruled_out, not_finite, hopeless = (reduce(jnp.logical_or, flags) for flags in list(zip(*scores, strict=True))[1:])
    stuck = jnp.isneginf(logits).all(0)
    faulty = stuck | hopeless[0] | (not_finite & ~ruled_out).any(0)
    return draw_possible(key, jnp.where(stuck, 0.0, logits)), faulty.sum(dtype=jnp.int32)
