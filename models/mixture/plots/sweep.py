"""The picture of a sweep over the number of components."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from npbayes.inference.style import COLOURS, finish

_LINEAR_WITHIN = 10


def plot(table: pd.DataFrame, reference: pd.Series, counts: pd.Series) -> Figure:
    figure = plt.figure(figsize=(10.5, 7), layout="constrained")
    criteria, evidence, prediction, posterior = axes = figure.subplots(2, 2, sharex=True).ravel()
    for name, colour in zip(("aic", "bic"), COLOURS[2:], strict=False):
        _shortfalls(criteria, table[name].min() - table[name], None, name.upper(), colour)
    finish(criteria, "AIC and BIC", "components", "best − this")
    _beside_reference(evidence, table, reference, "log_evidence", "evidence_se")
    finish(evidence, "Log evidence, ± 2 Monte Carlo errors", "components", "this − best")
    _beside_reference(prediction, table, reference, "elpd", "dse")
    finish(prediction, "Held-out score, ± 2 errors of the difference", "components", "this − best")
    posterior.bar(counts.index, counts, color=COLOURS[1])
    finish(posterior, f"Posterior of {reference.name}", "occupied clusters", "probability")
    for ax in axes:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.tick_params(labelbottom=True)
    for ax in axes[:3]:
        _scale(ax)
    return figure


def _beside_reference(ax: Axes, table: pd.DataFrame, reference: pd.Series, name: str, error: str) -> None:
    best = max(table[name].max(), reference[name])
    height, width = reference[name] - best, 2 * reference[error]
    _shortfalls(ax, table[name] - best, 2 * table[error], "finite", COLOURS[0])
    ax.axhline(height, color=COLOURS[1], linestyle="--", label=str(reference.name))
    ax.axhspan(height - width, height + width, color=COLOURS[1], alpha=0.2, linewidth=0)


def _shortfalls(ax: Axes, values: pd.Series, errors: pd.Series | None, label: str, colour: str) -> None:
    ax.errorbar(values.index, values, errors, fmt="o-", color=colour, markersize=4, label=label)
    ax.plot(values.idxmax(), values.max(), "o", color=colour, markersize=11, fillstyle="none")


def _scale(ax: Axes) -> None:
    """Too few components can lose by hundreds, which would hide the differences that matter."""
    lowest, highest = ax.dataLim.intervaly
    if lowest < -3 * _LINEAR_WITHIN:
        ax.set_yscale("symlog", linthresh=_LINEAR_WITHIN, linscale=1.5)
        ticks = np.append([10, 5, 0, -5], -np.outer(10.0 ** np.arange(1, 9), [1, 3]))
        ax.set_yticks(ticks, [f"{tick:,.0f}".replace("-", "−") for tick in ticks])
        ax.set_ylim(1.3 * lowest, 1.1 * highest + 1.5)
    ax.legend(frameon=False, fontsize="small", loc="lower right")
