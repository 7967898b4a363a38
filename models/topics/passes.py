"""One pass of natural-gradient steps over a corpus, and the sums from which its ELBO follows.

The approximation has a Dirichlet for each topic and each document, and a categorical for each token. β and the
concentrations are points (Bryant and Sudderth 2012). A topic's natural parameter is η plus its expected counts.
"""

from functools import partial
from itertools import cycle
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import digamma, entr, xlogy
from scipy import sparse, special

from npbayes.arrays import Floats, Ints
from npbayes.inference.process_group import ProcessGroup
from npbayes.models.topics.merging import Pairs, document_gains, log_rising_sums
from npbayes.models.topics.shares import MIN_ODDS, Chunk, chunks, padded
from npbayes.priors.compiling import jit

NUM_PAIRS = 32
_PLAIN_ROUNDS, _VARIATIONAL_ROUNDS = 6, 6
_MIN_COUNT = 1e-9


class Sums(NamedTuple):
    """Over the documents seen: their terms of the ELBO, each topic's tables, and what each merge would add."""

    elbo: float
    tables: Floats
    gains: Floats

    def plus(self, other: "Sums") -> "Sums":
        return Sums(self.elbo + other.elbo, self.tables + other.tables, self.gains + other.gains)


class Pass:
    """`counts` (word, topic) moves with each step. `seen` adds up the expected counts of every batch.

    While it `is_warm`, tokens are shared out by the topics' means and not their geometric means. Under a small η the
    latter all but forbid a word to enter a new topic. The ELBO holds either way. `homes` has the topics of seed words.
    """

    def __init__(
        self,
        counts: sparse.csr_array,
        prior: Floats,
        alpha: float,
        eta: float,
        is_warm: bool,
        process_group: ProcessGroup,
        homes: Ints | None = None,
    ) -> None:
        self._prior, self._alpha, self._eta, self._is_warm = prior, alpha, eta, is_warm
        self._process_group = process_group
        self._homes = jax.device_put(np.full(counts.shape[1], -1, np.int32) if homes is None else homes)
        self.counts, self.seen = padded(counts.toarray().T), padded(np.zeros(counts.shape[::-1]))
        self._padded_prior = padded(np.maximum(prior, MIN_ODDS))

    def step(self, batch: sparse.csr_array, pairs: Pairs, scale: float, rate: float) -> Sums:
        """Move by `rate` towards the counts of a corpus that is all processes' batches `scale` times over."""
        table, nothing = _likelihoods(self.counts, self._padded_prior, self._eta, self._is_warm, self._homes)
        fixed_pairs, parts = np.pad(pairs, ((0, NUM_PAIRS - len(pairs)), (0, 0))).astype(np.int32), []
        devices = list(self._process_group.mesh.devices)
        given = [jax.device_put((table, self._padded_prior, fixed_pairs), device) for device in devices]
        found = [jax.device_put(nothing, device) for device in devices]
        for (chunk, size), turn in zip(chunks(batch), cycle(range(len(devices)))):
            found[turn], tokens, entropy, lost = _add_chunk(found[turn], chunk, *given[turn])
            parts.append((size, tokens, entropy, lost))
        self.counts, self.seen = _stepped(self.counts, self.seen, self._process_group.add_up(found), scale, rate)
        empty = Sums(0.0, np.zeros(len(self._prior)), np.zeros(len(pairs)))
        return Sums(*self._process_group.total(self._sums(batch, pairs, parts) if parts else empty))

    def _sums(self, batch: sparse.csr_array, pairs: Pairs, parts: list[tuple[int, Array, Array, Array]]) -> Sums:
        tokens = np.concatenate([np.asarray(part[1])[: part[0], : len(self._prior)] for part in parts], dtype=float).T
        entropy, lost = (np.sum([np.asarray(part[i], float) for part in parts], 0) for i in (2, 3))
        by_topic = without_dust(tokens)
        normalisers = special.gammaln(self._alpha) - special.gammaln(self._alpha + batch.sum(1))
        return Sums(
            float(entropy + log_rising_sums(by_topic, self._prior).sum() + normalisers.sum()),
            expected_tables(by_topic, self._prior),
            document_gains(by_topic, pairs, self._prior) - lost[: len(pairs)],
        )


def without_dust(counts: Floats, floor: float = _MIN_COUNT) -> sparse.csr_array:
    return sparse.csr_array(np.where(counts > floor, counts, 0)).astype(float)


def expected_tables(counts: sparse.csr_array, priors: Floats) -> Floats:
    """Return the tables that each row's counts would fill, each in a restaurant with the row's concentration."""
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    tables = priors[rows] * (special.digamma(priors[rows] + counts.data) - special.digamma(priors[rows]))
    return np.bincount(rows, tables, counts.shape[0]).astype(float)


@jit
def _likelihoods(counts: Array, prior: Array, eta: Array, is_warm: Array, homes: Array) -> tuple[Array, Array]:
    """Return each word's odds by topic, and zeros in which to add up a batch."""
    parameters, totals = counts + eta, counts.sum(0) + len(counts) * eta
    logs = jax.lax.cond(is_warm, lambda: jnp.log(parameters / totals), lambda: digamma(parameters) - digamma(totals))
    allowed = (prior > 0) & ((homes[:, None] < 0) | (homes[:, None] == jnp.arange(len(prior))))
    logs = jnp.where(allowed, logs, -jnp.inf)
    odds = jnp.maximum(jnp.exp(logs - logs.max(1, keepdims=True)), MIN_ODDS)
    return jnp.where(allowed, odds, 0), jnp.zeros_like(counts)


@partial(jit, donate_argnums=0)
def _add_chunk(found: Array, chunk: Chunk, table: Array, prior: Array, pairs: Array) -> tuple[Array, ...]:
    """Return the counts, each document's tokens by topic, the entropy, and how much of it each merge would lose."""
    likelihoods = table[chunk.words]
    odds = chunk.iterate(likelihoods, prior, _PLAIN_ROUNDS, _VARIATIONAL_ROUNDS)
    totals, tokens = chunk.assign(likelihoods, odds)
    chances = likelihoods * odds[chunk.owners][:, None] / totals[..., None]
    entropy = -(chunk.counts * xlogy(chances, chances).sum(-1)).sum()
    paired = chances[..., pairs]
    lost = jnp.einsum("sl,slp->p", chunk.counts, entr(paired).sum(-1) - entr(paired.sum(-1)))
    return found.at[chunk.words].add(chunk.counts[..., None] * chances), tokens, entropy, lost


@partial(jit, donate_argnums=1)
def _stepped(counts: Array, seen: Array, found: Array, scale: Array, rate: Array) -> tuple[Array, Array]:
    return counts + rate * (scale * found - counts), seen + found
