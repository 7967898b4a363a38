"""A proof that a label is drawn straight from our weights, and from which of them.

The label's logits must come from the weights by moving numbers about, and nothing else. Which number goes where then
does not depend on the numbers, so one run with numbered weights shows it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal
from numpyro.distributions import CategoricalLogits, CategoricalProbs
from numpyro.primitives import Messenger

from npbayes.inference.discrete.constants import CALLS, body_of, opened
from npbayes.inference.discrete.dependence import MOVES
from npbayes.inference.discrete.terms import Message, Values, bare, run
from npbayes.inference.generic.compiling import Program
from npbayes.inference.generic.gibbs.measures import Measure
from npbayes.inference.generic.layout import Piece
from npbayes.priors.roles import weights_of

_STEP = 2.0**-10
_FIXED, _MOVED, _MIXED = range(3)


class Sources(NamedTuple):
    """`groups` has the row of `shares` that each unit is drawn from, as (last state, unit), or else (1, unit).

    Past the last row, one stands for the sticks themselves, and the next for equal chances.
    """

    sticks: Piece
    shares: Piece | None
    groups: np.ndarray


def sources_of(measure: Measure) -> Sources | None:
    """Return None unless only the label reads one `stick_breaking`, or one set of shares around it."""
    target, label = measure.density.target, measure.label
    sticks, *others = [piece for piece in target.layout.pieces if piece.labels == measure.piece.labels]
    names, shares = [piece.name for piece in (sticks, *others)], others[0] if others else None
    sites = {f"{sticks.name}_breaks", *(f"{piece.name}_gammas" for piece in others)}
    shapes = [target.layout.shapes[name].shape for name in names]
    if (
        sticks.role != "weights"
        or [len(shape) for shape in shapes] not in ([1], [1, 2])
        or sites - {*target.continuous}
    ):
        return None
    readers = {reader.name for name in sites for reader in measure.density.sites[name].readers(measure.density.sites)}
    if readers != {*sites, label.name} or sites & {*target.layout.masks, *target.layout.tempered}:
        return None
    if any(measure.density.sites[name].reads for name in sites):  # drawing those would need the weights
        return None
    seen: dict[str, bool] = {}

    def parameter(given: Sequence[Array], values: Values) -> Array:
        trace = run(_Replacing(target.full.model, dict(zip(names, given, strict=True))), values)
        own = bare(trace[label.name]["fn"])
        seen["logits"] = isinstance(own, CategoricalLogits)
        seen["direct"] = seen["logits"] and own.logits is given[0]
        seen["known"] = type(own) in (CategoricalLogits, CategoricalProbs)
        seen["known"] &= shares is None or weights_of(trace[shares.name]).parent is given[0]
        found = (own.logits if seen["logits"] else own.probs) if seen["known"] else 0.0
        return jnp.broadcast_to(found, (*label.shape, sticks.size))

    inputs = target.abstract_inputs()
    closed = jax.make_jaxpr(parameter)([target.layout.shapes[name] for name in names], inputs)
    if seen["direct"] and not shares:
        return Sources(sticks, None, np.zeros((1, len(measure.counted)), int))
    kinds = [_MOVED] * len(names) + [_FIXED if name == label.name else _MIXED for name in sorted(inputs)]
    if not seen["known"] or _follow(closed, kinds) != [_MOVED]:
        return None
    num_groups, columns = shapes[1][0] if shares else 0, np.arange(1.0, sticks.size + 1)
    numbered = [np.stack([columns, np.full(sticks.size, num_groups + 1)])]
    numbered += [np.stack(np.meshgrid(columns, np.arange(1.0, num_groups + 1)))] if shares else []

    def read(given: Sequence[Any], last: Any) -> Array:
        values = {name: jnp.ones(like.shape, like.dtype) for name, like in inputs.items()}
        found = parameter([-_STEP * each for each in given], values | {label.name: jnp.full(label.shape, last)})
        return (found if seen["logits"] else jnp.log(found)).reshape(-1, sticks.size) / -_STEP

    lasts = np.arange(sticks.size if label.is_chain else 1)
    program = Program(lambda: jax.vmap(jax.vmap(read, (None, 0)), (0, None))(numbered, lasts), seldom_run=True)
    by_column, by_row = np.asarray(program())
    is_level = np.ptp(by_row, axis=-1) < 0.1
    is_drawn = is_level & (np.abs(by_column - columns) < 0.1).all(-1)
    if not (is_drawn | (is_level & (by_column == by_row).all(-1))).all():
        return None
    groups = np.where(is_drawn, np.round(by_row[..., 0]) - 1, num_groups + 1).astype(int)
    is_usual = (groups < num_groups if shares else groups == 0).all()
    return Sources(sticks, shares, groups) if is_usual or (shares and label.is_chain) else None


class _Replacing(Messenger):
    """Give a model other log weights in place of those that its pieces return."""

    def __init__(self, model: Any, given: Values) -> None:
        super().__init__(model)
        self._given = given

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "deterministic" and msg["name"] in self._given:
            msg["args"] = weights_of(msg)._replace(logs=self._given[msg["name"]])


def _follow(closed: object, inputs: Sequence[int]) -> list[int]:
    jaxpr = opened(closed)
    kinds = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(variable: Any) -> int:
        return _FIXED if isinstance(variable, Literal) else kinds.get(variable, _FIXED)

    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, [read(variable) for variable in equation.invars]
        if name in CALLS:
            kinds.update(zip(equation.outvars, _follow(body_of(equation), operands), strict=True))
            continue
        is_move = name in (*MOVES, "exp", "convert_element_type") and not any(operands[1:])
        is_move |= name == "concatenate" or (name == "select_n" and operands[0] == _FIXED)
        kinds.update(dict.fromkeys(equation.outvars, max(operands, default=0) if is_move else _MIXED * any(operands)))
    return [read(variable) for variable in jaxpr.outvars]
