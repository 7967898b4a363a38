"""Documents' shares of the topics, how well those predict them, and how well their words belong together."""

import zlib

import numpy as np
from scipy import sparse

from npbayes.arrays import Floats, Ints
from npbayes.datasets.corpus import Corpus
from npbayes.models.topics.document_loops import expected_shares, filtered
from npbayes.models.topics.estimate import Estimate
from npbayes.models.topics.shares import MIN_ODDS

_NUM_PARTICLES = 64
_TRANSFORM_ROUNDS = 50
_TOKENS_AT_ONCE = 512


def mean_shares(counts: sparse.csr_array, topics: Floats, prior: Floats) -> Floats:
    """Return each document's shares: the prior plus its expected tokens, normalised."""
    found = expected_tokens(counts, topics, prior, _TRANSFORM_ROUNDS) + np.maximum(prior, MIN_ODDS)
    return np.asarray(found / found.sum(1, keepdims=True))


def expected_tokens(counts: sparse.csr_array, topics: Floats, prior: Floats, num_rounds: int) -> Floats:
    """Return them by document and topic."""
    table = np.ascontiguousarray(topics.T / topics.max(0)[:, None], np.float32)
    cells = counts.indptr.astype(np.int64), counts.indices.astype(np.int64), counts.data.astype(np.float32)
    prior = np.maximum(prior, MIN_ODDS).astype(np.float32)
    return np.asarray(expected_shares(*cells, table, prior, num_rounds) - prior, float)


def log_densities(corpus: Corpus, estimate: Estimate) -> Floats:
    """Estimate each document's log probability with a particle filter over its tokens' topics.

    The topics not in use count as one, in which all words are equally likely. A document's words seed its random
    numbers, so its score does not depend on the others, and the errors average out over a corpus. A word outside
    the vocabulary says nothing of the topics, and has the estimate's `unseen_probability`.
    """
    topics, found = estimate.probabilities(), []
    table = np.ascontiguousarray(np.vstack([topics, np.full(topics.shape[1], 1 / topics.shape[1])]).T, np.float32)
    start = np.tile(np.append(estimate.prior, estimate.rest).astype(np.float32), (_NUM_PARTICLES, 1))
    for batch in corpus.batches():
        for first, last in zip(batch.indptr[:-1], batch.indptr[1:], strict=True):
            words = np.repeat(batch.indices[first:last], batch.data[first:last]).astype(np.int32)
            rng, particles, total = np.random.default_rng(zlib.crc32(words.data)), start, 0.0
            rng.shuffle(words)
            for part in np.split(words, range(_TOKENS_AT_ONCE, len(words), _TOKENS_AT_ONCE)):
                uniforms = rng.random((_TOKENS_AT_ONCE, 2), np.float32)
                particles, score = filtered(particles, table, part, uniforms)
                total += score
            found.append(total)
    return np.asarray(found + corpus.ignored * np.log(estimate.unseen_probability))


def coherence(corpus: Corpus, top_words: Ints) -> Floats:
    """Return for each row of word ids the mean NPMI of its pairs, counting the documents that hold both words."""
    first, second = (top_words[:, side].ravel() for side in np.triu_indices(top_words.shape[1], 1))
    together, alone = np.zeros(len(first)), np.zeros(len(corpus.vocabulary))
    for batch in corpus.batches():
        holders = sparse.csr_array(batch.T > 0).astype(np.int32)
        together += (holders[first] * holders[second]).sum(1)
        alone += holders.sum(1)
    num_documents = np.count_nonzero(corpus.lengths)
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.log(alone[first] * alone[second] / num_documents**2) / np.log(together / num_documents) - 1
    scores = np.select([together == 0, together == num_documents], [-1.0, 1.0], scores)
    return np.asarray(scores.reshape(len(top_words), -1).mean(1))
