"""Run a function on arrays that are constant along some axes, without repeating the work along them.

A *compact* array has length 1 on such axes. When every row tries the same value of z, `loc[z]` is then one lookup
and not one for each row. Unlike handing the compact array to the user's code, this gives the result of the full one
whatever that code does, since operands are expanded for each primitive that is not handled here.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var

from npbayes.inference.discrete.axis_rules import ELEMENTWISE, shape_of
from npbayes.inference.discrete.constants import apply

Shape = Sequence[int]


def call_compactly(function: Callable[..., object], arrays: Sequence[Array], shapes: Sequence[Shape]) -> Any:
    """Return the result of `function` on the arrays broadcast to `shapes`, whose ranks they must have."""
    full = [jax.ShapeDtypeStruct(shape, array.dtype) for array, shape in zip(arrays, shapes, strict=True)]
    jaxpr, result = jax.make_jaxpr(function, return_shape=True)(*full)
    outputs = jax.tree.unflatten(jax.tree.structure(result), evaluate(jaxpr, arrays, _apply))
    return jax.tree.map(lambda output, like: jnp.broadcast_to(output, like.shape), outputs, result)


def evaluate(
    closed: ClosedJaxpr, inputs: Sequence[Array], rule: Callable[[JaxprEqn, list[Array]], Sequence[Array]]
) -> list[Array]:
    """Run a jaxpr, with a `rule` that gives the outputs of each equation."""
    jaxpr = closed.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

    def read(variable: Var) -> Any:
        return variable.val if isinstance(variable, Literal) else known[variable]

    for equation in jaxpr.eqns:
        outputs = rule(equation, [read(variable) for variable in equation.invars])
        known.update(zip(equation.outvars, outputs, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _apply(equation: JaxprEqn, operands: list[Array]) -> Sequence[Array]:
    name, params = equation.primitive.name, equation.params
    if name == "broadcast_in_dim":
        added = [axis for axis in range(len(params["shape"])) if axis not in params["broadcast_dimensions"]]
        if list(params["broadcast_dimensions"]) == sorted(params["broadcast_dimensions"]):
            return [jax.lax.expand_dims(operands[0], added)]
    shapes: Sequence[Shape] = [shape_of(variable) for variable in equation.invars]
    present = [tuple(getattr(operand, "shape", ())) for operand in operands]
    if present != shapes:
        if name == "jit":
            return evaluate(params["jaxpr"], operands, _apply)
        if name == "reshape" and (shape := _reshaped(equation, present[0])) is not None:
            return [operands[0].reshape(shape)]
        shapes = _needed_shapes(equation, present)
        operands = [_expanded(*each) for each in zip(operands, present, shapes, strict=True)]
    return apply(equation, operands)


def _expanded(operand: Array, present: Shape, needed: Shape) -> Array:
    return operand if present == needed else jnp.broadcast_to(operand, needed)


def _reshaped(equation: JaxprEqn, present: Shape) -> Shape | None:
    """Return the compact result's shape, for a reshape that only adds and drops axes of length 1."""
    before, after = shape_of(equation.invars[0]), shape_of(equation.outvars[0])
    if equation.params["dimensions"] is not None or [n for n in before if n != 1] != [n for n in after if n != 1]:
        return None
    lengths = (compact for compact, full in zip(present, before, strict=True) if full != 1)
    return [1 if full == 1 else next(lengths) for full in after]


def _needed_shapes(equation: JaxprEqn, present: Sequence[Shape]) -> Sequence[Shape]:
    """Return the smallest operand shapes on which the primitive gives a compact form of its result."""
    full = [shape_of(variable) for variable in equation.invars]
    if equation.primitive.name in ELEMENTWISE:
        return [jnp.broadcast_shapes(*present) if shape else () for shape in present]
    if equation.primitive.name != "gather":
        return full
    numbers = equation.params["dimension_numbers"]
    table, indices = list(full[0]), [*present[1][:-1], full[1][-1]]
    for table_axis, index_axis in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
        if present[0][table_axis] == indices[index_axis] == 1:
            table[table_axis] = 1
        indices[index_axis] = table[table_axis]
    return [tuple(table), tuple(indices)]
