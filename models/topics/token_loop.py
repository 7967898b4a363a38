"""The Gibbs sweep over tokens, which is sequential by nature and so is compiled by Numba.

A token of word w in document d takes topic k with odds (n_dk + α·β_k)·(n_kw + η) / (n_k + V·η). Those split into
three sums (Yao, Mimno and McCallum 2009). Only the one over the topics that hold the word is worked out for each token.
The sums over the document's topics and over all topics are kept up to date, and are searched only when they are drawn.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from npbayes.models.topics.tokens import Tokens

_OPTIONS: dict[str, Any] = {"nogil": True, "cache": True, "error_model": "numpy"}
_TOPIC, _COUNT = range(2)


class Swept(NamedTuple):
    """Each topic's tokens and tables, the tables among all topics' words, and Σ log p(token | the others)."""

    totals: NDArray[np.int64]
    tables: NDArray[np.int64]
    word_tables: int
    log_likelihood: float


def sweep(
    rng: np.random.Generator, tokens: Tokens, labels: NDArray[np.int32], weights: NDArray[Any], rest: float,
    alpha: float, gamma: float, eta: float,
) -> Swept:  # fmt: skip
    """Update `labels` in place. New topics are broken off the weight `rest`, and are numbered after the others."""
    return Swept(*_sweep(rng, *tokens, labels, weights, rest, alpha, gamma, eta))


@numba.njit(**_OPTIONS)  # type: ignore[untyped-decorator]
def _num_tables(rng: Any, concentration: float, num_customers: int) -> int:
    """Draw from Antoniak's distribution, by seating the customers."""
    tables = min(num_customers, 1)
    for seated in range(1, num_customers):
        tables += rng.random() * (concentration + seated) < concentration
    return tables


@numba.njit(**_OPTIONS)  # type: ignore[untyped-decorator]
def _list_by_word(by_word: Any, word_starts: Any, labels: Any, totals: Any, num_topics: int) -> tuple[Any, Any]:
    """Return the topics that hold each word with their counts, from the word's start on, and where each list ends."""
    holders, ends = np.empty((len(labels), 2), np.int32), word_starts[:-1].copy()
    places = np.full(num_topics, -1)
    for word in range(len(ends)):
        for i in range(word_starts[word], word_starts[word + 1]):
            k = labels[by_word[i]]
            if places[k] < word_starts[word]:
                places[k], holders[ends[word], _TOPIC], holders[ends[word], _COUNT] = ends[word], k, 0
                ends[word] += 1
            holders[places[k], _COUNT] += 1
            totals[k] += 1
    return holders, ends


