"""New documents, from fitted topics or from the prior."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from npbayes.arrays import Floats, Ints
from npbayes.models.topics.concentrations import ALPHA, ETA, GAMMA
from npbayes.models.topics.estimate import Estimate
from npbayes.models.topics.top_level import TopLevel


def from_estimate(rng: np.random.Generator, estimate: Estimate, lengths: Ints) -> sparse.csr_array:
    counts, num_words = estimate.counts, estimate.counts.shape[1]

    def draw_words(topic: int, size: int) -> Ints:
        """Repeat one of the topic's words, or take any word at all from its smoothing."""
        entries = slice(*counts.indptr[topic : topic + 2]) if topic < counts.shape[0] else slice(0)
        edges = np.append(counts.data[entries], estimate.smoothing * num_words).cumsum()
        words = np.append(counts.indices[entries], -1)[np.searchsorted(edges, rng.random(size) * edges[-1])]
        return np.where(words < 0, rng.integers(num_words, size=size), words)

    return _documents(rng, np.append(estimate.prior, estimate.rest), draw_words, lengths, num_words)


def from_prior(
    rng: np.random.Generator, top_level: TopLevel, values: dict[str, float], lengths: Ints, num_words: int
) -> sparse.csr_array:
    def draw_words(topic: int, size: int) -> Ints:
        return rng.choice(num_words, size, p=rng.dirichlet(np.full(num_words, values[ETA])))

    weights, _ = top_level.weights(rng, np.zeros(top_level.size or 0, int), values.get(GAMMA, 1.0))
    return _documents(rng, values[ALPHA] * weights, draw_words, lengths, num_words)


def _documents(
    rng: np.random.Generator, prior: Floats, draw_words: Callable[[int, int], Ints], lengths: Ints, num_words: int
) -> sparse.csr_array:
    sizes = rng.multinomial(lengths, rng.dirichlet(np.maximum(prior, 1e-300), len(lengths))).T
    used = np.flatnonzero(sizes.sum(1))
    documents = np.repeat(np.tile(np.arange(len(lengths)), len(used)), sizes[used].ravel())
    words = np.concatenate([np.zeros(0, int), *(draw_words(topic, sizes[topic].sum()) for topic in used.tolist())])
    return sparse.csr_array((np.ones(len(words), int), (documents, words)), (len(lengths), num_words))
