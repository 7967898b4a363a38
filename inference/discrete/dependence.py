"""Proofs, from a jaxpr and no numbers, that a result reads one axis of an input position by position.

Trying values cannot show this, since `jnp.where(z.sum() > 40, ...)` couples rows for some values only. Instead each
intermediate array gets a label that holds for all values, and whatever cannot be proved is labelled coupled.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import reduce
from math import prod
from typing import Literal as Only

import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from npbayes.inference.discrete.axis_rules import lookup_axes, moved_axis, shape_of
from npbayes.inference.discrete.constants import CALLS, Constants, body_of, opened


@dataclass(frozen=True)
class Aligned:
    """Position i along `axis` reads only position p = (i // stride) % size of the input axis being followed.

    The stride lets an axis survive being merged with its neighbours and split off again. After an index from the
    data it reads `via[p]` instead, and in a Markov chain both p and p − 1.
    """

    axis: int
    size: int
    stride: int = 1
    via: tuple[int, ...] | Only["lag"] | None = None


class Unaligned(Enum):
    """An array that reads none of the input, or that may read any of it."""

    FREE = "free"
    COUPLED = "coupled"


@dataclass(frozen=True)
class Chosen:
    """Integers that read none of the input, and all name one position of the axis being followed, which is let be.

    Looking that up gives `FREE`. If there are several `columns`, this holds for those that are true. With none, the
    array says whether such integers are negative, which they never are.
    """

    columns: tuple[bool, ...] = (True,)


FREE, COUPLED = Unaligned.FREE, Unaligned.COUPLED
Label = Aligned | Unaligned | Chosen

MOVES = {"broadcast_in_dim", "dynamic_slice", "gather", "reshape", "slice", "squeeze", "transpose"}


def propagate(jaxpr: Jaxpr | ClosedJaxpr, inputs: Sequence[Label], constants: Constants | None = None) -> list[Label]:
    """Return the labels of a jaxpr's outputs, given those of its inputs. Without `constants` they hold for any data."""
    labels: dict[Hashable, Label] = dict(zip(opened(jaxpr).invars, inputs, strict=True))

    def read(variable: Var) -> Label:
        return FREE if isinstance(variable, Literal) else labels.get(variable, FREE)

    for equation in opened(jaxpr).eqns:
        operands = [read(variable) for variable in equation.invars]
        if all(label is FREE for label in operands):
            continue
        # A mutable reference carries values to later equations without being an output.
        if references := [variable for variable in equation.invars if not isinstance(variable.aval, ShapedArray)]:
            labels.update(dict.fromkeys([*references, *equation.outvars], COUPLED))
        else:
            labels.update(zip(equation.outvars, _through(equation, operands, constants), strict=True))
    return [read(variable) for variable in opened(jaxpr).outvars]


def _join(first: Label, second: Label) -> Label:
    if first is FREE or second in (FREE, first):
        return second if first is FREE else first
    if isinstance(first, Aligned) and isinstance(second, Aligned):
        is_near = {first.via, second.via} <= {None, "lag", (0, *range(first.size - 1))}
        if is_near and replace(first, via=second.via) == second:
            return replace(first, via="lag")
    return COUPLED


def _through(equation: JaxprEqn, operands: list[Label], constants: Constants | None) -> list[Label]:
    name = equation.primitive.name
    if name in CALLS:
        return propagate(opened(body_of(equation)), operands, constants and constants.within(equation))
    if any(isinstance(label, Chosen) for label in operands):
        if label := _with_chosen(equation, operands):
            return [label]
        operands = [FREE if isinstance(label, Chosen) else label for label in operands]
    if name in _CONTROL_FLOW:
        return _CONTROL_FLOW[name](equation, operands)
    if name == "gather" and constants and (label := _looked_up(equation, operands[0], constants)):
        return [label]
    moved = (_move(equation, operand, label) for operand, label in enumerate(operands))
    return [reduce(_join, moved)] * len(equation.outvars)


def _with_chosen(equation: JaxprEqn, operands: list[Label]) -> Label | None:
    name, (first, *others), last = equation.primitive.name, operands, equation.invars[-1]
    if first == Chosen() and not any(isinstance(label, Aligned) or label is COUPLED for label in others):
        if name in MOVES or (name == "convert_element_type" and np.dtype(equation.params["new_dtype"]).itemsize > 1):
            return first
        if name == "lt" and isinstance(last, Literal) and last.val == 0:
            return Chosen(())
    if name == "select_n" and first == Chosen(()):
        return others[0]
    if name == "concatenate" and set(operands) <= {FREE, Chosen()}:
        shape, is_last = shape_of(equation.outvars[0]), equation.params["dimension"] == len(shape_of(last)) - 1
        return (
            Chosen(tuple(label is not FREE for label in operands)) if is_last and shape[-1] == len(operands) else None
        )
    if name == "gather" and isinstance(others[0], Chosen) and (column := _column(equation, first)) is not None:
        return FREE if others[0] == Chosen() or others[0].columns[column : column + 1] == (True,) else None
    return None


def _column(gather: JaxprEqn, label: Label) -> int | None:
    """Return the column of a look-up's indexes that picks single positions of a followed axis."""
    indexed = gather.params["dimension_numbers"].start_index_map
    if not isinstance(label, Aligned) or label.axis not in indexed or label.via == "lag":
        return None
    is_whole = shape_of(gather.invars[0])[label.axis] == label.size
    return indexed.index(label.axis) if is_whole and gather.params["slice_sizes"][label.axis] == 1 else None


def _looked_up(gather: JaxprEqn, label: Label, constants: Constants) -> Label | None:
    """Follow an axis through indexes from the data, if they vary along one axis only."""
    if (column := _column(gather, label)) is None or not (indexes := constants(gather.invars[1])):
        return None
    assert isinstance(label, Aligned)
    places = np.clip(np.asarray(indexes())[..., column], 0, label.size - 1)
    for axis, size in enumerate(places.shape):
        lines = np.moveaxis(places, axis, -1).reshape(-1, size) if places.size and size > 1 else None
        if lines is not None and (lines == lines[0]).all():
            via = tuple((np.array(label.via)[lines[0]] if label.via else lines[0]).tolist())
            is_plain = not label.via and via == tuple(range(label.size))
            return Aligned(lookup_axes(gather)[axis], size, via=None if is_plain else via)
    return None


def _move(equation: JaxprEqn, operand: int, label: Label) -> Label:
    if not isinstance(label, Aligned):
        return label
    if equation.primitive.name == "reshape" and equation.params["dimensions"] is None:
        return _reshape(label, shape_of(equation.invars[0]), shape_of(equation.outvars[0]))
    axis = moved_axis(equation, operand, label.axis)
    return COUPLED if axis is None else replace(label, axis=int(axis))


def _reshape(label: Aligned, before: tuple[int, ...], after: tuple[int, ...]) -> Label:
    if 0 in after:
        return FREE
    flat_stride = label.stride * prod(before[label.axis + 1 :])
    for axis, length in enumerate(after):
        stride, remainder = divmod(flat_stride, prod(after[axis + 1 :]))
        if remainder == 0 and length % (stride * label.size) == 0:
            return replace(label, axis=axis, stride=stride)
    return COUPLED


def _fixed_point(step: Callable[[list[Label]], list[Label]], carry: list[Label]) -> list[Label]:
    """Return labels that hold after any number of steps. Labels only ever widen, so this ends."""
    while (widened := list(map(_join, carry, step(carry)))) != carry:
        carry = widened
    return carry


def _cond(equation: JaxprEqn, operands: list[Label]) -> list[Label]:
    branches = [propagate(branch, operands[1:]) for branch in equation.params["branches"]]
    return [reduce(_join, outcomes, operands[0]) for outcomes in zip(*branches, strict=True)]


def _while(equation: JaxprEqn, operands: list[Label]) -> list[Label]:
    params = equation.params
    body_start, carry_start = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    constants = operands[body_start:carry_start]
    carry = _fixed_point(lambda carry: propagate(params["body_jaxpr"], constants + carry), operands[carry_start:])
    (continues,) = propagate(params["cond_jaxpr"], operands[:body_start] + carry)
    return carry if continues is FREE else [COUPLED] * len(carry)


def _scan(equation: JaxprEqn, operands: list[Label]) -> list[Label]:
    body = opened(equation.params["jaxpr"])
    end, num_carried = num_whole(equation.invars, body.invars), num_whole(equation.outvars, body.outvars)
    constants, start = operands[: end - num_carried], operands[end - num_carried : end]
    slices = [_shift(label, -1) for label in operands[end:]]
    carry = _fixed_point(lambda carry: propagate(body, constants + carry + slices)[:num_carried], start)
    return carry + [_shift(label, 1) for label in propagate(body, constants + carry + slices)[num_carried:]]


def num_whole(outside: Sequence[object], inside: Sequence[object]) -> int:
    """Count the arrays that a scan's body sees whole. They come before those it sees a slice at a time."""
    return sum(shape_of(outer) == shape_of(inner) for outer, inner in zip(outside, inside, strict=True))


def _shift(label: Label, by: int) -> Label:
    if not isinstance(label, Aligned):
        return label
    return COUPLED if label.axis + by < 0 else replace(label, axis=label.axis + by)


_CONTROL_FLOW = {"cond": _cond, "scan": _scan, "while": _while}
