"""Users' inputs and outcomes as checked arrays, and as the groups of a saved fit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Floats
from npbayes.datasets.labels import codes_of, labels_of, refuse_case_variants
from npbayes.datasets.leftovers import refuse_totals, without_empty_rows
from npbayes.datasets.tables import Table, by_position, numbers_of, read_frame, table_of
from npbayes.inference.groups import Groups
from npbayes.inference.indexes import coordinate, decode_index, encode_index


@dataclass(frozen=True)
class Data:
    """Inputs and an outcome. With `classes`, `y` holds their positions, 0 and 1."""

    x: Table
    y: Floats
    name: str
    classes: pd.Index | None

    @classmethod
    def read(cls, x: object, y: object, *, classifies: bool) -> "Data":
        if y is None:
            raise TypeError("a Gaussian process is fitted to inputs and an outcome, as in fit(GPRegression(), x, y)")
        inputs, flat = read_frame(x, "x")
        outcome = by_position(y, inputs.index, "y")
        refuse_totals(both := without_empty_rows(pd.concat([inputs, outcome], axis=1)), "x and y")
        table = table_of(both.iloc[:, :-1].set_axis(inputs.columns, axis=1), flat, "x", missing=False)
        outcome = both.iloc[:, -1].rename(outcome.name)
        name = outcome.name if isinstance(outcome.name, str) else "y"
        classes = _classes_of(outcome).rename(name) if classifies else None
        return cls(table, outcomes(outcome, classes), name, classes)

    @classmethod
    def of_groups(cls, groups: Groups) -> "Data":
        inputs, observed = groups["constant_data"], groups["observed_data"]
        rows, columns = (decode_index(inputs.attrs[name]) for name in ("rows", "columns"))
        classes = decode_index(observed.attrs["classes"]) if "classes" in observed.attrs else None
        table = Table(inputs["x"].values, rows, columns, len(columns) == 1)
        return cls(table, observed["y"].values, observed.attrs["outcome"], classes)

    def labelled(self, y: Floats, rows: pd.Index | None = None) -> pd.Series:
        """Return outcomes as the user gave them."""
        return pd.Series(y if self.classes is None else self.classes[y.astype(int)], rows, name=self.name)

    def groups(self) -> Groups:
        rows = coordinate(self.x.rows)
        labels = {"rows": encode_index(self.x.rows), "columns": encode_index(self.x.columns)}
        about = {"outcome": self.name} | ({} if self.classes is None else {"classes": encode_index(self.classes)})
        inputs = xr.Dataset(
            {"x": (("row", "input"), self.x.values)}, {"row": rows, "input": coordinate(self.x.columns)}, labels
        )
        return {"constant_data": inputs, "observed_data": xr.Dataset({"y": ("row", self.y)}, {"row": rows}, about)}


def _classes_of(outcome: pd.Series) -> pd.Index:
    refuse_case_variants(outcome, labels := labels_of(outcome, "y"), "y")
    classes = labels.remove_unused_categories().categories.tolist()
    if classes in ([0], [1]):
        classes = [type(classes[0])(0), type(classes[0])(1)]
    if len(classes) != 2:
        advice = "; for more use DPRegression, or one class against the rest" * (len(classes) > 2)
        raise ValueError(f"y must hold two classes, and it holds {len(classes):,}{advice}")
    return pd.Index(classes)


def outcomes(outcome: pd.Series, classes: pd.Index | None) -> Floats:
    """Return numbers, or positions among the classes. Missing outcomes are refused."""
    if classes is not None:
        codes, unknown = codes_of(labels_of(outcome, "y"), classes.tolist())
        if unknown:
            raise ValueError(f"y holds {unknown[0]!r}, and the fitted classes are {classes.tolist()}")
        outcome = pd.Series(codes, outcome.index)
    return np.asarray(numbers_of(outcome, "y", missing=False))
