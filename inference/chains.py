"""The one runner: chains side by side, warm-up, thinning, progress, interruption and checkpoints."""

import os
import threading
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from npbayes.inference.checkpoint import Checkpoint
from npbayes.inference.options import Schedule
from npbayes.inference.progress import Progress, stack_padded
from npbayes.inference.protocol import Draws, Sampler

# Chains take turns this long, so that all have draws when the user interrupts.
_TURN_SECONDS = 0.2


def run_chains(
    sampler: Sampler,
    schedule: Schedule,
    seed: np.random.SeedSequence,
    bar: tqdm,
    checkpoint: Checkpoint | None = None,
    *,
    in_order: bool = False,
) -> Draws:
    """Run the chains on every core. After Ctrl-C, return the draws that all of them have made.

    Each step has its own key, so the draws do not depend on when a chain pauses. With `in_order`, the chains take
    one step each in turn, so that processes which exchange statistics within a step are always at the same one.
    """
    stop = threading.Event()
    chains = [
        _Chain(sampler, schedule, child.generate_state(4 * schedule.num_steps + 4).reshape(-1, 2, 2), stop, in_order)
        for child in seed.spawn(schedule.num_chains)
    ]
    progress = checkpoint.restore(lambda: sampler.init(chains[0].keys[0, 0])) if checkpoint else None
    progress = progress or [Progress() for _ in chains]
    bar.reset(schedule.num_chains * schedule.num_steps)
    try:
        _take_turns(chains, progress, bar, checkpoint)
    except KeyboardInterrupt:
        if not all(chain.draws for chain in progress):
            raise
    finally:
        if checkpoint and all(chain.state is not None for chain in progress):
            checkpoint.save(progress)
    num_draws = min(len(chain.draws) for chain in progress)
    stacked = stack_padded([draw for chain in progress for draw in chain.draws[:num_draws]])
    draws = sampler.complete({name: v.reshape(len(chains), num_draws, *v.shape[1:]) for name, v in stacked.items()})
    return draws | stack_padded([{k: np.array(v) for k, v in sampler.conclude(c.state).items()} for c in progress])


@dataclass(frozen=True)
class _Chain:
    sampler: Sampler
    schedule: Schedule
    keys: NDArray[Any]
    stop: threading.Event
    in_order: bool

    def advance(self, progress: Progress, x64: bool) -> Progress:
        deadline = time.perf_counter() + _TURN_SECONDS
        step, draws = progress.step, []
        with jax.enable_x64(x64):  # the caller's setting holds only in the caller's thread
            state = self.sampler.init(self.keys[0, 0]) if progress.state is None else progress.state
            while step < self.schedule.num_steps and not self.stop.is_set():
                step += 1
                state = jax.block_until_ready(self.sampler.step(self.keys[step, 0], state))
                if self.schedule.keeps(step):
                    draws.append({k: np.array(v) for k, v in self.sampler.record(self.keys[step, 1], state).items()})
                if self.in_order or time.perf_counter() > deadline:
                    break
        return Progress(step, state, progress.draws + tuple(draws))


def _take_turns(chains: list[_Chain], progress: list[Progress], bar: tqdm, checkpoint: Checkpoint | None) -> None:
    """Give each free core to the chain that is furthest behind, and keep `progress` current."""
    num_workers, schedule = 1 if chains[0].in_order else min(len(chains), num_cores()), chains[0].schedule
    running: dict[Future[Progress], int] = {}
    with ThreadPoolExecutor(num_workers, thread_name_prefix="npbayes") as pool:
        try:
            while unfinished := [i for i, chain in enumerate(progress) if chain.step < schedule.num_steps]:
                waiting = sorted(set(unfinished) - set(running.values()), key=lambda i: progress[i].step)
                for i in waiting[: num_workers - len(running)]:
                    running[pool.submit(chains[i].advance, progress[i], bool(jax.enable_x64.value))] = i
                for future in wait(running, _TURN_SECONDS, FIRST_COMPLETED).done:
                    progress[running[future]] = future.result()
                    del running[future]
                _show(bar, progress, schedule)
                if checkpoint and checkpoint.is_due() and all(chain.state is not None for chain in progress):
                    checkpoint.save(progress)
        finally:
            chains[0].stop.set()


def _show(bar: tqdm, progress: list[Progress], schedule: Schedule) -> None:
    steps = [chain.step for chain in progress]
    if sum(steps) > bar.n:
        bar.set_description("warming up" if min(steps) < schedule.num_warmup else "drawing", refresh=False)
        bar.update(sum(steps) - bar.n)


def num_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
