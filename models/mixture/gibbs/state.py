"""What the moves of blocked Gibbs on many rows work on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from npbayes.arrays import Floats
from npbayes.inference.process_group import ProcessGroup
from npbayes.models.mixture.rows.blocks import Rows
from npbayes.models.mixture.rows.passes import Labels
from npbayes.models.mixture.target import Target
from npbayes.priors.components.family import Statistics


class State(NamedTuple):
    """`labels` are the slots of this process's rows. A pass opens `width` slots, and finds the log-likelihood."""

    labels: Labels
    statistics: Statistics
    position: Any
    width: int
    log_likelihood: float


@dataclass(frozen=True)
class Data:
    """`target` has no rows of its own. This process's `values` are in `rows` as blocks."""

    target: Target
    rows: Rows
    values: Floats

    @property
    def process_group(self) -> ProcessGroup:
        return self.rows.layout.process_group

    @cached_property
    def x(self) -> Floats:
        """The encoded rows on the host, for the moves that pick a few."""
        blocks = list(self.rows.read())
        return np.concatenate([np.asarray(b.x).reshape(self.rows.layout.size, -1)[: len(b.values)] for b in blocks])
