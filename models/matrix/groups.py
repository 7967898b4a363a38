"""A matrix model's draws and data as ArviZ groups, and the way back."""

from collections.abc import Mapping

import jax
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from numpyro.infer import Predictive

from npbayes.arrays import Floats
from npbayes.datasets.matrices import Matrix
from npbayes.inference.declaration import Problem
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.indexes import coordinate, decode_index, encode_index
from npbayes.inference.kernels import Draws
from npbayes.inference.memory import check_request
from npbayes.inference.nuts import STATISTICS
from npbayes.models.matrix.data import MatrixData, Model
from npbayes.models.matrix.definition import MatrixModel
from npbayes.models.matrix.empty import with_empty_rows
from npbayes.models.matrix.keeping import KEPT, SHARED

_OWN_STATISTICS = ("total_log_likelihood", "weakest", "left_out", "edge")
_NUM_PRIOR_DRAWS = 50


def engine_groups(problem: Problem[Model, MatrixData], draws: Draws, posterior: Mapping[str, object]) -> Groups:
    """Sort the draws into groups. `posterior` has what the family adds to the learned hyperparameters."""
    data, matrix = problem.data, problem.data.given
    learned = {name: draws[name] for name in sorted(problem.model.hyperparameters.priors)}
    draws = draws | {"total_log_likelihood": draws["total_log_likelihood"].astype(float) + data.log_jacobian}
    statistics: dict[str, object] = {name: draws[name] for name in (*STATISTICS, *_OWN_STATISTICS) if name in draws}
    if "strengths" in draws:
        statistics["strengths"] = ("direction",), draws["strengths"]
    labels = {"rows": encode_index(matrix.rows), "columns": encode_index(matrix.columns)}
    labels |= {"set_aside": data.set_aside} if data.set_aside else {}
    places = {"cell_row": ("cell", matrix.cell_rows), "cell_column": ("cell", matrix.cell_columns)}
    return {
        "posterior": draws_dataset({**posterior, **learned}, column=coordinate(matrix.columns)),
        "sample_stats": draws_dataset(statistics),
        "raw": _raw(with_empty_rows(draws, matrix) if data.has_empty_rows else draws, problem.truncation_mode),
        "observed_data": xr.Dataset({"x": ("cell", matrix.values)}, {"cell": np.arange(len(matrix.values))}),
        "constant_data": xr.Dataset(places, attrs=labels),
    }


def _raw(draws: Draws, truncation_mode: str) -> xr.Dataset:
    """The matrices stay in standardised units."""
    kept = np.arange(0, draws["total_log_likelihood"].shape[1], int(draws["stride"][0]))
    arrays = {
        name: (("chain", "kept", *dims), draws[name][:, : len(kept)]) for name, dims in KEPT.items() if name in draws
    }
    arrays |= {name: (dims, draws[name][0].copy()) for name, dims in SHARED.items() if name in draws}
    if "covariance" in draws:
        arrays["covariance"] = ("chain", "draw", "column", "other_column"), draws["covariance"]
    return xr.Dataset(arrays, {"kept": kept}, {"truncation": truncation_mode})


def matrix_of(groups: Groups) -> Matrix:
    values, stored = groups["observed_data"]["x"].values, groups["constant_data"]
    rows, columns = decode_index(stored.attrs["rows"]), decode_index(stored.attrs["columns"])
    return Matrix(values, stored["cell_row"].values, stored["cell_column"].values, rows, columns)


def kept_group(raw: xr.Dataset, values: Floats, dimension: str, labels: ArrayLike) -> xr.Dataset:
    """Make a group from a row of values for each draw whose matrices were kept."""
    shaped = values.reshape(raw.sizes["chain"], raw.sizes["kept"], -1)
    return draws_dataset({"x": ((dimension,), shaped)}, **{dimension: labels}).assign_coords(draw=raw["kept"].values)


def prior_groups(model: MatrixModel, matrix: Matrix, seed: int) -> Groups:
    check_request("the prior predictive", 8.0 * _NUM_PRIOR_DRAWS * np.prod(matrix.shape), "fit fewer rows or columns")
    sites = [*sorted(model.hyperparameters.priors), "x"]
    predictive = Predictive(model, num_samples=_NUM_PRIOR_DRAWS, return_sites=sites)
    drawn = {name: np.asarray(v)[None] for name, v in predictive(jax.random.key(seed), shape=matrix.shape).items()}
    cells = drawn.pop("x")[..., matrix.cell_rows, matrix.cell_columns]
    replicates = draws_dataset({"x": (("cell",), cells)}, cell=np.arange(len(matrix.values)))
    return {"prior": draws_dataset(drawn), "prior_predictive": replicates}
