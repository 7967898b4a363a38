"""Gibbs and NUTS against the exact posterior of six tokens, each for its own target."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from fitting import STANDARD_ERRORS, assert_means, worst_score
from scipy import sparse, stats
from scipy.special import beta, poch
from tqdm import tqdm

import npbayes as npb
from npbayes.inference.chains import Runner
from npbayes.inference.kernels import MarkovKernel
from npbayes.inference.options import Schedule
from npbayes.models.topics.token_loop import sweep
from npbayes.models.topics.tokens import Tokens

pytestmark = pytest.mark.optimised
COUNTS = np.array([[2, 1, 0, 0], [0, 0, 0, 0], [1, 0, 2, 0]])
DOCUMENTS, WORDS = np.array([0, 0, 0, 2, 2, 2]), np.array([0, 0, 1, 0, 2, 2])
VALUES = {"concentration": 1.7, "word_concentration": 0.4}
MODELS = {
    "infinite": npb.HDPLDA(top_concentration=1.5, **VALUES),
    "truncated": npb.HDPLDA(top_concentration=1.5, truncation=3, **VALUES),
    "LDA": npb.LDA(3, **VALUES),
}
FIRST, SECOND = np.triu_indices(len(WORDS), 1)


@cache
def stirling(n, m):
    return int(n == m) if 0 in (n, m) else stirling(n - 1, m - 1) + (n - 1) * stirling(n - 1, m)


def top_level_chance(model, tables):
    """Return E ∏ β_k^tables_k, or for the infinite process the chance of that partition of the tables."""
    if isinstance(model, npb.LDA):
        return math.prod(map(math.factorial, tables)) / poch(len(tables), sum(tables))
    gamma = model.top_concentration
    if model.truncation == "auto":
        return math.prod(gamma * math.factorial(m - 1) for m in tables) / poch(gamma, sum(tables))
    return math.prod(gamma * beta(1 + m, gamma + sum(tables[k + 1 :])) for k, m in enumerate(tables[:-1]))


def joint_chance(model, labels, size):
    alpha, eta, seated, prior = model.concentration, model.word_concentration, Counter(zip(DOCUMENTS, labels)), 0  # noqa: B905
    for tables in itertools.product(*(range(1, n + 1) for n in seated.values())):
        ways = math.prod(stirling(n, m) * alpha**m for n, m in zip(seated.values(), tables, strict=True))
        prior += ways * top_level_chance(model, np.bincount([k for _, k in seated], tables, size).astype(int))
    words = math.prod(poch(eta, n) for n in Counter(zip(labels, WORDS, strict=True)).values())
    return prior * words / math.prod(poch(COUNTS.shape[1] * eta, n) for n in Counter(labels).values())


def events(labels):
    """Return whether each pair of tokens shares a topic, and whether there are two topics, or three."""
    count = (np.diff(np.sort(labels), axis=-1) > 0).sum(-1, keepdims=True) + 1
    return np.concatenate([labels[..., FIRST] == labels[..., SECOND], count == 2, count == 3], -1)


def exact(model):
    size = model.top_level.size
    listed = itertools.product(*(range(size or i + 1) for i in range(len(WORDS))))
    listed = [z for z in listed if size or list(dict.fromkeys(z)) == list(range(max(z) + 1))]
    chances = [joint_chance(model, z, size or max(z) + 1) for z in listed]
    return np.average(events(np.array(listed)), 0, chances)


@dataclass
class Labelling(MarkovKernel):
    kernel: object
    describe: object

    def init(self, key):
        return self.kernel.init(key)

    def step(self, key, state):
        return self.kernel.step(key, state)

    def record(self, key, state):
        return {"labels": self.describe(key, state)[0].labels}


@cache
def drawn(target, method):
    return events(labels_under(MODELS[target], method))


def labels_under(model, method):
    engine = npb.Gibbs(sweeps_per_draw=1) if method == "gibbs" else npb.NUTS(target_accept_prob=0.9)
    schedule = Schedule(2, 300, 5000 if method == "gibbs" else 2500, 1)
    sampler = model.declare(COUNTS).under(engine).markov_kernel(schedule)
    runner = Runner(Labelling(sampler.kernel, sampler.describe), np.random.SeedSequence(0).spawn(2))
    return runner.run(schedule, runner.restore(None), tqdm(disable=True), None)["labels"]


@pytest.mark.parametrize(
    ("target", "method"),
    [*((name, "gibbs") for name in MODELS), ("truncated", "nuts"), pytest.param("LDA", "nuts", marks=pytest.mark.slow)],
)
def test_the_sampler_matches_enumeration(target, method):
    assert_means(drawn(target, method), exact(MODELS[target]))


@pytest.mark.slow
def test_nuts_with_64_bits():
    with jax.enable_x64(True):
        assert_means(drawn.__wrapped__("truncated", "nuts"), exact(MODELS["truncated"]))


@pytest.mark.parametrize("wrong", [{"top_concentration": 2.2}, {"concentration": 1.1}, {"word_concentration": 0.2}])
def test_the_comparison_tells_apart_nearby_targets(wrong):
    nearby = npb.HDPLDA(**VALUES | {"top_concentration": 1.5} | wrong)
    assert worst_score(drawn("infinite", "gibbs"), exact(nearby)) > STANDARD_ERRORS


SEEDS = {"first": [1], "second": [2]}
HOMES = (None, None, 0, None, 1, 1)


def seeded_events(labels):
    """The tokens that are not seeds: whether each is in a seeded topic, or with the one before it."""
    free = labels[..., [0, 1, 3]]
    return np.concatenate([free == 0, free == 1, free == np.roll(free, 1, -1)], -1)


def seeded_exact(model, homes=HOMES):
    """The seeded topics are the first two sticks. A learned γ or η is summed over the quantiles of its prior."""
    gamma, eta = (
        value if isinstance(value, float) else stats.gamma.ppf((np.arange(500) + 0.5) / 500, 2, 0, 1 / value.rate)
        for value in (model.top_concentration, model.word_concentration)
    )

    def top_level(tables):
        sticks = tables[:2] if model.truncation == "auto" else tables[:-1]
        chance = math.prod(gamma * beta(1 + m, gamma + sum(tables[k + 1 :])) for k, m in enumerate(sticks))
        if model.truncation == "auto":
            chance *= math.prod(gamma * math.factorial(m - 1) for m in tables[2:]) / poch(gamma, sum(tables[2:]))
        return np.mean(chance)

    def chance(z):
        seated, prior, size = Counter(zip(DOCUMENTS, z, strict=True)), 0, model.top_level.size or max(z) + 1
        for tables in itertools.product(*(range(1, n + 1) for n in seated.values())):
            ways = math.prod(map(stirling, seated.values(), tables)) * model.concentration ** sum(tables)
            prior += ways * top_level(np.bincount([k for _, k in seated], tables, size).astype(int))
        words = math.prod(poch(eta, n) for n in Counter(zip(z, WORDS, strict=True)).values())
        return prior * np.mean(words / math.prod(poch(COUNTS.shape[1] * eta, n) for n in Counter(z).values()))

    listed = [()]
    for home in homes:
        listed = [(*z, k) for z in listed for k in range(model.top_level.size or max((*z, 1)) + 2) if home in (k, None)]
    return np.average(seeded_events(np.array(listed)), 0, list(map(chance, listed)))


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({"truncation": 4}, "gibbs"),
        ({"top_concentration": dist.Gamma(2.0, 0.5), "word_concentration": dist.Gamma(2.0, 1.0)}, "gibbs"),
        pytest.param({"truncation": 3}, "nuts", marks=pytest.mark.slow),
    ],
    ids=["truncated", "infinite and learned", "nuts"],
)
def test_seeded_topics_match_enumeration(options, method):
    model = npb.HDPLDA(seeds=SEEDS, **VALUES | {"top_concentration": 1.5} | options)
    labels = labels_under(model, method)
    assert (labels[..., [2, 4, 5]] == [0, 1, 1]).all()
    assert_means(seeded_events(labels), seeded_exact(model))
    if model.truncation == "auto":  # nearby targets are told apart
        for wrong in (seeded_exact(model, (*HOMES[:5], None)), seeded_exact(replace(model, top_concentration=1.5))):
            assert worst_score(seeded_events(labels), wrong) > STANDARD_ERRORS


def test_each_token_follows_its_conditional_when_many_topics_hold_its_word():
    """Six tokens never fill more than one block of a word's list, so a longer sweep is replayed token by token."""
    rng, size, alpha, eta = np.random.default_rng(0), 14, 9.0, 2.0
    tokens, weights = Tokens.of(sparse.csr_array(rng.poisson(0.6, (100, 120)))), rng.dirichlet(np.full(size, 5))
    before = rng.integers(size, size=len(tokens.words), dtype=np.int32)
    swept = sweep(rng, tokens, after := before.copy(), weights, 0.0, alpha, 1.0, eta)
    by_word, by_document = tokens.word_counts(before, size).toarray(), tokens.document_counts(before, size).toarray()
    odds = np.empty((len(before), size))
    for i, (w, d) in enumerate(zip(tokens.words, np.repeat(np.arange(100), tokens.lengths), strict=True)):
        by_word[before[i], w] -= 1
        by_document[before[i], d] -= 1
        shares = (by_document[:, d] + alpha * weights) / (tokens.lengths[d] - 1 + alpha)
        odds[i] = shares * (by_word[:, w] + eta) / (by_word.sum(1) + tokens.num_words * eta)
        by_word[after[i], w] += 1
        by_document[after[i], d] += 1
    assert swept.log_likelihood == pytest.approx(np.log(odds.sum(1)).sum(), rel=1e-10)
    chances = odds / odds.sum(1, keepdims=True)
    for kinds in (np.argsort(chances).argsort(), (np.arange(size) - before[:, None]) % size):
        expected = np.bincount(kinds.ravel(), chances.ravel())
        seen = np.bincount(kinds[np.arange(len(after)), after], minlength=size)
        assert (abs(seen - expected) < STANDARD_ERRORS * np.sqrt(expected)).all()
