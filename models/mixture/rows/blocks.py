"""A process's rows as blocks on its devices, and a pass through them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import NamedTuple, TypeVar, cast

import jax
import numpy as np

from npbayes.arrays import Floats, Tensor
from npbayes.inference.allowance import num_cores
from npbayes.inference.process_group import ProcessGroup
from npbayes.inference.runtime import Pool
from npbayes.models.mixture.rows.scorers import cost_of_a_row
from npbayes.priors.components.family import Family
from npbayes.priors.components.units import Units

T = TypeVar("T")

_NUMBERS_IN_A_CHUNK = 2**18  # so that a chunk's monomials stay in the processor's cache
_ROWS_ON_A_DEVICE = 2**15


class Block(NamedTuple):
    """`x` has the encoded `values` as (chunk, row, column), and `real` is 0 in the padding after them."""

    start: int
    values: Floats
    family: Family
    x: Tensor
    real: Tensor
    log_jacobian: float

    def on_host(self) -> Floats:
        """Return the encoded rows. On one processor that copies nothing."""
        return cast(Floats, np.asarray(self.x).reshape(self.real.size, -1)[: len(self.values)])


@dataclass(frozen=True)
class Layout:
    """How values become blocks. The rows are kept as `dtype`, and everything else in 64 bits."""

    units: Units
    process_group: ProcessGroup
    dtype: type[np.floating]
    shape: tuple[int, int]

    @classmethod
    def of(cls, units: Units, process_group: ProcessGroup, dtype: type[np.floating], num_rows: int) -> "Layout":
        longest = _NUMBERS_IN_A_CHUNK // cost_of_a_row(units.family, units.dimension)
        on_device, longest = ceil(num_rows / process_group.mesh.size), int(np.clip(longest, 256, 2048))
        # Blocks are equal, so that the last has little padding, and come in pairs for two cores.
        in_block = ceil(on_device / (1 if on_device <= longest else 2 * ceil(on_device / (2 * _ROWS_ON_A_DEVICE))))
        length = min(1 << longest.bit_length() - 1, in_block)
        return cls(units, process_group, dtype, (process_group.mesh.size * ceil(in_block / length), length))

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def block(self, start: int, values: Floats) -> Block:
        family, x, log_jacobian = self.units.encode(values)
        x = np.resize(x.astype(np.float64 if family.needs_64_bits else self.dtype), (*self.shape, x.shape[1]))
        real = (np.arange(self.size) < len(values)).reshape(self.shape)
        family = self.process_group.copied(jax.tree.map(lambda leaf: np.asarray(leaf, float), family))
        x, real = self.process_group.spread((x, real))
        return Block(start, values, family, x, real, float(log_jacobian.sum()))

    def blocks(self, batches: Iterable[Floats]) -> Iterator[Block]:
        """Cut batches of any lengths into full blocks and a last one."""
        waiting: Floats = np.empty((0, self.units.dimension))
        start = 0
        for values in batches:
            waiting = np.concatenate([waiting, values]) if len(waiting) else values
            while len(waiting) >= self.size:
                yield self.block(start, waiting[: self.size])
                start, waiting = start + self.size, waiting[self.size :]
        if len(waiting):
            yield self.block(start, waiting)


@dataclass(frozen=True)
class Rows:
    """`read` starts a pass over this process's blocks. All processes together have `total` rows."""

    layout: Layout
    read: Callable[[], Iterable[Block]]
    total: int

    @classmethod
    def streamed(cls, layout: Layout, batches: Callable[[], Iterable[Floats]], num_rows: int) -> "Rows":
        return cls(layout, lambda: layout.blocks(batches()), int(layout.process_group.total(num_rows)))

    @classmethod
    def held(cls, layout: Layout, values: Floats) -> "Rows":
        rows = cls.streamed(layout, lambda: [values], len(values))
        return replace(rows, read=list(rows.read()).__iter__)

    @cached_property
    def on_host(self) -> Floats:
        """The encoded rows, for moves that pick a few."""
        return np.concatenate([block.on_host() for block in self.read()])

    def map(self, function: Callable[[Block], T]) -> Iterator[T]:
        """Work on a block on each core, read no further ahead than that, and yield the results in order."""

        def work(block: Block) -> T:
            with jax.enable_x64(True):
                return function(block)

        pending: deque[Future[T]] = deque()
        with Pool(cores := num_cores()) as pool:
            for block in self.read():
                pending.append(pool.submit(work, block))
                if len(pending) > cores:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
