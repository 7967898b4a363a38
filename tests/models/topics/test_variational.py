"""The bound against a direct calculation, and the moves and the streaming that rest on it."""

import jax
import numpy as np
import pytest
from fitting import quiet_fit
from scipy import sparse
from scipy.special import digamma, gammaln, softmax, xlogy

import npbayes as npb
from npbayes.datasets import corpus
from npbayes.inference.process_group import ProcessGroup
from npbayes.models.topics import passes, variational
from npbayes.models.topics.merging import log_marginals, word_gains

from .corpora import TOPICS, disjoint, true_topics


def direct_bound(counts, chances, prior, eta):
    """Return the bound when a token of document d and word w has topic k with chance `chances[d, w, k]`."""

    def log_marginal(seen, parameters):
        parameters = np.broadcast_to(parameters, seen.shape)
        whole = parameters.sum(1)
        return (gammaln(seen + parameters) - gammaln(parameters)).sum() + (
            gammaln(whole) - gammaln(whole + seen.sum(1))
        ).sum()

    tokens = counts[..., None] * chances
    return log_marginal(tokens.sum(1), prior) + log_marginal(tokens.sum(0).T, eta) - xlogy(tokens, chances).sum()


def test_the_elbo_and_a_merges_gain_match_a_direct_calculation(monkeypatch):
    monkeypatch.setattr(passes, "_VARIATIONAL_ROUNDS", 300)
    jax.clear_caches()
    rng, prior, eta = np.random.default_rng(0), np.array([1.5, 1.0, 2.0]), 0.3
    counts, start = rng.poisson(1.0, (150, 70)), rng.gamma(2.0, 3.0, (3, 70))
    logs = digamma(start + eta) - digamma((start + eta).sum(1, keepdims=True))
    shares = np.ones((150, 3))
    for _ in range(300):
        chances = softmax(digamma(shares)[:, None] + logs.T, -1)
        shares = prior + np.einsum("dw,dwk->dk", counts, chances)

    work, pairs = (
        passes.Pass(sparse.csr_array(start), prior, prior.sum(), eta, False, ProcessGroup()),
        np.array([[0, 1]]),
    )
    sums = work.step(sparse.csr_array(counts), pairs, 1.0, 1.0)
    jax.clear_caches()
    seen, bound = variational.without_dust(np.asarray(work.counts).T[:3]), direct_bound(counts, chances, prior, eta)
    assert sums.elbo + log_marginals(seen, eta).sum() == pytest.approx(bound, abs=0.1)
    joined = np.array([[1, 0], [1, 0], [0, 1]])
    gain = direct_bound(counts, chances @ joined, prior @ joined, eta) - bound
    assert sums.gains + word_gains(seen, pairs, eta) == pytest.approx([gain], abs=0.1)


def test_copies_of_a_topic_are_merged_and_an_idle_one_is_pruned(monkeypatch):
    counts = np.vstack([TOPICS * 700, TOPICS * 700, np.full(30, 0.001)])
    values = {"concentration": 1.0, "top_concentration": 1.0, "word_concentration": 0.1}
    start = variational.Approximation(sparse.csr_array(counts), counts.sum(1) / counts.sum(), values, 0.0)
    monkeypatch.setattr(variational.StochasticMeanField, "_start", lambda self, rng: (start, 4500))
    fit = quiet_fit(npb.HDPLDA(), disjoint()[0], method="svi")
    assert fit.topics().shape == (3, 30)
    assert sorted(true_topics(fit)) == [0, 1, 2]


class Batches:
    def __init__(self, counts):
        self.counts = counts

    def __iter__(self):
        return iter(np.array_split(self.counts, 7))


@pytest.mark.arviz
def test_a_streamed_corpus_in_minibatches(monkeypatch, tmp_path):
    monkeypatch.setattr(corpus, "MAX_CELLS_HELD", 100)
    monkeypatch.setattr(variational, "_PILOT_SIZES", (1500,))
    counts = disjoint(num_documents=400)[0]
    quiet_fit(npb.HDPLDA(), Batches(counts), method=npb.SVI(batch_size=32)).save(tmp_path / "fit.nc")
    fit, whole = npb.load(tmp_path / "fit.nc"), quiet_fit(npb.HDPLDA(), counts, method="svi")
    assert sorted(true_topics(fit)) == [0, 1, 2]
    assert fit.run.converged
    assert fit.run.elbos[-1] == pytest.approx(whole.run.elbos[-1], rel=2e-3)
    assert fit.transform(Batches(counts)).shape[0] == 400
    with pytest.raises(ValueError, match="streamed"):
        fit.transform()


def test_too_few_steps_are_reported():
    fit = quiet_fit(npb.HDPLDA(), disjoint()[0], method=npb.SVI(num_steps=2, batch_size=10))
    assert "not converged after 2 steps" in fit.diagnose().warning
    assert sorted(true_topics(fit)) == [0, 1, 2]
