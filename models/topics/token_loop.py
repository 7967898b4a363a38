"""The Gibbs sweep over tokens, which is sequential by nature and so is compiled by Numba.

A token of word w in document d takes topic k with odds (n_dk + α·β_k)·(n_kw + η) / (n_k + V·η). Those split into
three sums (Yao, Mimno and McCallum 2009). Only the one over the topics that hold the word is worked out for each token.
The sums over the document's topics and over all topics are kept up to date, and are searched only when they are drawn.
Most tokens keep their topic, so that outcome is tested first, before any count is changed.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.loops import njit
from npbayes.models.topics.tokens import Tokens
from npbayes.models.topics.word_lists import BLOCK, Holders, Index, count_sizes, listed, place_for, prefetch

_TOKENS_AHEAD = 4


class Swept(NamedTuple):
    """Each topic's tokens and tables, the tables among all topics' words, and Σ log p(token | the others)."""

    totals: Ints
    tables: Ints
    word_tables: int
    log_likelihood: float


def sweep(
    rng: np.random.Generator, tokens: Tokens, labels: NDArray[np.int32], weights: Floats, rest: float,
    alpha: float, gamma: float, eta: float,
) -> Swept:  # fmt: skip
    """Update `labels` in place. New topics are broken off the weight `rest`, and are numbered after the others."""
    holders, starts, ends, seats = listed(tokens.by_word, tokens.word_starts, labels, len(weights))
    given = tokens.words, tokens.document_starts, holders, starts, ends, seats, labels, weights, rest, alpha, gamma, eta
    totals, tables, log_likelihood = _sweep(rng, *given, tokens.is_seed)
    sizes = count_sizes(holders, starts, ends, np.diff(tokens.word_starts).max())
    return Swept(totals, tables, _num_word_tables(rng, eta, sizes), log_likelihood)


def _num_word_tables(rng: np.random.Generator, eta: float, sizes: Ints) -> int:
    """Seat the first customer of all groups at once, then the second, and so on. `sizes` counts the groups by size."""
    arriving = sizes[: np.flatnonzero(sizes)[-1] + 1][:0:-1].cumsum()[::-1]
    return int(rng.binomial(arriving, eta / (eta + np.arange(len(arriving)))).sum())


@njit()
def _num_tables(rng: np.random.Generator, concentration: float, num_customers: int) -> int:
    """Draw from Antoniak's distribution, by seating the customers."""
    tables = min(num_customers, 1)
    for seated in range(1, num_customers):
        tables += rng.random() * (concentration + seated) < concentration
    return tables


