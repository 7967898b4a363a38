"""A file from which a broken run goes on to the draws that an unbroken one would have made."""

import hashlib
import os
import time
import zipfile
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from npbayes.inference.files import replacing, writable_path
from npbayes.inference.progress import Progress, stack_padded

_VERSION = 1
_LEAST_SECONDS_APART = 10.0
_MOST_SHARE_OF_TIME = 0.05


class Checkpoint:
    """The chains of one run, as a NumPy archive. A run has more than one stage when it raises its truncation."""

    def __init__(self, path: str | os.PathLike[str], identity: Any) -> None:
        self._path = writable_path(path)
        self._fingerprint = _fingerprint((_VERSION, identity))
        self._arrays = self._read() if self._path.exists() else {}
        self._due = time.monotonic() + _LEAST_SECONDS_APART
        self.stage = 0

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def restore(self, make_state: Callable[[], Any]) -> list[Progress] | None:
        """Return this stage's chains, if it has begun. `make_state` shows how the arrays of a state nest."""
        steps = self._arrays.get(f"{self.stage}/steps")
        if steps is None:
            return None
        structure = jax.tree.structure(make_state())
        chains = []
        for chain, step in enumerate(steps):
            leaves = self._under(f"{self.stage}/{chain}/state/")
            state = jax.tree.unflatten(structure, [leaves[str(i)] for i in range(len(leaves))])
            draws = self._under(f"{self.stage}/{chain}/draws/")
            rows = (dict(zip(draws, row, strict=True)) for row in zip(*draws.values(), strict=True))
            chains.append(Progress(int(step), state, tuple(rows)))
        return chains

    def save(self, chains: list[Progress]) -> None:
        began = time.monotonic()
        self._arrays[f"{self.stage}/steps"] = np.array([chain.step for chain in chains])
        for number, chain in enumerate(chains):
            prefix = f"{self.stage}/{number}"
            self._arrays |= {f"{prefix}/state/{i}": leaf for i, leaf in enumerate(jax.tree.leaves(chain.state))}
            self._arrays |= {f"{prefix}/draws/{name}": values for name, values in stack_padded(chain.draws).items()}
        with replacing(self._path) as temporary, temporary.open("wb") as file:
            np.savez(file, fingerprint=self._fingerprint, **self._arrays)
        self._due = time.monotonic() + max(_LEAST_SECONDS_APART, (time.monotonic() - began) / _MOST_SHARE_OF_TIME)

    def _under(self, prefix: str) -> dict[str, Any]:
        return {name.removeprefix(prefix): value for name, value in self._arrays.items() if name.startswith(prefix)}

    def _read(self) -> dict[str, Any]:
        try:
            with self._path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                arrays = dict(archive)
            fingerprint = arrays.pop("fingerprint")
        except (zipfile.BadZipFile, KeyError, ValueError) as error:
            raise ValueError(f"checkpoint {str(self._path)!r} is damaged or is another kind of file") from error
        if fingerprint != self._fingerprint:
            raise ValueError(
                f"checkpoint {str(self._path)!r} is from another model, other data or other settings; "
                "delete it, or give another path"
            )
        return arrays


def _fingerprint(tree: Any) -> str:
    digest = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(tree):
        array = np.asarray(leaf)
        digest.update(f"{path}{array.shape}{array.dtype}".encode())
        digest.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
    return digest.hexdigest()
