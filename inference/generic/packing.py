"""A model's arguments as arrays and JSON, so that a saved fit holds them without a pickle."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

from npbayes.inference import serialization
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.indexes import decode_index, encode_index


def pack(arguments: Arguments) -> tuple[dict[str, object], xr.Dataset]:
    """Return a description in JSON's types, and the arrays that it names. What cannot be held is noted by type."""
    arrays: dict[str, np.ndarray] = {}
    described = {"args": _pack(arguments.args, arrays), "kwargs": _pack(dict(arguments.kwargs), arrays)}
    return described, xr.Dataset({k: ([f"{k}_dim_{i}" for i in range(v.ndim)], v) for k, v in arrays.items()})


def unpack(described: dict[str, object], arrays: xr.Dataset) -> Arguments:
    """Rebuild the arguments, or raise `ValueError` if the file could not hold one of them."""
    return Arguments(_unpack(described["args"], arrays), _unpack(described["kwargs"], arrays))


def _pack(value: Any, arrays: dict[str, np.ndarray]) -> object:
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    if value is None or type(value) in (str, bool, int, float):
        return value
    if type(value) in (list, tuple):
        return {"kind": type(value).__name__, "items": [_pack(item, arrays) for item in value]}
    if type(value) is dict:
        return {"kind": "dict", "items": [_pack(pair, arrays) for pair in value.items()]}
    if isinstance(value, pd.Series | pd.DataFrame):
        frame = pd.DataFrame(value)
        return {
            "kind": "series" if isinstance(value, pd.Series) else "frame",
            "items": [_pack_column(column, arrays) for _, column in frame.items()],
            "labels": [encode_index(labels) for labels in frame.axes],
        }
    if (type(value) is np.ndarray or isinstance(value, jax.Array)) and str(value.dtype).startswith(_NUMBER_TYPES):
        name = f"argument_{len(arrays)}"
        arrays[name] = np.asarray(value)
        return {"kind": "jax" if isinstance(value, jax.Array) else "numpy", "name": name}
    if type(value) is np.ndarray and pd.api.types.infer_dtype(value.ravel(), skipna=False) == "string":
        return {"kind": "text", "words": value.tolist(), "dtype": value.dtype.str}
    if isinstance(value, pd.Index):
        return {"kind": "index", "labels": encode_index(value)}
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return _pack_column(pd.Series(value), arrays)
    if "own_code" not in str(encoded := serialization.encode(value)) and isinstance(encoded, dict):
        return {"kind": "registered", "value": encoded}
    return {"kind": "unsaved", "name": type(value).__name__}


_NUMBER_TYPES = ("bool", "int", "uint", "float32", "float64")


def _pack_column(column: pd.Series, arrays: dict[str, np.ndarray]) -> object:
    if isinstance(column.dtype, pd.CategoricalDtype):
        labels = encode_index(column.cat.categories)
        codes = _pack(column.cat.codes.to_numpy(), arrays)
        return {"kind": "categories", "items": [codes], "labels": labels, "ordered": bool(column.cat.ordered)}
    if isinstance(column.dtype, np.dtype) and str(column.dtype).startswith(_NUMBER_TYPES):
        return _pack(column.to_numpy(), arrays)
    return {"kind": "labels", "labels": encode_index(pd.Index(column))}


def _unpack(described: object, arrays: xr.Dataset) -> Any:
    if not isinstance(described, dict):
        return described
    items = [_unpack(item, arrays) for item in described.get("items", ())]
    match described["kind"]:
        case "list" | "tuple" | "dict" as kind:
            return {"list": list, "tuple": tuple, "dict": dict}[kind](items)
        case "numpy" | "jax" as kind:
            return (jnp.array if kind == "jax" else np.array)(arrays[described["name"]].values)
        case "text":
            return np.array(described["words"], described["dtype"])
        case "index":
            return decode_index(described["labels"])
        case "labels":
            return decode_index(described["labels"]).array
        case "categories":
            categories = decode_index(described["labels"])
            return pd.Categorical.from_codes(items[0], categories, described["ordered"])
        case "series" | "frame" as kind:
            rows, columns = map(decode_index, described["labels"])
            frame = pd.DataFrame(dict(enumerate(items))).set_axis(rows).set_axis(columns, axis=1)
            return frame.iloc[:, 0] if kind == "series" else frame
        case "registered":
            return serialization.decode(described["value"])
    raise ValueError(
        f"the saved fit could not hold the model's argument of type {described['name']}, so the model cannot run on "
        "its old arguments; bind that one with functools.partial before fitting, or pass all of them to predictive()"
    )
