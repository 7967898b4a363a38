"""Fit one mixture with several processes, each of which holds only its own rows.

python examples/distributed.py          # starts two processes on 127.0.0.1
srun python examples/distributed.py     # under Slurm, one process for each task
"""

import os
import socket
import subprocess
import sys

import jax
import numpy as np

import npbayes as npb

CENTRES = np.array([[0, 0], [8, 0], [0, 8], [8, 8]])


def fit_own_rows() -> None:
    rng = np.random.default_rng(jax.process_index())
    rows = rng.normal(CENTRES[rng.integers(4, size=100_000)])  # in real use, read this process's file
    fit = npb.fit(npb.DPMixture(), rows, method=npb.SVI(sharded=True), progress_bar=False)
    sizes = np.bincount(fit.labels()).tolist()
    if jax.process_index() == 0:
        print(fit)
    print(f"Process {jax.process_index()} has {len(rows):,} rows, in clusters of {sizes}.")


def start_two_processes() -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    workers = [subprocess.Popen([sys.executable, __file__, address, str(rank)]) for rank in range(2)]
    sys.exit(max(abs(worker.wait()) for worker in workers))


if __name__ == "__main__":
    if len(sys.argv) == 3:
        jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
    elif "SLURM_STEP_ID" in os.environ:
        jax.distributed.initialize()  # Slurm says who the others are
    else:
        start_two_processes()
    fit_own_rows()
