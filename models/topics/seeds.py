"""Seed words, as topic labels (Andrzejewski and Zhu 2009): the tokens of a seed are known to come from its topic.

A prior that only favoured the seeds would be best met by a topic of nothing else, which no document need use.
"""

import unicodedata
from collections.abc import Collection, Hashable, Mapping

import numpy as np
import pandas as pd

from npbayes.arrays import Ints
from npbayes.datasets.corpus import Corpus
from npbayes.inference.runtime import warn

Seeds = Mapping[str, Collection[Hashable]]


def checked_seeds(seeds: object) -> Seeds | None:
    if seeds is None:
        return None
    if not isinstance(seeds, Mapping):
        raise TypeError(f"seeds must be a dict such as {{'economy': ['jobs', 'tax']}}, not {seeds!r}")
    checked = {}
    for name, words in seeds.items():
        if not isinstance(name, str):
            raise TypeError(f"a seeded topic's name must be text, since the others go by numbers; got {name!r}")
        if not pd.api.types.is_list_like(words) or isinstance(words, Mapping):
            raise TypeError(f"the seeds of {name!r} must be a list of words, not {words!r}")
        listed = [word.item() if isinstance(word, np.generic) else word for word in words]
        if not listed or not all(isinstance(word, str | int) for word in listed):
            raise ValueError(f"the seeds of {name!r} must be one or more words or word ids, not {words!r}")
        checked[str(name)] = tuple(sorted(listed, key=str) if isinstance(words, set) else dict.fromkeys(listed))
    return checked or None


def check_vocabulary(seeds: Seeds | None, corpus: Corpus) -> None:
    """Refuse a topic that has no seed in the corpus, or another's, and warn of any that lacks some."""
    owners: dict[int, str] = {}
    why = ". Raw text is split into single words, without the stop words" * corpus.from_text
    for name, words in (seeds or {}).items():
        places = dict(zip(words, _places(words, corpus), strict=True))
        absent = [word for word, place in places.items() if place < 0]
        for word, place in places.items():
            if place >= 0 and (owner := owners.setdefault(place, name)) != name:
                raise ValueError(f"{word!r} is a seed of both {owner!r} and {name!r}; a seed has one topic")
        if len(absent) == len(words):
            raise ValueError(f"none of the seeds of {name!r} is in the corpus's vocabulary: {absent}{why}")
        if absent:
            warn(f"these seeds of {name!r} are not in the corpus's vocabulary, and are left out: {absent}{why}")


def homes_of(seeds: Seeds | None, corpus: Corpus) -> Ints:
    """Return for each word the topic that it is a seed of, or −1."""
    homes = np.full(len(corpus.vocabulary), -1, np.int32)
    for topic, words in enumerate((seeds or {}).values()):
        homes[[place for place in _places(words, corpus) if place >= 0]] = topic
    return homes


def _places(words: Collection[Hashable], corpus: Corpus) -> list[int]:
    """A seed that is not there as it is written is looked for in the form that raw text's words are given."""
    plain = [unicodedata.normalize("NFKC", str(word)).lower() for word in words]
    written, lowered = (corpus.vocabulary.get_indexer(pd.Index(list(own), object)) for own in (words, plain))
    places = np.where(written < 0, lowered, written)
    return [int(place) if corpus.frequencies[place] else -1 for place in places]
