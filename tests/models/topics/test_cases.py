"""Small corpora that break other libraries, under each engine."""

import os
import subprocess
import sys

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from fitting import quiet_fit, short_fit
from numpyro.infer import Predictive
from numpyro.infer.util import log_density

import npbayes as npb
from npbayes.models.topics import checks

from .corpora import disjoint, true_topics

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("truncation", "seed"),
    [("auto", 0), (20, 0), (150, 0), *(pytest.param(t, seed, marks=slow) for t in (20, 150) for seed in range(1, 10))],
)
@pytest.mark.parametrize("method", ["gibbs", "svi"])
def test_the_cap_is_not_reported_as_the_answer(method, truncation, seed):
    model = npb.HDPLDA(truncation=truncation)
    fit = quiet_fit(model, disjoint(seed)[0], method=method, seed=seed, num_chains=1)
    assert sorted(true_topics(fit)) == [0, 1, 2]
    assert fit.diagnose().ok, fit


@slow
@pytest.mark.parametrize("model", [npb.HDPLDA(), npb.LDA(3)], ids=["HDP", "LDA"])
def test_nuts_finds_the_topics(model):
    fit = short_fit(model, disjoint(num_documents=30)[0], method=npb.NUTS(max_tree_depth=7))
    assert sorted(true_topics(fit)) == [0, 1, 2]
    assert "diverging" in fit.idata["sample_stats"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gibbs", "svi"])
def test_lda_finds_the_topics(method):
    fit = quiet_fit(npb.LDA(num_topics=3), disjoint()[0], method=method, num_chains=2)
    assert sorted(true_topics(fit)) == [0, 1, 2]
    assert fit.topics().shape == (3, 30)


@slow
@pytest.mark.parametrize("method", ["gibbs", "svi", pytest.param(npb.NUTS(max_tree_depth=4), marks=slow, id="nuts")])
def test_a_word_prior_that_underflows(method):
    counts = np.random.default_rng(0).multinomial(30, np.append(np.full(700, 1 / 700), np.zeros(300)), 100)
    model = npb.HDPLDA(word_concentration=0.001, truncation=10 if isinstance(method, npb.NUTS) else "auto")
    fit = quiet_fit(model, counts, method=method, num_chains=1, num_warmup=10, num_samples=10)
    np.testing.assert_allclose(fit.topics().sum(axis=1), 1)
    assert (fit.topics() > 0).all(axis=None)
    unseen = np.roll(counts[:2], 300, axis=1)
    assert np.isfinite(fit.log_density(unseen)).all()
    np.testing.assert_allclose(fit.transform(unseen).sum(axis=1), 1)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "truncation"), [("gibbs", 1), ("gibbs", 2), ("svi", 2)])
def test_a_cap_that_is_too_small_is_reported(method, truncation):
    fit = quiet_fit(npb.HDPLDA(truncation=truncation), disjoint()[0], method=method, num_chains=1)
    assert f"too small: {truncation} topics leave out" in fit.diagnose().warning
    assert "Try truncation=" in fit.diagnose().warning


@slow
def test_an_automatic_truncation_grows_under_nuts():
    model = npb.HDPLDA(top_concentration=12.0)
    fit = short_fit(model, disjoint(num_documents=10, length=10)[0], method=npb.NUTS(max_tree_depth=5))
    assert fit.model.truncation > 40
    assert "truncation" not in fit.diagnose().warning


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gibbs", "svi"])
@pytest.mark.parametrize("corpus", [[["a"]], [["a", "a"], [], ["a"]], [["a", "b", "c"] * 40]], ids=repr)
def test_the_smallest_corpora(corpus, method):
    fit = quiet_fit(npb.HDPLDA(), corpus, method=method, num_chains=2, num_warmup=20, num_samples=20)
    np.testing.assert_allclose(fit.topics().sum(axis=1), 1)
    assert 1 - 1e-5 <= fit.perplexity(corpus) < 3.5
    assert "HDPLDA fitted" in repr(fit)


@slow
def test_pythons_hash_seed_changes_nothing():
    script = """
import npbayes as npb
docs = [set(text.split()[:30]) for text in npb.datasets.sotu_paragraphs()["text"][:40]]
print(npb.fit(npb.HDPLDA(), docs, num_warmup=30, num_samples=5, progress_bar=False).topics().to_csv())
"""
    environments = (os.environ | {"PYTHONHASHSEED": seed, "PYTHONWARNINGS": "ignore"} for seed in "12")
    first, second = (subprocess.check_output([sys.executable, "-c", script], env=env) for env in environments)
    assert first == second


def test_a_likelihood_that_still_rises_fails_and_noise_does_not():
    noise, steps = np.random.default_rng(0).normal(size=(4, 200)), np.linspace(0, 1, 200)
    assert checks.check_plateau(0.001 * noise + 0.3 * steps, 50).status == "failure"
    assert checks.check_plateau(0.3 * noise, 50).status == "ok"
    assert checks.check_plateau(0.001 * noise - np.exp(-20 * steps), 50).status == "ok"
    assert "when the draws began" in checks.check_plateau(0.001 * noise - np.exp(-10 * steps), 200).message
    assert "too few" in checks.check_plateau(noise[:, :20], 10).message


@slow
def test_the_numpyro_model_runs_forwards_and_has_the_likelihood_of_its_counts():
    model, lengths = npb.HDPLDA(word_concentration=0.5, truncation=4), [7, 3, 5]
    drawn = Predictive(model, num_samples=1)(jax.random.key(0), lengths=lengths, num_words=6)
    drawn = {name: np.asarray(value[0]) for name, value in drawn.items()}
    counts = drawn.pop("counts")
    assert counts.sum(1).tolist() == lengths
    sites = log_density(model, (counts,), {}, drawn)[1]
    expected = (counts * np.log(drawn["shares"] @ drawn["topics"])).sum()
    assert sites["words"]["fn"].log_factor == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: npb.HDPLDA(concentration=0), ValueError, "concentration must be finite and positive"),
        (lambda: npb.HDPLDA(word_concentration=dist.Normal()), ValueError, "prior on word_concentration"),
        (lambda: npb.HDPLDA(truncation="many"), TypeError, "truncation"),
        (lambda: npb.LDA(0), ValueError, "num_topics"),
        (lambda: npb.fit(npb.LDA(10**6), [["a"]]), ValueError, "at most 10,000"),
        (lambda: npb.fit(npb.HDPLDA(), [[], []]), ValueError, "no words"),
        (lambda: npb.fit(npb.HDPLDA(), [["a"]], vocab=["a"]), TypeError, "'vocab'"),
        (lambda: npb.fit(npb.HDPLDA(), np.ones((300, 100)), method="nuts"), ValueError, "takes 20,000 tokens"),
        (lambda: npb.fit(npb.HDPLDA(), np.eye(900), method="nuts"), ValueError, r"\(documents \+ words\) up to 20,000"),
        (lambda: npb.fit(npb.HDPLDA(), [[1e9]], method="gibbs"), ValueError, "use method='svi'"),
    ],
)
def test_refusals(make, error, message):
    with pytest.raises(error, match=message):
        make()
