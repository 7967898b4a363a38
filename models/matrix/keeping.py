"""A chain of a matrix model as the runner sees it. Every draw's numbers are recorded, and as many matrices as fit."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Key, Numbers
from npbayes.inference.blas import one_blas_thread
from npbayes.inference.kernels import Draws, IndependentDraws, MarkovKernel, Record
from npbayes.inference.options import Schedule

KEPT = {
    "left": ("component", "row"),
    "right": ("component", "column"),
    "offset": ("column",),
    "noise": ("column",),
    "probabilities": ("component",),
}
"""The arrays of a draw that are large, with their dimensions."""

SHARED = {"chances": ("component", "row"), "weights": ("component", "row"), "variances": ("component",)}
"""The distribution of the rows' coefficients, which a tall variational fit of features keeps in place of `left`."""


class Kept(NamedTuple):
    inner: object
    num_steps: int
    numbers: dict[str, Numbers]
    matrices: dict[str, Numbers]


@dataclass(frozen=True)
class Keeping(MarkovKernel[Kept]):
    """Keeps the matrices of every `stride`-th draw. A step writes only to its own place, so it is safe to repeat."""

    algorithm: str
    kernel: MarkovKernel
    schedule: Schedule
    stride: int
    work_of_a_step: float | None = None

    @one_blas_thread()
    def init(self, key: Key) -> Kept:
        inner, length = self.kernel.init(key), -(-self.schedule.num_draws // self.stride)
        numbers, matrices = self._draw(key, inner)
        return Kept(inner, 0, numbers, {name: np.zeros((length, *v.shape), v.dtype) for name, v in matrices.items()})

    @one_blas_thread()
    def step(self, key: Key, state: Kept) -> Kept:
        inner, num_steps = self.kernel.step(key, state.inner), int(state.num_steps) + 1
        if not self.schedule.keeps(num_steps):
            return state._replace(inner=inner, num_steps=num_steps)
        (numbers, drawn), kept = self._draw(key[::-1].copy(), inner), state.matrices
        place, offset = divmod((num_steps - self.schedule.num_warmup) // self.schedule.thinning - 1, self.stride)
        if not (place or offset):  # the arrays so far may be those of a shorter run's fit
            kept = {name: np.zeros_like(buffer) for name, buffer in kept.items()}
        if not offset:
            kept = {name: _stored(buffer, place, drawn[name]) for name, buffer in kept.items()}
        return Kept(inner, num_steps, numbers, kept)

    def record(self, key: Key, state: Kept) -> Record:
        return state.numbers

    def work(self, draws: Draws) -> float:
        return self.work_of_a_step or self.kernel.work(draws)

    def rescheduled(self, schedule: Schedule) -> "Keeping":
        return replace(self, schedule=schedule)

    def running(self) -> AbstractContextManager[object]:
        return one_blas_thread()

    def conclude(self, state: Kept) -> Record:
        return {**state.matrices, **self.kernel.conclude(state.inner), "stride": self.stride}

    def _draw(self, key: Key, inner: object) -> tuple[dict[str, Numbers], dict[str, Numbers]]:
        draw = {name: np.asarray(value) for name, value in self.kernel.record(key, inner).items()}
        if "probabilities" in draw:  # the features in use come first, and the rest are dropped
            width = max(int(draw["num_features"]), 1)
            draw |= {name: draw[name][:width] for name in ("left", "right", "probabilities") if name in draw}
        return {k: v for k, v in draw.items() if k not in KEPT}, {k: v for k, v in draw.items() if k in KEPT}


def stateless_draws(algorithm: str, draw: Callable[[Key], Record], shared: Record | None = None) -> MarkovKernel:
    """Return independent draws that are made only when recorded, since one may hold a number for every row."""
    return IndependentDraws(algorithm, lambda key: 0, lambda key, _: draw(key), shared or {})


def _stored(buffer: Numbers, place: int, values: Numbers) -> Numbers:
    """The buffer grows for more components, and for a run that is extended."""
    lacking = np.maximum(np.subtract((place + 1, *values.shape), buffer.shape), 0)
    if lacking.any():
        buffer = np.pad(buffer, [(0, more) for more in lacking])
    buffer[place, : len(values)] = values
    return buffer
