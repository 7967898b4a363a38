"""Pictures of a fitted topic model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from npbayes.arrays import Floats
from npbayes.datasets.corpus import Corpus
from npbayes.inference.style import COLOURS, finish
from npbayes.models.topics.estimate import Estimate

_KINDS = ("topics", "count", "shares")
_NUM_SHOWN = {"topics": 15, "shares": 5}
_MAX_POINTS = 25
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


@dataclass(frozen=True)
class Topics:
    """`counts` has each chain's count of topics at each step, and `shares` works out those of the documents."""

    estimate: Estimate
    corpus: Corpus
    counts: Floats
    num_warmup: int
    shares: Callable[[], pd.DataFrame]


def plot(found: Topics, kind: str | None, topics: ArrayLike | None, against: object, ax: Axes | None) -> Figure:
    kind = "shares" if kind is None and against is not None else kind
    if kind not in (*_KINDS, None) or (kind is None and ax is not None):
        raise ValueError(f"kind must be one of {_KINDS}, not {kind!r}")
    if (kind == "shares") != (against is not None):
        raise ValueError("kind='shares' and against= go together; give a value for each document, such as its year")
    index = range(len(found.estimate.prior))
    shown = list(index[: _NUM_SHOWN.get(kind or "topics")] if topics is None else np.atleast_1d(topics))
    if not shown or not all(topic in index for topic in shown):
        raise ValueError(f"topics must be numbers from 0 to {len(found.estimate.prior) - 1}, not {topics!r}")
    height = max(1.2 + 0.25 * len(shown), 3.5)
    if kind is None:
        figure, (left, right) = plt.subplots(1, 2, figsize=(12, height), width_ratios=[2, 1], layout="constrained")
        _topics(found, shown, left)
        _count(found, right)
        return figure
    covariate = None if against is None else _covariate(found, against)
    ax = ax or plt.subplots(figsize=(9, height if kind == "topics" else 4.2), layout="constrained")[1]
    if covariate is not None:
        _shares(found, shown, covariate, ax)
    elif kind == "topics":
        _topics(found, shown, ax)
    else:
        _count(found, ax)
    return ax.figure  # type: ignore[return-value]


def _percent(share: float, _: float) -> str:
    return f"{100 * share:g}%"


def _names(found: Topics, shown: list[int], num_words: int) -> list[str]:
    ids = found.estimate.top_words(found.corpus.frequencies, num_words, 1.0, shown)
    return [f"{k}: {' '.join(map(str, found.corpus.vocabulary[row]))}" for k, row in zip(shown, ids, strict=True)]


def _topics(found: Topics, shown: list[int], ax: Axes) -> None:
    ax.barh(range(len(shown)), found.estimate.weights[shown], color=COLOURS[0])
    ax.set_yticks(range(len(shown)), _names(found, shown, 6), fontsize="small", **_PLAIN)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.xaxis.set_major_formatter(_percent)
    title = (
        "Topics" if len(shown) == len(found.estimate.prior) else f"{len(shown)} of {len(found.estimate.prior):,} topics"
    )
    finish(ax, title, "weight", "")


def _count(found: Topics, ax: Axes) -> None:
    for chain, trace in enumerate(found.counts):
        ax.plot(np.arange(len(trace)) + 1, trace, color=COLOURS[chain % len(COLOURS)], linewidth=1)
    if found.num_warmup:
        ax.axvspan(0, found.num_warmup, color="0.93", linewidth=0, label="warm-up")
        ax.legend(frameon=False, fontsize="small", loc="lower right")
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    finish(ax, "Topics in use", "step", "topics")


def _covariate(found: Topics, against: object) -> pd.Series:
    """Match a series to the documents by its labels if it has theirs, and otherwise by position."""
    documents, values = found.corpus.documents, pd.Series(against)
    if isinstance(against, pd.Series) and documents.is_unique and values.index.is_unique:
        values = values[documents] if documents.isin(values.index).all() and documents.name != "document" else values
    if len(values) != len(documents):
        raise ValueError(f"against must have a value for each of the {len(documents):,} documents, not {len(values):,}")
    return values.reset_index(drop=True)


def _shares(found: Topics, shown: list[int], covariate: pd.Series, ax: Axes) -> None:
    """Average over the tokens at each value. Many ordered values are pooled into bins with equal numbers."""
    is_ordered, label = covariate.dtype.kind in "iufM", "" if covariate.name is None else covariate.name
    if is_ordered and covariate.nunique() > _MAX_POINTS:
        covariate = covariate.groupby(pd.qcut(covariate, _MAX_POINTS, False, duplicates="drop")).transform("mean")
    lengths = pd.Series(found.corpus.lengths)
    tokens = found.shares()[shown].reset_index(drop=True).mul(lengths, axis=0)
    by: dict[str, object] = {"by": covariate, "sort": is_ordered or covariate.dtype == "category", "observed": True}
    means = tokens.groupby(**by).sum().div(lengths.groupby(**by).sum(), axis=0)
    places = means.index if is_ordered else range(len(means))
    for number, name in enumerate(_names(found, shown, 3)):
        style: dict[str, Any] = {"color": COLOURS[number % len(COLOURS)], "linestyle": "-" if is_ordered else ":"}
        ax.plot(places, means.iloc[:, number], marker="o", markersize=3 if is_ordered else 5, label=name, **style)
    if not is_ordered:
        ax.set_xticks(places, list(map(str, means.index)), rotation=30, ha="right", **_PLAIN)
    for text in ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1)).get_texts():
        text.set(**_PLAIN)
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(_percent)
    finish(ax, "Topic shares", label, "share of the tokens")
