"""Topics, alone or in themes, as people read them: by their words, their documents, and what their shares follow."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from npbayes.arrays import Floats, Ints
from npbayes.datasets.corpus import Corpus, read_corpus
from npbayes.inference.intervals import Estimates
from npbayes.inference.memory import check_request
from npbayes.inference.runtime import warn
from npbayes.models.topics import scoring
from npbayes.models.topics.effects import Design, effects
from npbayes.models.topics.estimate import Estimate
from npbayes.priors.checks import check_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from npbayes.models.topics.plots import Subjects

_MAX_SHARE_IGNORED = 0.5
_WORDS_IN_A_NAME = 4


class Effects(Estimates):
    """The table that ``effects`` returns."""

    def plot(self, n: int = 12) -> "Figure":
        """Draw each covariate's effects with their intervals, on the `n` topics or themes where they are clearest."""
        from npbayes.models.topics.plots import effects  # Matplotlib loads slowly

        check_count("n", n, 1)
        return effects(self, n)


@dataclass(frozen=True)
class Grouping:
    """`members` has each topic's place in `index`."""

    estimate: Estimate
    corpus: Corpus
    members: Ints
    index: pd.Index

    @property
    def weights(self) -> Floats:
        return np.asarray(self._joining @ self.estimate.counts.sum(1) / self.estimate.counts.sum())

    def read(self, docs: object) -> Corpus:
        if docs is None or isinstance(docs, Corpus):
            return docs or self.corpus
        corpus = read_corpus(docs, self.corpus.vocabulary, from_text=self.corpus.from_text)
        if corpus.num_ignored > _MAX_SHARE_IGNORED * (total := corpus.num_ignored + corpus.num_tokens):
            warn(f"{corpus.num_ignored:,} of {total:,} tokens are not in the vocabulary")
        return corpus

    def top_words(self, n: int, relevance: float, places: list[int] | None = None) -> pd.DataFrame:
        ids = self._top_ids(n, relevance, places)
        index = self.index if places is None else self.index[places]
        return pd.DataFrame(self.corpus.vocabulary.to_numpy()[ids], index, pd.RangeIndex(ids.shape[1], name="rank"))

    def phrases(self, n: int, places: list[int] | None = None) -> list[str]:
        return [" ".join(map(str, words)) for words in self.top_words(n, 1.0, places).to_numpy()]

    def shares(self, docs: object) -> pd.DataFrame:
        corpus, prior = self.read(docs), self.estimate.prior
        check_request("the shares", 8.0 * len(corpus.documents) * len(prior), "pass fewer documents at a time")
        topics = self.estimate.probabilities()
        parts = [scoring.mean_shares(batch, topics, prior) @ self._joining.T for batch in corpus.batches()]
        return pd.DataFrame(np.concatenate(parts), corpus.documents, self.index, copy=False)

    def coherence(self, docs: object, n: int) -> pd.Series:
        check_count("n", n, 2)
        return pd.Series(scoring.coherence(self.read(docs), self._top_ids(n, 1.0)), self.index, name="coherence")

    def top_documents(self, n: int, docs: object) -> pd.DataFrame:
        check_count("n", n, 1)
        corpus = self.read(docs)
        shares, filled = self.shares(corpus).to_numpy(), np.flatnonzero(corpus.lengths)
        best = filled[np.argsort(-shares[filled].T, kind="stable")[:, :n]]
        table = {
            "document": corpus.documents.to_flat_index()[best.ravel()],
            "share": np.take_along_axis(shares.T, best, 1).ravel(),
        }
        if isinstance(docs, list | tuple | pd.Series | np.ndarray) and all(isinstance(doc, str) for doc in docs):
            table["text"] = np.asarray(docs, object)[best.ravel()]
        return pd.DataFrame(table, self._by(list(range(best.shape[1])), "rank"))

    def effects(self, covariates: object, interval: float, groups: object, docs: object, seed: int) -> Effects:
        check_count("seed", seed, 0)
        corpus = self.read(docs)
        design = Design.read(covariates, groups, corpus)
        pooled = effects(self.estimate, corpus, self.members, design, interval, seed)
        table = pooled[["estimate", "lower", "upper", "standard_error"]].rename(columns={"estimate": "effect"})
        table["words"] = np.repeat(self.phrases(_WORDS_IN_A_NAME), len(design.terms))
        return Effects(table.set_axis(self._by(design.terms, "term")))

    def subjects(self) -> "Subjects":
        from npbayes.models.topics.plots import Subjects  # Matplotlib loads slowly

        return Subjects(pd.Series(self.weights, self.index), self.phrases, lambda: self.shares(None), self.corpus)

    @cached_property
    def _joining(self) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(self.members)), (self.members, np.arange(len(self.members)))))

    def _top_ids(self, n: int, relevance: float, places: list[int] | None = None) -> Ints:
        joined = self.estimate._replace(counts=self._joining @ self.estimate.counts)
        return joined.top_words(self.corpus.frequencies, n, relevance, places or range(len(self.index)))

    def _by(self, inner: list[Hashable], name: str) -> pd.MultiIndex:
        levels = [self.index, pd.Index(inner, tupleize_cols=False)]
        return pd.MultiIndex(levels, np.indices(tuple(map(len, levels))).reshape(2, -1), names=[self.index.name, name])
