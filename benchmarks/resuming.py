"""Resuming after a kill."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

import npbayes as npb
from benchmarks.figures import Figure, at_least
from benchmarks.harness import Inputs, timed_fit
from npbayes.inference import checkpoint

NUM_KILLS = 20


def run(path: Path | None, num_samples: int = 400) -> tuple:
    return timed_fit(npb.DPMixture(), npb.datasets.galaxies(), num_samples=num_samples, checkpoint=path)


def be_killed(folder: str) -> None:
    jax.config.update("jax_compilation_cache_dir", str(Path(folder, "compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    checkpoint._MIN_SECONDS_APART, checkpoint._MAX_SHARE_OF_TIME = 0.0, 1.0
    run(None, 10)
    print("starting", flush=True)
    run(Path(folder, "chains"))


def kills(_: Inputs) -> Iterator[Figure]:
    """A fit is killed at 20 random moments, and resumed from its checkpoint. It saves as often as it can, so that some
    kills fall in the middle of a write."""
    command = [sys.executable, "-c", f"import sys, {__name__} as victim; victim.be_killed(sys.argv[1])"]
    rng, unbroken = np.random.default_rng(0), [run(None) for _ in range(2)][1]
    same = saved = writing = 0
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(NUM_KILLS):
            (path := Path(folder, "chains")).unlink(missing_ok=True)
            with subprocess.Popen([*command, folder], stdout=subprocess.PIPE) as victim:
                victim.stdout.readline()
                time.sleep(rng.uniform(0, unbroken.seconds))
                victim.kill()
            saved, writing = saved + path.exists(), writing + any(Path(folder).glob(".*.tmp"))
            same += run(path).value.raw.identical(unbroken.value.raw)
    found = f"{saved} had a checkpoint, and {writing} were writing one"
    yield Figure("Resumed to the draws of the unbroken run", found, "", at_least(same, NUM_KILLS, "{}"))


PARTS = [kills]
