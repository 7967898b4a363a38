"""Proofs, from a jaxpr and no numbers, that a result reads one axis of an input position by position.

Trying values cannot show this, since `jnp.where(z.sum() > 40, ...)` couples rows for some values only. Instead each
intermediate array gets a label that holds for all values, and whatever cannot be proved is labelled coupled.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import reduce
from math import prod
from typing import Any

from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from npbayes.inference.discrete.axis_rules import moved_axis, shape_of


@dataclass(frozen=True)
class Aligned:
    """Position i along `axis` reads only position (i // stride) % size of the input axis being followed.

    The stride lets an axis survive being merged with its neighbours and split off again.
    """

    axis: int
    size: int
    stride: int = 1


class Unaligned(Enum):
    """An array that reads none of the input, or that may read any of it."""

    FREE = "free"
    COUPLED = "coupled"


FREE, COUPLED = Unaligned.FREE, Unaligned.COUPLED
Label = Aligned | Unaligned

CALLS = {"checkpoint", "closed_call", "custom_jvp_call", "custom_vjp_call", "jit", "remat2"}


def propagate(jaxpr: Jaxpr | ClosedJaxpr, inputs: Sequence[Label]) -> list[Label]:
    """Return the labels of a jaxpr's outputs, given those of its inputs."""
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
            labels.update(zip(equation.outvars, _through(equation, operands), strict=True))
    return [read(variable) for variable in opened(jaxpr).outvars]


def opened(jaxpr: object) -> Any:
    """Return a jaxpr without its constants."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def _join(first: Label, second: Label) -> Label:
    if first is FREE:
        return second
    return first if second in (FREE, first) else COUPLED


def _through(equation: JaxprEqn, operands: list[Label]) -> list[Label]:
    name = equation.primitive.name
    if name in CALLS:
        (body,) = jaxprs_in_params(equation.params)
        return propagate(body, operands)
    if name in _CONTROL_FLOW:
        return _CONTROL_FLOW[name](equation, operands)
    moved = (_move(equation, operand, label) for operand, label in enumerate(operands))
    return [reduce(_join, moved)] * len(equation.outvars)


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
            return Aligned(axis, label.size, stride)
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
    num_whole, num_carried = _num_whole(equation.invars, body.invars), _num_whole(equation.outvars, body.outvars)
    constants, start = operands[: num_whole - num_carried], operands[num_whole - num_carried : num_whole]
    slices = [_shift(label, -1) for label in operands[num_whole:]]
    carry = _fixed_point(lambda carry: propagate(body, constants + carry + slices)[:num_carried], start)
    return carry + [_shift(label, 1) for label in propagate(body, constants + carry + slices)[num_carried:]]


def _num_whole(outside: Sequence[object], inside: Sequence[object]) -> int:
    """Count the arrays that a scan's body sees whole. They come before those it sees a slice at a time."""
    return sum(shape_of(outer) == shape_of(inner) for outer, inner in zip(outside, inside, strict=True))


def _shift(label: Label, by: int) -> Label:
    if not isinstance(label, Aligned):
        return label
    return COUPLED if label.axis + by < 0 else replace(label, axis=label.axis + by)


_CONTROL_FLOW = {"cond": _cond, "scan": _scan, "while": _while}
