"""The posterior as the Gibbs samplers' loops take it, and the state of a chain on it."""

from typing import NamedTuple

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import jitable
from npbayes.inference.univariate import Prior
from npbayes.models.mixture.gibbs.restaurant import Restaurant
from npbayes.models.mixture.loops.family import LoopFamily

WITHIN_GROUPS = 2
"""The place of the groups' concentration α among the `values`, after the restaurant's concentration and discount."""


class LoopTarget(NamedTuple):
    """Without groups, `num_groups` and all rows' `groups` are 0. `fresh` is the rows' `log_new_cluster`.

    With a `JaxFamily` or an `Evaluated` prior, a sweep runs in Python.
    """

    family: LoopFamily
    x: Floats
    features: Floats
    fresh: Floats
    restaurant: Restaurant
    groups: Ints
    num_groups: int
    priors: tuple[Prior, Prior, Prior]


class State(NamedTuple):
    """`top` has a weight for each slot: all the sticks of a truncation, and else just the clusters.

    Only groups need its values. With missing cells, `filled` has the rows with a draw of them, and else it is empty.
    """

    labels: Ints
    top: Floats
    values: Floats
    filled: Floats


@jitable()
def complete_rows(target: LoopTarget, state: State) -> Floats:
    return state.filled if len(state.filled) else target.x
