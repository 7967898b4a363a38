"""Marks on the sites of our priors, from which an engine learns what has arbitrary labels."""

from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpyro
from jax import Array
from jax.typing import ArrayLike
from numpyro.primitives import Messenger

from npbayes.arrays import Tensor

Role = Literal["breaks", "weights", "shares", "transitions", "probabilities", "scales", "activity"]
"""What a site holds along its last axis, which runs over clusters, features or columns.

Unlike `weights`, `shares` and the rows of `transitions` have only the order of the weights that they are drawn around.
"""

ROLE_KEY = "npbayes_role"
POINTS_KEY = "npbayes_points"
PROCESS_KEY = "npbayes_process"


class Process(NamedTuple):
    """A `dirichlet_process`: the site of the values of each of its bases, and whether its truncation may grow."""

    name: str
    sites: tuple[tuple[str, str], ...]
    is_automatic: bool


class Weights(NamedTuple):
    """Log weights, with the parameters of their prior. Those drawn around a `parent` have a `stickiness`."""

    logs: Array
    concentration: ArrayLike | None = None
    discount: ArrayLike = 0.0
    parent: ArrayLike | None = None
    stickiness: ArrayLike = 0.0


class marked(Messenger):
    """Give the sites in a block a role, or none. It is one more key in their messages, which NumPyro passes by."""

    def __init__(self, role: Role | None) -> None:
        super().__init__()
        self.role = role

    def process_message(self, msg: dict[str, object]) -> None:
        msg[ROLE_KEY] = self.role


def publish(name: str, role: Role, weights: Weights) -> Array:
    """Make a deterministic site of some weights, and return their logarithms, which a handler may have replaced."""
    with marked(role), (shown := _Showing(weights)):
        numpyro.deterministic(name, jnp.exp(weights.logs))
    replaced = shown.message["args"]  # `render_model` puts its own there
    return (replaced if isinstance(replaced, Weights) else weights).logs


def weights_of(site: dict[str, Any]) -> Weights:
    weights: Weights = site["args"]
    return weights


class _Showing(Messenger):
    """Arrays go under ``args``, since NumPyro's `scan` would keep those under a key of our own as leaked tracers."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.message: dict[str, Any] = {"args": weights}

    def process_message(self, msg: dict[str, Any]) -> None:
        msg.update(self.message)
        self.message = msg


class part_of(Messenger):
    """Note on the sites in a block which process they belong to."""

    def __init__(self, process: Process) -> None:
        super().__init__()
        self.process = process

    def process_message(self, msg: dict[str, object]) -> None:
        msg[PROCESS_KEY] = self.process


class drawn_at(Messenger):
    """Note on the weights of a Gaussian process the arrays, such as its points, without which they mean nothing."""

    def __init__(self, points: list[Tensor]) -> None:
        super().__init__()
        self.points = points

    def process_message(self, msg: dict[str, object]) -> None:
        msg[POINTS_KEY] = self.points
