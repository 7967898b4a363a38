"""The checks that are particular to mixtures."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Floats
from npbayes.datasets.tables import Table
from npbayes.inference.diagnostics import Check
from npbayes.models.mixture import truncation as sticks
from npbayes.models.mixture.tables.parts import exact_cells, gaussian_places, response_places
from npbayes.priors.components.units import Units

_MIN_TIED_ROWS = 10
_MIN_TIED_SHARE = 0.8  # of a cluster, which often takes in a few rows of a rarer value nearby
_MAX_SHARE_ON_TIES = 0.2


def check_truncation(
    mode: str, size: int, left_out: Floats, number: float, sufficient: Callable[..., int], unit: str = "rows"
) -> Check:
    """`number` of the `unit` choose a stick. `sufficient` finds a size from the prior, or from one and its rest."""
    if mode == "infinite" and not left_out.any():
        return Check("truncation", "ok", "none; the sampler targets the infinite process, and leaves out no mass.")
    mass = float(left_out.mean())
    found = f"a truncation of {size} leaves out {100 * mass:.3g}% of the mass, or {number * mass:.2g} {unit}"
    if not sticks.is_too_small(number, left_out):
        return Check("truncation", "ok", f"{found}, and is large enough.")
    needed = max(sufficient(), sufficient(size, left_out))
    enough = f"truncation={needed} would do" if needed <= sticks.MAX_STICKS else "No practical truncation would do"
    cap = " at this engine's cap" if mode == "automatic" else ""
    advice = "Gibbs needs none: use method='gibbs' with truncation='auto'."
    return Check("truncation", "failure", f"too small{cap}: {found}. {enough}. {advice}")


def check_ties(
    table: Table, units: Units, raw: xr.Dataset, unit: str = "rows", kind: str = "clusters"
) -> Iterator[Check]:
    """Find Gaussian columns whose repeated values have become clusters of their own in the chains' last draws."""
    if not (places := gaussian_places(units) + response_places(units)):
        return
    rows = pd.DataFrame(exact_cells(units, table.values[raw["tracked_row"].values])[:, places])
    shares = []
    for labels in raw["assignment"].values[:, -1]:
        clusters = rows.groupby(labels)
        sizes, num_tied = clusters.count(), (rows == clusters.transform("median")).groupby(labels).sum()
        is_tied = (num_tied >= _MIN_TIED_SHARE * sizes) & (num_tied >= _MIN_TIED_ROWS)
        shares.append((is_tied * sizes).sum() / len(rows))
    for name, share, varies in zip(table.columns[places], np.mean(shares, 0), rows.max() > rows.min(), strict=True):
        if varies and share > _MAX_SHARE_ON_TIES:
            yield Check(
                "ties",
                "failure",
                f"{share:.0%} of the {unit} sit in {kind} that hold mostly a single value of column {name!r}, so the "
                f"{kind} follow its rounding or its repeats. Leave its family to the default. If it was, give it the "
                "dtype 'category', ordered if its values are, or drop it.",
            )
