"""Kill a fit at 20 random moments, resume each from its checkpoint, and compare with the unbroken run.

Usage: python benchmarks/kills.py

The killed run saves as often as it can, so that many kills fall in the middle of a write.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from harness import describe_machine, timed_fit

import npbayes as npb
from npbayes.inference import checkpoint

NUM_KILLS = 20


def run(path: Path | None, num_samples: int = 400) -> tuple:
    return timed_fit(npb.DPMixture(), npb.datasets.galaxies(), num_samples=num_samples, checkpoint=path)


def be_killed(folder: str) -> None:
    jax.config.update("jax_compilation_cache_dir", str(Path(folder, "compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    checkpoint._LEAST_SECONDS_APART, checkpoint._MOST_SHARE_OF_TIME = 0.0, 1.0
    run(None, 10)
    print("starting", flush=True)
    run(Path(folder, "chains"))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        sys.exit(be_killed(sys.argv[1]))
    describe_machine()
    rng, unbroken = np.random.default_rng(0), [run(None) for _ in range(2)][1]
    same = saved = writing = 0
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(NUM_KILLS):
            (path := Path(folder, "chains")).unlink(missing_ok=True)
            with subprocess.Popen([sys.executable, __file__, folder], stdout=subprocess.PIPE) as victim:
                victim.stdout.readline()
                time.sleep(rng.uniform(0, unbroken.seconds))
                victim.kill()
            saved, writing = saved + path.exists(), writing + any(Path(folder).glob(".*.tmp"))
            same += run(path).value._raw.identical(unbroken.value._raw)
    print(
        f"{same} of {NUM_KILLS} resumed to identical draws. {saved} had a checkpoint, and {writing} were writing one."
    )
