"""What a user gives as ``init=``, checked against the model."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from npbayes.arrays import Ints
from npbayes.inference.discrete.terms import Values, run
from npbayes.inference.generic.arguments import as_numbers
from npbayes.inference.generic.layout import public
from npbayes.inference.generic.target import Target
from npbayes.inference.options import Init
from npbayes.inference.partitions.given import checked_labels


class Given(NamedTuple):
    """The first `values` of some sites, which are NaN for components that were left out, and `labels` by piece."""

    values: dict[str, np.ndarray]
    labels: dict[str, Ints]

    @classmethod
    def of(cls, target: Target, init: Init) -> "Given":
        if init is None:
            return cls({}, {})
        if not isinstance(init, Mapping):
            return _of_labels(target, init)
        names = {public(name): name for name in (*target.continuous, *target.discrete)}
        if unknown := [name for name in init if public(str(name)) not in names]:
            raise ValueError(f"init names {unknown[0]!r}, which is not among the latent sites {list(names)}")
        values = {(own := names[public(name)]): _checked(target, own, value) for name, value in init.items()}
        _check_supports(target, values)
        single = [piece for piece in target.layout.mixtures() if len(piece.labels) == 1 and piece.labels[0] in values]
        return cls(values, {piece.name: values[piece.labels[0]].astype(int).ravel() for piece in single})


def _of_labels(target: Target, init: object) -> Given:
    layout = target.layout
    if len(pieces := layout.mixtures()) != 1 or len(pieces[0].labels) > 1:
        found = "several" if pieces else "none"
        raise ValueError(f"init must be a dict of site values. Labels need one set of clusters, and there are {found}")
    (piece,), rows = pieces, [site.shape[:1] for site in layout.observed()]
    shape = layout.shapes[piece.labels[0]].shape if piece.labels else max(rows, default=())
    labels = checked_labels(init, shape, piece.size)
    return Given(dict.fromkeys(piece.labels, labels.reshape(shape).astype(float)), {piece.name: labels})


def _checked(target: Target, name: str, value: object) -> np.ndarray:
    shape, numbers = target.layout.shapes[name].shape, as_numbers(value)
    if numbers is None or not np.isfinite(numbers).all():
        raise ValueError(f"init[{name!r}] must hold only finite numbers")
    padding = [(0, 0)] * numbers.ndim
    for axis in (axis for piece in target.layout.pieces for axis in piece.axes.get(name, ())):
        if numbers.ndim == len(shape) and name in target.continuous:
            padding[axis] = (0, max(shape[axis] - numbers.shape[axis], 0))
    padded = np.pad(numbers.astype(float), padding, constant_values=np.nan) if numbers.ndim else numbers.astype(float)
    try:
        return np.broadcast_to(padded, shape)
    except ValueError:
        raise ValueError(f"init[{name!r}] must have the site's shape {shape}, not {numbers.shape}") from None


def _check_supports(target: Target, values: Mapping[str, np.ndarray]) -> None:
    def visit(unknown: Values) -> None:
        trace = run(target.full.model, unknown)
        for name, value in values.items():
            with jax.ensure_compile_time_eval():
                inside = (support := trace[name]["fn"].support)(value)
            if isinstance(inside, jax.core.Tracer):
                continue
            is_left_out = np.isnan(value).any(tuple(range(np.ndim(inside), value.ndim)))
            if not (np.asarray(inside) | is_left_out).all():
                raise ValueError(f"init[{name!r}] is outside the support of its distribution, {support}")

    jax.eval_shape(visit, target.abstract_inputs())
