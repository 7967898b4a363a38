"""The picture of a fitted species model."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from npbayes.inference.style import COLOURS, finish
from npbayes.models.species.urn import Urn

_MAX_FREQUENCY = 50


def plot(counts: pd.Series, urn: Urn, forecast: pd.DataFrame) -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    _spectrum(counts, urn, left)
    _forecast(forecast, right)
    return figure


def _spectrum(counts: pd.Series, urn: Urn, ax: Axes) -> None:
    observed = counts.value_counts().loc[lambda kinds: kinds.index <= _MAX_FREQUENCY]
    times = np.arange(1.0, min(counts.max(), _MAX_FREQUENCY) + 1)
    ax.loglog(times, urn.expected_kinds_seen(times).mean((0, 1)), color=COLOURS[0], label="expected")
    ax.plot(observed.index, observed, "o", color="0.25", markersize=4, label="data")
    ax.legend(frameon=False, fontsize="small")
    finish(ax, "Rare kinds", "times seen", "kinds")


def _forecast(table: pd.DataFrame, ax: Axes) -> None:
    ax.fill_between(table["m"], table["lower"], table["upper"], color=COLOURS[0], alpha=0.25, lw=0, label="90% band")
    ax.plot(table["m"], table["mean"], color=COLOURS[0], label="mean")
    ax.legend(frameon=False, fontsize="small")
    ax.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    finish(ax, "Kinds to come", "further draws", "new kinds")
