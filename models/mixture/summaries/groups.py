"""A mixture's draws and data as ArviZ groups, and the way back."""

import json

import numpy as np
import xarray as xr

from npbayes.arrays import Ints, Numbers
from npbayes.datasets.tables import Table
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.indexes import coordinate, decode_index, encode_index
from npbayes.inference.kernels import Draws
from npbayes.inference.nuts import STATISTICS
from npbayes.models.mixture.draws import ATOM_PREFIX

Variable = Numbers | tuple[tuple[str, ...], Numbers]
"""Draws of one number, or an array's further dimensions and its draws."""

_NUMBERS = ("num_clusters", "num_components", "concentration", "top_concentration", "discount", "rest")
_WEIGHTS = {"weight": ("atom",), "group_weight": ("atom", "group"), "group_rest": ("group",)}


def engine_groups(
    draws: Draws, table: Table, order: Ints, truncation: str, log_jacobian: float, originals: Ints | None = None
) -> Groups:
    """Sort what an engine returned into groups. It saw the rows in `order`, and in whitened units."""
    raw: dict[str, Variable] = {name: draws[name] for name in _NUMBERS if name in draws}
    raw |= {name: (dims, draws[name]) for name, dims in _WEIGHTS.items() if name in draws}
    raw |= atom_variables(draws)
    tracked = order[: draws["assignment"].shape[-1]]
    raw["assignment"] = ("tracked_row",), np.take(draws["assignment"], np.argsort(tracked), -1)
    group = draws_dataset(raw, tracked_row=np.sort(tracked)).assign_attrs(truncation=truncation)
    group = group if originals is None else group.assign(original=("row", originals))
    return {"raw": group} | common_groups(draws, table, log_jacobian)


def atom_variables(draws: Draws) -> dict[str, Variable]:
    atoms = {name: values for name, values in draws.items() if name.startswith(ATOM_PREFIX)}
    if "num_clusters" in draws:  # a sampler's spare slots hold noise, which no file can compress
        spare = (np.arange(draws["weight"].shape[2]) >= draws["num_clusters"][..., None]) & (draws["weight"] == 0)
        atoms = {name: np.where(np.expand_dims(spare, (*range(3, a.ndim),)), 0, a) for name, a in atoms.items()}
    return {name: (("atom", *(f"{name}_{axis}" for axis in range(a.ndim - 3))), a) for name, a in atoms.items()}


def common_groups(draws: Draws, table: Table, log_jacobian: float) -> Groups:
    statistics = {name: draws[name] for name in (*STATISTICS, "left_out") if name in draws}
    if "total_log_likelihood" in draws:
        statistics["total_log_likelihood"] = draws["total_log_likelihood"].astype(float) + log_jacobian
    observed = xr.Dataset({"x": (("row", "column"), table.values)}, coordinates(table))
    observed.attrs = {"rows": encode_index(table.rows), "columns": encode_index(table.columns), "flat": int(table.flat)}
    observed.attrs |= {"booleans": json.dumps(table.booleans)} if table.booleans else {}
    return {"sample_stats": draws_dataset(statistics), "observed_data": _without_lone_column(observed)}


def table_of(groups: Groups) -> Table:
    observed = groups["observed_data"]
    rows, columns = decode_index(observed.attrs["rows"]), decode_index(observed.attrs["columns"])
    values, booleans = (
        observed["x"].values.reshape(len(rows), -1),
        tuple(json.loads(observed.attrs.get("booleans", "[]"))),
    )
    return Table(values, rows, columns, bool(observed.attrs["flat"]), booleans=booleans)


def coordinates(table: Table) -> dict[str, Numbers]:
    return {"row": coordinate(table.rows), "column": coordinate(table.columns)}


def replicates_group(values: Numbers, table: Table) -> xr.Dataset:
    """Make a predictive group, shaped like the observed data, from an array of shape (chain, draw, row, column)."""
    return _without_lone_column(draws_dataset({"x": (("row", "column"), values)}, **coordinates(table)))


def _without_lone_column(group: xr.Dataset) -> xr.Dataset:
    return group.squeeze("column", drop=True) if group.sizes["column"] == 1 else group
