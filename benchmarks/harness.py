"""What the benchmarks share: a clock, fresh processes, the data's folder, and the peers."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import npbayes as npb


class NotAvailable(Exception):
    """A peer or a file is absent, so a part is skipped."""


class Inputs(NamedTuple):
    folder: Path
    referee: Path | None
    release: Path | None

    def path(self, name: str) -> Path:
        if not (self.folder / name).exists():
            raise NotAvailable(f"{name} is not in {self.folder}")
        return self.folder / name

    def released(self) -> Path:
        if not self.release:
            raise NotAvailable("no --release was given")
        return self.release

    def table(self, name: str) -> pd.DataFrame:
        return pd.read_csv(self.path(name))


class Timed(NamedTuple):
    value: Any
    seconds: float
    cpu_seconds: float


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Timed:
    wall, cpu = time.perf_counter(), time.process_time()
    value = function(*args, **kwargs)
    return Timed(value, time.perf_counter() - wall, time.process_time() - cpu)


def timed_fit(model: Any, *data: Any, **options: Any) -> Timed:
    with warnings.catch_warnings(action="ignore", category=npb.DiagnosticWarning):
        return timed(npb.fit, model, *data, progress_bar=False, **options)


def gigabytes(field: str = "VmHWM") -> float:
    """Return this process's peak memory. `getrusage` would start from the parent's peak."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def apart(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def in_a_fresh_process(script: str) -> list[Any]:
    """Return the seconds from the start of the process to its first result, then whatever else it prints."""
    began = time.time()
    first, *rest = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[1]))
    return [first - began, *rest]


def figures_of(part: Callable[[Inputs], Any], inputs: Inputs) -> list[Any]:
    warnings.filterwarnings("ignore", module="sklearn")  # peers that are stopped early say so
    figures = []
    for figure in part(inputs):
        print(" ", " | ".join(filter(None, figure)), flush=True)
        figures.append(figure)
    return figures


def describe_machine() -> str:
    details = Path("/proc/cpuinfo").read_text()
    processor = re.search(r"model name\s*: (.*)|$", details)[1] or platform.machine()
    processor += " with AVX-512" * ("avx512f" in details)
    versions = ", ".join(f"{name} {version(name)}" for name in ("JAX", "NumPyro", "Numba"))
    return f"{os.cpu_count()} cores of an {processor}, Python {platform.python_version()}, {versions}"


def peer(module: str) -> Any:
    if not find_spec(package := module.partition(".")[0]):
        raise NotAvailable(f"{package} is not installed")
    return import_module(module)


def r_peer(package: str) -> Callable[..., tuple[float, np.ndarray]]:
    """Return a function that runs the package's script here on some tables, and gives its seconds and its numbers."""
    check = ["Rscript", "-e", f"library({package})"]
    if not shutil.which("Rscript") or subprocess.run(check, capture_output=True).returncode:
        raise NotAvailable(f"{package} is not installed in R")

    def run(arguments: list[Any], *tables: Any) -> tuple[float, np.ndarray]:
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{number}.txt") for number in range(len(tables))]
            for path, table in zip(paths, tables, strict=True):
                np.savetxt(path, table)
            command = ["Rscript", Path(__file__).with_name(f"{package.lower()}.R"), *map(str, arguments), *paths]
            numbers = np.array(subprocess.run(command, capture_output=True, check=True).stdout.split(), float)
        return numbers[0], numbers[1:]

    return run
