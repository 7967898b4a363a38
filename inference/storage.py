"""A fit as one netCDF file: ArviZ's groups, a JSON header that describes the model and the run, and a checksum."""

import hashlib
import io
import json
import os
from collections.abc import Hashable, Mapping
from pathlib import Path

import xarray as xr

from npbayes.inference.files import replacing
from npbayes.inference.serialization import JsonObject

FORMAT_VERSION = 2
_HEADER = "npbayes"
_MARK = b"npbayes sha256 "
_TRAILER_BYTES = len(_MARK) + 64
_BLOCK_BYTES = 4096
_MIN_COMPRESSED_BYTES = 2**14
_COMPRESSION = {"zlib": True, "complevel": 1, "shuffle": True}
_TIMES = xr.coders.CFDatetimeCoder(time_unit="us")  # nanoseconds reach back only to 1678


def write(path: str | os.PathLike[str], header: JsonObject, groups: Mapping[str, xr.Dataset]) -> None:
    tree = xr.DataTree.from_dict(dict(groups))
    tree.attrs[_HEADER] = json.dumps({"format_version": FORMAT_VERSION} | header)
    encoding = {node.path: _compression(node.to_dataset()) for node in tree.children.values()}
    with replacing(path) as temporary, temporary.open("wb") as file:
        # HDF5 can crash the interpreter when the disk fills, so it writes to memory.
        content = tree.to_netcdf(engine="h5netcdf", encoding=encoding)
        padding = bytes(-len(content) % _BLOCK_BYTES)  # so that no block holds both data and their checksum
        file.writelines([content, padding, _trailer(content, padding)])


def read(path: str | os.PathLike[str]) -> tuple[JsonObject, dict[str, xr.Dataset]]:
    """Read the whole file at once, so that it is one writer's, and check it before HDF5 sees it."""
    source = Path(path).expanduser()
    if not source.is_file():
        raise FileNotFoundError(f"there is no file {str(source)!r}")
    content = source.read_bytes()
    has_checksum = content[-_TRAILER_BYTES:].startswith(_MARK)
    if has_checksum and not content.endswith(_trailer(memoryview(content)[:-_TRAILER_BYTES])):
        raise ValueError(f"{str(source)!r} is damaged: its contents do not match their checksum")
    try:
        with xr.open_datatree(io.BytesIO(content), engine="h5netcdf", decode_times=_TIMES) as tree:
            groups = {name: node.to_dataset().load().drop_encoding() for name, node in tree.children.items()}
            header = json.loads(tree.attrs.get(_HEADER, "null"))
    except MemoryError:
        raise
    except Exception as error:  # h5py has no one class for a broken file
        raise ValueError(f"{str(source)!r} is not a saved fit, or is damaged: {error}") from error
    if header is None:
        raise ValueError(f"{str(source)!r} was not written by Fit.save; try arviz.from_netcdf")
    if header["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{str(source)!r} has format version {header['format_version']}, and this release of npbayes reads up to "
            f"{FORMAT_VERSION}; upgrade it"
        )
    if header["format_version"] > 1 and not has_checksum:
        raise ValueError(f"{str(source)!r} is damaged, or another program has changed it: it has lost its checksum")
    return header, groups


def _compression(group: xr.Dataset) -> dict[Hashable, dict[str, object]]:
    numbers = {name: array for name, array in group.variables.items() if array.dtype.kind in "biuf"}
    return {name: dict(_COMPRESSION) for name, array in numbers.items() if array.nbytes >= _MIN_COMPRESSED_BYTES}


def _trailer(*parts: bytes | memoryview) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return _MARK + digest.hexdigest().encode()
