"""Documents in any form that users have them, as blocks of checked counts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby, islice
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from npbayes.datasets.tables import read_table, refuse_saved_index
from npbayes.datasets.text import Tokenizer

MAX_WORDS = 10_000_000
MAX_DOCUMENTS = 100_000_000
MAX_EMPTY_DOCUMENTS = 1_000_000
LARGEST_COUNT = 1e9
_DOCUMENTS_AT_ONCE = 2_000

Namer = Callable[[int], str]
"""From a document's place in a block to how an error calls it."""


class Block(NamedTuple):
    """Documents by words. The columns are ids if `words` is None. Only a matrix says how many words there are."""

    counts: sparse.csr_array
    words: pd.Index | None
    is_matrix: bool
    is_text: bool = False


def is_matrix(item: object) -> bool:
    if isinstance(item, np.ndarray):
        return item.ndim == 2 and item.dtype.kind in "biuf"
    return sparse.issparse(item) or isinstance(item, pd.DataFrame)


def read_blocks(source: Any, labels: pd.Index | None, tokenizer: Tokenizer) -> Iterator[Block]:
    """Read a matrix, or an iterable of documents or of matrices. Errors call documents by their `labels`."""
    done = 0

    def name(place: int) -> str:
        return f"document {done + place if labels is None else labels[[done + place]].tolist()[0]!r}"

    for are_matrices, items in groupby([source] if is_matrix(source) else source, is_matrix):
        while chunk := list(islice(items, 1 if are_matrices else _DOCUMENTS_AT_ONCE)):
            block = _from_matrix(chunk[0], name) if are_matrices else _from_documents(chunk, name, tokenizer)
            yield block
            done += block.counts.shape[0]


def _from_matrix(matrix: Any, name: Namer) -> Block:
    words = None
    if isinstance(matrix, pd.DataFrame):
        words = None if matrix.columns.equals(pd.RangeIndex(matrix.shape[1])) else matrix.columns
        if matrix.columns.has_duplicates:
            raise ValueError(
                f"the corpus has more than one column named {matrix.columns[matrix.columns.duplicated()][0]!r}"
            )
        refuse_saved_index(matrix, "the corpus")
        matrix = _frame_values(matrix)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise TypeError(f"counts must be a matrix of real numbers, not {matrix.dtype} of shape {matrix.shape}")
    num_entries = matrix.nnz if sparse.issparse(matrix) else matrix.size
    check_size(matrix.shape[0], matrix.shape[1], num_entries, "the corpus")
    cells = sparse.coo_array(matrix if sparse.issparse(matrix) else np.ma.filled(matrix, 0) + np.float32(0))
    return Block(_checked(cells, words, name), words, True)


def _frame_values(frame: pd.DataFrame) -> Any:
    if all(isinstance(dtype, pd.SparseDtype) for dtype in frame.dtypes):
        return frame.sparse.to_coo()
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in frame.dtypes):
        return frame.to_numpy()
    try:
        return read_table(frame, "the corpus").values
    except TypeError as error:
        raise TypeError(f"{error}. A table must hold counts; for raw text, pass its column alone") from error


def _from_documents(documents: list[Any], name: Namer, tokenizer: Tokenizer) -> Block:
    if all(map(_is_row_of_numbers, documents)):
        if len({len(document) for document in documents}) > 1:
            raise ValueError(_BARE_NUMBERS.format("the documents"))
        return _from_matrix(np.array(documents, float), name)
    _refuse_unsplit(documents, tokenizer, name)
    rows, keys, counts = [], [], []
    for place, document in enumerate(documents):
        for key, count in _bag(document, tokenizer, place, name):
            if not (isinstance(count, Real) and (isinstance(key, str) or _is_id(key))):
                raise ValueError(
                    f"{name(place)} holds {(key, count)!r}, which is not a word, or an id from 0 to {MAX_WORDS:,}, "
                    "with its count"
                )
            rows.append(place)
            keys.append(key)
            counts.append(count)
    named = [isinstance(key, str) for key in keys]
    if any(named) and not all(named):
        raise TypeError(f"{name(rows[named.index(not named[0])])} mixes word ids and words with what came before")
    columns, words = pd.Index(keys, object).factorize(sort=True) if any(named) else (np.array(keys, int), None)
    shape = len(documents), columns.max(initial=-1) + 1
    cells = sparse.coo_array((np.array(counts, float), (np.array(rows, int), columns)), shape)
    return Block(_checked(cells, words, name), words, False, any(isinstance(each, str) for each in documents))


