"""A matrix model with its data: what all of them refuse, how long they run, and how much they keep."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from npbayes.datasets.matrices import Matrix
from npbayes.inference.options import NUTS, SVI, Engine, Gibbs, Schedule
from npbayes.inference.protocol import Draws, Sampler
from npbayes.inference.result import STORAGE_BUDGET, Groups, check_request
from npbayes.inference.serialization import encode
from npbayes.models.matrix.groups import engine_groups
from npbayes.models.matrix.keeping import Keeping

MOST_COMPONENTS = 512
MOST_CELLS_FOR_AUTO_GIBBS = 2_000_000
MOST_CELLS_FOR_NUTS = 100_000
_LEAST_KEPT = 10


@dataclass(frozen=True)
class MatrixProblem:
    """`model` is resolved. `automatic` says that its truncation was left to us, and `engine` is set by `prepare`."""

    model: Any
    matrix: Matrix
    automatic: bool
    engine: str = "gibbs"

    def choose_method(self) -> tuple[str, str]:
        if len(self.matrix.values) > MOST_CELLS_FOR_AUTO_GIBBS:
            return "svi", f"Gibbs is slow beyond {MOST_CELLS_FOR_AUTO_GIBBS:,} cells"
        return "gibbs", "it is exact, and fast at this size"

    def prepare(self, engine: Engine) -> Self:
        name, num_cells = type(self.model).__name__, len(self.matrix.values)
        if self.model.truncation > MOST_COMPONENTS:
            raise ValueError(f"truncation is at most {MOST_COMPONENTS}, not {self.model.truncation:,}")
        if isinstance(engine, SVI) and (engine.guide or engine.batch_size):
            raise ValueError(f"{name} takes neither a guide nor a batch_size; use SVI() without them")
        if isinstance(engine, Gibbs) and engine.collapsed:
            raise ValueError(f"{name} has no collapsed sampler; leave collapsed out")
        if isinstance(engine, NUTS) and num_cells > MOST_CELLS_FOR_NUTS:
            raise ValueError(
                f"NUTS takes {MOST_CELLS_FOR_NUTS:,} cells, and data has {num_cells:,}; use method='gibbs'"
            )
        check_request(
            "the fewest draws worth keeping", 4.0 * _LEAST_KEPT * self._bytes_in_draw, "fit fewer rows or columns"
        )
        return replace(self, engine=engine.name)

    def default_length(self, engine: Engine) -> tuple[int, int]:
        return {"gibbs": (200, 1000), "nuts": (500, 500), "svi": (0, 50)}[engine.name]

    def identity(self) -> Any:
        return encode(self.model), self.automatic, self.matrix.values, self.matrix.cell_rows, self.matrix.cell_columns

    @cached_property
    def _standard(self) -> Matrix:
        matrix = self.matrix
        return replace(matrix, values=self.model._standardised(matrix.values, matrix.cell_columns, matrix.shape[1]))

    @property
    def _log_jacobian(self) -> float:
        return -float(np.log(np.broadcast_to(self.model.scale, self.matrix.shape[1]))[self.matrix.cell_columns].sum())

    @property
    def _bytes_in_draw(self) -> float:
        return 4.0 * int(self.model.truncation) * sum(self.matrix.shape)

    def _keeping(self, kernel: Any, schedule: Schedule, algorithm: str) -> Sampler:
        most = max(int(STORAGE_BUDGET / 2 / self._bytes_in_draw / schedule.num_chains), _LEAST_KEPT)
        return Keeping(kernel, schedule, -(-schedule.num_draws // most), algorithm)

    def _groups(self, draws: Draws, posterior: dict[str, Any], truncation: str) -> Groups:
        """`posterior` has what the family adds to the learned hyperparameters."""
        learned = {name: draws[name] for name in sorted(self.model._hyperparameters.priors)}
        draws = draws | {"total_log_likelihood": draws["total_log_likelihood"].astype(float) + self._log_jacobian}
        return engine_groups(draws, self.matrix, posterior | learned, truncation)


def affordable_sweeps(options: Gibbs, cost: float) -> int:
    """Return the sweeps in a step, given the multiplications in one. Small data get more, since they cost little."""
    return options.sweeps_per_draw or int(np.clip(1.2e6 / cost, 1, 8))
