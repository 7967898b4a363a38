"""What each model costs before its first draw: importing, and compiling with and without JAX's cache on disk.

Usage: python benchmarks/startup.py [MODEL ...]

A cost is the CPU time of a first very short fit in a fresh process, less that of a second.
Numba's own cache is in place.
"""

import os
import subprocess
import sys
import tempfile
import time

MODELS = [
    *("DPMixture", "PitmanYorMixture", "FiniteMixture", "MixtureOfFiniteMixtures", "HDPMixture", "DPRegression"),
    *("HDPLDA", "LDA", "IBPFeatures", "IBPFactorAnalysis", "ShrinkageSVD", "InfiniteFactorAnalysis"),
    *("HDPHMM", "PolyaTree", "GPRegression", "GPClassification", "PitmanYorSpecies"),
]


def measure(name: str) -> None:
    began = time.process_time()
    import npbayes as npb

    importing = time.process_time() - began
    import numpy as np
    from harness import timed_fit

    table, counts = npb.datasets.faithful()[:100], np.random.default_rng(0).poisson(2.0, (50, 30))
    x, y = table["eruptions"], table["waiting"]
    data = {"HDPMixture": (table, np.arange(100) % 3), "HDPLDA": (counts,), "LDA": (counts,), "HDPHMM": (y,)}
    data |= {"PolyaTree": (y,), "PitmanYorSpecies": (1 + counts[0],), "GPClassification": (x, y > 70)}
    data |= {"DPRegression": (x, y), "GPRegression": (x, y)}
    sizes = {"FiniteMixture": {"num_components": 3}, "LDA": {"num_topics": 3}}.get(name, {})
    given = getattr(npb, name)(**sizes), *data.get(name, (table if "Mixture" in name else counts * 1.0,))
    first, second = (timed_fit(*given, num_chains=2, num_warmup=10, num_samples=10).cpu_seconds for _ in range(2))
    print(importing, first - second)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        sys.exit(measure(sys.argv[2]))
    print(f"{'CPU seconds':<25} import  compile  cached")
    for name in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            cache = {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
            command = [sys.executable, __file__, "--measure", name]
            runs = [subprocess.check_output(command, env=os.environ | cache).split() for _ in range(2)]
        print(f"{name:<25} {float(runs[1][0]):6.1f} {float(runs[0][1]):8.1f} {float(runs[1][1]):7.1f}", flush=True)
