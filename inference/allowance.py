"""The cores and the memory that this process may use: the machine's, or less in a container or a batch job."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def num_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = *_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


def total_memory() -> int:
    """In bytes."""
    limits = *_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")
    return min([int(psutil.virtual_memory().total), *(limit for (limit,) in limits)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Yield the numbers in `files` for this process's cgroup and each above it. Version 2 names no `controller`."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = PurePosixPath(path).relative_to("/")
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):  # a container hides the groups above it, and "max" is no limit
                    texts = [(_CGROUPS / controller / group / file).read_text() for file in files]
                    if (numbers := [int(word) for text in texts for word in text.split()])[0] > 0:
                        yield numbers
