"""Every form of a corpus gives the same counts, or an error that names the place."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from npbayes.datasets import corpus
from npbayes.datasets.corpus import read_corpus

WORDS = ["ant", "bee", "cow"]
COUNTS = np.array([[2, 0, 1], [0, 0, 0], [0, 3, 1]])
TOKENS = [["cow", "ant", "ant"], [], ["bee", "cow", "bee", "bee"]]
LDAC = "2 0:2 2:1\n0\n2 1:3 2:1\n"
UCI = "3\n3\n4\n1 1 2\n1 3 1\n3 2 3\n3 3 1\n"


def assert_clean(read):
    assert read.counts().toarray().tolist() == COUNTS.tolist()
    assert read.vocabulary.tolist() == WORDS
    assert (read.lengths.tolist(), read.frequencies.tolist()) == ([3, 0, 4], [2, 3, 2])


@pytest.mark.parametrize(
    "source",
    [
        TOKENS,
        iter(TOKENS),
        pd.Series(TOKENS),
        ["The cow, an ant; the Ant.", np.nan, "bee cow bee bee"],
        [{"ant": 2, "cow": 1}, {}, {"cow": 1, "bee": 3}],
        pd.DataFrame(COUNTS, columns=WORDS),
        pd.DataFrame(COUNTS, columns=WORDS).astype("Int64"),
        pd.DataFrame.sparse.from_spmatrix(sparse.csr_matrix(COUNTS), columns=WORDS),
        pl.DataFrame(COUNTS, WORDS),
    ],
    ids=lambda source: type(source).__name__,
)
def test_forms_that_hold_words(source):
    assert_clean(read_corpus(source))


@pytest.mark.parametrize("vocabulary", [WORDS, dict(enumerate(WORDS)), {"cow": 2, "ant": 0, "bee": 1}])
@pytest.mark.parametrize(
    "source",
    [COUNTS, COUNTS * 1.0, COUNTS.tolist(), sparse.csc_matrix(COUNTS), [[(0, 2), (2, 1.0)], [], [(1, 3), (2, 1)]]],
    ids=lambda source: type(source).__name__,
)
def test_forms_that_hold_ids(source, vocabulary):
    assert_clean(read_corpus(source, vocabulary))


@pytest.mark.parametrize("name", ["corpus.txt", "corpus.GZ"])
@pytest.mark.parametrize("text", [LDAC, UCI], ids=["LDA-C", "UCI"])
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", " \r\n") + "\r\n"])
def test_files(tmp_path, name, text, saved):
    (tmp_path / name).write_bytes((gzip.compress if name.endswith("GZ") else bytes)(saved(text).encode()))
    (tmp_path / "words").write_bytes(saved("\n".join(WORDS)).encode())
    assert_clean(read_corpus(tmp_path / name, tmp_path / "words"))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_in_another_encoding_is_named(tmp_path, encoding):
    (path := tmp_path / "words").write_text("ant\nbée\ncow\n", encoding)
    with pytest.raises(ValueError, match="'words' must be whole UTF-8 text"):
        read_corpus(COUNTS, path)


def test_an_empty_vocabulary_says_so(tmp_path):
    (path := tmp_path / "words").touch()
    with pytest.raises(ValueError, match="vocabulary is empty"):
        read_corpus(COUNTS, path)


def test_a_large_file_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_CELLS_HELD", 2)
    (path := tmp_path / "corpus").write_text(LDAC)
    read = read_corpus(path, WORDS)
    assert read.held is None
    assert_clean(read)
    path.write_text("0\n")
    with pytest.raises(ValueError, match="every pass must give the same"):
        read.counts()


def test_unknown_words_are_counted():
    assert_clean(read := read_corpus([[*document, "yak"] for document in TOKENS], WORDS))
    assert read.num_ignored == 3


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (COUNTS * 0.3, "document 0 has the count 0.6 for word 0; .* tf-idf"),
        (-sparse.csr_array(COUNTS), "document 0 has the count -2"),
        (pd.DataFrame({"ant": [1, np.nan]}, ["x", "y"]), "document 'y' has the count nan for word 'ant'"),
        ([[(0, 1)], [(3, 1)]], "document 1 has the word id 3"),
        ([[(0, 1)], [(-1, 1)]], "document 1 holds"),
        (COUNTS[:, :2], "2 columns, and the vocabulary has 3 words"),
        ([[0, 1, 1], [2]], "bare numbers"),
        ([], "no documents"),
        (pd.DataFrame({"Unnamed: 0": [0, 1], "ant": [1, 2]}), "saved index"),
    ],
)
def test_bad_counts_are_placed(source, message):
    with pytest.raises(ValueError, match=message):
        read_corpus(source, WORDS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 0:1\n2 0:1\n", "line 2 of 'corpus' says that it has 2 terms"),
        ("1 0:1\n\n1 0-1\n", "line 3 of 'corpus' reads"),
        ("1 0:0.5\n", "line 1 of 'corpus' has the count '0.5'"),
        ("1 3:1\n", "line 1 of 'corpus' has the word id '3'"),
        (UCI.replace("1 1 2", "1 0 2"), "line 4 of 'corpus' has the word id '0'"),
        (UCI.replace("3 3 1", "3 3"), "line 7 of 'corpus' reads"),
        (UCI.replace("3 3 1\n", ""), "says that it has 4 entries, and has 3"),
    ],
)
def test_malformed_lines_are_placed(tmp_path, text, message):
    (path := tmp_path / "corpus").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_corpus(path, WORDS)
