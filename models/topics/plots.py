"""Pictures of a fitted topic model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from npbayes.arrays import Floats
from npbayes.datasets.corpus import Corpus
from npbayes.inference.style import COLOURS, column_name, finish

_KINDS = ("themes", "topics", "count", "shares")
_NUM_BARS = {"theme": 20, "topic": 15}
_NUM_LINES = 5
_MAX_POINTS = 25
_MAX_TERMS = 9
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


@dataclass(frozen=True)
class Subjects:
    """Topics or themes. `phrases` gives so many words of those at some places, and `shares` those of the documents."""

    weights: pd.Series
    phrases: Callable[[int, list[int]], list[str]]
    shares: Callable[[], pd.DataFrame]
    corpus: Corpus

    @property
    def noun(self) -> str:
        return str(self.weights.index.name)

    def places(self, chosen: object, usual: int) -> list[int]:
        index = self.weights.index
        if chosen is None:
            return list(range(len(index))[:usual])
        places = index.get_indexer(pd.Index(np.atleast_1d(np.array(chosen, object)))).tolist()
        if not places or min(places) < 0:
            names = "".join(f"{name!r}, or " for name in index if isinstance(name, str))
            first = sum(isinstance(name, str) for name in index)
            raise ValueError(f"{self.noun}s must be {names}numbers from {first} to {len(index) - 1}, not {chosen!r}")
        return list(places)

    def names(self, places: list[int], num_words: int) -> list[str]:
        pairs = zip(self.weights.index[places], self.phrases(num_words, places), strict=True)
        return [f"{name}: {words}" for name, words in pairs]


class History(NamedTuple):
    """Each chain's count of topics at each step, and the number that last and so are in the results."""

    counts: Floats
    num_warmup: int
    num_lasting: int


def plot(
    subjects: Callable[[bool], Subjects],
    history: History,
    kind: str | None,
    topics: object,
    against: object,
    ax: Axes | None,
) -> Figure:
    """`subjects` gives the themes if it is passed true, and otherwise the topics."""
    if kind not in (*_KINDS, None) or (kind is None and against is None and ax is not None):
        raise ValueError(f"kind must be one of {_KINDS}, not {kind!r}")
    if (kind, against is None) in (("shares", True), ("count", False)):
        raise ValueError("kind='shares' and against= go together; give a value for each document, such as its year")
    if kind == "themes" and topics is not None:
        raise ValueError("topics= picks topics; to pick themes, use themes().plot([...])")
    if kind == "count":
        _count(history, ax := ax or plt.subplots(figsize=(9, 4.2), layout="constrained")[1])
        return ax.figure  # type: ignore[return-value]
    found = subjects(topics is None and kind != "topics")
    if kind or against is not None:
        return plot_subjects(found, topics, against, ax)
    shown = found.places(topics, _NUM_BARS[found.noun])
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, _height(shown)), width_ratios=[3, 2], layout="constrained")
    _bars(found, shown, left)
    _count(history, right)
    right.set_box_aspect(0.8)
    right.set_anchor("N")
    return figure


def plot_subjects(found: Subjects, chosen: object, against: object, ax: Axes | None) -> Figure:
    if against is None:
        shown = found.places(chosen, _NUM_BARS[found.noun])
        _bars(found, shown, ax := ax or plt.subplots(figsize=(9, _height(shown)), layout="constrained")[1])
    else:
        shown, covariate = found.places(chosen, _NUM_LINES), _covariate(found, against)
        _shares(found, shown, covariate, ax := ax or plt.subplots(figsize=(9, 4.2), layout="constrained")[1])
    return ax.figure  # type: ignore[return-value]


