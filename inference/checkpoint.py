"""A file from which a broken run goes on to the draws that an unbroken one would have made."""

import hashlib
import os
import time
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from npbayes.inference.files import replacing, writable_path
from npbayes.inference.kernels import Draws
from npbayes.inference.options import SVI, Engine, Schedule
from npbayes.inference.progress import Progress, stack_padded
from npbayes.inference.runtime import warn

_VERSION = 2
_MIN_SECONDS_APART = 10.0
_MAX_SHARE_OF_TIME = 0.05


class Checkpoint:
    """The chains of one run, as a NumPy archive. A run has more than one stage when it raises its truncation.

    `first_num_draws` is what the run was begun with, which decides how much of each draw is stored.
    """

    def __init__(
        self, path: str | os.PathLike[str], identity: object, engine: Engine, schedule: Schedule, seed: int
    ) -> None:
        self._path = writable_path(path)
        self._fingerprint = _fingerprint(_settings(identity, engine, schedule, seed))
        self._arrays = self._read() if self._path.exists() else {}
        self.first_num_draws = int(self._arrays.setdefault("first_num_draws", np.array(schedule.num_draws)))
        self._due = time.monotonic() + _MIN_SECONDS_APART
        self.stage = 0
        self.lengthened: Schedule | None = None

    def saved_schedule(self, first: Schedule) -> Schedule | None:
        """Return the schedule of this stage's latest longer run, if it has had one."""
        lengths = self._arrays.get(f"{self.stage}+/lengths")
        return None if lengths is None else replace(first, num_warmup=int(lengths[0]), thinning=int(lengths[1]))

    @property
    def _slot(self) -> str:
        return f"{self.stage}+" if self.lengthened else str(self.stage)

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def restore(self, make_state: Callable[[], object]) -> list[Progress] | None:
        """Return this stage's chains, if it has begun. `make_state` shows how the arrays of a state nest."""
        steps = self._arrays.get(f"{self._slot}/steps")
        if steps is None:
            return None
        structure = jax.tree.structure(make_state())
        chains = []
        for chain, step in enumerate(steps):
            leaves = self._under(f"{self._slot}/{chain}/state/")
            state = jax.tree.unflatten(structure, [leaves[str(i)] for i in range(len(leaves))])
            draws = self._under(f"{self._slot}/{chain}/draws/")
            rows = (dict(zip(draws, row, strict=True)) for row in zip(*draws.values(), strict=True))
            chains.append(Progress(int(step), state, tuple(rows)))
        return chains

    def save(self, chains: list[Progress]) -> None:
        began = time.monotonic()
        if self.lengthened:  # it replaces the longer run before it, and the first stays for calls that give a length
            self._arrays = {name: value for name, value in self._arrays.items() if not name.startswith(self._slot)}
            self._arrays[f"{self._slot}/lengths"] = np.array([self.lengthened.num_warmup, self.lengthened.thinning])
        self._arrays[f"{self._slot}/steps"] = np.array([chain.step for chain in chains])
        for number, chain in enumerate(chains):
            prefix = f"{self._slot}/{number}"
            self._arrays |= {f"{prefix}/state/{i}": leaf for i, leaf in enumerate(jax.tree.leaves(chain.state))}
            self._arrays |= {f"{prefix}/draws/{name}": values for name, values in stack_padded(chain.draws).items()}
        try:
            with replacing(self._path) as temporary, temporary.open("wb") as file:
                np.savez(file, version=_VERSION, fingerprint=self._fingerprint, **self._arrays)
        except OSError as error:  # a full disk should not cost the run that is in memory
            warn(f"checkpoint {str(self._path)!r} was not brought up to date: {error.strerror}")
        self._due = time.monotonic() + max(_MIN_SECONDS_APART, (time.monotonic() - began) / _MAX_SHARE_OF_TIME)

    def _under(self, prefix: str) -> Draws:
        return {name.removeprefix(prefix): value for name, value in self._arrays.items() if name.startswith(prefix)}

    def _read(self) -> dict[str, Any]:
        try:
            with self._path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                arrays = dict(archive)
            fingerprint, version = arrays.pop("fingerprint"), arrays.pop("version")
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise ValueError(f"checkpoint {str(self._path)!r} is damaged or is another kind of file") from error
        if version > _VERSION:
            raise ValueError(f"checkpoint {str(self._path)!r} is from a newer release of npbayes; upgrade it")
        if fingerprint != self._fingerprint and version < _VERSION:
            raise ValueError(
                f"checkpoint {str(self._path)!r} has version {version}, and is from another model, other data or other "
                "settings, or from a sampler that has since changed. numpy.load reads its draws; give another path"
            )
        if fingerprint != self._fingerprint:
            raise ValueError(
                f"checkpoint {str(self._path)!r} is from another model, other data or other settings; "
                "delete it, or give another path"
            )
        return arrays


def _settings(identity: object, engine: Engine, schedule: Schedule, seed: int) -> object:
    """The number of draws is no part of a run's identity, since a call may ask for more."""
    options = {name: value for name, value in vars(engine).items() if name != "target_accept_prob" or value}
    init = options.pop("init")
    settings: list[object] = [repr(value) for value in options.values() if not callable(value)]
    settings += [] if init is None else [dict(init) if isinstance(init, Mapping) else np.asarray(init)]
    if isinstance(engine, SVI):  # it optimises again on resuming, and version 1 reached other optima
        settings.append("version 2")
    lengths = schedule.num_chains, schedule.num_warmup, schedule.thinning
    return identity, engine.name, settings, lengths, seed, jax.enable_x64.value


def _fingerprint(tree: object) -> str:
    digest = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(tree):
        array = np.asarray(leaf)
        digest.update(f"{path}{array.shape}{array.dtype}".encode())
        for part in np.array_split(array, 1 + array.nbytes // 2**26) if array.ndim else [array]:  # no whole copy
            digest.update(repr(part.tolist()).encode() if part.dtype.hasobject else part.tobytes())
    return digest.hexdigest()
