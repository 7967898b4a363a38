"""The one runner: chains side by side, warm-up, thinning, progress, interruption and checkpoints."""

import threading
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

import jax
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from npbayes.inference import interrupts
from npbayes.inference.allowance import num_cores
from npbayes.inference.checkpoint import Checkpoint
from npbayes.inference.kernels import Draws, MarkovKernel, Record
from npbayes.inference.memory import check_draws
from npbayes.inference.options import Schedule
from npbayes.inference.progress import Progress, stack_padded
from npbayes.inference.runtime import Pool

# Chains take turns this long, so that all have draws when the user interrupts.
_TURN_SECONDS = 0.2


@dataclass(frozen=True)
class Runner:
    """With `in_order`, chains take one step each in turn, so that processes which exchange statistics stay together.

    Each step has its own key, so the draws do not depend on when a chain pauses, or on how long the run is to be.
    """

    sampler: MarkovKernel
    seeds: list[np.random.SeedSequence]
    in_order: bool = False

    def restore(self, checkpoint: Checkpoint | None) -> list[Progress]:
        saved = checkpoint and checkpoint.restore(lambda: self.sampler.init(self.seeds[0].generate_state(2)))
        return saved or [Progress() for _ in self.seeds]

    def run(self, schedule: Schedule, progress: list[Progress], bar: tqdm, checkpoint: Checkpoint | None) -> Draws:
        """Advance `progress` on every core. After Ctrl-C, return the draws that all chains have made."""
        stop = threading.Event()
        keys = (seed.generate_state(4 * schedule.num_steps + 4).reshape(-1, 2, 2) for seed in self.seeds)
        chains = [_Chain(self.sampler, schedule, own, stop, self.in_order) for own in keys]
        bar.reset(schedule.num_chains * schedule.num_steps)
        try:
            interrupts.release()
            with self.sampler.running():
                _take_turns(chains, progress, bar, checkpoint)
        except KeyboardInterrupt:
            if not all(chain.draws for chain in progress):
                raise
        finally:
            interrupts.hold()
            if checkpoint and all(chain.state is not None for chain in progress):
                checkpoint.save(progress)
        draws = self.sampler.complete(_stacked(progress, schedule.num_draws))
        return draws | stack_padded([_on_host(self.sampler.conclude(chain.state)) for chain in progress])


def _stacked(progress: list[Progress], limit: int) -> Draws:
    """Return arrays of shape (chain, draw, ...). The chains' own draws become views of them, and so cost no memory."""
    length = min(limit, *(len(chain.draws) for chain in progress))
    stacked = stack_padded([draw for chain in progress for draw in chain.draws[:length]])
    draws = {name: values.reshape(len(progress), length, *values.shape[1:]) for name, values in stacked.items()}
    for i, chain in enumerate(progress):
        views = ({name: values[i, j] for name, values in draws.items()} for j in range(length))
        progress[i] = chain._replace(draws=(*views, *chain.draws[length:]))
    return draws


def _on_host(arrays: Record) -> Draws:
    return {name: np.array(values) for name, values in arrays.items()}


@dataclass(frozen=True)
class _Chain:
    sampler: MarkovKernel
    schedule: Schedule
    keys: NDArray[np.uint32 | np.uint64]
    stop: threading.Event
    in_order: bool

    def advance(self, progress: Progress) -> Progress:
        deadline = time.perf_counter() + _TURN_SECONDS
        step, draws = progress.step, []
        state = self._start() if progress.state is None else progress.state
        while step < self.schedule.num_steps and not self.stop.is_set():
            step += 1
            state = jax.block_until_ready(self.sampler.step(self.keys[step, 0], state))
            if self.schedule.keeps(step):
                draws.append(_on_host(self.sampler.record(self.keys[step, 1], state)))
            if self.in_order or time.perf_counter() > deadline:
                break
        return Progress(step, state, progress.draws + tuple(draws))

    def _start(self) -> object:
        state = self.sampler.init(self.keys[0, 0])
        check_draws(self.schedule, self.sampler.record(self.keys[0, 1], state))
        return state


def _take_turns(chains: list[_Chain], progress: list[Progress], bar: tqdm, checkpoint: Checkpoint | None) -> None:
    """Give each free core to the chain that is furthest behind, and keep `progress` current."""
    num_workers, schedule = 1 if chains[0].in_order else min(len(chains), num_cores()), chains[0].schedule
    running: dict[Future[Progress], int] = {}
    with Pool(num_workers) as pool:
        try:
            while unfinished := [i for i, chain in enumerate(progress) if chain.step < schedule.num_steps]:
                waiting = sorted(set(unfinished) - set(running.values()), key=lambda i: progress[i].step)
                for i in waiting[: num_workers - len(running)]:
                    running[pool.submit(chains[i].advance, progress[i])] = i
                for future in wait(running, _TURN_SECONDS, FIRST_COMPLETED).done:
                    progress[running[future]] = future.result()
                    del running[future]
                _show(bar, progress, schedule)
                if checkpoint and checkpoint.is_due() and all(chain.state is not None for chain in progress):
                    checkpoint.save(progress)
        finally:
            chains[0].stop.set()


def _show(bar: tqdm, progress: list[Progress], schedule: Schedule) -> None:
    steps = [min(chain.step, schedule.num_steps) for chain in progress]
    if sum(steps) > bar.n:
        bar.set_description("warming up" if min(steps) < schedule.num_warmup else "drawing", refresh=False)
        bar.update(sum(steps) - bar.n)
