"""Finds indexes that lie outside their arrays. JAX raises no error for one, and takes the nearest element instead.

The model's jaxpr is searched for look-ups, and only the arithmetic that leads from the data to their indexes is run.
"""

from collections.abc import Collection, Iterator
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from npbayes.inference.discrete.axis_rules import shape_of
from npbayes.inference.discrete.constants import CALLS, Constants, Lazy, constant, opened
from npbayes.inference.discrete.terms import Message, Values, log_terms, run
from npbayes.inference.generic.target import Target


class Lookup(NamedTuple):
    """Indexes into an axis of this `size`. JAX has already counted negative ones from the end."""

    indexes: np.ndarray
    size: int


_FAR_BELOW = -(2**30)


def check_indexes(target: Target, advice: str) -> None:
    """Refuse an index from the data that is out of range, unless its row is masked."""
    padding = [~mask.reshape(len(mask), -1).any(1) for mask in target.layout.masks.values() if mask.ndim]
    padding += [~mask.ravel() for mask in target.layout.masks.values()]
    for indexes, size in _all_lookups(target):
        outside = np.ravel((indexes < 0) | (indexes >= size))
        if outside.any() and not _is_padding(outside, padding):
            found = f"the index {indexes.max()}" if indexes.max() >= size else "a negative index"
            raise ValueError(
                f"the model looks up {found} in an array whose {size} elements are numbered 0 to {size - 1}, and JAX "
                f"would silently take another. {advice}"
            )


def check_negative_codes(old: Target, new: Target, advice: str) -> None:
    """Refuse a negative index if the fitted data had none. pandas codes an unseen category as −1, the last element."""
    if old.usable.with_negatives_at(_FAR_BELOW) is None and (far := new.usable.with_negatives_at(_FAR_BELOW)):
        check_indexes(Target.of(new.function, far, new.sizes), advice)


def _is_padding(outside: np.ndarray, padding: Collection[Any]) -> bool:
    return any(rows.shape == outside.shape and rows[outside].all() for rows in padding)


def _all_lookups(target: Target) -> list[Lookup]:
    """Return the model's look-ups whose indexes depend on no latent site."""

    def everything(values: Values) -> object:
        return log_terms(run(target.full.model, values))

    closed = jax.make_jaxpr(everything)(target.abstract_inputs())
    return list(_follow(Constants(closed)))


def _follow(constants: Constants) -> Iterator[Lookup]:
    for equation in constants.jaxpr.eqns:
        operands = [constants(variable) for variable in equation.invars]
        yield from _lookups(equation, operands)
        if equation.primitive.name in CALLS:
            yield from _follow(constants.within(equation))
        elif equation.primitive.name == "scan":
            yield from _follow_scan(equation, operands)


def _follow_scan(equation: JaxprEqn, operands: list[Lazy]) -> Iterator[Lookup]:
    """Follow the steps that have the extremes of each array of integers. What a step carries over is unknown."""
    body = equation.params["jaxpr"]
    triples = enumerate(zip(operands, equation.invars, opened(body).invars, strict=True))
    arrays = {
        number: np.asarray(operand())
        for number, (operand, outer, inner) in triples
        if operand and shape_of(outer) != shape_of(inner) and prod(shape_of(outer)) and _is_integer(outer)
    }
    for step in {pick(array) // array[0].size for array in arrays.values() for pick in (np.argmin, np.argmax)}:
        inputs = [constant(arrays[i][step]) if i in arrays else None for i in range(len(operands))]
        yield from _follow(Constants(body, inputs.copy))


def _is_integer(variable: Any) -> bool:
    return bool(jax.numpy.issubdtype(variable.aval.dtype, np.integer))


def _lookups(equation: JaxprEqn, operands: list[Lazy]) -> Iterator[Lookup]:
    name, params = equation.primitive.name, equation.params
    if name == "gather" and operands[1] and not _allows_any_index(params):
        indexes = np.asarray(operands[1]())
        for column, axis in enumerate(params["dimension_numbers"].start_index_map):
            if params["slice_sizes"][axis] == 1:
                yield Lookup(indexes[..., column], shape_of(equation.invars[0])[axis])
    elif params.get("name") == "_one_hot" and operands[0]:  # which gives zeros, as it is meant to for −1
        indexes = np.asarray(operands[0]())
        yield Lookup(np.maximum(indexes, 0), prod(shape_of(equation.outvars[0])) // max(indexes.size, 1))
    elif name == "dynamic_slice":
        for index, size, taken in zip(operands[1:], shape_of(equation.invars[0]), params["slice_sizes"], strict=False):
            if index and taken == 1:
                yield Lookup(np.asarray(index()), size)


def _allows_any_index(params: Message) -> bool:
    """Whether the model says what such an index gives, by ``mode="clip"`` or a ``fill_value``."""
    fill = params["fill_value"]
    return bool(params["mode"] == jax.lax.GatherScatterMode.CLIP or (fill is not None and np.isfinite(float(fill))))
