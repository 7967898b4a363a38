"""A corpus with one vocabulary, held in memory or read again from its source on each pass."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from npbayes.datasets.corpus_files import CorpusFile, read_vocabulary
from npbayes.datasets.documents import Block, is_matrix, read_blocks
from npbayes.datasets.frames import from_other_library
from npbayes.datasets.leftovers import refuse_totals
from npbayes.datasets.text import Tokenizer

MAX_CELLS_HELD = 5_000_000
"""Past this many nonzero counts, a file or a lazy iterable is not kept in memory."""


@dataclass(frozen=True)
class Corpus:
    """`batches` yields the documents in order, as counts. `held` has them all, unless the corpus is streamed.

    `lengths` counts the tokens of each document, `frequencies` those of each word, and `num_ignored` those left out
    because the vocabulary lacks their words. `ignored` has these by document. `from_text` says whether the vocabulary
    was made by splitting raw text.
    """

    batches: Callable[[], Iterator[sparse.csr_array]]
    held: sparse.csr_array | None
    documents: pd.Index
    vocabulary: pd.Index
    lengths: NDArray[np.int64]
    frequencies: NDArray[np.int64]
    num_ignored: int
    ignored: NDArray[np.int64]
    from_text: bool

    @property
    def num_tokens(self) -> int:
        return int(self.lengths.sum())

    def counts(self) -> sparse.csr_array:
        return sparse.vstack(list(self.batches()), "csr") if self.held is None else self.held

    def digest(self) -> str:
        digest = hashlib.sha256()
        for batch in self.batches():
            digest.update(np.concatenate([batch.shape, batch.indptr, batch.indices, batch.data]).tobytes())
        return digest.hexdigest()


def read_corpus(source: object, vocabulary: object = None, *, from_text: bool = False) -> Corpus:
    """Read counts, documents or a file. Words that `vocabulary` lacks are left out, and such ids are refused.

    `from_text` is that of the corpus whose vocabulary this is. A corpus that has been read already stays as it is.
    """
    if isinstance(source, Corpus):
        return source
    words = None if vocabulary is None else read_vocabulary(vocabulary)
    source = _normalised(source, words)
    labels = source.index if isinstance(source, pd.Series | pd.DataFrame) else None
    if isinstance(source, pd.DataFrame) and words is None and all(isinstance(t, np.dtype) for t in source.dtypes):
        refuse_totals(source, "the corpus")
    blocks = partial(read_blocks, source, labels, Tokenizer(frozenset(() if words is None else words), from_text))
    is_lazy = not (is_matrix(source) or isinstance(source, Sequence | Iterator | pd.Series | np.ndarray))
    kept = _kept(blocks(), MAX_CELLS_HELD if is_lazy else np.inf)
    if words is None:
        words, from_text = _vocabulary_of(blocks() if kept is None else iter(kept), getattr(source, "num_words", None))

    lengths, frequencies, ignored, aligned = [], np.zeros(len(words), np.int64), [], []
    for counts, lost in _aligned(blocks() if kept is None else iter(kept), words, labels):
        lengths.append(counts.sum(1))
        frequencies += counts.sum(0)
        ignored.append(lost)
        aligned += [] if kept is None else [counts]
    if not (num_documents := sum(map(len, lengths))):
        raise ValueError("the corpus has no documents")
    held = None if kept is None else sparse.vstack(aligned, "csr")

    def batches() -> Iterator[sparse.csr_array]:
        return iter([held]) if held is not None else _streamed(blocks(), words, int(frequencies.sum()))

    documents = pd.RangeIndex(num_documents, name="document") if labels is None else labels
    lost = np.concatenate(ignored)
    return Corpus(
        batches, held, documents, words, np.concatenate(lengths), frequencies, int(lost.sum()), lost, from_text
    )


def _normalised(source: object, words: pd.Index | None) -> object:
    if isinstance(source, str | PathLike):
        return CorpusFile(source, None if words is None else len(words))
    source = from_other_library(source)
    if isinstance(source, Mapping):
        return pd.Series(list(source.values()), pd.Index(list(source), tupleize_cols=False), object)
    if not (is_matrix(source) or pd.api.types.is_list_like(source, allow_sets=False)):
        raise TypeError(f"corpus must be counts, a list of documents or a file's path, not {type(source).__name__}")
    return np.asarray(source) if hasattr(source, "__dlpack__") and not isinstance(source, np.ndarray) else source


def _kept(blocks: Iterator[Block], max_cells: float) -> list[Block] | None:
    kept, num_cells = [], 0
    for block in blocks:
        if (num_cells := num_cells + block.counts.nnz) > max_cells:
            return None
        kept.append(block)
    return kept


def _vocabulary_of(blocks: Iterator[Block], stated_size: int | None) -> tuple[pd.Index, bool]:
    """Return the words, and whether they are from raw text.

    Keep a table's order of columns, and sort other words, so that no seed of Python's hash can change a fit.
    """
    words: dict[Any, None] = {}
    width, are_columns, from_text = stated_size or 0, True, False
    for block in blocks:
        if block.words is None:
            width = max(width, block.counts.shape[1])
        else:
            words |= dict.fromkeys(block.words)
            are_columns &= block.is_matrix
            from_text |= block.is_text
    if words and width:
        raise TypeError("the corpus mixes word ids and words; give vocabulary= to relate them")
    if not words:
        return pd.RangeIndex(width, name="word"), False
    return pd.Index(list(words) if are_columns else sorted(words), tupleize_cols=False, name="word"), from_text


def _aligned(
    blocks: Iterator[Block], words: pd.Index, labels: pd.Index | None
) -> Iterator[tuple[sparse.csr_array, NDArray[np.int64]]]:
    """Yield each block over the whole vocabulary, with the number of tokens that each document loses."""
    done = 0
    for counts, own_words, states_width, _ in blocks:
        cells = counts.tocoo()
        if own_words is None and states_width and counts.shape[1] != len(words):
            raise ValueError(f"the counts have {counts.shape[1]} columns, and the vocabulary has {len(words)} words")
        if own_words is None and (outside := np.flatnonzero(cells.col >= len(words))).size:
            place = done + int(cells.row[outside[0]])
            raise ValueError(
                f"document {place if labels is None else labels[[place]].tolist()[0]!r} has the word id "
                f"{cells.col[outside[0]]}, and the vocabulary's ids run from 0 to {len(words) - 1}"
            )
        if own_words is not None and words.dtype.kind in "iu" and own_words.dtype.kind not in "iu":
            raise ValueError("these documents hold words, and the vocabulary only ids; fit with vocabulary=")
        columns = cells.col if own_words is None else words.get_indexer(own_words)[cells.col]
        known = columns >= 0
        coords = cells.row[known].astype(np.int32), columns[known].astype(np.int32)
        yield (
            sparse.csr_array((cells.data[known], coords), (counts.shape[0], len(words))),
            np.bincount(cells.row[~known], cells.data[~known], counts.shape[0]).astype(np.int64),
        )
        done += counts.shape[0]


def _streamed(blocks: Iterator[Block], words: pd.Index, num_tokens: int) -> Iterator[sparse.csr_array]:
    found = 0
    for counts, _ in _aligned(blocks, words, None):
        found += counts.sum()
        yield counts
    if found != num_tokens:
        raise ValueError(f"the corpus gave {num_tokens:,} tokens and then {found:,}; every pass must give the same")
