"""Raw text in any script gives whole words, or a message that says how to split it."""

import unicodedata
import warnings

import numpy as np
import pytest
from fitting import quiet_fit
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

import npbayes as npb
from npbayes.datasets.corpus import read_corpus

HINDI = [["किताब", "शिक्षक", "विद्यालय", "परीक्षा"], ["किसान", "बारिश", "खेती", "मिट्टी"]]
CHINESE = [["学校", "老师", "学生", "考试"], ["农民", "下雨", "土地", "粮食"]]


def documents(topics, separator=" "):
    rng = np.random.default_rng(0)
    return [separator.join(rng.choice(topics[number % 2], 30)) for number in range(60)]


def words_of(text):
    return set(read_corpus([text]).vocabulary)


@pytest.mark.parametrize(
    "text",
    [
        "புத்தகம் ஆசிரியர் பள்ளி",
        "বিদ্যালয় শিক্ষক",
        "مُعَلِّم كِتَاب",
        "بچه\u200cها کتاب",
        "שָׁלוֹם צה״ל",
        "โรงเรียน น้ำ ครู",
        "学校 雨 老师",
        "東京 コンピューター 大学",
        "학교 비 선생님",
        "м'яч учитель",
        "việt học",
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_words_stay_whole(text, form):
    assert words_of(unicodedata.normalize(form, f"{text}, {text}।")) == set(unicodedata.normalize("NFC", text).split())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("We've said we DON’T, and won't; the nation's O'Brien shouldn't've", "said nation o'brien"),
        ("we ve said we didn t, and we 'll do n't", "said"),
        ("$1,000 or 10,000.50 jobs in 1990, the 21st and 1,000th covid19", "jobs 21st 1,000th covid19"),
        ("l'école qu'elle aime aujourd'hui", "école elle aime aujourd'hui"),
        (
            "'quoted' ﬁnal hy\xadphen İstanbul well-known zero\u200bwidth",
            "quoted final hyphen istanbul known zero width",
        ),
    ],
)
def test_no_scraps_are_words(text, words):
    assert words_of(text) == set(words.split())


def test_speeches_have_no_scraps_and_no_words_unknown_to_themselves():
    texts = npb.datasets.sotu_paragraphs()["text"]
    corpus = read_corpus(texts)
    assert not {"ve", "don", "ll", "000", "didn", "isn"} & set(corpus.vocabulary)
    again = read_corpus(texts, corpus.vocabulary, from_text=corpus.from_text)
    assert (again.num_ignored, (again.counts() != corpus.counts()).nnz) == (0, 0)


def test_a_vocabulary_from_scikit_learn_gets_its_own_counts():
    """The fits of the first release have such a vocabulary."""
    texts = [*npb.datasets.sotu_paragraphs()["text"][::20], *documents(HINDI), *documents(CHINESE, ""), "cafe\u0301"]
    vectorizer = CountVectorizer(stop_words="english").fit(texts)
    read = read_corpus(texts, vectorizer.get_feature_names_out())
    assert (read.counts() != vectorizer.transform(texts)).nnz == 0


@pytest.mark.parametrize(
    "texts",
    [
        documents(CHINESE, ""),
        ["今天下雨，农民很高兴。", "学生们在学校考试。"],
        ["私は学校へ行きます。 雨が降っています。"],
        ["นักเรียนไปโรงเรียนทุกวัน ชาวนาปลูกข้าวในนา"],
        ["English words", documents(CHINESE, "")[0]],
    ],
)
def test_text_without_spaces_must_be_split(texts):
    with pytest.raises(ValueError, match=r"document \d has no spaces.*must be split into words.*list of words"):
        read_corpus(texts)
    with pytest.raises(ValueError, match="must be split"):
        read_corpus(texts, CHINESE[0])


def test_a_quotation_without_spaces_is_let_through():
    assert "saying" in words_of("The old saying 千里之行始于足下 means that long journeys begin with single steps")


@pytest.mark.slow
@pytest.mark.parametrize("topics", [HINDI, CHINESE])
def test_two_topics_are_found_and_a_saved_fit_reads_text_alike(topics, tmp_path):
    quiet_fit(npb.HDPLDA(), documents(topics), num_chains=1).save(tmp_path / "fit.nc")
    fit = npb.load(tmp_path / "fit.nc")
    assert sorted(fit.topics().columns) == sorted(topics[0] + topics[1])
    assert sorted(map(sorted, fit.top_words(4)[:2].to_numpy())) == sorted(map(sorted, topics))
    assert fit.topic_prior()[:2].sum() > 0.95 * fit.topic_prior().sum()
    word = topics[0][0]
    with warnings.catch_warnings(action="error"):
        scores = fit.log_density([word, f"the {word} and we've 1,000", ["the", "of", word], f"zebra {word}"])
    assert scores[0] == scores[1] == scores[2] > scores[3] + 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"1\n{10**8}\n1\n1 1 1\n", "100,000,000 words, and the limit is 10,000,000"),
        (f"1\n{10**12}\n1\n1 1 1\n", "words, and the limit is 10,000,000"),
        (f"{10**12}\n3\n1\n1 1 1\n", "documents, and the limit is 100,000,000"),
        (f"{10**8}\n3\n1\n1 1 1\n", "drop the empty ones"),
        (f"{10**8}\n3\n{10**8}\n{10**8} 1 1\n", "up to line 4 .* drop the empty ones"),
        (f"{10**8}\n3\n{10**8}\n1 1 1\n", "says that it has 100000000 entries, and has 1"),
        (f"1 {10**12}:1\n", "an id from 0 to 10,000,000"),
    ],
)
def test_a_huge_header_is_refused(tmp_path, text, message):
    (path := tmp_path / "corpus").write_text(text)
    with pytest.raises(ValueError, match=message):
        npb.fit(npb.HDPLDA(), path)


@pytest.mark.parametrize("shape", [(10**9, 5), (10**7, 5), (5, 10**9)])
def test_a_huge_sparse_matrix_is_refused(shape):
    with pytest.raises(ValueError, match="the limit is"):
        npb.fit(npb.HDPLDA(), sparse.coo_array(([1], ([0], [0])), shape))
