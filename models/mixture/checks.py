"""The checks that are particular to mixtures."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.datasets.tables import Table
from npbayes.inference.diagnostics import Check
from npbayes.models.mixture import truncation as levels

_LEAST_TIED_ROWS = 10
_MOST_SHARE_ON_TIES = 0.2


def check_truncation(raw: xr.Dataset, left_out: np.ndarray, level: int, num_rows: int) -> Check:
    mode = raw.attrs["truncation"]
    if mode == "infinite":
        return Check("truncation", "ok", "none; the sampler targets the infinite process, and leaves out no mass.")
    mass = float(left_out.mean())
    found = f"level {level} leaves out {100 * mass:.3g}% of the mass, or {num_rows * mass:.2g} rows"
    if not levels.binds(num_rows, left_out):
        return Check("truncation", "ok", f"{found}, and does not bind.")
    values = {name: raw[name].values for name in ("concentration", "discount")}
    needed = max(levels.sufficient(num_rows, values), levels.sufficient(num_rows, values, level, left_out))
    enough = f"truncation={needed} would do" if needed <= levels.MOST_STICKS else "No practical level would do"
    cap = " at this engine's cap" if mode == "automatic" else ""
    advice = "Gibbs needs none: use method='gibbs' with truncation='auto'."
    return Check("truncation", "failure", f"it binds{cap}: {found}. {enough}. {advice}")


def check_ties(table: Table, raw: xr.Dataset) -> Iterator[Check]:
    """Find columns whose repeated values have become clusters of their own, judging by each chain's last draw."""
    rows = pd.DataFrame(table.values[raw["tracked_row"].values])
    shares = []
    for labels in raw["assignment"].values[:, -1]:
        clusters = rows.groupby(labels)
        sizes = clusters.size()
        shares.append((clusters.min() == clusters.max()).T @ sizes.where(sizes >= _LEAST_TIED_ROWS, 0) / len(rows))
    for name, share, varies in zip(table.columns, np.mean(shares, 0), np.ptp(table.values, axis=0) > 0, strict=True):
        if varies and share > _MOST_SHARE_ON_TIES:
            yield Check(
                "ties",
                "failure",
                f"{share:.0%} of the rows sit in clusters that hold a single value of column {name!r}, so the clusters "
                "follow its rounding or its repeats. Drop it, or add noise as wide as its rounding.",
            )
