"""Held-out perplexity and time on two corpora, beside tomotopy and gensim.

Run with ``python benchmarks/topics.py FOLDER REFEREE``. The folder holds ap.ldac.gz (the Associated Press corpus of
Blei's lda-c) and docword.kos.txt.gz (the UCI Bag of Words set). REFEREE is a Python file with ``split(counts)`` and
``perplexity(topics, prior, split)``, which hold out a tenth of the documents and score each by completing it. Peers get
every core. Times leave out scoring, and for the peers also loading the corpus.
"""

import argparse
import logging
import os
import runpy
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from harness import describe_machine, timed, timed_fit
from scipy import sparse

import npbayes as npb
from npbayes.datasets.corpus import read_corpus

FILES = {"ap": "ap.ldac.gz", "kos": "docword.kos.txt.gz"}
Score = Callable[[Any, Any], float]


def has(peer: str) -> bool:
    if not (found := bool(find_spec(peer))):
        print(f"{peer} is not installed, so it is skipped.")
    return found


def loaded(model: Any, counts: sparse.csr_array) -> Any:
    for row in counts.tocsr():
        model.add_doc(np.repeat(row.indices, row.data).astype(str).tolist())
    model.train(0, workers=os.cpu_count())
    return model


def tomotopy_topics(model: Any, live: Any) -> np.ndarray:
    topics = np.array([model.get_topic_word_dist(k) for k in live], float)
    return topics[:, np.argsort(np.array(list(model.used_vocabs), int))]


def ours(train: sparse.csr_array, score: Score, **options: Any) -> tuple[float, float, Any]:
    fit, seconds, _ = timed_fit(npb.HDPLDA(), train, **options)
    return score(fit.topics(), fit.topic_prior()), seconds, fit


def against_lda_search(train: sparse.csr_array, score: Score) -> None:
    found, seconds, fit = ours(train, score)
    print(f"  default fit: {found:.0f} in {seconds:.1f} s, {len(fit.topic_prior())} topics, ok: {fit.diagnose().ok}")
    # The same seed repeats the same chains, of which this keeps only the last draws.
    last = ours(train, score, num_warmup=fit._run.num_warmup + fit._run.num_draws - 1, num_samples=1)[0]
    print(f"  its last draw: {last:.0f}")
    if not has("tomotopy"):
        return
    import tomotopy

    scores, total = [], 0.0
    for size in (20, 100, 200, 400):
        model = loaded(tomotopy.LDAModel(k=size, eta=0.02, seed=0), train)
        total += (taken := timed(model.train, 300, workers=os.cpu_count()).seconds)
        scores.append(score(tomotopy_topics(model, range(size)), model.alpha))
        print(f"  tomotopy LDA, {size} topics: {scores[-1]:.0f} in {taken:.1f} s")
    print(f"  against the search: {found / min(scores):.3f} of its perplexity in {seconds / total:.2f} of its time")


def against_tomotopy_hdp(train: sparse.csr_array, score: Score) -> None:
    if not has("tomotopy"):
        return
    import tomotopy

    model = loaded(tomotopy.HDPModel(initial_k=100, alpha=1, gamma=1, eta=0.02, seed=0), train)
    seconds = timed(model.train, 150, workers=os.cpu_count()).seconds
    live = [k for k in range(model.k) if model.is_live_topic(k)]
    tokens = np.array(model.get_count_by_topics(), float)[live]
    # It gives no top-level weights, so they follow the tokens, and it gets the best of several concentrations.
    target = min(score(tomotopy_topics(model, live), alpha * tokens / tokens.sum()) for alpha in (model.alpha, 1, 10))
    print(f"  tomotopy HDP, tuned: {target:.0f} in {seconds:.1f} s")
    for half in 2 ** np.arange(8):
        found, taken, _ = ours(train, score, num_chains=1, num_warmup=half, num_samples=half)
        if found <= target:
            print(f"  one chain of {2 * half} steps: {found:.0f} in {taken:.2f} s: ratio {seconds / taken:.1f}")
            return
    print("  one chain did not reach it")


def against_gensim(train: sparse.csr_array, score: Score) -> None:
    found, seconds, fit = ours(train, score, method="svi")
    print(f"  SVI: {found:.0f} in {seconds:.1f} s with compiling, {len(fit.topic_prior())} topics")
    if not has("gensim"):
        return
    from gensim.models import HdpModel

    logging.getLogger("gensim").setLevel(logging.ERROR)
    bags = [list(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in train]
    model, taken, _ = timed(HdpModel, bags, {i: str(i) for i in range(train.shape[1])}, random_state=0)
    prior, topics = model.hdp_to_lda()
    theirs = score(topics / topics.sum(1, keepdims=True), prior)
    print(f"  gensim HDP: {theirs:.0f} in {taken:.1f} s; SVI is {1 - found / theirs:.0%} below")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("referee", type=Path)
    parser.add_argument("--corpora", nargs="*", default=list(FILES), choices=list(FILES))
    parser.add_argument("--svi", action="store_true", help="run only the comparison with gensim")
    options = parser.parse_args()
    referee = runpy.run_path(str(options.referee))
    describe_machine()
    print(
        f"A first fit, with compiling: {timed_fit(npb.HDPLDA(), np.eye(3), num_warmup=0, num_samples=1).seconds:.1f} s"
    )
    for name in options.corpora:
        data = referee["split"](read_corpus(options.folder / FILES[name]).counts())
        print(f"{name}, {data.train.sum():,} tokens:")
        for compare in (against_lda_search, against_tomotopy_hdp, against_gensim)[2 * options.svi :]:
            compare(data.train, lambda topics, prior, data=data: referee["perplexity"](topics, prior, data))


if __name__ == "__main__":
    main()