@njit()
def _sweep(
    rng: np.random.Generator, words: Ints, document_starts: Ints, holders: Holders, starts: Ints, ends: Ints,
    seats: Ints, labels: Ints, weights: Floats, rest: float, alpha: float, gamma: float, eta: float, is_seed: Bools,
) -> tuple[Ints, Ints, float]:  # fmt: skip
    num_topics, num_words = len(weights), len(starts)
    room = num_topics + len(words)  # every token could open a topic, and untouched memory costs nothing
    totals, tables, in_document = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64)
    present, listed_in, uniforms = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
    priors, inverses, factors, cumulative = np.empty(room), np.empty(room), np.empty(room), np.empty(room)
    for k in range(num_topics):
        totals[k], tables[k], in_document[k], listed_in[k], priors[k] = 0, 0, 0, -1, alpha * weights[k]
    for w in range(num_words):
        for j in range(starts[w], ends[w]):
            totals[holders[j].topic] += holders[j].count
    smoothing_sum, new_sum, log_likelihood, likelihood, cumulative[0] = 0.0, alpha * rest / num_words, 0.0, 1.0, 0.0
    for k in range(num_topics):
        inverses[k] = 1 / (totals[k] + num_words * eta)
        factors[k] = priors[k] * inverses[k]
        smoothing_sum += factors[k]

    def move(k: Index, change: int, document_sum: float, smoothing_sum: float) -> tuple[float, float]:
        """Add a token to a topic or take one out, except in its word's list, and return the two sums."""
        before = inverses[k]
        totals[k] += change
        in_document[k] += change
        inverses[k] = after = 1 / (totals[k] + num_words * eta)
        factors[k] = (in_document[k] + priors[k]) * after
        document_sum += in_document[k] * after - (in_document[k] - change) * before
        return document_sum, smoothing_sum + priors[k] * (after - before)

    def odds(place: Index, offset: Index) -> Any:
        holder = holders[np.uint64(place + offset)]
        return holder.count * factors[holder.topic]

    # Unsigned indices spare Numba a check for negative ones.
    for d in range(len(document_starts) - 1):
        first, last = np.uint64(document_starts[d]), np.uint64(document_starts[d + 1])
        num_present, document_sum = 0, 0.0
        for i in range(first, last):
            # A negative number leaves a seed in its topic.
            own, uniforms[i - first] = np.uint32(labels[i]), rng.random() - is_seed[np.uint32(words[i])]
            if listed_in[own] != d:
                listed_in[own], present[num_present] = d, own
                num_present += 1
            in_document[own] += 1
            factors[own] = (in_document[own] + priors[own]) * inverses[own]
            document_sum += inverses[own]
        per_token = 1 / (last - first - 1 + alpha)

        for i in range(first, last):
            ahead: Any = min(np.int64(i) + _TOKENS_AHEAD, len(words) - 1)
            coming = starts[np.uint32(words[np.uint64(ahead)])]
            prefetch(holders, coming)
            prefetch(holders, coming + 2 * BLOCK)
            old, word = np.uint32(labels[i]), np.uint32(words[i])
            start, num_blocks = np.int64(starts[word]), np.int64(ends[word] - starts[word]) // BLOCK
            factor, factors[old], word_sum = factors[old], 0.0, 0.0  # the sum is over the word's other topics
            for block in range(num_blocks):
                block_sum = odds(start, block * BLOCK)
                for j in range(1, BLOCK):
                    block_sum += odds(start, block * BLOCK + j)
                cumulative[block + 1] = word_sum = word_sum + block_sum
            without = (in_document[old] - 1 + priors[old]) / (totals[old] - 1 + num_words * eta)
            staying = (holders[seats[i]].count - 1) * without
            total = staying + word_sum + eta * (document_sum + smoothing_sum - factor + without) + new_sum
            likelihood *= total * per_token
            if likelihood < 1e-100:  # a logarithm for each token would cost a tenth of the sweep
                log_likelihood, likelihood = log_likelihood + math.log(likelihood), 1.0
            drawn, new = uniforms[i - first] * total - staying, old
            if drawn < 0:
                factors[old] = factor
                continue

            holders[seats[i]].count -= 1
            if drawn < word_sum:
                block, block_sum, offset = 0, 0.0, 0
                while cumulative[np.uint64(block + 1)] <= drawn:
                    block += 1
                for j in range(BLOCK - 1):
                    block_sum += odds(start, block * BLOCK + j)
                    offset += cumulative[np.uint64(block)] + block_sum <= drawn
                place = np.uint64(start + block * BLOCK + offset)
                new = holders[place].topic
                document_sum, smoothing_sum = move(old, -1, document_sum, smoothing_sum)
            else:
                document_sum, smoothing_sum = move(old, -1, document_sum, smoothing_sum)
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
                    smoothing_sum, new_sum = smoothing_sum + priors[new] * inverses[new], alpha * rest / num_words
                place = place_for(holders, starts, ends, word, new)

            document_sum, smoothing_sum = move(new, 1, document_sum, smoothing_sum)
            holders[place].count += 1
            labels[i] = new
            if listed_in[new] != d:
                listed_in[new], present[num_present] = d, new
                num_present += 1

        for p in range(num_present):
            k = present[p]
            tables[k] += _num_tables(rng, priors[k], in_document[k])
            in_document[k], factors[k] = 0, priors[k] * inverses[k]

    return totals[:num_topics].copy(), tables[:num_topics].copy(), log_likelihood + math.log(likelihood)