_BARE_NUMBERS = (
    "{} hold bare numbers but are not rows of one length, so they are not counts; write word ids as text, or as "
    "(id, count) pairs"
)


def _is_id(key: object) -> bool:
    return isinstance(key, Real) and 0 <= float(key) < MAX_WORDS and float(key).is_integer()


def _is_row_of_numbers(document: object) -> bool:
    return isinstance(document, list | tuple | np.ndarray) and len(document) > 0 and isinstance(document[0], Real)


def _bag(document: Any, tokenizer: Tokenizer, place: int, name: Namer) -> Iterable[tuple[Any, Any]]:
    if isinstance(document, str):
        return Counter(tokenizer.words(document)).items()
    if isinstance(document, Mapping):
        return document.items()
    if pd.api.types.is_scalar(document) and pd.isna(document):  # how pandas reads an empty text
        return ()
    if not pd.api.types.is_list_like(document):
        raise TypeError(f"{name(place)} must be text, a list of words or a list of (id, count), not {document!r}")
    items = list(document)
    if all(isinstance(item, str) for item in items):
        return Counter(tokenizer.without_stop_words(items)).items()
    for item in items:
        if isinstance(item, Real) and not isinstance(items[0], str):
            raise ValueError(_BARE_NUMBERS.format(f"{name(place)} and the others"))
        if not isinstance(item, str) and not (pd.api.types.is_list_like(item) and len(item) == 2):
            raise TypeError(f"{name(place)} holds {item!r}, which is neither a word nor an (id, count) pair")
    return [(item, 1) if isinstance(item, str) else tuple(item) for item in items]


def _refuse_unsplit(documents: list[object], tokenizer: Tokenizer, name: Namer) -> None:
    texts = {document: place for place, document in enumerate(documents) if isinstance(document, str)}
    if text := tokenizer.unsplit(texts):
        raise ValueError(
            f"{name(texts[text])} has no spaces between its words ({text[:20]!r}), so the text must be split into "
            "words first. Use a segmenter for its language, such as jieba, MeCab or PyThaiNLP, and pass a list of "
            "words for each document: [jieba.lcut(text) for text in texts]"
        )


def check_size(num_documents: int, num_words: int, num_entries: int, source: str) -> None:
    """Refuse a stated size before anything is made for each of its documents or words."""
    if num_words > MAX_WORDS:
        raise ValueError(f"{source} has {num_words:,} words, and the limit is {MAX_WORDS:,}")
    if num_documents > MAX_DOCUMENTS:
        raise ValueError(f"{source} has {num_documents:,} documents, and the limit is {MAX_DOCUMENTS:,}")
    if num_documents - num_entries > MAX_EMPTY_DOCUMENTS:
        raise ValueError(
            f"{source} has {num_documents:,} documents for {num_entries:,} nonzero counts, and the limit is "
            f"{MAX_EMPTY_DOCUMENTS:,} more documents than those; drop the empty ones"
        )


def _checked(cells: sparse.coo_array, words: pd.Index | None, name: Namer) -> sparse.csr_array:
    values = cells.data.astype(float)
    with np.errstate(invalid="ignore"):
        wrong = np.flatnonzero(~((values >= 0) & (values <= LARGEST_COUNT) & (values % 1 == 0)))
    if len(wrong):
        row, column, value = int(cells.row[wrong[0]]), int(cells.col[wrong[0]]), values[wrong[0]]
        advice = "fill missing cells with .fillna(0)" if np.isnan(value) else "tf-idf and other weights will not do"
        raise ValueError(
            f"{name(row)} has the count {value:g} for word {column if words is None else words[column]!r}; counts "
            f"must be whole numbers from 0 to {LARGEST_COUNT:g}, so {advice}"
        )
    counts = sparse.csr_array((values.astype(np.int64), cells.coords), cells.shape)
    counts.eliminate_zeros()
    return counts
