"""One chain's topics, which is what every engine ends with."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from npbayes.arrays import Floats, Ints
from npbayes.inference.kernels import Draws, Record
from npbayes.inference.memory import check_request
from npbayes.priors.checks import check_count

ARRAYS = {
    "count": ("entry",),
    "word": ("entry",),
    "num_entries": ("topic",),
    "prior": ("topic",),
    "smoothing": (),
    "rest": (),
}
"""The names and dimensions under which an estimate is stored."""


class Estimate(NamedTuple):
    """The mean tokens by topic and word, η, and α·β for each topic and for all others together.

    Seeded topics come first, and then the rest from the largest.
    """

    counts: sparse.csr_array
    smoothing: float
    prior: Floats
    rest: float

    @classmethod
    def sorted(
        cls, counts: sparse.csr_array, smoothing: float, prior: Floats, rest: float, num_seeded: int = 0
    ) -> "Estimate":
        order = largest_first(prior, num_seeded)
        return cls(counts[order], smoothing, prior[order], rest)

    @classmethod
    def unpacked(cls, arrays: Draws, num_words: int) -> "Estimate":
        """Undo `packed`, whatever zeros have been added to match other chains."""
        prior = arrays["prior"][arrays["prior"] > 0]
        starts = np.append(0, arrays["num_entries"][: len(prior)].cumsum())
        entries = arrays["count"][: starts[-1]].astype(float), arrays["word"][: starts[-1]], starts
        counts = sparse.csr_array(entries, (len(prior), num_words))
        return cls(counts, float(arrays["smoothing"]), prior, float(arrays["rest"]))

    def packed(self) -> Record:
        entries = self.counts.data.astype(np.float32), self.counts.indices.astype(np.int32), np.diff(self.counts.indptr)
        return dict(zip(ARRAYS, (*entries, self.prior, self.smoothing, self.rest), strict=True))

    @property
    def weights(self) -> Floats:
        return self.prior / float(self.prior.sum())

    @property
    def unseen_probability(self) -> float:
        """The chance of one more word, never seen, in the topic that gives it least. Every known word has more."""
        return float(self.smoothing / (self.counts.sum(1).max() + self.smoothing * (self.counts.shape[1] + 1)))

    def probabilities(self, topics: slice | list[int] = slice(None), words: slice | Ints = slice(None)) -> Floats:
        counts, totals = self.counts[topics][:, words], self.counts[topics].sum(1)[:, None]
        check_request("the topics", 8.0 * counts.shape[0] * counts.shape[1], "use top_words(), or a smaller vocabulary")
        return np.asarray((counts.toarray() + self.smoothing) / (totals + self.smoothing * self.counts.shape[1]))

    def top_words(self, frequencies: Ints, n: int, relevance: float, topics: Iterable[int]) -> Ints:
        """Return the ids of each topic's first words, by their relevance (Sievert and Shirley 2014)."""
        check_count("n", n, 1)
        if not 0 <= relevance <= 1:
            raise ValueError(f"relevance must be from 0 to 1, not {relevance}")
        discounts = np.where(frequencies > 0, np.maximum(frequencies, 1.0) ** (relevance - 1), 0)
        scores = (self.probabilities([k])[0] * discounts for k in topics)
        return np.array([np.argsort(-score, kind="stable")[:n] for score in scores])


def largest_first(sizes: Floats | Ints, num_seeded: int) -> Ints:
    """Return an order of the topics in which the seeded ones keep their places."""
    return np.append(np.arange(num_seeded), num_seeded + np.argsort(-sizes[num_seeded:], kind="stable"))
