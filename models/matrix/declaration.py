"""What all matrix models declare: what they refuse, how long they run, and how much they keep."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from npbayes.inference.declaration import Choice, Declaration, Problem
from npbayes.inference.kernels import Draws, MarkovKernel
from npbayes.inference.memory import STORAGE_BUDGET, check_memory
from npbayes.inference.options import Gibbs, Schedule
from npbayes.inference.result import Fit, Run
from npbayes.inference.serialization import encode
from npbayes.models.matrix.data import MatrixData, Model
from npbayes.models.matrix.keeping import Keeping

MAX_COMPONENTS = 512
WORK_FOR_A_PRODUCT = 1.6  # of a cell and a component in a low-rank sweep, in the units of `MarkovKernel.work`
MAX_CELLS_FOR_AUTO_GIBBS = 2_000_000
MAX_CELLS_FOR_NUTS = 100_000
MAX_ROWS_IN_32_BITS = 200_000
_MIN_KEPT = 10
_BYTES_OF_A_CELL = 48  # with its place, its standardised copy and its coordinate in the result


def declare_shared(
    model: Model,
    data: MatrixData,
    result: Callable[[Problem[Model, MatrixData], Draws, Run], Fit],
    choose_method: Callable[[], Choice],
) -> Declaration[Model, MatrixData]:
    """Return a declaration to which a family adds its kernels, its truncation and its check."""
    return Declaration(
        model=model,
        data=data,
        result=result,
        identity=_identity,
        choose_method=choose_method,
        lengths={"gibbs": (200, 1000), "nuts": (500, 500), "svi": (0, 50)},
        in_64_bits=_in_64_bits(data),
        audits_by_gibbs=True,
    )


def _in_64_bits(data: MatrixData) -> tuple[str, ...]:
    """An acceptance ratio is a difference of terms that grow with the rows, and float32 keeps 7 digits of each."""
    return ("gibbs",) if data.matrix.shape[0] > MAX_ROWS_IN_32_BITS else ()


def _identity(problem: Problem[Model, MatrixData]) -> object:
    data = problem.data
    cells = data.matrix.values, data.matrix.cell_rows, data.matrix.cell_columns
    identity = encode(problem.model), problem.automatic, *cells, data.given.shape if data.has_empty_rows else None
    return (*identity, "version 2") if problem.engine.name == "gibbs" else identity  # whose states have changed


def check_size(problem: Problem[Model, MatrixData]) -> None:
    num_cells = len(problem.data.matrix.values)
    if problem.model.size > MAX_COMPONENTS:
        raise ValueError(f"truncation is at most {MAX_COMPONENTS}, not {problem.model.size:,}")
    if problem.engine.name == "nuts" and num_cells > MAX_CELLS_FOR_NUTS:
        raise ValueError(f"NUTS takes {MAX_CELLS_FOR_NUTS:,} cells, and data has {num_cells:,}; use method='gibbs'")


def affordable_sweeps(options: Gibbs, cost: float, max_sweeps: int = 8) -> int:
    """Return the sweeps in a step, given the multiplications in one. Small data get more, since they cost little."""
    return options.sweeps_per_draw or int(np.clip(1.2e6 / cost, 1, max_sweeps))


class Request(NamedTuple):
    """The choices that decide how much memory a fit takes."""

    engine: str
    size: int
    automatic: bool


class Footprint(NamedTuple):
    """About how many numbers a kernel holds in the middle of a step, and whether its draws have the rows' side."""

    working: float
    keeps_left: bool


@dataclass(frozen=True)
class Budget(Generic[Model]):
    """A problem's use of memory, given its family's `footprint`."""

    problem: Problem[Model, MatrixData]
    footprint: Callable[[Request], Footprint]

    def check(self, num_chains: int = 1) -> None:
        """Refuse what cannot fit, and say what each lighter request would take."""
        request, (num_rows, num_columns) = self._request, self.problem.data.given.shape
        needed, half = self._bytes_needed(request, num_chains), max(request.size // 2, 1)
        others = {
            "method='svi'": self._bytes_needed(request._replace(engine="svi"), num_chains),
            "num_chains=1": self._bytes_needed(request, 1),
            f"truncation={half}": self._bytes_needed(request._replace(size=half, automatic=False), num_chains),
        }
        lighter = [f"{name} (about {size / 2**30:,.1f} GiB)" for name, size in others.items() if size < 0.9 * needed]
        what = f"{type(self.problem.model).__name__} on {num_rows:,} × {num_columns:,}"
        check_memory(what, needed, f"use {' or '.join([*lighter, 'fewer rows'])}")

    def keeping(self, kernel: MarkovKernel, schedule: Schedule, work: float | None = None) -> MarkovKernel:
        """Return the kernel, made to keep the matrices of as many draws as fit."""
        self.check(schedule.num_chains)
        bytes_in_draw = 4.0 * self.problem.model.size * sum(self.problem.data.given.shape)
        max_kept = max(int(STORAGE_BUDGET / 2 / bytes_in_draw / schedule.num_chains), _MIN_KEPT)
        return Keeping(kernel.algorithm, kernel, schedule, -(-schedule.num_draws // max_kept), work)

    @property
    def _request(self) -> Request:
        return Request(self.problem.engine.name, self.problem.model.size, self.problem.automatic)

    def _bytes_needed(self, request: Request, num_chains: int) -> float:
        data, (working, keeps_left) = self.problem.data, self.footprint(request)
        working *= 1 if request.engine == "svi" else num_chains
        kept = _MIN_KEPT * num_chains * request.size * sum(data.given.shape[not keeps_left :])
        working *= 8 if request.engine == "gibbs" else 4
        kept *= 8 if request.engine in _in_64_bits(data) else 4
        return _BYTES_OF_A_CELL * len(data.matrix.values) + working + 2 * kept
