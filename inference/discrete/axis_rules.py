"""Where each JAX primitive sends an axis of one of its operands.

A rule answers with an output axis only if position i along it reads that operand at position i alone. Otherwise it
answers None. A primitive without a rule mixes every axis, so leaving one out costs speed and never correctness.
"""

from collections.abc import Callable, Collection
from typing import Any

from jax.extend.core import JaxprEqn

Rule = Callable[[JaxprEqn, int, int], int | None]

_ELEMENTWISE = """
    abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp complex conj
    convert_element_type copy cos cosh cospi digamma div eq eq_to erf erf_inv erfc exp exp2 expm1 floor ge gt igamma
    igammac imag integer_pow is_finite le le_to lgamma log log1p log2 logistic lt lt_to max min mul ne neg nextafter
    not one_minus_square or polygamma polynomial pow real reduce_precision regularized_incomplete_beta rem round
    rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sinpi sqrt square
    stop_gradient sub tan tanh xor zeta
"""
ELEMENTWISE = frozenset(_ELEMENTWISE.split())
_REDUCTIONS = "argmax argmin reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum reduce_xor"
_ALONG_AN_AXIS = "cumlogsumexp cummax cummin cumprod cumsum split"
_SCATTERS = "scatter scatter-add scatter-max scatter-min scatter-mul scatter-sub"
_MATRIX_FUNCTIONS = "cholesky eigh lu qr svd"


def shape_of(variable: Any) -> tuple[int, ...]:
    """Return the shape of a jaxpr's variable or literal."""
    return tuple(variable.aval.shape)


def moved_axis(equation: JaxprEqn, operand: int, axis: int) -> int | None:
    """Return the output axis that follows `axis` of an operand position by position, if there is one."""
    rule = _RULES.get(equation.primitive.name)
    moved = rule(equation, operand, axis) if rule else None
    if moved is None:
        return None
    # The rules for slices, pads and windows rely on this: an axis that keeps its length was taken whole.
    length = shape_of(equation.invars[operand])[axis]
    return moved if all(shape_of(out)[moved : moved + 1] == (length,) for out in equation.outvars) else None


def _axes_except(variable: object, removed: Collection[int]) -> list[int]:
    return [axis for axis in range(len(shape_of(variable))) if axis not in removed]


def _after_removing(axis: int, removed: Collection[int]) -> int | None:
    return None if axis in removed else axis - sum(other < axis for other in removed)


def _unless(mixed: bool, axis: int) -> int | None:
    return None if mixed else axis


def _elementwise(equation: JaxprEqn, operand: int, axis: int) -> int | None:
    return _unless(len(shape_of(equation.invars[operand])) != len(shape_of(equation.outvars[0])), axis)


def _dot_general(equation: JaxprEqn, operand: int, axis: int) -> int | None:
    contracted, batch = equation.params["dimension_numbers"]
    if axis in contracted[operand]:
        return None
    if axis in batch[operand]:
        return list(batch[operand]).index(axis)
    free = [_axes_except(equation.invars[side], (*contracted[side], *batch[side])) for side in (0, 1)]
    return len(batch[0]) + operand * len(free[0]) + free[operand].index(axis)


def lookup_axes(gather: JaxprEqn) -> list[int]:
    """Return the output axis that each axis of a look-up's indexes becomes."""
    return _axes_except(gather.outvars[0], gather.params["dimension_numbers"].offset_dims)


def _gather(equation: JaxprEqn, operand: int, axis: int) -> int | None:
    numbers, looked_up = equation.params["dimension_numbers"], lookup_axes(equation)
    if operand == 1:
        return looked_up[axis] if axis < len(looked_up) else None
    if axis in numbers.operand_batching_dims:
        return looked_up[int(numbers.start_indices_batching_dims[numbers.operand_batching_dims.index(axis)])]
    window = _after_removing(axis, (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims))
    return None if window is None else int(numbers.offset_dims[window])


def _scatter(equation: JaxprEqn, operand: int, axis: int) -> int | None:
    numbers = equation.params["dimension_numbers"]
    if operand == 0:
        return axis
    if operand == 2 and axis in numbers.update_window_dims:
        windows = _axes_except(equation.invars[0], (*numbers.inserted_window_dims, *numbers.operand_batching_dims))
        target: int = windows[numbers.update_window_dims.index(axis)]
        return _unless(target in numbers.scatter_dims_to_operand_dims, target)
    index_axis = axis if operand == 1 else _after_removing(axis, numbers.update_window_dims)
    return dict(zip(numbers.scatter_indices_batching_dims, numbers.operand_batching_dims, strict=True)).get(index_axis)


def _matrix_function(equation: JaxprEqn, operand: int, axis: int) -> int | None:
    return _unless(axis >= len(shape_of(equation.invars[operand])) - 2, axis)


def _triangular_solve(equation: JaxprEqn, operand: int, axis: int) -> int | None:
    separate_systems = len(shape_of(equation.invars[1])) - (1 if equation.params["left_side"] else 2)
    return axis if operand == 1 and axis == separate_systems else _matrix_function(equation, operand, axis)


def _for_each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


_RULES: dict[str, Rule] = {
    **_for_each(_ELEMENTWISE, _elementwise),
    **_for_each(_REDUCTIONS, lambda eq, _, axis: _after_removing(axis, eq.params["axes"])),
    **_for_each(_ALONG_AN_AXIS, lambda eq, _, axis: _unless(axis == eq.params["axis"], axis)),
    **_for_each("concatenate sort", lambda eq, _, axis: _unless(axis == eq.params["dimension"], axis)),
    **_for_each("bitcast_convert_type device_put dynamic_slice dynamic_update_slice slice tile", _elementwise),
    **_for_each(_SCATTERS, _scatter),
    **_for_each(_MATRIX_FUNCTIONS, _matrix_function),
    "broadcast_in_dim": lambda eq, _, axis: eq.params["broadcast_dimensions"][axis],
    "dot_general": _dot_general,
    "gather": _gather,
    "pad": lambda eq, _, axis: _unless(any(eq.params["padding_config"][axis]), axis),
    "rev": lambda eq, _, axis: _unless(axis in eq.params["dimensions"], axis),
    "squeeze": lambda eq, _, axis: _after_removing(axis, eq.params["dimensions"]),
    "stack": lambda eq, _, axis: axis + (axis >= eq.params["axis"]),
    "transpose": lambda eq, _, axis: list(eq.params["permutation"]).index(axis),
    "triangular_solve": _triangular_solve,
    "unstack": lambda eq, _, axis: _after_removing(axis, (eq.params["axis"],)),
}
