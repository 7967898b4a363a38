"""Several processes."""

import socket
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import jax
import numpy as np

import npbayes as npb
from benchmarks.figures import Figure
from benchmarks.harness import Inputs, gigabytes, timed, timed_fit
from npbayes.inference import process_group
from npbayes.inference.options import Schedule
from npbayes.inference.variational import optimize

NUM_ROWS, NUM_SWEEPS = 4_000_000, 20


def own_rows(size: int, rank: int) -> np.ndarray:
    """The same rows in all, however many processes share them."""
    centres, x = np.random.default_rng(0).normal(0, 3, (20, 10)), np.empty((NUM_ROWS // size, 10))
    for number, part in enumerate(np.split(x, 40 // size), 1 + rank * 40 // size):
        rng = np.random.default_rng(number)
        part[:] = rng.normal(centres[rng.integers(20, size=len(part))])
    return x


def work(address: str, size: int, rank: int) -> list[Figure]:
    if size > 1:
        jax.distributed.initialize(address, size, rank, coordinator_bind_address=address)
    x, sent, gather = own_rows(size, rank), [], process_group.process_allgather
    process_group.process_allgather = lambda packed: sent.append(packed.nbytes) or gather(packed)
    run = timed_fit(npb.DPMixture(), x, method=npb.SVI(sharded=True))
    found = f"{len(run.value.clusters())} clusters, ELBO a row {run.value.run.elbos[-1] / NUM_ROWS:.5f}"
    held = f"{x.nbytes / 1e9:.2f} GB of rows, peak {gigabytes():.2f} GB"
    share = Figure(f"Process {rank + 1} of {size}", f"{held}; {found}")
    if size == 1:
        return [share]
    problem = npb.DPMixture().declare(x[:200_000]).under(npb.Gibbs(sharded=True))
    with jax.enable_x64(True):
        sampler, keys = problem.markov_kernel(Schedule(1, 0, 1, 1)), np.arange(2 * NUM_SWEEPS, dtype=np.uint32)
        search = problem.declaration.svi(problem, npb.SVI())
        state, point = sampler.init(keys[:2]), optimize(search, keys[:2]).state
        sent.clear()
        search.one_pass(point)
        in_pass = sum(sent)
        sent.clear()
        for key in keys.reshape(-1, 2):
            state = sampler.step(key, state)
        in_sweep, exchanges = sum(sent) / NUM_SWEEPS, len(sent) / NUM_SWEEPS
        wait = np.median(
            [timed(problem.data.process_group.gather, np.zeros(in_pass, np.uint8)).seconds for _ in range(30)]
        )
    traffic = [
        Figure("Sent by each in an SVI pass", f"{in_pass:,} bytes, in one exchange of {1e3 * wait:.1f} ms"),
        Figure("Sent in a Gibbs sweep", f"{in_sweep:,.0f} bytes, in {exchanges:.1f} exchanges on average"),
    ]
    return [share, *traffic] if rank == size - 1 else [share]


def shares(_: Inputs) -> Iterator[Figure]:
    """One process and then two on this machine fit 4,000,000 × 10 with 20 clusters. What an SVI pass sends does not
    grow with the rows, and what a Gibbs sweep sends grows as their logarithm."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    for size in (1, 2):
        with ProcessPoolExecutor(size, get_context("spawn")) as pool:
            for figures in pool.map(partial(work, address, size), range(size)):
                yield from figures


PARTS = [shares]
