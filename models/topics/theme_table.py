"""A fit's themes, as a table that can also be asked about them."""

from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pandas as pd

from npbayes.models.topics.grouping import Effects, Grouping

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Themes(pd.DataFrame):  # type: ignore[misc]
    """The table that ``fit.themes`` returns, with a row for each theme. Its methods are like those of the fit.

    It has each theme's ``share`` of the tokens, the ``coherence`` of its first ten words if the fit holds its
    documents, its ``num_topics``, and its first ``words``. A part of the table is a plain one.
    """

    _metadata: ClassVar[list[str]] = ["_grouping", "_topics"]
    _grouping: Grouping
    _topics: pd.Index

    @classmethod
    def of(cls, grouping: Grouping, topics: pd.Index) -> Self:
        can_score = grouping.corpus.held is not None and len(grouping.corpus.vocabulary) > 1
        table = {"share": grouping.weights} | ({"coherence": grouping.coherence(None, 10)} if can_score else {})
        themes = cls(
            table | {"num_topics": np.bincount(grouping.members), "words": grouping.phrases(8)}, grouping.index
        )
        themes._grouping, themes._topics = grouping, topics
        return themes

    def members(self) -> pd.Series:
        """Return each topic's theme."""
        return pd.Series(self._grouping.index[self._grouping.members], self._topics)

    def top_words(self, n: int = 10, relevance: float = 1.0) -> pd.DataFrame:
        """Return each theme's first `n` words, among the tokens of all its topics."""
        return self._grouping.top_words(n, relevance)

    def shares(self, docs: object = None) -> pd.DataFrame:
        """Return each document's share of each theme: the sum over its topics of the fit's ``transform``."""
        return self._grouping.shares(docs)

    def top_documents(self, n: int = 3, docs: object = None) -> pd.DataFrame:
        """Return for each theme the `n` documents with the largest shares of it."""
        return self._grouping.top_documents(n, docs)

    def effects(
        self, covariates: object, interval: float = 0.9, *, groups: object = None, docs: object = None, seed: int = 0
    ) -> Effects:
        """Regress the documents' shares of each theme on their `covariates`."""
        return self._grouping.effects(covariates, interval, groups, docs, seed)

    def plot(self, themes: object = None, *, against: object = None, ax: "Axes | None" = None) -> "Figure":
        """Draw the words and shares of some `themes`, or their mean shares `against` a value for each document."""
        from npbayes.models.topics.plots import plot_subjects  # Matplotlib loads slowly

        return plot_subjects(self._grouping.subjects(), themes, against, ax)
