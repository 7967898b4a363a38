"""For each word, the topics that hold it and their counts, laid out for the sweep over tokens.

A list grows in blocks, so that the loop over it has few lengths to guess between. A count of 0 marks a vacancy, which
any topic may fill. No holder ever moves, so a token can keep its holder's place.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba.extending import intrinsic
from numpy.typing import NDArray

from npbayes.arrays import Ints
from npbayes.inference.loops import njit

Holders = NDArray[np.void]
Index = int | np.integer

BLOCK = 4
_HOLDER = np.dtype([("topic", np.uint32), ("count", np.int32)], align=True)
_TOKENS_AHEAD = 16


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for an element to be brought into the cache. It is only a hint, so the index may lie past the end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        element = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(hint, [builder.bitcast(element, pointer), flag(0), flag(3), flag(1)])  # read, keep near, data

    return numba.void(array, numba.int64), generate


prefetch: Any = intrinsic(_prefetch)


@njit()
def listed(by_word: Ints, word_starts: Ints, labels: Ints, num_topics: int) -> tuple[Holders, Ints, Ints, Ints]:
    """Return the holders, where each word's list starts and ends, and the place of each token's holder."""
    num_words = len(word_starts) - 1
    holders = np.empty(len(labels) + BLOCK * num_words, _HOLDER)
    starts, ends = np.empty(num_words, np.uint32), np.empty(num_words, np.uint32)
    seats, places = labels.astype(np.uint32), np.full(num_topics, -1)  # each label makes way for its seat
    for word in range(num_words):
        start = end = word_starts[word] + BLOCK * word
        for i in range(word_starts[word], word_starts[word + 1]):
            prefetch(seats, by_word[min(i + _TOKENS_AHEAD, len(labels) - 1)])
            token = by_word[np.uint64(i)]
            k = seats[token]
            if places[k] < start:
                places[k], holders[end].topic, holders[end].count = end, k, 0
                end += 1
            seats[token] = places[k]
            holders[seats[token]].count += 1
        for spare in range(end, end + BLOCK):
            holders[spare].topic, holders[spare].count = 0, 0
        starts[word], ends[word] = start, end + (start - end) % BLOCK
    return holders, starts, ends, seats


@njit(inline="always")
def place_for(holders: Holders, starts: Ints, ends: Ints, word: Index, topic: Index) -> np.uint64:
    """Return the topic's place in the word's list, or else give it a vacancy, in a new block if need be."""
    place = end = np.uint64(ends[word])
    for j in range(np.uint64(starts[word]), end):
        if holders[j].topic == topic and holders[j].count > 0:
            return np.uint64(j)
        place = np.uint64(j) if holders[j].count == 0 else place
    if place == end:
        ends[word] += BLOCK
        for j in range(end, np.uint64(ends[word])):
            holders[j].topic, holders[j].count = 0, 0
    holders[place].topic = topic
    return place


@njit()
def count_sizes(holders: Holders, starts: Ints, ends: Ints, largest: int) -> Ints:
    """Return how many holders have each count, from 0 to `largest`."""
    sizes = np.zeros(largest + 1, np.int64)
    for word in range(len(starts)):
        for j in range(starts[word], ends[word]):
            sizes[holders[j].count] += 1
    return sizes
