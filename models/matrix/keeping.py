"""A chain of a matrix model as the runner sees it. Every draw's numbers are recorded, and as many matrices as fit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from npbayes.arrays import Key
from npbayes.inference.old_nuts import NUTSKernel
from npbayes.inference.options import Schedule
from npbayes.inference.protocol import MarkovKernel

KEPT = {
    "left": ("component", "row"),
    "right": ("component", "column"),
    "offset": ("column",),
    "noise": ("column",),
    "probabilities": ("component",),
}
"""The arrays of a draw that are large, with their dimensions."""

SHARED = {"chances": ("component", "row"), "weights": ("component", "row"), "variances": ("component",)}
"""The law of the rows' coefficients, which a tall variational fit of features keeps in place of `left`."""


class Kernel(Protocol):
    def init(self, key: Key) -> Any: ...

    def step(self, key: Key, state: Any) -> Any: ...

    def record(self, key: Key, state: Any) -> dict[str, Any]: ...


class Kept(NamedTuple):
    inner: Any
    num_steps: int
    numbers: dict[str, Any]
    matrices: dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Keeping(MarkovKernel):
    """Keeps the matrices of every `stride`-th draw. A step writes only to its own place, so it is safe to repeat."""

    kernel: Kernel
    schedule: Schedule
    stride: int
    algorithm: str
    shared: dict[str, NDArray[Any]] = field(default_factory=dict)

    def init(self, key: Key) -> Kept:
        inner, length = self.kernel.init(key), -(-self.schedule.num_draws // self.stride)
        numbers, matrices = self._draw(key, inner)
        return Kept(inner, 0, numbers, {name: np.zeros((length, *v.shape), v.dtype) for name, v in matrices.items()})

    def step(self, key: Key, state: Kept) -> Kept:
        inner, num_steps = self.kernel.step(key, state.inner), int(state.num_steps) + 1
        if not self.schedule.keeps(num_steps):
            return state._replace(inner=inner, num_steps=num_steps)
        numbers, drawn = self._draw(key[::-1].copy(), inner)
        place, offset = divmod((num_steps - self.schedule.num_warmup) // self.schedule.thinning - 1, self.stride)
        kept = (
            state.matrices if offset else {name: _stored(v, place, drawn[name]) for name, v in state.matrices.items()}
        )
        return Kept(inner, num_steps, numbers, kept)

    def record(self, key: Key, state: Kept) -> dict[str, Any]:
        return state.numbers

    def conclude(self, state: Kept) -> dict[str, Any]:
        return state.matrices | self.shared | {"stride": self.stride}

    def _draw(self, key: Key, inner: Any) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        draw = {name: np.asarray(value) for name, value in self.kernel.record(key, inner).items()}
        if "probabilities" in draw:  # the features in use come first, and the rest are dropped
            width = max(int(draw["num_features"]), 1)
            draw |= {name: draw[name][:width] for name in ("left", "right", "probabilities") if name in draw}
        return {k: v for k, v in draw.items() if k not in KEPT}, {k: v for k, v in draw.items() if k in KEPT}


@dataclass(frozen=True)
class Steps:
    """A kernel made of three functions."""

    init: Callable[[Key], Any]
    step: Callable[[Key, Any], Any]
    record: Callable[[Key, Any], dict[str, Any]]


def nuts_steps(kernel: NUTSKernel, start: Callable[[Key], dict[str, Any]]) -> Steps:
    return Steps(lambda key: kernel.init(key, start(key)), kernel.step, kernel.record)


def independent_steps(draw: Callable[[Key], dict[str, Any]]) -> Steps:
    return Steps(lambda key: 0, lambda key, state: state, lambda key, state: draw(key))


def _stored(buffer: NDArray[Any], place: int, values: NDArray[Any]) -> NDArray[Any]:
    """The buffer grows for more components, and for a run that is extended."""
    lacking = np.maximum(np.subtract((place + 1, *values.shape), buffer.shape), 0)
    if lacking.any():
        buffer = np.pad(buffer, [(0, more) for more in lacking])
    buffer[place, : len(values)] = values
    return buffer
