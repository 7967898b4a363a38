"""The cost of a sweep over tokens."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

import npbayes as npb
from benchmarks.figures import LINEAR, Figure, at_least, at_most
from benchmarks.harness import Inputs, apart, gigabytes, peer, timed, timed_fit
from benchmarks.topics import FILES, loaded
from npbayes.datasets.corpus import read_corpus

NUM_SWEEPS, ETA = 200, 0.02
SHORT = {"num_chains": 2, "num_warmup": 40, "num_samples": 10}


def our_seconds(counts: sparse.csr_array, size: int, num_chains: int) -> float:
    options = {"method": npb.Gibbs(sweeps_per_draw=2), "num_chains": num_chains, "num_samples": 1}
    num_warmup = NUM_SWEEPS // 2 - 5  # 8 sweeps start a chain
    run = timed_fit(npb.LDA(size, word_concentration=ETA), counts, num_warmup=num_warmup, **options)
    return run.seconds / NUM_SWEEPS / num_chains


def sweeps(inputs: Inputs) -> Iterator[Figure]:
    """LDA on `ap` beside tomotopy, as the mean over a chain from its start, with the concentration learned. Each of our
    chains has one core, so our time on all cores is that of one chain on each, divided by their number."""
    tomotopy, counts = peer("tomotopy"), read_corpus(inputs.path(FILES["ap"])).counts()
    timed_fit(npb.LDA(2), np.eye(3), num_warmup=0, num_samples=1)
    for size in (20, 100, 400):
        for cores, label in ((os.cpu_count(), "all cores"), (1, "one core")):
            rival = loaded(tomotopy.LDAModel(k=size, eta=ETA, seed=0), counts)
            ours, theirs = (
                our_seconds(counts, size, cores),
                timed(rival.train, NUM_SWEEPS, workers=cores).seconds / NUM_SWEEPS,
            )
            yield Figure(
                f"{size} topics, {label}",
                f"{1e3 * ours:.0f} ms",
                f"{1e3 * theirs:.0f} ms",
                at_least(theirs / ours, 1.5 if size == 20 else 1, "× {:.2f}"),
            )


def cost(model: Any, counts: sparse.csr_array, options: dict[str, Any]) -> tuple[float, float, int]:
    timed_fit(model, counts[:20], **options)
    before, run = gigabytes("VmRSS"), timed_fit(model, counts, **options)
    return run.seconds, gigabytes() - before, len(run.value.topic_prior())


def growth(inputs: Inputs, fits: dict[str, tuple[Any, dict[str, Any]]], target: float) -> Iterator[Figure]:
    counts = read_corpus(inputs.path(FILES["ap"])).counts()
    source = timed_fit(npb.HDPLDA(), counts, num_chains=1).value
    larger = sparse.vstack([sparse.csr_array(source.sample(counts.shape[0], seed).to_numpy()) for seed in range(10)])
    for name, (model, options) in fits.items():
        seconds, memory, topics = zip(*(apart(cost, model, c, options) for c in (counts, larger)), strict=True)
        shown = "{:.1f} s to {:.0f} s, with {} and {:,} topics".format(*seconds, *topics)
        yield Figure(name, shown, "", at_most(seconds[1] / seconds[0], target, "× {:.1f}"))
        yield Figure(
            "Its memory", "{:.2f} to {:.2f} GB".format(*memory), "", at_most(memory[1] / memory[0], LINEAR, "× {:.1f}")
        )


def tenfold(inputs: Inputs) -> Iterator[Figure]:
    """From `ap` to ten times its tokens, drawn from a fit. Gibbs runs two chains of 50 steps. Memory is the rise of the
    peak. A token's cost follows the topics that hold its word, and a larger corpus has more of them."""
    yield from growth(inputs, {"`LDA(200)`, Gibbs": (npb.LDA(200), SHORT)}, 11)


def growing(inputs: Inputs) -> Iterator[Figure]:
    """The same where the count of topics grows with the corpus."""
    fits = {"`HDPLDA()`, Gibbs": (npb.HDPLDA(), SHORT), "`HDPLDA()`, SVI": (npb.HDPLDA(), {"method": "svi"})}
    yield from growth(inputs, fits, LINEAR)


PARTS = [sweeps, tenfold, growing]