@numba.njit(**_OPTIONS)  # type: ignore[untyped-decorator]
def _sweep(
    rng: Any, words: Any, document_starts: Any, by_word: Any, word_starts: Any, labels: Any, weights: Any, rest: float,
    alpha: float, gamma: float, eta: float,
) -> tuple[Any, Any, int, float]:  # fmt: skip
    num_topics, num_words = len(weights), len(word_starts) - 1
    room = num_topics + len(words)  # every token could open a topic, and untouched memory costs nothing
    totals, tables, in_document = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64)
    present, listed_in = np.empty(room, np.int64), np.empty(room, np.int64)
    priors, inverses, factors, cumulative = np.empty(room), np.empty(room), np.empty(room), np.empty(room)
    for k in range(num_topics):
        totals[k], tables[k], in_document[k], listed_in[k], priors[k] = 0, 0, 0, -1, alpha * weights[k]
    holders, ends = _list_by_word(by_word, word_starts, labels, totals, num_topics)
    smoothing_sum, log_likelihood, likelihood = 0.0, 0.0, 1.0
    for k in range(num_topics):
        inverses[k] = 1 / (totals[k] + num_words * eta)
        factors[k] = priors[k] * inverses[k]
        smoothing_sum += factors[k]

    def move(k: Any, change: int, document_sum: float, smoothing_sum: float) -> tuple[float, float]:
        """Add a token to a topic or take one out, except in its word's list, and return the two sums."""
        before = inverses[k]
        totals[k] += change
        in_document[k] += change
        inverses[k] = after = 1 / (totals[k] + num_words * eta)
        factors[k] = (in_document[k] + priors[k]) * after
        document_sum += in_document[k] * after - (in_document[k] - change) * before
        return document_sum, smoothing_sum + priors[k] * (after - before)

    for d in range(len(document_starts) - 1):
        first, last, num_present, document_sum = document_starts[d], document_starts[d + 1], 0, 0.0
        for i in range(first, last):
            k = labels[i]
            if listed_in[k] != d:
                listed_in[k], present[num_present] = d, k
                num_present += 1
            in_document[k] += 1
            factors[k] = (in_document[k] + priors[k]) * inverses[k]
            document_sum += inverses[k]
        per_token = 1 / (last - first - 1 + alpha)

        for i in range(first, last):
            old, word = np.uint32(labels[i]), np.uint32(words[i])
            document_sum, smoothing_sum = move(old, -1, document_sum, smoothing_sum)
            # Unsigned indices spare Numba a check for negative ones.
            start, end = np.uint64(word_starts[word]), np.uint64(ends[word])
            word_sum, old_place = 0.0, start
            for j in range(start, end):
                holder = np.uint32(holders[j, _TOPIC])
                old_place = np.uint64(j) if holder == old else old_place
                word_sum += (holders[j, _COUNT] - (holder == old)) * factors[holder]
                cumulative[j - start] = word_sum
            total = word_sum + eta * (document_sum + smoothing_sum) + alpha * rest / num_words
            drawn, new, place = rng.random() * total, old, end
            likelihood *= total * per_token
            if likelihood < 1e-100:  # a logarithm for each token would cost a tenth of the sweep
                log_likelihood, likelihood = log_likelihood + math.log(likelihood), 1.0

            if drawn < word_sum:
                place = start
                for j in range(end - start):
                    place += np.uint64(cumulative[j] <= drawn)
                new = np.uint32(holders[place, _TOPIC])
            else:
                drawn = (drawn - word_sum) / eta
                if drawn < document_sum:
                    for p in range(num_present):
                        if (drawn := drawn - in_document[present[p]] * inverses[present[p]]) < 0:
                            new = np.uint32(present[p])
                            break
                elif (drawn := drawn - document_sum) < smoothing_sum:
                    for k in range(num_topics):
                        if (drawn := drawn - priors[k] * inverses[k]) < 0:
                            new = np.uint32(k)
                            break
                elif rest > 0:
                    new, log_left = np.uint32(num_topics), math.log1p(-rng.random()) / gamma
                    totals[new], tables[new], in_document[new], listed_in[new] = 0, 0, 0, -1
                    priors[new], inverses[new] = -alpha * rest * math.expm1(log_left), 1 / (num_words * eta)
                    rest, num_topics = rest * math.exp(log_left), num_topics + 1
                    smoothing_sum += priors[new] * inverses[new]
                for j in range(start, end):
                    place = np.uint64(j) if holders[j, _TOPIC] == new else place

            document_sum, smoothing_sum = move(new, 1, document_sum, smoothing_sum)
            if new == old:
                continue
            labels[i] = new
            if listed_in[new] != d:
                listed_in[new], present[num_present] = d, new
                num_present += 1
            holders[old_place, _COUNT] -= 1
            if place != end:
                holders[place, _COUNT] += 1
            if holders[old_place, _COUNT] == 0:  # the last in the list fills the gap
                ends[word] -= 1
                holders[old_place, _TOPIC] = holders[ends[word], _TOPIC]
                holders[old_place, _COUNT] = holders[ends[word], _COUNT]
            if place == end:
                holders[ends[word], _TOPIC], holders[ends[word], _COUNT] = new, 1
                ends[word] += 1

        for p in range(num_present):
            k = present[p]
            tables[k] += _num_tables(rng, priors[k], in_document[k])
            in_document[k], factors[k] = 0, priors[k] * inverses[k]

    word_tables = 0
    for w in range(num_words):
        for row in range(word_starts[w], ends[w]):
            word_tables += _num_tables(rng, eta, holders[row, _COUNT])
    return totals[:num_topics].copy(), tables[:num_topics].copy(), word_tables, log_likelihood + math.log(likelihood)
