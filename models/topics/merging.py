"""Which topics would be better as one. Moving a token at a time, the two halves of a topic take very long to join."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import gammaln

from npbayes.arrays import Floats, Ints
from npbayes.models.topics.tokens import Tokens

Pairs = NDArray[np.int64]


def nearest(counts: sparse.csr_array) -> NDArray[np.int64]:
    """Return for each row the other row that overlaps it most."""
    similarity = overlap(counts, counts)
    np.fill_diagonal(similarity, -1)
    return np.asarray(similarity.argmax(1))


def overlap(first: sparse.csr_array, second: sparse.csr_array) -> Floats:
    """Return the cosine of each row of one matrix with each of the other."""
    scaled = [sparse.diags_array(1 / np.sqrt(m.power(2.0, float).sum(1) + 1e-300)) @ m for m in (first, second)]
    return np.asarray((scaled[0] @ scaled[1].T).toarray())


def log_marginals(counts: sparse.csr_array, eta: float) -> Floats:
    """Return the log probability of each topic's words, with the topic integrated out."""
    whole = counts.shape[1] * eta
    ways = log_rising_sums(counts, np.full(counts.shape[0], eta))
    return np.asarray(ways + gammaln(whole) - gammaln(whole + counts.sum(1)))


def word_gains(counts: sparse.csr_array, pairs: Pairs, eta: float) -> Floats:
    """Return what merging each pair adds to the log probability of the words, given the tokens' topics."""
    first, second = counts[pairs[:, 0]], counts[pairs[:, 1]]
    return log_marginals(first + second, eta) - log_marginals(first, eta) - log_marginals(second, eta)


def document_gains(counts: sparse.csr_array, pairs: Pairs, priors: Floats) -> Floats:
    """Return what merging each pair adds to the log probability of the tokens' topics."""
    merged = log_rising_sums(counts[pairs[:, 0]] + counts[pairs[:, 1]], priors[pairs].sum(1))
    return np.asarray(merged - log_rising_sums(counts, priors)[pairs].sum(1))


def best_disjoint(pairs: Pairs, gains: Floats) -> Pairs:
    chosen: list[Ints] = []
    used: set[int] = set()
    for pair in pairs[np.argsort(-gains)[: np.count_nonzero(gains > 0)]]:
        if used.isdisjoint(pair):
            chosen.append(pair)
            used.update(pair)
    return np.array(chosen, int).reshape(-1, 2)


def pairs_to_merge(tokens: Tokens, labels: NDArray[np.int32], priors: Floats, eta: float) -> Pairs:
    """Choose among topics that share words or documents.

    A merge gains on one assignment, but gives up all the others like it, so their entropy counts against it.
    """
    by_word, by_document = tokens.word_counts(labels, len(priors)), tokens.document_counts(labels, len(priors))
    totals = by_word.sum(1)
    used = np.flatnonzero(totals)
    if len(used) < 2:
        return np.zeros((0, 2), int)
    partners = [np.column_stack([used, used[nearest(counts[used])]]) for counts in (by_word, by_document)]
    pairs = np.unique(np.sort(np.concatenate(partners)), axis=0)
    pairs = pairs[pairs[:, 1] >= tokens.num_seeded]  # the second of a pair gives up its slot
    gains = word_gains(by_word, pairs, eta) + document_gains(by_document, pairs, priors)
    members = np.split(np.argsort(labels, kind="stable"), totals.cumsum())
    for number in np.flatnonzero(gains > 0):
        pair = pairs[number]
        places = np.concatenate([members[k] for k in pair])
        places = places[~tokens.is_seed[tokens.words[places]]]
        own = labels[places] == pair[:, None]
        documents = np.searchsorted(tokens.document_starts, places, "right") - 1
        odds = by_document[pair].toarray()[:, documents] - own + priors[pair, None]
        odds *= by_word[pair].toarray()[:, tokens.words[places]] - own + eta
        odds /= totals[pair, None] - own + tokens.num_words * eta
        gains[number] += np.log((odds / odds.sum(0))[own]).sum()
    return best_disjoint(pairs, gains)


def log_rising_sums(counts: sparse.csr_array, priors: Floats) -> Floats:
    """Return Σ log Γ(count + prior) / Γ(prior) for each row."""
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    return np.bincount(rows, gammaln(counts.data + priors[rows]) - gammaln(priors[rows]), counts.shape[0]).astype(float)
