"""Which topics belong together, by Ward's (1963) agglomeration.

A topic stands where its documents do: at the mean of their tf-idf vectors, weighted by its tokens in each. Topics on
one subject turn up in similar documents, even if they share no word. Topics of general words turn up everywhere, so
they all stand near the middle of the corpus, and join early however large they are.
"""

import numpy as np
from scipy import sparse

from npbayes.arrays import Floats, Ints
from npbayes.datasets.corpus import Corpus
from npbayes.inference.intervals import blocks, spread_evenly
from npbayes.models.topics.estimate import Estimate
from npbayes.models.topics.scoring import expected_tokens

USUAL_NUMBER = 30
_MIN_SHARE = 0.005
_MAX_CELLS, _MAX_DOCUMENTS = 300_000, 5000
_NUM_ROUNDS = 15


def usual_number(sizes: Floats) -> int:
    """Return how many themes to make of topics with so many tokens. Few topics stay as they are, but for the tiny."""
    return min(int(np.sum(sizes >= min(_MIN_SHARE * sizes.sum(), sizes.mean()))), USUAL_NUMBER)


def inner_products(estimate: Estimate, corpus: Corpus) -> Floats:
    """Return those of the topics' places, from the middle. If the documents are not held, the topics' words serve."""
    if corpus.held is None:
        rarity = np.log(corpus.num_tokens / np.maximum(corpus.frequencies, 1))
        return _products(_centred(np.eye(len(estimate.prior)), estimate.counts.sum(1)), estimate.counts * rarity)
    rows = np.flatnonzero(corpus.lengths)
    counts = corpus.held[
        rows[spread_evenly(len(rows), min(_MAX_CELLS * len(rows) // corpus.held.nnz + 1, _MAX_DOCUMENTS))]
    ]
    counts = counts[:, words := np.unique(counts.indices)]
    tokens = expected_tokens(counts, estimate.probabilities(words=words), estimate.prior, _NUM_ROUNDS).T
    rarity = np.log((1 + counts.shape[0]) / (counts > 0).sum(0))
    parts = _centred(tokens, counts.sum(1))
    # Each document's likeness to itself is taken off, or a topic of one or two would stand far from all others.
    return np.asarray(_products(parts, counts * rarity) - parts @ parts.T)


def grouped(products: Floats, sizes: Floats, n: int) -> Ints:
    """Return each topic's theme. The themes are numbered by how much they set documents apart: size × distance²."""
    homes, weights, squares = np.arange(len(sizes)), np.maximum(sizes, 1e-9), np.diag(products)
    costs = (squares + squares[:, None] - 2 * products) / (1 / weights + 1 / weights[:, None])
    np.fill_diagonal(costs, np.inf)
    nearest = costs.argmin(1)
    for _ in range(len(sizes) - n):
        kept = int(costs[np.arange(len(costs)), nearest].argmin())
        gone = nearest[kept]
        joined = (weights + weights[kept]) * costs[kept] + (weights + weights[gone]) * costs[gone]
        joined = (joined - weights * costs[kept, gone]) / (weights + weights[kept] + weights[gone])
        costs[kept], costs[:, kept], costs[gone], costs[:, gone] = joined, joined, np.inf, np.inf
        weights[kept], homes[homes == gone] = weights[kept] + weights[gone], kept
        stale = (homes == np.arange(len(homes))) & np.isin(nearest, (kept, gone))
        nearest[stale] = costs[stale].argmin(1)
    heads, homes = np.unique(homes, return_inverse=True)
    members = (homes == np.arange(n)[:, None]) * sizes
    spreads = np.sum(members @ products * members, 1) / weights[heads]
    return np.asarray(np.argsort(np.argsort(-spreads, kind="stable"))[homes])


def _centred(tokens: Floats, lengths: Floats | Ints) -> Floats:
    """Return the part of each topic's tokens that each document has, less its part of all tokens."""
    totals = tokens.sum(1, keepdims=True)
    return np.asarray((tokens - totals * lengths / lengths.sum()) / np.maximum(totals, 1e-9))


def _products(parts: Floats, vectors: sparse.sparray) -> Floats:
    """Return the inner products of these mixtures of the vectors, each scaled to the length 1."""
    unit = sparse.csc_array(sparse.diags_array(np.maximum(vectors.power(2).sum(1), 1e-300) ** -0.5) @ vectors)
    places = (parts @ unit[:, block] for block in blocks(unit.shape[1], len(parts)))
    return np.asarray(sum(own @ own.T for own in places))
