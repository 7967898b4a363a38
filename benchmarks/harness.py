"""What the benchmarks share: a clock, the machine's description, and a way to run R."""

import os
import platform
import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import npbayes as npb


class Timed(NamedTuple):
    value: Any
    seconds: float
    cpu_seconds: float


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Timed:
    wall, cpu = time.perf_counter(), time.process_time()
    value = function(*args, **kwargs)
    return Timed(value, time.perf_counter() - wall, time.process_time() - cpu)


def timed_fit(model: Any, *data: Any, **options: Any) -> Timed:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", npb.DiagnosticWarning)
        return timed(npb.fit, model, *data, progress_bar=False, **options)


def describe_machine() -> None:
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpyro", "numba"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {versions}")


@cache
def has_r_package(name: str) -> bool:
    command = ["Rscript", "-e", f"library({name})"]
    found = bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True).returncode == 0
    if not found:
        print(f"{name} is not installed in R, so it is skipped.")
    return found


def run_r(script: str, arguments: list[Any], *tables: Any) -> tuple[float, np.ndarray]:
    """Run one of the R scripts here on some tables, and return its seconds and its numbers."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.txt") for number in range(len(tables))]
        for path, table in zip(paths, tables, strict=True):
            np.savetxt(path, table)
        command = ["Rscript", Path(__file__).with_name(script), *map(str, arguments), *paths]
        numbers = np.array(subprocess.run(command, capture_output=True, check=True).stdout.split(), float)
    return numbers[0], numbers[1:]
