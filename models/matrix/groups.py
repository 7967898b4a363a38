"""A matrix model's draws and data as ArviZ groups, and the way back."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from npbayes.datasets.matrices import Matrix
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.indexes import coordinate, decode_index, encode_index
from npbayes.inference.nuts import STATISTICS
from npbayes.inference.protocol import Draws
from npbayes.models.matrix.keeping import KEPT, SHARED

_OWN_STATISTICS = ("total_log_likelihood", "weakest", "left_out", "edge")


def engine_groups(draws: Draws, matrix: Matrix, posterior: dict[str, Any], truncation: str) -> Groups:
    """Sort what an engine returned into groups. The matrices stay in standardised units."""
    kept = np.arange(0, draws["total_log_likelihood"].shape[1], int(draws["stride"][0]))
    arrays = {
        name: (("chain", "kept", *dims), draws[name][:, : len(kept)]) for name, dims in KEPT.items() if name in draws
    }
    arrays |= {name: (dims, draws[name][0].copy()) for name, dims in SHARED.items() if name in draws}
    if "covariance" in draws:
        arrays["covariance"] = ("chain", "draw", "column", "other_column"), draws["covariance"]
    statistics: dict[str, Any] = {name: draws[name] for name in (*STATISTICS, *_OWN_STATISTICS) if name in draws}
    if "strengths" in draws:
        statistics["strengths"] = ("direction",), draws["strengths"]
    labels = {"rows": encode_index(matrix.rows), "columns": encode_index(matrix.columns)}
    places = {"cell_row": ("cell", matrix.cell_rows), "cell_column": ("cell", matrix.cell_columns)}
    return {
        "posterior": draws_dataset(posterior, column=coordinate(matrix.columns)),
        "sample_stats": draws_dataset(statistics),
        "raw": xr.Dataset(arrays, {"kept": kept}, {"truncation": truncation}),
        "observed_data": xr.Dataset({"x": ("cell", matrix.values)}, {"cell": np.arange(len(matrix.values))}),
        "constant_data": xr.Dataset(places, attrs=labels),
    }


def matrix_of(groups: Groups) -> Matrix:
    stored = groups["constant_data"]
    rows, columns = decode_index(stored.attrs["rows"]), decode_index(stored.attrs["columns"])
    return Matrix(
        groups["observed_data"]["x"].values, stored["cell_row"].values, stored["cell_column"].values, rows, columns
    )


def kept_group(raw: xr.Dataset, values: NDArray[Any], dimension: str, labels: NDArray[Any]) -> xr.Dataset:
    """Make a group from a row of values for each draw whose matrices were kept."""
    shaped = values.reshape(raw.sizes["chain"], raw.sizes["kept"], -1)
    return draws_dataset({"x": ((dimension,), shaped)}, **{dimension: labels}).assign_coords(draw=raw["kept"].values)
