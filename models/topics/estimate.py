"""One chain's topics, which is what every engine ends with."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from npbayes.inference.memory import check_request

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
    """The mean tokens by topic and word, η, and α·β for each topic, largest first, and for all others together."""

    counts: sparse.csr_array
    smoothing: float
    prior: NDArray[np.float64]
    rest: float

    @classmethod
    def sorted(cls, counts: sparse.csr_array, smoothing: float, prior: NDArray[Any], rest: float) -> "Estimate":
        order = np.argsort(-prior, kind="stable")
        return cls(counts[order], smoothing, prior[order], rest)

    @classmethod
    def unpacked(cls, arrays: Mapping[str, Any], num_words: int) -> "Estimate":
        """Undo `packed`, whatever zeros have been added to match other chains."""
        prior = arrays["prior"][arrays["prior"] > 0]
        starts = np.append(0, arrays["num_entries"][: len(prior)].cumsum())
        entries = arrays["count"][: starts[-1]].astype(float), arrays["word"][: starts[-1]], starts
        counts = sparse.csr_array(entries, (len(prior), num_words))
        return cls(counts, float(arrays["smoothing"]), prior, float(arrays["rest"]))

    def packed(self) -> dict[str, Any]:
        entries = self.counts.data.astype(np.float32), self.counts.indices.astype(np.int32), np.diff(self.counts.indptr)
        return dict(zip(ARRAYS, (*entries, self.prior, self.smoothing, self.rest), strict=True))

    @property
    def weights(self) -> NDArray[np.float64]:
        return self.prior / float(self.prior.sum())

    @property
    def unseen_probability(self) -> float:
        """The chance of one more word, never seen, in the topic that gives it least. Every known word has more."""
        return float(self.smoothing / (self.counts.sum(1).max() + self.smoothing * (self.counts.shape[1] + 1)))

    def probabilities(self, topics: Any = slice(None)) -> NDArray[np.float64]:
        counts = self.counts[topics]
        check_request("the topics", 8.0 * counts.shape[0] * counts.shape[1], "use top_words(), or a smaller vocabulary")
        table = counts.toarray() + self.smoothing
        return np.asarray(table / table.sum(1, keepdims=True))
