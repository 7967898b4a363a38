"""Models as JSON. Classes go by registered names, so a file never holds code."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np
import numpyro.distributions as dist

from npbayes.inference.hyperparameters import beta, log_uniform

T = TypeVar("T", bound=type)

JsonObject = dict[str, Any]

_WITHOUT_XLA: dict[type, Any] = {dist.Beta: beta, dist.LogUniform: log_uniform}
"""What `json.loads` makes of an object."""

_CLASSES: dict[str, type] = {}


def registered(name: str) -> Callable[[T], T]:
    """Give a model's or a fit's class the name under which files hold it. It must never change."""

    def register(cls: T) -> T:
        if (known := _CLASSES.get(name, cls)).__module__ != cls.__module__:  # a notebook's cell may run again
            raise ValueError(f"the name {name!r} is taken by {known.__module__}.{known.__name__}")
        _CLASSES[name] = cls
        return cls

    return register


def name_of(cls: type) -> str | None:
    return next((name for name, known in _CLASSES.items() if known is cls), None)


def class_named(name: str) -> type:
    if name not in _CLASSES:
        raise ValueError(
            f"this release of npbayes has no {name!r}; upgrade it to open the file, or import the module that has it"
        )
    return _CLASSES[name]


def encode(value: object) -> object:
    """Describe a model in JSON's types. A user's own code is recorded by name only."""
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if isinstance(value, tuple):
        return {"tuple": [_encode_label(element) for element in value]}
    if isinstance(value, dict):
        return {"pairs": [[_encode_label(key), encode(element)] for key, element in value.items()]}
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    if name := name_of(type(value)):
        return {
            "class": name,
            "fields": {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(cast(Any, value))},
        }
    if isinstance(value, dist.Distribution) and getattr(dist, type(value).__name__, None) is type(value):
        names = [name for name in inspect.signature(type(value).__init__).parameters if name != "validate_args"][1:]
        if all(hasattr(value, name) for name in names):
            return {"distribution": type(value).__name__, "fields": {n: encode(getattr(value, n)) for n in names}}
    return {"own_code": getattr(value, "__name__", type(value).__name__)}


def _encode_label(label: Hashable) -> object:
    return encode(label) if label is None or isinstance(label, tuple) or np.isscalar(label) else str(label)


def has_own_code(value: object) -> bool:
    return '{"own_code": ' in json.dumps(encode(value))


def decode(described: Any, given: Any = None) -> Any:
    """Rebuild a model, taking each piece of a user's own code from the same place in `given`."""
    if not isinstance(described, dict):
        return np.array(described) if isinstance(described, list) else described
    if "tuple" in described:
        return tuple(map(decode, described["tuple"]))
    if "pairs" in described:
        return {decode(key): decode(value, (given or {}).get(decode(key))) for key, value in described["pairs"]}
    if "own_code" in described:
        if given is None:
            raise ValueError(f"this fit used your own {described['own_code']!r}; open it with load(path, model=...)")
        return given
    cls: Any = (
        class_named(described["class"]) if "class" in described else getattr(dist, described["distribution"], None)
    )
    if "class" not in described and not (isinstance(cls, type) and issubclass(cls, dist.Distribution)):
        raise ValueError(f"NumPyro has no distribution {described['distribution']!r}")
    fields = {name: decode(field, getattr(given, name, None)) for name, field in described["fields"].items()}
    return (_WITHOUT_XLA.get(cls, cls) if all(map(np.isscalar, fields.values())) else cls)(**fields)


def spell(described: object) -> str:
    """Write a described model as the call that makes it, with long arrays shown by their shape."""
    if isinstance(described, list):
        return f"[{', '.join(map(spell, described))}]" if np.size(described) <= 4 else f"<{_shape(described)} array>"
    if not isinstance(described, dict):
        return f"{described:.4g}" if isinstance(described, float) else repr(described)
    if "own_code" in described:
        return str(described["own_code"])
    if "tuple" in described:
        parts = list(map(spell, described["tuple"]))
        return f"({', '.join(parts)}{',' * (len(parts) == 1)})" if len(parts) <= 4 else f"<{len(parts)} values>"
    if "pairs" in described:
        return "{" + ", ".join(f"{spell(key)}: {spell(value)}" for key, value in described["pairs"]) + "}"
    declared = dataclasses.fields(_CLASSES[described["class"]]) if "class" in described else ()
    hidden = {field.name for field in declared if not field.repr}
    shown = ((name, field) for name, field in described["fields"].items() if name not in hidden)
    fields = {name: spell(field) for name, field in shown if field is not None}
    if "distribution" in described:
        return f"{described['distribution']}({', '.join(fields.values())})"
    return f"{described['class']}({', '.join(f'{name}={text}' for name, text in fields.items())})"


def _shape(nested: list[float]) -> str:
    return " × ".join(map(str, np.shape(nested)))