def effects(table: pd.DataFrame, n: int) -> Figure:
    """The baseline is the first term, and is left out."""
    terms = table.index.get_level_values(1).unique()
    parts = [table[place :: len(terms)].droplevel(1) for place in range(1, len(terms))[:_MAX_TERMS]]
    across, lines = min(len(parts), 2), min(n, len(parts[0]))
    down = -(-len(parts) // across)
    figure = plt.figure(figsize=(6.5 * across, down * max(1.2 + 0.25 * lines, 2.5)), layout="constrained")
    for place, (term, part) in enumerate(zip(terms[1:], parts, strict=False)):
        clearest = np.argsort(-np.nan_to_num((part["effect"] / part["standard_error"]).abs().to_numpy()))[:n]
        part, ax = part.iloc[clearest].sort_values("effect"), figure.add_subplot(down, across, place + 1)
        colours = np.select([part["lower"] > 0, part["upper"] < 0], [COLOURS[0], COLOURS[4]], "0.55")
        ax.axvline(0, color="0.7", linewidth=0.8)
        ax.hlines(range(len(part)), 100 * part["lower"], 100 * part["upper"], list(colours))
        ax.scatter(100 * part["effect"], range(len(part)), 18, list(colours), zorder=3)
        names = [f"{name}: {words}" for name, words in part["words"].items()]
        ax.set_yticks(range(len(part)), names, fontsize="small", **_PLAIN)
        ax.tick_params(axis="y", length=0)
        ax.margins(y=0.6 / len(part))
        finish(ax, "", "effect on the share, in percentage points", "")
        ax.set_title(str(column_name(term)), loc="left", fontsize="medium", fontweight="bold", **_PLAIN)
    return figure


def _height(shown: list[int]) -> float:
    return max(1.0 + 0.22 * len(shown), 3.5)


def _percent(share: float, _: float) -> str:
    return f"{100 * share:g}%"


def _bars(found: Subjects, shown: list[int], ax: Axes) -> None:
    ax.barh(range(len(shown)), found.weights.iloc[shown], color=COLOURS[0])
    ax.set_yticks(range(len(shown)), found.names(shown, 6), fontsize="small", **_PLAIN)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.xaxis.set_major_formatter(_percent)
    count = f"{len(shown)} of {len(found.weights):,} " * (len(shown) < len(found.weights))
    finish(ax, f"{count}{found.noun}s".capitalize(), "share of the tokens", "")


def _count(found: History, ax: Axes) -> None:
    for chain, trace in enumerate(found.counts):
        ax.plot(np.arange(len(trace)) + 1, trace, color=COLOURS[chain % len(COLOURS)], linewidth=1)
    if found.num_warmup:
        ax.axvspan(0, found.num_warmup, color="0.93", linewidth=0, label="warm-up")
    ax.axhline(found.num_lasting, color="0.3", linestyle="--", linewidth=1, label=f"{found.num_lasting:,} lasting")
    ax.legend(frameon=False, fontsize="small", loc="lower right")
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    finish(ax, "Topics in use", "step", "with short-lived ones")


def _covariate(found: Subjects, against: object) -> pd.Series:
    """Match a series to the documents by its labels if it has theirs, and otherwise by position."""
    documents, values = found.corpus.documents, pd.Series(against)
    if isinstance(against, pd.Series) and documents.is_unique and values.index.is_unique:
        values = values[documents] if documents.isin(values.index).all() and documents.name != "document" else values
    if len(values) != len(documents):
        raise ValueError(f"against must have a value for each of the {len(documents):,} documents, not {len(values):,}")
    return values.reset_index(drop=True)


def _shares(found: Subjects, shown: list[int], covariate: pd.Series, ax: Axes) -> None:
    """Average over the tokens at each value. Many ordered values are pooled into bins with equal numbers."""
    is_ordered, label = covariate.dtype.kind in "iufM", "" if covariate.name is None else covariate.name
    if is_ordered and covariate.nunique() > _MAX_POINTS:
        covariate = covariate.groupby(pd.qcut(covariate, _MAX_POINTS, False, duplicates="drop")).transform("mean")
    lengths = pd.Series(found.corpus.lengths)
    tokens = found.shares().iloc[:, shown].reset_index(drop=True).mul(lengths, axis=0)
    by: dict[str, object] = {"by": covariate, "sort": is_ordered or covariate.dtype == "category", "observed": True}
    means = tokens.groupby(**by).sum().div(lengths.groupby(**by).sum(), axis=0)
    places = means.index if is_ordered else range(len(means))
    for number, name in enumerate(found.names(shown, 3)):
        style: dict[str, Any] = {"color": COLOURS[number % len(COLOURS)], "linestyle": "-" if is_ordered else ":"}
        ax.plot(places, means.iloc[:, number], marker="o", markersize=3 if is_ordered else 5, label=name, **style)
    if not is_ordered:
        ax.set_xticks(places, list(map(str, means.index)), rotation=30, ha="right", **_PLAIN)
    for text in ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1)).get_texts():
        text.set(**_PLAIN)
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(_percent)
    finish(ax, f"{found.noun.capitalize()} shares", label, "share of the tokens")
