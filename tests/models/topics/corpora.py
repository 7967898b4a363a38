"""Corpora with known topics."""

import numpy as np


def disjoint(seed=0, num_documents=90, length=50):
    """Return counts from three topics with ten words each, and the documents' true shares."""
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(3, 0.3), num_documents)
    return rng.multinomial(length, shares @ TOPICS), shares


TOPICS = np.kron(np.eye(3), np.full(10, 0.1))
WORDS = [f"{letter}{number}" for letter in "abc" for number in range(10)]


def true_topics(fit):
    """Return the true topic behind each fitted one that has over 2% of the weight, if it has 95% of its mass there."""
    prior = fit.topic_prior()
    masses = fit.topics()[prior / prior.sum() > 0.02].to_numpy() @ TOPICS.T * 10
    assert (masses.max(1) > 0.95).all(), masses
    return masses.argmax(1).tolist()
