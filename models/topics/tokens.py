"""A corpus as a run of tokens, which is how the samplers see it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from npbayes.arrays import Bools, Floats, Ints


class Tokens(NamedTuple):
    """`words` runs through the documents in order, and `by_word` lists the places of the tokens word by word.

    If there are seed words, `homes` has each word's seeded topic, or −1.
    """

    words: NDArray[np.int32]
    document_starts: NDArray[np.int64]
    by_word: NDArray[np.uint32]
    word_starts: NDArray[np.int64]
    homes: Ints | None = None

    @classmethod
    def of(cls, counts: sparse.csr_array, homes: Ints | None = None) -> "Tokens":
        """Empty documents say nothing about anything, and are left out."""
        words, lengths = np.repeat(counts.indices, counts.data).astype(np.int32), counts.sum(1)
        by_word = np.argsort(words, kind="stable").astype(np.uint32)
        document_starts = np.append(0, lengths[lengths > 0].cumsum())
        return cls(words, document_starts, by_word, np.append(0, counts.sum(0).cumsum()), homes)

    @property
    def is_seed(self) -> Bools:
        """By word."""
        return np.zeros(self.num_words, bool) if self.homes is None else self.homes >= 0

    @property
    def num_seeded(self) -> int:
        return 0 if self.homes is None else int(self.homes.max()) + 1

    @property
    def num_words(self) -> int:
        return len(self.word_starts) - 1

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.document_starts)

    def word_counts(self, labels: Ints, num_topics: int) -> sparse.csr_array:
        """Count the tokens by topic and word."""
        return _counted(labels[self.by_word], self.word_starts, num_topics)

    def document_counts(self, labels: Ints, num_topics: int) -> sparse.csr_array:
        """Count the tokens by topic and document."""
        return _counted(labels, self.document_starts, num_topics)


def _counted(labels: Ints, starts: Ints, num_topics: int) -> sparse.csr_array:
    columns = np.ones(len(labels), np.int32), labels, starts.astype(np.int32)
    counts = sparse.csc_array(columns, (num_topics, len(starts) - 1)).tocsr()
    counts.sum_duplicates()
    return counts


class Cells(NamedTuple):
    """The nonzero counts of a corpus, in the order of its tokens, and the seeded topic of each, or −1."""

    documents: Ints
    words: Ints
    counts: Floats
    homes: Ints

    @classmethod
    def of(cls, counts: sparse.csr_array, homes: Ints) -> "Cells":
        documents = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
        return cls(documents, counts.indices, counts.data * 1.0, homes[counts.indices])
