"""LDA-C and UCI files, read a document at a time, and vocabularies."""

import gzip
import zlib
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from npbayes.datasets.documents import check_size

Bag = list[tuple[int, int]]
Lines = Iterator[tuple[str, list[str]]]
"""The place and the fields of each line that is not blank."""


class CorpusFile:
    """A corpus on disk, as bags of (id, count). `num_words` is None if neither the file nor the caller states it."""

    def __init__(self, path: str | PathLike[str], num_words: int | None) -> None:
        self._path, self.num_words = _existing(path, "corpus"), num_words
        head = [fields for _, fields in islice(self._lines(), 3)]
        # An LDA-C line with one field is an empty document, and reads "0".
        self._is_uci = bool(head) and len(head[0]) == 1 and head[0] != ["0"]
        if self._is_uci:
            self.num_words = _uci_header(self._lines(), self._path)[1]
        if num_words not in (None, self.num_words):
            raise ValueError(f"{self._path.name!r} is for {self.num_words} words, and the vocabulary has {num_words}")

    def __iter__(self) -> Iterator[Bag]:
        return self._uci_documents() if self._is_uci else (self._ldac_document(*line) for line in self._lines())

    def _lines(self) -> Lines:
        name = repr(self._path.name)
        for number, line in enumerate(_text_lines(self._path), 1):
            if fields := line.split():
                yield f"line {number} of {name}", fields

    def _ldac_document(self, place: str, fields: list[str]) -> Bag:
        cells = [field.split(":") for field in fields[1:]]
        if not fields[0].isdecimal() or any(len(cell) != 2 for cell in cells):
            raise _malformed(place, fields, "LDA-C's 'terms id:count id:count ...'")
        if int(fields[0]) != len(cells):
            raise ValueError(f"{place} says that it has {fields[0]} terms, and has {len(cells)}")
        return [self._cell(place, word, count, first_id=0) for word, count in cells]

    def _uci_documents(self) -> Iterator[Bag]:
        lines = self._lines()
        num_documents, _, num_entries = _uci_header(lines, self._path)
        current, bag, found = 1, Bag(), 0
        for place, fields in lines:
            if len(fields) != 3 or not fields[0].isdecimal():
                raise _malformed(place, fields, "UCI's 'document word count'")
            if not current <= (document := int(fields[0])) <= num_documents:
                raise ValueError(f"{place} is for document {document}; they must rise from 1 to {num_documents}")
            if current < document:  # the header's count of entries may be false
                check_size(document, 0, found + 1, f"up to {place}, the corpus")
            while current < document:
                yield bag
                current, bag = current + 1, []
            bag.append(self._cell(place, fields[1], fields[2], first_id=1))
            found += 1
        if found != num_entries:
            raise ValueError(f"{self._path.name!r} says that it has {num_entries} entries, and has {found}")
        yield from chain([bag], ([] for _ in range(num_documents - current)))

    def _cell(self, place: str, word: str, count: str, first_id: int) -> tuple[int, int]:
        whole, _, fraction = count.partition(".")
        if not whole.isdecimal() or fraction.strip("0"):
            raise ValueError(f"{place} has the count {count!r}; counts must be whole numbers from 0, and not tf-idf")
        if not word.isdecimal() or not 0 <= int(word) - first_id < (self.num_words or float("inf")):
            last = f" to {self.num_words - 1 + first_id}" if self.num_words else ""
            raise ValueError(f"{place} has the word id {word!r}, and the vocabulary's ids run from {first_id}{last}")
        return int(word) - first_id, int(whole)


def read_vocabulary(vocabulary: Any) -> pd.Index:
    """Read a list of words, a file with one on each line, or a mapping between words and ids in either direction."""
    if isinstance(vocabulary, str | PathLike):
        text = "".join(_text_lines(_existing(vocabulary, "vocabulary"))).rstrip()
        vocabulary = [line.strip() for line in text.split("\n")] if text else []
        if "" in vocabulary:
            raise ValueError(f"line {vocabulary.index('') + 1} of the vocabulary is blank, which would shift the ids")
    elif isinstance(vocabulary, Mapping):
        by_id = dict(pair[::-1] if isinstance(pair[0], str) else pair for pair in vocabulary.items())
        if absent := set(range(len(vocabulary))) - by_id.keys():
            raise ValueError(f"vocabulary must give a word for each id from 0, and has none for {min(absent)}")
        vocabulary = [by_id[number] for number in range(len(by_id))]
    if isinstance(vocabulary, set | frozenset | pd.DataFrame) or not pd.api.types.is_list_like(vocabulary):
        raise TypeError(
            f"vocabulary must be a list of words in the order of their ids, not {type(vocabulary).__name__}"
        )
    words = pd.Index(list(vocabulary), tupleize_cols=False, name="word")
    if words.has_duplicates:
        raise ValueError(f"vocabulary has the word {words[words.duplicated()].tolist()[0]!r} more than once")
    if words.empty:
        raise ValueError("vocabulary is empty")
    return words


def _existing(path: str | PathLike[str], argument: str) -> Path:
    try:
        if (file := Path(path).expanduser()).is_file():
            return file
    except OSError:  # text too long to be a name
        pass
    raise FileNotFoundError(f"{argument} names no file: {str(path)[:80]!r}. If it is text, put it in a list")


def _text_lines(path: Path) -> Iterator[str]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as lines:
            yield from lines
    except (UnicodeDecodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path.name!r} must be whole UTF-8 text, gzipped if its name ends in .gz: {error}") from error


def _uci_header(lines: Lines, path: Path) -> list[int]:
    numbers = []
    for place, fields in islice(lines, 3):
        if len(fields) != 1 or not fields[0].isdecimal():
            raise _malformed(place, fields, "one of UCI's three header lines: the documents, the words, the entries")
        numbers.append(int(fields[0]))
    if len(numbers) < 3:
        raise ValueError(f"{path.name!r} ends within UCI's three header lines")
    check_size(numbers[0], numbers[1], numbers[2], f"by its header, {path.name!r}")
    return numbers


def _malformed(place: str, fields: list[str], wanted: str) -> ValueError:
    return ValueError(f"{place} reads {' '.join(fields)[:60]!r}, which is not {wanted}")
