"""A mixture's rows read from batches: a first pass for their number and a fair sample, and then any further ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from npbayes.arrays import Bools, Floats
from npbayes.datasets.batches import Batches, check_same_length
from npbayes.datasets.leftovers import filled_rows, refuse_totals
from npbayes.datasets.tables import Table, aligned, read_frame
from npbayes.models.mixture.tables import reading
from npbayes.models.mixture.tables.parts import refuse_far_rows
from npbayes.priors.components.component import Component

_FEW_VALUES = 5
_NUM_LAST_ROWS = 1000


@dataclass(frozen=True)
class Stream:
    """`sample` is in a random order, and its index has the rows' places among all. `num_rows` omits empty ones."""

    batches: Batches
    num_rows: int
    sample: pd.DataFrame | pd.Series

    @classmethod
    def scanned(cls, batches: Batches, sample_size: int) -> "Stream":
        """The sample also takes in a row with each label, so that a rare one is among the categories."""
        rng, num_rows, flat = np.random.default_rng(0), 0, False
        kept, keys = pd.DataFrame(), np.empty(0)
        last, sums = pd.DataFrame(), pd.Series(dtype=float)
        for batch, flat in _frames(batches):  # noqa: B007
            if not len(frame := batch[filled_rows(batch)]):
                continue
            last = pd.concat([last, frame.tail(_NUM_LAST_ROWS)]).tail(_NUM_LAST_ROWS) if num_rows else frame
            sums = sums.add(frame.sum(numeric_only=True), fill_value=0)
            own = rng.random(len(frame))
            own[_first_with_each_label(frame, kept)] *= 1e-9
            entering = own < (keys[-1] if len(keys) == sample_size else 1)
            kept = pd.concat([kept, frame[entering]]) if num_rows else frame[entering]
            order = np.argsort(keys := np.append(keys, own[entering]))[:sample_size]
            kept, keys, num_rows = kept.iloc[order], keys[order], num_rows + len(frame)
        if not num_rows:
            raise ValueError("data has no batch with any rows")
        refuse_totals(last, "data", (sums - last.sum(numeric_only=True)).dropna().to_dict())
        kept = kept.iloc[rng.permutation(len(kept))]
        return cls(batches, num_rows, kept.iloc[:, 0] if flat else kept)

    def tables(self, component: Component) -> Iterator[Table]:
        num_rows = 0
        for frame, _ in _frames(self.batches):
            table = reading.read_known(frame, component)
            num_rows += int(table.filled.sum())
            yield table
        check_same_length(num_rows, self.num_rows, "rows")

    def values(self, component: Component) -> Iterator[Floats]:
        for table in self.tables(component):
            refuse_far_rows(table, component.make_units())
            if len(values := table.only(table.filled).values):
                yield values


def _frames(batches: Batches) -> Iterator[tuple[pd.DataFrame, bool]]:
    """Yield the batches that have rows, with the first one's columns, and with the rows numbered on from 0."""
    columns, start = None, 0
    for number, batch in enumerate(batches()):
        if not pd.api.types.is_list_like(batch) and not hasattr(batch, "shape"):
            raise TypeError(f"batch {number} of data is a {type(batch).__name__}, and must be a table or an array")
        if len(batch):
            place = f"batch {number} of data"
            frame, flat = read_frame(batch if columns is None else aligned(batch, columns, place), place)
            columns = frame.columns if columns is None else columns
            yield frame.set_axis(columns, axis=1).set_axis(pd.RangeIndex(start, start := start + len(frame))), flat


def _first_with_each_label(frame: pd.DataFrame, kept: pd.DataFrame) -> Bools:
    """Mark the first row with each value that is not yet kept, in columns of text or of few numbers."""
    found = np.zeros(len(frame), bool)
    for name, column in frame.items():
        if column.dtype.kind not in "iuf" or column.head(1000).nunique() <= _FEW_VALUES:
            found |= (~column.duplicated() & ~column.isin(kept.get(name, ()))).to_numpy()
    return found
