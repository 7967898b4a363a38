"""The loops over a document's words given the topics, in Numba. `table` is by word and topic."""

import math

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import njit

_TOPICS_IN_BLOCK = 32
_GOLDEN = (5**0.5 - 1) / 2


@njit(fastmath=True)
def expected_shares(starts: Ints, words: Ints, counts: Floats, table: Floats, prior: Floats, num_rounds: int) -> Floats:
    """Return the prior plus each document's expected tokens by topic. The first three are a sparse matrix's arrays."""
    shares, pulls = np.empty((len(starts) - 1, len(prior)), table.dtype), np.empty(len(prior), table.dtype)
    for document in range(len(shares)):
        own, even = shares[document], prior.sum() / len(prior)
        for k in range(len(prior)):
            own[k] = prior[k] + even
        for _ in range(num_rounds):
            pulls[:] = 0
            for cell in range(starts[document], starts[document + 1]):
                likelihoods, total = table[words[cell]], table.dtype.type(0)
                for k in range(len(prior)):
                    total += likelihoods[k] * own[k]
                for k in range(len(prior)):
                    pulls[k] += counts[cell] / total * likelihoods[k]
            for k in range(len(prior)):
                own[k] = prior[k] + own[k] * pulls[k]
    return shares


@njit(fastmath=True)
def reassign(
    starts: Ints,
    words: Ints,
    table: Floats,
    prior: Floats,
    members: Ints,
    tilts: Floats,
    labels: Ints,
    uniforms: Floats,
) -> Floats:
    """Draw each token's topic given the others, in place, and return the tokens by document and set of topics.

    `members` has each topic's set. A document's prior is multiplied by its `tilts` of the sets, and keeps its sum.
    """
    counts, odds = np.zeros(tilts.shape), np.empty(len(prior), table.dtype)
    priors, held = np.empty(len(prior), table.dtype), np.empty(len(prior), table.dtype)
    for document in range(len(tilts)):
        whole = 0.0
        for k in range(len(prior)):
            whole += prior[k] * tilts[document, members[k]]
        scale = prior.sum() / whole
        for k in range(len(prior)):
            priors[k], held[k] = scale * prior[k] * tilts[document, members[k]], 0
        for i in range(starts[document], starts[document + 1]):
            held[labels[i]] += 1
        for i in range(starts[document], starts[document + 1]):
            held[labels[i]] -= 1
            likelihoods, total = table[words[i]], table.dtype.type(0)
            for k in range(len(prior)):
                odds[k] = (held[k] + priors[k]) * likelihoods[k]
                total += odds[k]
            left = uniforms[i] * total
            for k in range(len(prior)):
                if (left := left - odds[k]) < 0:
                    labels[i] = k
                    break
            held[labels[i]] += 1
            counts[document, members[labels[i]]] += 1
    return counts


@njit(fastmath=True)
def filtered(particles: Floats, table: Floats, words: Ints, uniforms: Floats) -> tuple[Floats, float]:
    """Return the particles after these tokens, and the tokens' log probability.

    A particle is the prior plus its tokens by topic. A token draws each one's parent with a block of topics, and then a
    topic in that, by stratified uniforms.
    """
    size, num_blocks = len(particles), -(-particles.shape[1] // _TOPICS_IN_BLOCK)
    particles, children, masses, score = particles.copy(), particles.copy(), np.zeros((size, num_blocks)), 0.0
    for i in range(len(words)):
        likelihoods, total = table[words[i]], 0.0
        for parent in range(size):
            for block in range(num_blocks):
                mass, first = table.dtype.type(0), block * _TOPICS_IN_BLOCK
                own, chances = particles[parent, first : first + _TOPICS_IN_BLOCK], likelihoods[first:]
                for k in range(len(own)):
                    mass += own[k] * chances[k]
                masses[parent, block] = mass
                total += masses[parent, block]
        score += math.log(total / size / particles[0].sum())
        place, edge = 0, masses[0, 0]
        for child in range(size):
            while edge < (child + 1 - uniforms[i, 0]) / size * total and place + 1 < masses.size:
                place += 1
                edge += masses[place // num_blocks, place % num_blocks]
            parent, block = place // num_blocks, place % num_blocks
            left = (1 - (uniforms[i, 1] + child * _GOLDEN) % 1) * masses[parent, block]
            topic = block * _TOPICS_IN_BLOCK
            for k in range(topic, min(topic + _TOPICS_IN_BLOCK, len(likelihoods))):
                topic, left = k, left - particles[parent, k] * likelihoods[k]
                if left <= 0:
                    break
            for k in range(len(likelihoods)):
                children[child, k] = particles[parent, k]
            children[child, topic] += 1
        particles, children = children, particles
    return particles, score
