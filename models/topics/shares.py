"""SVI's step for the documents' topic shares, a chunk of documents at a time. The cost follows the nonzero counts."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import digamma
from scipy import sparse

from npbayes.arrays import Floats, Ints, Numbers

MIN_ODDS = 1e-15
"""The floor of both factors of a token's odds, so that their product is never 0 in float32."""

_CELLS_IN_SEGMENT, _SEGMENTS_IN_CHUNK, _DOCUMENTS_IN_CHUNK = 32, 128, 64
_TOPIC_MULTIPLE = 32


class Chunk(NamedTuple):
    """Documents cut into segments of equal length, so that one compiled shape serves them all."""

    words: Numbers
    counts: Numbers
    owners: Ints

    def assign(self, likelihoods: Array, odds: Array) -> tuple[Array, Array]:
        """Share each token out by `likelihoods` (segment, cell, topic) times `odds` (document, topic).

        Return each cell's total of those products, and each document's tokens by topic.
        """
        totals = jnp.einsum("slk,sk->sl", likelihoods, odds[self.owners])
        pulls = jnp.einsum("sl,slk->sk", self.counts / totals, likelihoods)
        return totals, odds * jax.ops.segment_sum(pulls, self.owners, len(odds))

    def iterate(self, likelihoods: Array, prior: Array, num_plain: int, num_variational: int) -> Array:
        """Return the documents' odds. The plain rounds use their mean shares, and find a good start for the others."""

        def improve(number: Array, odds: Array) -> object:
            shares = prior + self.assign(likelihoods, odds)[1]
            return jax.lax.cond(number < num_plain, lambda: shares, lambda: _geometric_mean(shares))

        start = jnp.broadcast_to(prior + prior.sum() / jnp.sum(prior > 0), (_DOCUMENTS_IN_CHUNK, len(prior)))
        return jnp.asarray(jax.lax.fori_loop(0, num_plain + num_variational, improve, start))


def chunks(counts: sparse.csr_array) -> Iterator[tuple[Chunk, int]]:
    """Yield the documents in order, with the number in each chunk. A very long one gets a larger chunk."""
    sizes = np.diff(counts.indptr)
    segments = -(-sizes // _CELLS_IN_SEGMENT)
    starts, first = np.append(0, segments.cumsum()), 0
    while first < len(sizes):
        room = max(_SEGMENTS_IN_CHUNK, 1 << int(segments[first]).bit_length())
        last = min(int(np.searchsorted(starts, starts[first] + room, "right")) - 1, first + _DOCUMENTS_IN_CHUNK)
        cells = np.arange(counts.indptr[first], counts.indptr[last])
        shifts = (starts[first:last] - starts[first]) * _CELLS_IN_SEGMENT - counts.indptr[first:last]
        places = cells + np.repeat(shifts, sizes[first:last])
        words, amounts = (np.zeros((room, _CELLS_IN_SEGMENT), dtype) for dtype in (np.int32, np.float32))
        words.flat[places], amounts.flat[places] = counts.indices[cells], counts.data[cells]
        owners = np.repeat(np.arange(last - first, dtype=np.int32), segments[first:last])
        yield Chunk(words, amounts, np.pad(owners, (0, room - len(owners)))), last - first
        first = last


def padded(values: Floats, fill: float = 0.0) -> Array:
    """Round the last axis, of topics, up to one of a few lengths, so that a new count seldom means compiling."""
    widths = [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % _TOPIC_MULTIPLE)]
    return jax.device_put(np.pad(values.astype(jnp.result_type(float)), widths, constant_values=fill))  # type: ignore[no-any-return]


def _geometric_mean(shares: Array) -> Array:
    logs = digamma(jnp.maximum(shares, MIN_ODDS))
    return jnp.maximum(jnp.exp(logs - logs.max(1, keepdims=True)), MIN_ODDS)
