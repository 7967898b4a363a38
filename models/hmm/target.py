"""The posterior that the hidden Markov model's sweep aims at, and the state of a chain on it."""

from typing import NamedTuple

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.univariate import Prior
from npbayes.models.mixture.loops.family import LoopFamily

NAMES = ("concentration", "stickiness", "top_concentration")
ALPHA, KAPPA, GAMMA = range(3)


class Target(NamedTuple):
    """`starts` marks each sequence's first step. A `truncation` of 0 is the infinite process.

    `priors` are those of `NAMES`. With a `JaxFamily` or an `Evaluated` prior, the sweep runs in Python.
    """

    family: LoopFamily
    starts: Bools
    features: Floats
    priors: tuple[Prior, Prior, Prior]
    truncation: int


class State(NamedTuple):
    """`top` holds β: of all the sticks under a truncation, and else of just the states in the `path`.

    `values` are those of `NAMES`. `x` has the steps with their missing cells drawn.
    """

    path: Ints
    top: Floats
    values: Floats
    x: Floats
