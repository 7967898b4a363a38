"""Raw text as words, in any script that puts spaces between them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain

_CONTRACTION = re.compile(r"(?:'(?:s|ve|re|ll|d|m))+$")
# What is left of contractions in text that has lost its apostrophes to spaces.
_SCRAPS = "ve ll ain aren couldn didn doesn don hadn hasn isn mustn needn shouldn wasn weren wouldn"
_ELISION = re.compile(r"^(?:[cdjlmnst]|(?:jus|lors|puis)?qu|(?:a|da|de|ne|su)ll|un)'(?=[aeiouyhà-ü]\w)")
_SCIKIT_LEARN_WORD = re.compile(r"\w\w+")
_RESPELLINGS = str.maketrans({"’": "'", "ʼ": "'", "\xad": None, "\u200b": " ", "\ufe0e": None, "\ufe0f": None})

# Scripts that are written without spaces, with the characters of a long word in each.
_HAN = "\u3005\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_KANA, _THAI_TO_KHMER = "\u3041-\u30ff", "\u0e01-\u0eff\u0f40-\u0fbc\u1000-\u109f\u1780-\u17d3"
_UNSPACED = {re.compile(f"[{script}]"): size for script, size in ((_HAN, 4), (_KANA, 8), (_THAI_TO_KHMER, 14))}
_ANY_UNSPACED = re.compile(f"[{_HAN}{_KANA}{_THAI_TO_KHMER}]")
_ONE_CHARACTER_WORD = re.compile(f"[{_HAN}\uac00-\ud7a3]")
_MAX_SHARE_UNSPACED = 0.05


@dataclass(frozen=True)
class Tokenizer:
    """Splits text into lower-case words, less English stop words, numbers and single letters.

    Attributes
    ----------
    vocabulary
        Words that are kept whatever they are.
    made_vocabulary
        Whether the vocabulary came from text split in this way. Any other may be from scikit-learn, which cuts words
        at apostrophes and vowel signs, so a word that it lacks is looked for in those pieces.
    """

    vocabulary: frozenset[object] = frozenset()
    made_vocabulary: bool = False

    def words(self, text: str) -> Iterator[str]:
        for written in _word_pattern().findall(text):
            whole = _normalised(written)
            word = _ELISION.sub("", _CONTRACTION.sub("", whole))
            if known := self._known(written, whole, word):
                yield from known
            elif _has_content(word):
                yield word

    def without_stop_words(self, words: list[str]) -> list[str]:
        """Drop from a list of words the stop words that the fitted text lost, so that they do not count as unknown."""
        if not self.made_vocabulary:
            return words
        return [word for word in words if word in self.vocabulary or word not in _stop_words()]

    def unsplit(self, texts: Iterable[str]) -> str | None:
        """Return a text that is mostly words run together, unless next to none are."""
        verdicts = [(text, self._is_unsplit(text)) for text in texts]
        found = [text for text, is_unsplit in verdicts if is_unsplit]
        return found[0] if len(found) > _MAX_SHARE_UNSPACED * len(verdicts) else None

    def _known(self, written: str, whole: str, word: str) -> list[str]:
        if not self.vocabulary:
            return []
        for form in (word,) if self.made_vocabulary else (written.lower(), whole, word, written):
            if form in self.vocabulary:
                return [form]
        pieces = [] if self.made_vocabulary else _SCIKIT_LEARN_WORD.findall(written.lower())
        return [piece for piece in pieces if piece in self.vocabulary]

    def _is_unsplit(self, text: str) -> bool:
        if not _ANY_UNSPACED.search(text):
            return False
        joined = apart = 0.0
        for chunk in text.translate(_RESPELLINGS).split():
            unknown = "".join(word for word in self.words(chunk) if word not in self.vocabulary)
            length = sum(len(script.findall(unknown)) / size for script, size in _UNSPACED.items())
            joined, apart = (joined + length, apart) if length > 1 else (joined, apart + 0.5)
        return joined > apart


def _normalised(word: str) -> str:
    if word.isascii():
        return word.lower()
    # Thai and Lao keep their own spelling of the vowel that NFKC would write as two characters.
    composed = unicodedata.normalize("NFKC", word.translate(_RESPELLINGS)).replace("\u0e4d\u0e32", "\u0e33")
    return composed.replace("\u0ecd\u0eb2", "\u0eb3").replace("İ", "i").lower()


def _has_content(word: str) -> bool:
    if word in _stop_words() or word.endswith("n't") or not any(map(str.isalpha, word)):
        return False
    return len(word) > 1 or bool(_ONE_CHARACTER_WORD.match(word))


@cache
def _word_pattern() -> re.Pattern[str]:
    r"""Python's \w lacks the combining marks, which are the vowels of many scripts."""
    characters = map(chr, chain(range(0x20000), range(0xE0100, 0xE01F0)))
    marks = "".join(character for character in characters if unicodedata.category(character).startswith("M"))
    run = rf"\w+(?:(?=[^\x00-\u02ff])[{marks}]+\w*)*"
    # Apostrophes, Hebrew's quotation mark, joiners and soft hyphens may lie inside a word, and separators in a number.
    return re.compile(rf"{run}(?:(?:['’\u05f4\u200c\u200d\xad]|(?<=\d)[.,](?=\d)){run})*")


@cache
def _stop_words() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset(ENGLISH_STOP_WORDS).union(_SCRAPS.split())
