"""A fit as one netCDF file: ArviZ's groups, and a JSON header with the format version, the model and the run."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from npbayes.inference.files import replacing

FORMAT_VERSION = 1
_HEADER = "npbayes"


def write(path: str | os.PathLike[str], header: dict[str, Any], groups: Mapping[str, xr.Dataset]) -> None:
    tree = xr.DataTree.from_dict(dict(groups))
    tree.attrs[_HEADER] = json.dumps({"format_version": FORMAT_VERSION} | header)
    with replacing(path) as temporary:
        # HDF5 can crash the interpreter when the disk fills, so it writes to memory.
        temporary.write_bytes(tree.to_netcdf(engine="h5netcdf"))


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
    """Read the whole file and close it, so that it can be overwritten."""
    source = Path(path).expanduser()
    if not source.is_file():
        raise FileNotFoundError(f"there is no file {str(source)!r}")
    try:
        with xr.open_datatree(source, engine="h5netcdf") as tree:
            groups = {name: node.to_dataset().load().drop_encoding() for name, node in tree.children.items()}
            text = tree.attrs.get(_HEADER)
    except PermissionError:
        raise
    except (OSError, ValueError) as error:
        raise ValueError(f"{str(source)!r} is not a saved fit, or is damaged: {error}") from error
    if text is None:
        raise ValueError(f"{str(source)!r} was not written by Fit.save; try arviz.from_netcdf")
    header = json.loads(text)
    if header["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{str(source)!r} has format version {header['format_version']}, and this release of npbayes reads up to "
            f"{FORMAT_VERSION}; upgrade it"
        )
    return header, groups
