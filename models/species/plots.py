"""The picture of a fitted species model."""

from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from npbayes.inference.style import COLOURS, finish
from npbayes.models.species.laws import MAX_SIMULATED_DRAWS

if TYPE_CHECKING:
    from npbayes.models.species.result import SpeciesFit

_MAX_FREQUENCY = 50


def plot(fit: "SpeciesFit") -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    _spectrum(fit, left)
    _forecast(fit, right)
    return figure


def _spectrum(fit: "SpeciesFit", ax: Axes) -> None:
    observed = fit._counts.value_counts().loc[lambda kinds: kinds.index <= _MAX_FREQUENCY]
    times = np.arange(1.0, min(fit._counts.max(), _MAX_FREQUENCY) + 1)
    ax.loglog(times, fit._urn.expected_kinds_seen(times).mean((0, 1)), color=COLOURS[0], label="expected")
    ax.plot(observed.index, observed, "o", color="0.25", markersize=4, label="data")
    ax.legend(frameon=False, fontsize="small")
    finish(ax, "Rare kinds", "times seen", "kinds")


def _forecast(fit: "SpeciesFit", ax: Axes) -> None:
    unseen = float(fit.posterior["unseen_mass"].max())
    reach = min(2 * fit._urn.total, MAX_SIMULATED_DRAWS / 50 / max(unseen, 1e-9))
    forecast = fit.new_species(np.unique(np.linspace(0, reach, 40).round()), interval=0.9)
    table = forecast.to_frame().reset_index()
    ax.fill_between(table["m"], table["lower"], table["upper"], color=COLOURS[0], alpha=0.25, lw=0, label="90% band")
    ax.plot(table["m"], table["mean"], color=COLOURS[0], label="mean")
    ax.legend(frameon=False, fontsize="small")
    finish(ax, "Kinds to come", "further draws", "new kinds")
