from collections import deque

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest
import xarray as xr

from npbayes.datasets.batches import batches_of

TABLE = pd.DataFrame({"u": [1.0, 2.0, 3.0]})


@pytest.mark.parametrize(
    "data",
    [
        TABLE,
        [[1, 2], [3, 4]],
        [np.ones(2)],
        deque([1]),
        pa.chunked_array([[1]]),
        pa.table(TABLE),
        xr.Dataset(TABLE),
        "a",
    ],
    ids=lambda data: type(data).__name__,
)
def test_data_in_one_piece_are_not_batches(data):
    assert batches_of(data) is None


@pytest.mark.parametrize("data", [[TABLE[:1], TABLE[1:]], lambda: iter([TABLE]), pa.dataset.dataset(pa.table(TABLE))])
def test_batches_can_be_read_twice(data):
    assert [sum(map(len, batches_of(data)())) for _ in range(2)] == [3, 3]
