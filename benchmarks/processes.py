"""One process against two on 127.0.0.1: the memory that each holds, and the bytes exchanged in a sweep.

Usage: python benchmarks/processes.py
"""

import resource
import socket
import subprocess
import sys

import jax
import numpy as np
from harness import describe_machine, timed, timed_fit

import npbayes as npb
from npbayes.inference import team
from npbayes.inference.options import Schedule

NUM_ROWS, NUM_SWEEPS = 4_000_000, 20


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def own_rows(size: int, rank: int) -> np.ndarray:
    """The same rows in all, however many processes share them."""
    centres, x = np.random.default_rng(0).normal(0, 3, (20, 10)), np.empty((NUM_ROWS // size, 10))
    for number, part in enumerate(np.split(x, 40 // size), 1 + rank * 40 // size):
        rng = np.random.default_rng(number)
        part[:] = rng.normal(centres[rng.integers(20, size=len(part))])
    return x


def work(address: str, size: int, rank: int) -> None:
    if size > 1:
        jax.distributed.initialize(address, size, rank, coordinator_bind_address=address)
    x, sent, gather = own_rows(size, rank), [], team.process_allgather
    team.process_allgather = lambda packed: sent.append(packed.nbytes) or gather(packed)
    run = timed_fit(npb.DPMixture(), x, method=npb.SVI(sharded=True))
    line = (
        f"{rank + 1} of {size}: {x.nbytes / 1e9:.2f} GB of rows, peak {peak_gigabytes():.2f} GB, {run.seconds:.0f} s, "
    )
    print(
        line + f"{len(run.value.clusters())} clusters, bound a row {run.value._run.bounds[-1] / NUM_ROWS:.5f}",
        flush=True,
    )
    if size == 1:
        return
    problem = npb.DPMixture()._bind(x[:200_000]).prepare(engine := npb.Gibbs(sharded=True))
    with jax.enable_x64(True):
        sampler, keys = problem.gibbs(engine, Schedule(1, 0, 1, 1)), np.arange(2 * NUM_SWEEPS, dtype=np.uint32)
        state, point = sampler.init(keys[:2]), sampler.ascent.summit(keys[:2])
        sent.clear()
        sampler.ascent.step(sampler.ascent.rows, point)
        in_pass = sum(sent)
        sent.clear()
        for key in keys.reshape(-1, 2):
            state = sampler.step(key, state)
        in_sweep, exchanges = sum(sent) / NUM_SWEEPS, len(sent) / NUM_SWEEPS
        wait = np.median([timed(problem.team.gather, np.zeros(in_pass, np.uint8)).seconds for _ in range(30)])
    if rank == 0:
        print(f"A process sends {in_pass:,} bytes in a variational pass, in one exchange of {1e3 * wait:.1f} ms,")
        print(f"and {in_sweep:,.0f} in a Gibbs sweep, in {exchanges:.1f} exchanges on average.")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        sys.exit(work(sys.argv[1], *map(int, sys.argv[2:])))
    describe_machine()
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    for size in (1, 2):
        workers = [subprocess.Popen([sys.executable, __file__, address, str(size), str(rank)]) for rank in range(size)]
        assert [worker.wait() for worker in workers] == [0] * size
