"""The inputs that a user gives for a forecast, checked against the fitted columns."""

import numpy as np
import pandas as pd

from npbayes.arrays import Floats
from npbayes.datasets.tables import read_frame
from npbayes.models.mixture.tables.parts import input_places
from npbayes.models.mixture.tables.reading import read_aligned
from npbayes.priors.components.component import Component


def rows_ahead(component: Component, columns: pd.Index, steps: int, inputs: object) -> Floats:
    """Return the rows to forecast, which are missing but for the inputs that nothing models."""
    names = columns[input_places(component.make_units())]
    if inputs is None and names.empty:
        return np.full((steps, len(columns)), np.nan)
    if names.empty:
        raise ValueError("inputs has no use, since this fit takes no column as given")
    frame, is_flat = (pd.DataFrame(), False) if inputs is None else read_frame(inputs, "inputs")
    frame = frame.set_axis(names, axis=1) if is_flat and len(names) == 1 else frame
    if not names.isin(frame.columns).all():
        raise ValueError(f"a Regression's forecast needs inputs=, with the columns {names.tolist()} at each step")
    if len(frame) != steps:
        raise ValueError(f"inputs has {len(frame):,} rows, and steps is {steps:,}")
    values = read_aligned(frame[names].reindex(columns=columns), component, "inputs").values
    if (is_unknown := np.isnan(values[:, columns.get_indexer(names)]).any(1)).any():
        row = frame.index[is_unknown].tolist()[0]
        raise ValueError(f"row {row!r} of inputs has a missing value, or a label that the fit has not seen")
    return values
