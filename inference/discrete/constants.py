"""The arrays of a jaxpr that follow from the data alone, worked out only when asked for."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import jax
from jax.extend.core import JaxprEqn, Literal, Var, jaxprs_in_params

Lazy = Callable[[], Any] | None
"""An array that is worked out when asked for, or None if it depends on a latent site."""

CALLS = {"checkpoint", "closed_call", "custom_jvp_call", "custom_vjp_call", "jit", "remat2"}


def opened(jaxpr: object) -> Any:
    """Return a jaxpr without its constants."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def constant(value: object) -> Lazy:
    return None if isinstance(value, jax.core.Tracer) else lambda: value


class Constants:
    """Gives the value of each variable of a jaxpr. `inputs` gives those of its inputs, which are otherwise unknown."""

    def __init__(self, closed: object, inputs: Callable[[], Sequence[Lazy]] = tuple) -> None:
        self.jaxpr, self._consts, self._inputs = opened(closed), getattr(closed, "consts", ()), inputs

    def __call__(self, variable: Var | Literal) -> Lazy:
        return _read(self._known, variable)

    def within(self, call: JaxprEqn) -> "Constants":
        """Return those of the function that an equation calls."""
        return Constants(body_of(call), lambda: [self(variable) for variable in call.invars])

    @cached_property
    def _known(self) -> dict[Var, Lazy]:
        known = dict(zip(self.jaxpr.invars, self._inputs(), strict=False))
        known |= {var: constant(value) for var, value in zip(self.jaxpr.constvars, self._consts, strict=False)}
        for equation in self.jaxpr.eqns:
            operands = [_read(known, variable) for variable in equation.invars]
            if equation.primitive.name in CALLS and any(operands):
                inner = Constants(body_of(equation), operands.copy)
                known.update(zip(equation.outvars, map(inner, inner.jaxpr.outvars), strict=True))
            elif all(operands) and not equation.effects:
                results = cache(partial(_evaluate, equation, operands))
                known |= {var: partial(_nth, results, number) for number, var in enumerate(equation.outvars)}
        return known


def body_of(call: JaxprEqn) -> object:
    closed = next((value for value in call.params.values() if hasattr(value, "consts")), None)
    return closed or next(iter(jaxprs_in_params(call.params)))


def apply(equation: JaxprEqn, operands: Sequence[object]) -> list[Any]:
    """Return the outputs of an equation."""
    outputs = equation.primitive.bind(*operands, **equation.primitive.get_bind_params(equation.params))
    return list(outputs) if equation.primitive.multiple_results else [outputs]


def _read(known: dict[Var, Lazy], variable: Var | Literal) -> Lazy:
    return constant(variable.val) if isinstance(variable, Literal) else known.get(variable)


def _nth(results: Callable[[], list[object]], number: int) -> object:
    return results()[number]


def _evaluate(equation: JaxprEqn, operands: Sequence[Any]) -> list[object]:
    with jax.core.eval_context():
        return apply(equation, [operand() for operand in operands])
