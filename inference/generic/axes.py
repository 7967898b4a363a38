"""Which axes of a program's arrays run over the same things, read from its jaxpr.

Equal lengths do not show this: a model may have 20 components and 20 coefficients. Axes are joined when an operation
pairs them off, and a discrete site's values are joined to any axis that they index. Unlike the proofs of independence,
a mistake here cannot change the posterior, only the names of dimensions, what is judged and how well chains mix.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from math import prod
from typing import NamedTuple

import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Literal, Var, jaxprs_in_params

from npbayes.inference.discrete.axis_rules import ELEMENTWISE, moved_axis, shape_of
from npbayes.inference.discrete.constants import CALLS, opened
from npbayes.inference.discrete.dependence import MOVES

# These pair T weights with T − 1 breaks, or mix positions along an axis that keeps its meaning.
_KEEP_AXES = {"concatenate", "cumlogsumexp", "cumprod", "cumsum", "pad", "rev", "slice"}


class Axes(NamedTuple):
    """A number for each axis of an array, and for what its integer values index, column by column if they differ.

    `picks` are the axes of which it reads particular positions, as ``loc[0]`` does and ``loc.sum()`` does not.
    """

    along: tuple[int, ...]
    values: tuple[int | None, ...] = ()
    picks: frozenset[int | None] = frozenset()


class AxisClasses:
    """A partition of axes into those that run over the same things."""

    def __init__(self) -> None:
        self._parents: dict[int, int] = {}
        self._numbers = count()

    def fresh(self, ndim: int, *, discrete: bool = False) -> Axes:
        return Axes(tuple(next(self._numbers) for _ in range(ndim)), (next(self._numbers),) if discrete else ())

    def find(self, axis: int) -> int:
        """Return the axis that stands for this one's class."""
        while axis in self._parents:
            axis = self._parents[axis]
        return axis

    def join(self, first: int | None, second: int | None) -> None:
        if first is not None and second is not None and (roots := {self.find(first), self.find(second)}):
            self._parents |= dict.fromkeys(roots - {min(roots)}, min(roots))

    def follow(self, jaxpr: object, inputs: Sequence[Axes | None]) -> list[Axes | None]:
        """Return the axes of a jaxpr's outputs. Constants have none, since one may serve in unrelated places."""
        known = dict(zip(opened(jaxpr).invars, inputs, strict=True))

        def read(variable: Var) -> Axes | None:
            return None if isinstance(variable, Literal) else known.get(variable)

        for equation in opened(jaxpr).eqns:
            if any(operands := [read(variable) for variable in equation.invars]):
                known.update(zip(equation.outvars, self._through(equation, operands), strict=True))
        return [read(variable) for variable in opened(jaxpr).outvars]

    def _through(self, equation: JaxprEqn, operands: list[Axes | None]) -> Sequence[Axes | None]:
        name = equation.primitive.name
        if name in CALLS:
            return self.follow(next(iter(jaxprs_in_params(equation.params))), operands)
        if name == "scan":
            return self._scan(equation, operands)
        outputs = [self.fresh(len(shape_of(variable))) for variable in equation.outvars]
        for number, operand in enumerate(operands):
            for before, after in _pairs(equation, number) if operand else ():
                for output in outputs:
                    self.join(operand and operand.along[before], dict(enumerate(output.along)).get(after))
        for first, second in _meetings(equation, operands, outputs):
            self.join(first, second)
        values, picks = _values(equation, operands), frozenset(_picks(equation, operands, outputs))
        return [output._replace(values=values, picks=picks) for output in outputs]

    def _scan(self, equation: JaxprEqn, operands: list[Axes | None]) -> list[Axes | None]:
        body = opened(equation.params["jaxpr"])
        slices = [
            outer and outer._replace(along=outer.along[len(outer.along) - len(shape_of(inner)) :])
            for outer, inner in zip(operands, body.invars, strict=True)
        ]
        steps = self.fresh(1).along
        for outer, inner in zip(operands, slices, strict=True):
            if outer and inner and outer != inner:
                self.join(steps[0], outer.along[0])
        return [
            inner and inner._replace(along=steps * (len(shape_of(outer)) - len(inner.along)) + inner.along)
            for inner, outer in zip(self.follow(body, slices), equation.outvars, strict=True)
        ]


