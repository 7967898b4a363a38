"""Marks on the sites of our priors, from which an engine learns what has arbitrary labels."""

from typing import Literal

from numpyro.primitives import Messenger

from npbayes.arrays import Tensor

Role = Literal["breaks", "weights", "shares", "transitions", "probabilities", "scales", "activity"]
"""What a site holds along its last axis, which runs over clusters, features or columns.

Unlike `weights`, `shares` and the rows of `transitions` have only the order of the weights that they are drawn around.
"""

ROLE_KEY = "npbayes_role"
POINTS_KEY = "npbayes_points"


class marked(Messenger):
    """Give the sites in a block a role, or none. It is one more key in their messages, which NumPyro passes by."""

    def __init__(self, role: Role | None) -> None:
        super().__init__()
        self.role = role

    def process_message(self, msg: dict[str, object]) -> None:
        msg[ROLE_KEY] = self.role


class drawn_at(Messenger):
    """Note on the weights of a Gaussian process the arrays, such as its points, without which they mean nothing."""

    def __init__(self, points: list[Tensor]) -> None:
        super().__init__()
        self.points = points

    def process_message(self, msg: dict[str, object]) -> None:
        msg[POINTS_KEY] = self.points
