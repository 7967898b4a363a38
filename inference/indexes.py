"""Row and column labels: as JSON that gives them back, and as ArviZ's coordinates."""

import base64
import datetime
import decimal
import json
import uuid
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from dateutil import tz

from npbayes.inference.serialization import JsonObject

# name: the type of a label, and how it is read from its text
_FROM_TEXT: dict[str, tuple[type, Callable[[str], Hashable]]] = {
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "decimal": (decimal.Decimal, decimal.Decimal),
    "uuid": (uuid.UUID, uuid.UUID),
    "complex": (complex, complex),
}
_HAVE_A_DTYPE = datetime.datetime, datetime.timedelta, np.datetime64, np.timedelta64, pd.Period, pd.Interval


def encode_index(index: pd.Index) -> str:
    """Write labels as JSON. Those of a user's own class become text."""
    if isinstance(index, pd.RangeIndex):
        content: JsonObject = {"range": [index.start, index.stop, index.step]}
    else:
        content = {"levels": [_encode_level(index.get_level_values(i)) for i in range(index.nlevels)]}
    return json.dumps(content | {"names": list(index.names)}, default=_encode_label)


def decode_index(text: str) -> pd.Index:
    content = json.loads(text)
    names = [_decode_label(name) for name in content["names"]]
    if "range" in content:
        return pd.RangeIndex(*content["range"], name=names[0])
    levels = [_decode_level(level) for level in content["levels"]]
    return levels[0].rename(names[0]) if len(levels) == 1 else pd.MultiIndex.from_arrays(levels, names=names)


def coordinate(index: pd.Index) -> np.ndarray:
    """Return labels as netCDF and ArviZ take them: numbers, naive times or text, and positions if they repeat."""
    is_plain = isinstance(index.dtype, np.dtype) and index.dtype.kind in "iufM"
    if is_plain and index.dtype.kind == "M":  # ArviZ reads times as nanoseconds, which reach from 1678 to 2261
        is_plain = not ((index.year < 1678) | (index.year > 2261)).any()
    values = index.to_numpy() if is_plain else np.array([str(label) for label in index], object)
    return values if pd.Index(values).is_unique else np.arange(len(index))


def _encode_level(level: pd.Index) -> JsonObject:
    dtype = level.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return {"arrow": _to_arrow_stream(level)}
    if isinstance(dtype, pd.CategoricalDtype):
        return {"categories": _encode_level(dtype.categories), "codes": level.codes.tolist(), "ordered": dtype.ordered}
    if isinstance(dtype, pd.IntervalDtype):
        return {"left": _encode_level(level.left), "right": _encode_level(level.right), "closed": level.closed}
    if isinstance(dtype, pd.PeriodDtype):
        return {"periods": level.asi8.tolist(), "freq": level.freqstr}
    if dtype.kind in "mM":
        zone = _encode_zone(getattr(level, "tz", None))
        return {"ticks": level.asi8.tolist(), "dtype": f"{dtype.kind}8[{level.unit}]", "freq": level.freqstr} | zone
    values = [None if is_missing else value for value, is_missing in zip(level.tolist(), level.isna(), strict=True)]
    is_named = dtype.kind in "biufc" or isinstance(dtype, pd.StringDtype)
    return {"dtype": str(dtype) if is_named else "object", "values": values}


def _decode_level(level: JsonObject) -> pd.Index:
    if "arrow" in level:
        return _from_arrow_stream(level["arrow"])
    if "codes" in level:
        return pd.Index(pd.Categorical.from_codes(level["codes"], _decode_level(level["categories"]), level["ordered"]))
    if "closed" in level:
        left, right = _decode_level(level["left"]), _decode_level(level["right"])
        return pd.IntervalIndex.from_arrays(left, right, level["closed"])
    if "periods" in level:
        return pd.PeriodIndex.from_ordinals(level["periods"], freq=level["freq"])
    if "ticks" in level:
        return _decode_times(level)
    dtype = "category" if "interval" in level["dtype"] else level["dtype"]  # format 1 holds intervals as text
    return pd.Index([_decode_label(label) for label in level["values"]], dtype=dtype, tupleize_cols=False)


def _encode_zone(zone: Any) -> dict[str, str | float]:
    """Name a time zone as pandas takes it. One with neither a name nor a fixed offset becomes UTC."""
    if zone is None:
        return {}
    if isinstance(zone, tz.tzfile):
        return {"zone": "dateutil/" + str(vars(zone)["_filename"]).rpartition("zoneinfo/")[2]}
    if isinstance(zone, tz.tzlocal):
        return {"zone": "tzlocal()"}
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's, or pytz's
    return {"zone": name or (zone.utcoffset(None) or datetime.timedelta()).total_seconds()}


def _decode_times(level: JsonObject) -> pd.Index:
    times = pd.Index(np.array(level["ticks"], np.int64).view(level["dtype"]))
    if (zone := level.get("zone")) is not None:
        times = times.tz_localize("UTC")
        with suppress(KeyError, ValueError):  # a zone that this machine lacks: the instants are still right
            times = times.tz_convert(zone if isinstance(zone, str) else datetime.timezone(datetime.timedelta(0, zone)))
    with suppress(ValueError):  # a frequency with holidays of its own has no name
        times = type(times)(times, freq=level["freq"])
    return times


def _encode_label(label: Hashable) -> object:
    if isinstance(label, _HAVE_A_DTYPE) and (level := pd.Index([label])).dtype != object:
        return {"first of": _encode_level(level)}
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    if isinstance(label, np.generic):
        return label.item()
    return next(({name: str(label)} for name, (kind, _) in _FROM_TEXT.items() if type(label) is kind), str(label))


def _decode_label(label: object) -> object:
    if isinstance(label, list):
        return tuple(map(_decode_label, label))
    if not isinstance(label, dict):
        return label
    [(name, content)] = label.items()
    if name == "first of":
        return _decode_level(content)[0]
    return bytes.fromhex(content) if name == "bytes" else _FROM_TEXT[name][1](content)


def _to_arrow_stream(level: pd.Index) -> str:
    import pyarrow as pa

    table, sink = pa.table({"labels": pa.array(level.array)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return base64.b64encode(sink.getvalue()).decode()


def _from_arrow_stream(text: str) -> pd.Index:
    import pyarrow as pa

    labels = pa.ipc.open_stream(base64.b64decode(text)).read_all()["labels"]
    labels.validate(full=True)
    return pd.Index(pd.arrays.ArrowExtensionArray(labels))