def _pairs(equation: JaxprEqn, operand: int) -> Iterator[tuple[int, int]]:
    """Yield the axes of an operand with the output axes that they become."""
    before, after = shape_of(equation.invars[operand]), shape_of(equation.outvars[0])
    for axis in (axis for axis, length in enumerate(before) if length > 1):
        if equation.primitive.name == "reshape":
            same = (i for i in range(len(after)) if after[i] == before[axis] and prod(after[:i]) == prod(before[:axis]))
            moved = next(same, None)
        elif equation.primitive.name in _KEEP_AXES:
            moved = axis if abs(after[axis] - before[axis]) <= 1 < after[axis] else None
        else:
            moved = moved_axis(equation, operand, axis)
        if moved is not None:
            yield axis, moved


def _meetings(
    equation: JaxprEqn, operands: list[Axes | None], outputs: list[Axes]
) -> Iterator[tuple[int | None, int | None]]:
    """Yield the axes that a product contracts, and the values that index an axis with that axis."""
    name, (first, *others) = equation.primitive.name, operands
    if name == "dot_general" and first and others[0]:
        for left, right in zip(*equation.params["dimension_numbers"][0], strict=True):
            yield first.along[left], others[0].along[right]
    elif name == "gather" and first and others[0]:
        indexed = equation.params["dimension_numbers"].start_index_map
        if len(indexed) == len(others[0].values):
            yield from zip((first.along[axis] for axis in indexed), others[0].values, strict=True)
    elif name == "dynamic_slice" and first:
        for axis, index in zip(first.along, others, strict=False):
            yield axis, index.values[0] if index and index.values else None
    elif name == "eq" and len(labels := [(i, each) for i, each in enumerate(operands) if each and each.values]) == 1:
        ((number, label),) = labels  # one-hot coding
        lengths = shape_of(equation.invars[number]) or (1,) * len(outputs[0].along)
        for axis, own, full in zip(outputs[0].along, lengths, shape_of(equation.outvars[0]), strict=True):
            if own < full:
                yield axis, label.values[0]


def _picks(equation: JaxprEqn, operands: list[Axes | None], outputs: list[Axes]) -> Iterator[int | None]:
    name, met = (
        equation.primitive.name,
        {axis for pair in _meetings(equation, operands, outputs) if None not in pair for axis in pair},
    )
    compares_labels = name in ("eq", "ne") and all(operand and operand.values for operand in operands)
    for number, operand in enumerate(operands):
        if operand is None:
            continue
        yield from operand.picks
        kept, shape = {before for before, _ in _pairs(equation, number)}, shape_of(equation.invars[number])
        if not (name.startswith("reduce_") or name in ("dot_general", "sort")):
            yield from (own for i, own in enumerate(operand.along) if shape[i] > 1 and i not in kept and own not in met)
        if not (_values(equation, operands) or compares_labels or name == "lt"):  # JAX tests an index for its sign
            yield from (own for own in operand.values if own not in met)


def _values(equation: JaxprEqn, operands: list[Axes | None]) -> tuple[int | None, ...]:
    """Return what an operation's result indexes, if it only moves or shifts integers."""
    name, each = equation.primitive.name, [operand.values if operand else () for operand in operands]
    if not jnp.issubdtype(getattr(equation.outvars[0].aval, "dtype", float), jnp.integer):
        return ()
    if name == "concatenate":
        return tuple(values[0] if values else None for values in each)
    if name in MOVES:
        return each[0]
    return next(filter(None, each), ()) if name in ELEMENTWISE else ()
