"""A matrix model with its data: what all of them refuse, how long they run, and how much they keep."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from npbayes.datasets.matrices import Matrix
from npbayes.inference.groups import Groups
from npbayes.inference.memory import STORAGE_BUDGET, check_memory
from npbayes.inference.options import NUTS, Engine, Gibbs, Schedule, refuse_guide_and_batches
from npbayes.inference.protocol import Draws, MarkovKernel, Problem
from npbayes.inference.serialization import encode
from npbayes.models.matrix.empty import with_empty_rows
from npbayes.models.matrix.groups import engine_groups
from npbayes.models.matrix.keeping import Keeping

MAX_COMPONENTS = 512
MAX_CELLS_FOR_AUTO_GIBBS = 2_000_000
MAX_CELLS_FOR_NUTS = 100_000
MAX_ROWS_IN_32_BITS = 200_000
MIN_TALL = 50_000
_MIN_KEPT = 10
_BYTES_OF_A_CELL = 48  # with its place, its standardised copy and its coordinate in the result


@dataclass(frozen=True)
class MatrixProblem(Problem):
    """`model` is resolved. `automatic` says that its truncation was left to us, and `engine` is set by `prepare`.

    The engines see `matrix`, which has no empty row, so that those change no count or parameter.
    """

    model: Any
    matrix: Matrix
    automatic: bool
    engine: str = "gibbs"
    with_empty_rows: Matrix | None = None

    def choose_method(self) -> tuple[str, str]:
        if len(self.matrix.values) > MAX_CELLS_FOR_AUTO_GIBBS:
            return "svi", f"Gibbs is slow beyond {MAX_CELLS_FOR_AUTO_GIBBS:,} cells"
        if self._is_tall:
            return "svi", f"Gibbs mixes slowly beyond {MIN_TALL:,} rows"
        return "gibbs", "it is exact, and fast at this size"

    def prepare(self, engine: Engine) -> Self:
        name, num_cells = type(self.model).__name__, len(self.matrix.values)
        if self.model.truncation > MAX_COMPONENTS:
            raise ValueError(f"truncation is at most {MAX_COMPONENTS}, not {self.model.truncation:,}")
        refuse_guide_and_batches(engine, self.model)
        if isinstance(engine, Gibbs) and engine.collapsed:
            raise ValueError(f"{name} has no collapsed sampler; leave collapsed out")
        if isinstance(engine, NUTS) and num_cells > MAX_CELLS_FOR_NUTS:
            raise ValueError(f"NUTS takes {MAX_CELLS_FOR_NUTS:,} cells, and data has {num_cells:,}; use method='gibbs'")
        problem = replace(self, engine=engine.name)
        problem._check_memory(num_chains=1)
        return problem

    @property
    def needs_64_bits(self) -> bool:
        """An acceptance ratio is a difference of terms that grow with the rows, and float32 keeps 7 digits of each."""
        return self.engine == "gibbs" and self.matrix.shape[0] > MAX_ROWS_IN_32_BITS

    def default_length(self, engine: Engine) -> tuple[int, int]:
        return {"gibbs": (200, 1000), "nuts": (500, 500), "svi": (0, 50)}[engine.name]

    def identity(self) -> Any:
        cells = self.matrix.values, self.matrix.cell_rows, self.matrix.cell_columns
        return encode(self.model), self.automatic, *cells, self.with_empty_rows and self.with_empty_rows.shape

    @property
    def _given(self) -> Matrix:
        return self.with_empty_rows or self.matrix

    @property
    def _is_tall(self) -> bool:
        """Whether the rows are so many that the family has a way to do without draws of their coefficients."""
        raise NotImplementedError

    @property
    def _keeps_left(self) -> bool:
        return not self._is_tall

    def _working_numbers(self) -> float:
        """Return about how many numbers a chain, or the ascent, holds in the middle of a step."""
        raise NotImplementedError

    def _bytes_needed(self, num_chains: int) -> float:
        working = self._working_numbers() * (1 if self.engine == "svi" else num_chains)
        kept = _MIN_KEPT * num_chains * self.model.truncation * sum(self._given.shape[not self._keeps_left :])
        return float(
            _BYTES_OF_A_CELL * len(self.matrix.values) + (8 if self.needs_64_bits else 4) * (working + 2 * kept)
        )

    def _check_memory(self, num_chains: int) -> None:
        """Refuse what cannot fit, and say what each lighter request would take."""
        needed, half = self._bytes_needed(num_chains), max(self.model.truncation // 2, 1)
        lower = replace(self, model=replace(self.model, truncation=half), automatic=False)
        others = {
            "method='svi'": replace(self, engine="svi")._bytes_needed(num_chains),
            "num_chains=1": self._bytes_needed(1),
            f"truncation={half}": lower._bytes_needed(num_chains),
        }
        lighter = [f"{name} (about {size / 2**30:,.1f} GiB)" for name, size in others.items() if size < 0.9 * needed]
        what = f"{type(self.model).__name__} on {self._given.shape[0]:,} × {self._given.shape[1]:,}"
        check_memory(what, needed, f"use {' or '.join([*lighter, 'fewer rows'])}")

    @cached_property
    def _standard(self) -> Matrix:
        matrix = self.matrix
        return replace(matrix, values=self.model._standardised(matrix.values, matrix.cell_columns, matrix.shape[1]))

    @property
    def _log_jacobian(self) -> float:
        counts = np.bincount(self.matrix.cell_columns, minlength=self.matrix.shape[1])
        return -float(np.log(np.broadcast_to(self.model.scale, len(counts))) @ counts)

    @property
    def _bytes_in_draw(self) -> float:
        return 4.0 * int(self.model.truncation) * sum(self._given.shape)

    def _keeping(self, kernel: Any, schedule: Schedule, algorithm: str, **shared: Any) -> MarkovKernel:
        self._check_memory(schedule.num_chains)
        most = max(int(STORAGE_BUDGET / 2 / self._bytes_in_draw / schedule.num_chains), _MIN_KEPT)
        return Keeping(kernel, schedule, -(-schedule.num_draws // most), algorithm, shared)

    def _groups(self, draws: Draws, posterior: dict[str, Any], truncation: str) -> Groups:
        """`posterior` has what the family adds to the learned hyperparameters."""
        learned = {name: draws[name] for name in sorted(self.model.hyperparameters.priors)}
        draws = draws | {"total_log_likelihood": draws["total_log_likelihood"].astype(float) + self._log_jacobian}
        if self.with_empty_rows:
            draws = with_empty_rows(draws, self._given)
        return engine_groups(draws, self._given, posterior | learned, truncation)


def affordable_sweeps(options: Gibbs, cost: float) -> int:
    """Return the sweeps in a step, given the multiplications in one. Small data get more, since they cost little."""
    return options.sweeps_per_draw or int(np.clip(1.2e6 / cost, 1, 8))
