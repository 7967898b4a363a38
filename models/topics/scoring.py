"""How well topics predict documents, and how well their words belong together."""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from npbayes.arrays import Floats, Ints
from npbayes.datasets.corpus import Corpus
from npbayes.models.topics.estimate import Estimate
from npbayes.models.topics.shares import padded
from npbayes.priors.compiling import jit

_NUM_PARTICLES = 64
_TOPICS_IN_BLOCK = 32
_TOKENS_AT_ONCE = 512


def log_densities(corpus: Corpus, estimate: Estimate) -> Floats:
    """Estimate each document's log probability with a particle filter over its tokens' topics.

    The topics not in use count as one, in which all words are equally likely. A document's words seed its random
    numbers, so its score does not depend on the others, and the errors average out over a corpus. A word outside
    the vocabulary says nothing of the topics, and has the estimate's `unseen_probability`.
    """
    topics = estimate.probabilities()
    table = padded(np.vstack([topics, np.full(topics.shape[1], 1 / topics.shape[1])]).T)
    prior, found = padded(np.append(estimate.prior, estimate.rest)), []
    start = jnp.broadcast_to(prior, (_NUM_PARTICLES, len(prior)))
    for batch in corpus.batches():
        for first, last in zip(batch.indptr[:-1], batch.indptr[1:], strict=True):
            words = np.repeat(batch.indices[first:last], batch.data[first:last]).astype(np.int32)
            rng, particles, total = np.random.default_rng(zlib.crc32(words.data)), start, 0.0
            rng.shuffle(words)
            for part in np.split(words, range(_TOKENS_AT_ONCE, len(words), _TOKENS_AT_ONCE)):
                uniforms = rng.random((_TOKENS_AT_ONCE, 2), np.float32)
                particles, score = _filtered(particles, table, np.resize(part, _TOKENS_AT_ONCE), len(part), uniforms)
                total += float(score)
            found.append(total)
    return np.asarray(found + corpus.ignored * np.log(estimate.unseen_probability))


@jit
def _filtered(particles: Array, table: Array, words: Array, num_words: Array, uniforms: Array) -> tuple[Array, Array]:
    """A particle is the prior plus its tokens by topic. Each token draws a parent and a topic together."""
    places = jnp.arange(_NUM_PARTICLES)

    def add_token(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        particles, score = carry
        # Drawing a block and then a topic in it avoids a cumulative sum over all topics.
        blocked, likelihoods = (v.reshape(*v.shape[:-1], -1, _TOPICS_IN_BLOCK) for v in (particles, table[words[i]]))
        edges = (blocked * likelihoods).sum(-1).cumsum()
        drawn = jnp.searchsorted(edges, (places + 1 - uniforms[i, 0]) / _NUM_PARTICLES * edges[-1])
        parents, blocks = jnp.divmod(drawn, len(likelihoods))
        within = (blocked[parents, blocks] * likelihoods[blocks]).cumsum(1)
        spread = 1 - (uniforms[i, 1] + places * (5**0.5 - 1) / 2) % 1
        topics = blocks * _TOPICS_IN_BLOCK + (within < spread[:, None] * within[:, -1:]).sum(1)
        chance = edges[-1] / _NUM_PARTICLES / particles[0].sum()
        return particles[parents].at[places, topics].add(1), score + jnp.log(chance)

    filtered: tuple[Array, Array] = jax.lax.fori_loop(
        0, num_words, add_token, (particles, jnp.zeros((), particles.dtype))
    )
    return filtered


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
