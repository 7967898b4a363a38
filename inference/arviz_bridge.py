"""Everything that differs between ArviZ 0.x and 1.x. ArviZ is slow to import, so that waits until it is needed."""

import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any

import xarray as xr


@cache
def _arviz() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.x announces 1.0
        import arviz
    return arviz


def to_idata(groups: Mapping[str, xr.Dataset]) -> Any:
    """Return the container that the installed ArviZ works with."""
    if _arviz().__version__.startswith("0."):
        return _arviz().InferenceData(**groups)
    return xr.DataTree.from_dict(dict(groups))


def groups_of(idata: Any) -> dict[str, xr.Dataset]:
    if isinstance(idata, xr.DataTree):
        return {name: node.to_dataset() for name, node in idata.children.items()}
    return {name: idata[name] for name in idata.groups()}


def add_group(idata: Any, name: str, group: xr.Dataset) -> None:
    if isinstance(idata, xr.DataTree):
        idata[name] = xr.DataTree(group)
    else:
        idata.extend(to_idata({name: group}), join="right")
