"""Topics.

`ap.ldac.gz` is the Associated Press corpus of Blei's lda-c, and `docword.kos.txt.gz` is from the UCI Bag of Words set.
`REFEREE` is a Python file with `split(counts)` and `perplexity(topics, prior, split)`, which hold out a tenth of the
documents and score each by completing it. Ours are the topics of one chain. Peers have both cores. Times leave out
scoring, and for the peers also loading the corpus.
"""

import os
import runpy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

import npbayes as npb
from benchmarks.figures import Figure, at_least, at_most, verdict
from benchmarks.harness import Inputs, NotAvailable, peer, timed, timed_fit
from npbayes.datasets.corpus import read_corpus

FILES = {"ap": "ap.ldac.gz", "kos": "docword.kos.txt.gz"}
Score = Callable[[Any, Any], float]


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


def corpora(inputs: Inputs) -> Iterator[tuple[str, sparse.csr_array, Score]]:
    if not inputs.referee:
        raise NotAvailable("no --referee was given")
    referee = runpy.run_path(str(inputs.referee))
    timed_fit(npb.HDPLDA(), np.eye(3), num_warmup=0, num_samples=1)
    for name, file in FILES.items():
        data = referee["split"](read_corpus(inputs.path(file)).counts())
        yield name, data.train, lambda topics, prior, data=data: referee["perplexity"](topics, prior, data)


def lda_search(inputs: Inputs) -> Iterator[Figure]:
    """The perplexity of the default `HDPLDA` fit, beside tomotopy's LDA with 20, 100, 200 and 400 topics, 300 sweeps
    each."""
    tomotopy = peer("tomotopy")
    for name, train, score in corpora(inputs):
        (found, seconds, fit), scores, total = ours(train, score), [], 0.0
        for size in (20, 100, 200, 400):
            model = loaded(tomotopy.LDAModel(k=size, eta=0.02, seed=0), train)
            total += timed(model.train, 300, workers=os.cpu_count()).seconds
            scores.append(score(tomotopy_topics(model, range(size)), model.alpha))
        shown = (
            f"{found:,.0f} with {len(fit.topic_prior())} topics, {verdict(fit)}",
            "; ".join(map("{:,.0f}".format, scores)),
        )
        yield Figure(f"{name}: perplexity", *shown, at_most(found / min(scores), 1.01, "× {:.3f}"))
        yield Figure("Time", f"{seconds:.0f} s", f"{total:.0f} s", at_most(seconds / total, 1))


def tomotopy_hdp(inputs: Inputs) -> Iterator[Figure]:
    """How soon one chain passes 150 sweeps of tomotopy's HDP. That gives no top-level weights, so they follow its
    tokens, and it gets the best of three concentrations."""
    tomotopy = peer("tomotopy")
    for name, train, score in corpora(inputs):
        model = loaded(tomotopy.HDPModel(initial_k=100, alpha=1, gamma=1, eta=0.02, seed=0), train)
        seconds = timed(model.train, 150, workers=os.cpu_count()).seconds
        live = [k for k in range(model.k) if model.is_live_topic(k)]
        tokens = np.array(model.get_count_by_topics(), float)[live]
        target = min(score(tomotopy_topics(model, live), a * tokens / tokens.sum()) for a in (model.alpha, 1, 10))
        runs = (ours(train, score, num_chains=1, num_warmup=half, num_samples=half) for half in 2 ** np.arange(8))
        found, taken, _ = next((run for run in runs if run[0] <= target), (np.nan, np.inf, None))
        yield Figure(
            name, f"{found:,.0f} in {taken:.2f} s", f"{target:,.0f} in {seconds:.1f} s", at_least(seconds / taken, 10)
        )


PARTS = [lda_search, tomotopy_hdp]
