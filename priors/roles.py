"""Marks on the sites of our priors, from which an engine learns what has arbitrary labels."""

from typing import Any, Literal

from numpyro.primitives import Messenger

Role = Literal["breaks", "weights", "probabilities", "scales", "activity"]
"""What a site holds along its last axis, which runs over clusters, features or columns."""

ROLE_KEY = "npbayes_role"


class marked(Messenger):
    """Give the sites in a block a role, or none. It is one more key in their messages, which NumPyro passes by."""

    def __init__(self, role: Role | None) -> None:
        super().__init__()
        self.role = role

    def process_message(self, msg: dict[str, Any]) -> None:
        msg[ROLE_KEY] = self.role
