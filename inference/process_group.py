"""The devices and processes that share a fit's rows, and what passes between them. JAX does all the transport."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar, cast

import jax
import numpy as np
from jax import Array
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

T = TypeVar("T")

ROWS = "rows"
"""The name of the mesh's one axis."""


@dataclass(frozen=True)
class ProcessGroup:
    """Unless `sharded`, it is one device of this process, and exchanges nothing.

    Every process must make the same exchanges in the same order, and from one thread at a time.
    """

    sharded: bool = False

    @property
    def size(self) -> int:
        return jax.process_count() if self.sharded else 1

    @property
    def rank(self) -> int:
        return jax.process_index() if self.sharded else 0

    @cached_property
    def mesh(self) -> Mesh:
        """This process's devices."""
        return Mesh(jax.local_devices()[: None if self.sharded else 1], (ROWS,))

    @property
    def is_one_processor(self) -> bool:
        return [device.platform for device in self.mesh.devices] == ["cpu"]

    def spread(self, tree: T) -> T:
        """Divide arrays among this process's devices, along their first axis."""
        return cast(T, jax.device_put(tree, NamedSharding(self.mesh, PartitionSpec(ROWS))))

    def copied(self, tree: T) -> T:
        """Put the whole of some arrays on each of this process's devices."""
        return cast(T, jax.device_put(tree, NamedSharding(self.mesh, PartitionSpec())))

    def gather(self, tree: T) -> list[T]:
        """Return every process's arrays, which must be alike in shape and type, after a single exchange."""
        if self.size == 1:
            return [tree]
        leaves, structure = jax.tree.flatten(jax.tree.map(np.asarray, tree))
        ends = np.cumsum([leaf.nbytes for leaf in leaves])[:-1]

        def unpacked(data: NDArray[np.uint8]) -> T:
            pairs = zip(np.split(data, ends), leaves, strict=True)
            return cast(
                T,
                jax.tree.unflatten(
                    structure, [part.copy().view(leaf.dtype).reshape(leaf.shape) for part, leaf in pairs]
                ),
            )

        packed = np.frombuffer(b"".join(leaf.tobytes() for leaf in leaves), np.uint8)
        return [unpacked(data) for data in np.asarray(process_allgather(packed))]

    def total(self, tree: T) -> T:
        return cast(T, jax.tree.map(lambda *parts: sum(parts), *self.gather(tree)))

    def add_up(self, parts: list[Array]) -> Array:
        """Sum large arrays, one on each of this process's devices, with those of all others, onto its first device."""
        if self.size * len(parts) == 1:
            return parts[0]
        mesh = Mesh(jax.devices(), (ROWS,))
        stacked = jax.make_array_from_single_device_arrays(
            (mesh.size, *parts[0].shape), NamedSharding(mesh, PartitionSpec(ROWS)), [part[None] for part in parts]
        )
        total = jax.jit(_sum, out_shardings=NamedSharding(mesh, PartitionSpec()))(stacked)
        return jax.block_until_ready(total.addressable_data(0))  # type: ignore[no-any-return]

    def joined(self, tree: T) -> T:
        """Join every process's arrays along their first axis, whose length may differ between processes."""
        if self.size == 1:
            return tree
        lengths = self.gather(len(jax.tree.leaves(tree)[0]))
        padded = jax.tree.map(lambda a: np.pad(a, [(0, max(lengths) - len(a))] + [(0, 0)] * (a.ndim - 1)), tree)
        return cast(
            T,
            jax.tree.map(
                lambda *parts: np.concatenate([part[:n] for part, n in zip(parts, lengths, strict=True)]),
                *self.gather(padded),
            ),
        )

    def first_text(self, text: str) -> str:
        """Return the text that the first process gives."""
        return bytes(self.joined(np.frombuffer(text.encode() if self.rank == 0 else b"", np.uint8))).decode()


def _sum(stacked: Array) -> Array:
    return stacked.sum(0)
