"""The cost of a sweep over tokens: beside tomotopy, beside JAX, and at ten times the corpus.

Run with ``python benchmarks/topic_sweeps.py FOLDER``, with the folder of topics.py.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from harness import describe_machine, timed, timed_fit
from jax import Array
from scipy import sparse
from topics import FILES, has, loaded

import npbayes as npb
from npbayes.datasets.corpus import read_corpus
from npbayes.models.topics.tokens import Tokens

NUM_SWEEPS, ETA = 200, 0.02

FRESH_FIT = """
import json, sys, time, warnings, numpy, npbayes as npb
from scipy import sparse
warnings.simplefilter("ignore")
def kibibytes(name): return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(name))
counts = sparse.load_npz(sys.argv[1])
model, options = eval(sys.argv[2], vars(npb)), json.loads(sys.argv[3]) | {"progress_bar": False}
npb.fit(model, counts[:20], **options)
before, began = kibibytes("VmRSS"), time.perf_counter()
fit = npb.fit(model, counts, **options)
print(json.dumps([time.perf_counter() - began, (kibibytes("VmHWM") - before) / 1024, len(fit.topic_prior())]))
"""


@jax.jit
def scanned_sweep(key: Array, documents: Array, words: Array, labels: Array, shares: Array, topics: Array) -> Array:
    """LDA's sweep in JAX at its best: counts updated in place, and one row of them read for each token."""

    def move(counts: Any, token: Any) -> tuple[Any, Array]:
        document, word, old, last, uniform = *token[:3], counts[3], token[3]
        # The last token is put back here, together with taking out this one, so that XLA copies no table.
        shares = counts[0].at[jnp.array([last[0], document]), jnp.array([last[2], old])].add(jnp.array([1.0, -1.0]))
        topics = counts[1].at[jnp.array([last[1], word]), jnp.array([last[2], old])].add(jnp.array([1.0, -1.0]))
        totals = counts[2].at[jnp.array([last[2], old])].add(jnp.array([1.0, -1.0]))
        edges = jnp.cumsum(shares[document] * topics[word] / totals)
        new = jnp.sum(edges < uniform * edges[-1], dtype=old.dtype)
        return (shares, topics, totals, (document, word, new)), new

    start = shares, topics, topics.sum(0), (documents[0], words[0], labels[0])
    return jax.lax.scan(move, start, (documents, words, labels, jax.random.uniform(key, words.shape)))[1]


def jax_seconds(counts: sparse.csr_array, size: int) -> float:
    tokens = Tokens.of(counts)
    labels = np.random.default_rng(0).integers(size, size=len(tokens.words), dtype=np.int32)
    documents = np.repeat(np.arange(len(tokens.lengths), dtype=np.int32), tokens.lengths)
    tables = tokens.document_counts(labels, size).T.toarray() + 0.1, tokens.word_counts(labels, size).T.toarray() + ETA
    arguments = jax.random.key(0), documents, tokens.words, labels, *tables
    return min(timed(lambda: scanned_sweep(*arguments).block_until_ready()).seconds for _ in range(3))


def compare_sweeps(counts: sparse.csr_array, size: int) -> None:
    """Each time is the mean over a chain from its start, with the concentration learned."""
    model, cells = npb.LDA(size, word_concentration=ETA), []
    for num_chains in (1, 2):
        options = {"method": npb.Gibbs(sweeps_per_draw=2), "num_chains": num_chains, "num_samples": 1}
        seconds = timed_fit(model, counts, num_warmup=NUM_SWEEPS // 2 - 5, **options).seconds  # 8 sweeps start a chain
        cells.append(seconds / NUM_SWEEPS / num_chains)
    cells.append(jax_seconds(counts, size))
    for workers in (1, os.cpu_count()) if has("tomotopy") else ():
        import tomotopy

        peer = loaded(tomotopy.LDAModel(k=size, eta=ETA, seed=0), counts)
        cells.append(timed(peer.train, NUM_SWEEPS, workers=workers).seconds / NUM_SWEEPS)
    print(f"{size:>8}", *(f"{1e3 * cell:>16.1f}" for cell in cells), sep="", flush=True)


def compare_sizes(counts: sparse.csr_array) -> None:
    """The larger corpus is drawn from a fit to the smaller. Memory is the rise of the peak during the fit."""
    source = timed_fit(npb.HDPLDA(), counts, num_chains=1).value
    larger = sparse.vstack([sparse.csr_array(source.sample(counts.shape[0], seed).to_numpy()) for seed in range(10)])
    short = {"num_chains": 2, "num_warmup": 40, "num_samples": 10}
    with tempfile.TemporaryDirectory() as folder:
        for model, options in [("LDA(200)", short), ("HDPLDA()", short), ("HDPLDA()", {"method": "svi"})]:
            found = []
            for corpus in (counts, larger):
                sparse.save_npz(path := Path(folder, "counts.npz"), corpus)
                command = [sys.executable, "-c", FRESH_FIT, path, model, json.dumps(options)]
                found.append(json.loads(subprocess.check_output(command)))
            sizes = "; ".join(f"{seconds:.1f} s, {memory:.0f} MiB, {count} topics" for seconds, memory, count in found)
            time, memory, _ = np.divide(found[1], found[0])
            print(
                f"{model} {options.get('method', 'gibbs')}: {sizes}: time × {time:.1f}, memory × {memory:.1f}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    corpora = {name: read_corpus(parser.parse_args().folder / file).counts() for name, file in FILES.items()}
    describe_machine()
    timed_fit(npb.LDA(2), np.eye(3), num_warmup=0, num_samples=1)
    for name, counts in corpora.items():
        titles = "one chain", "two chains", "lax.scan", "tomotopy, one", "all cores"
        print(f"{name}, ms a sweep\n{'topics':>8}", *(f"{title:>16}" for title in titles), sep="")
        for size in (20, 100, 200, 400):
            compare_sweeps(counts, size)
    compare_sizes(corpora["ap"])


if __name__ == "__main__":
    main()
