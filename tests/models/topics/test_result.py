"""What a fitted topic model gives back."""

import itertools

import numpy as np
import pandas as pd
import pytest
from fitting import STANDARD_ERRORS, quiet_fit
from scipy import sparse
from scipy.special import poch

import npbayes as npb
from npbayes.datasets.corpus import read_corpus
from npbayes.models.topics import scoring
from npbayes.models.topics.estimate import Estimate

from .corpora import WORDS, disjoint, true_topics

AWKWARD = ["<script>", r"$\frac$", "a/b", "東京"]
COUNTS, SHARES = disjoint()
TABLE = pd.DataFrame(COUNTS, pd.Index([f"doc {i}" for i in range(90)], name="title"), AWKWARD + WORDS[4:])


@pytest.fixture(scope="module")
def fit():
    return quiet_fit(npb.HDPLDA(), TABLE, num_chains=2)


def test_topics_are_sorted_and_carry_the_users_words(fit):
    assert fit.diagnose().ok, fit
    assert fit.topics().columns.tolist() == TABLE.columns.tolist()
    assert fit.topics().index.equals(fit.topic_prior().index)
    assert fit.topic_prior().is_monotonic_decreasing
    assert fit.topic_prior().sum() == pytest.approx(0.9, abs=0.25)
    assert fit.recurrence()[:3].tolist() == [1, 1, 1]
    for words, truth in zip(fit.top_words().to_numpy(), true_topics(fit), strict=False):
        assert set(words) == set(TABLE.columns[10 * truth : 10 * truth + 10])


def test_relevance_ranks_by_lift(fit):
    scores = np.log(fit.topics()) - 0.4 * np.log(TABLE.sum())
    assert fit.top_words(5, relevance=0.6).loc[0].tolist() == scores.loc[0].nlargest(5).index.tolist()


def test_shares_are_smoothed_and_match_the_truth(fit):
    shares = fit.transform()
    assert shares.index.equals(TABLE.index)
    assert (shares > 0).all(axis=None)
    assert np.abs(shares.to_numpy()[:, :3] - SHARES[:, true_topics(fit)]).mean() < 0.05
    np.testing.assert_allclose(fit.transform([[]]).iloc[0], fit.topic_prior() / fit.topic_prior().sum(), rtol=1e-5)


@pytest.mark.parametrize("method", ["transform", "log_density"])
def test_order_changes_nothing(fit, method):
    score, rows = getattr(fit, method), TABLE[:10]
    np.testing.assert_allclose(score(rows.iloc[::-1, ::-1]).loc[rows.index], score(rows), rtol=1e-5)


def test_a_very_long_document_gets_the_same_shares_as_its_neighbours_would():
    rng = np.random.default_rng(0)
    fit = quiet_fit(npb.LDA(2), rng.poisson(0.01, (20, 6000)), num_chains=1, num_warmup=5, num_samples=5)
    new, topics, prior = (
        rng.poisson([[0.01], [3.0], [0.01]], (3, 6000)),
        fit.topics().to_numpy(),
        fit.topic_prior().to_numpy(),
    )
    shares = np.tile(prior + prior.mean(), (3, 1))
    for _ in range(50):
        shares = prior + shares * ((new / (shares @ topics)) @ topics.T)
    np.testing.assert_allclose(fit.transform(new), shares / shares.sum(1, keepdims=True), atol=2e-3)


def test_unknown_words_change_no_shares_and_score_below_all_others(fit):
    assert fit.transform([["b1", "b2", "zebra"]]).equals(fit.transform([["b2", "b1"]]))
    with_zebra, without = fit.log_density([["b1", "b2", "zebra"], ["b2", "b1"]])
    assert with_zebra - without < np.log(fit.topics().min(axis=None))
    assert with_zebra < fit.log_density([["b1", "b2", word] for word in TABLE.columns]).min()
    assert fit.perplexity([["b1", "b2", "zebra"]]) == pytest.approx(np.exp(-with_zebra / 3))
    with pytest.warns(UserWarning, match="2 of 3 tokens are not in the vocabulary"):
        fit.transform([["b1", "yak", "zebra"]])


def test_the_particle_filter_matches_a_sum_over_assignments():
    rng = np.random.default_rng(0)
    estimate = Estimate(sparse.csr_array(rng.gamma(0.5, 5, (3, 4))), 0.3, np.array([0.9, 0.5, 0.1]), 0.2)
    topics, prior = np.vstack([estimate.probabilities(), np.full(4, 0.25)]), np.append(estimate.prior, estimate.rest)
    counts = np.array([row for row in itertools.product(range(7), repeat=4) if sum(row) == 6])
    labels = np.array(list(itertools.product(range(4), repeat=6)))
    chances = poch(prior, (labels[..., None] == np.arange(4)).sum(1)).prod(1) / poch(prior.sum(), 6)
    exact = [np.log(chances @ topics[labels, np.repeat(range(4), row)].prod(1)) for row in counts]
    ratios = np.exp(scoring.log_densities(read_corpus(counts), estimate) - exact)
    assert ratios.std() < 0.1
    assert abs(ratios.mean() - 1) < STANDARD_ERRORS * ratios.std() / np.sqrt(len(ratios))  # it is unbiased


def test_perplexity_is_that_of_the_log_density(fit):
    new = disjoint(1)[0]
    assert fit.perplexity(new) == pytest.approx(np.exp(-fit.log_density(new).sum() / new.sum()))
    assert 10 < fit.perplexity(new) < 20  # between knowing each token's topic and, at 30, knowing nothing


def test_coherence_is_the_mean_npmi():
    corpus = read_corpus([["a", "b"], ["a", "b", "c"], ["a"], ["d"]])
    found = scoring.coherence(corpus, np.array([[0, 1], [0, 3], [1, 2]]))
    np.testing.assert_allclose(found, [np.log(0.5 / 0.375) / -np.log(0.5), -1, np.log(2) / np.log(4)])


def test_samples_follow_the_topics(fit):
    drawn, prior = fit.sample(4000) / 50, fit.topic_prior()
    errors = (drawn.mean() - prior / prior.sum() @ fit.topics()) / drawn.sem()
    assert errors.abs().max() < STANDARD_ERRORS


def test_the_arrays_for_pyldavis_agree_in_shape(fit):
    arrays = fit.ldavis_data()
    assert arrays["topic_term_dists"].shape == (len(fit.topic_prior()), len(arrays["vocab"]))
    assert arrays["doc_topic_dists"].shape == (len(arrays["doc_lengths"]), len(fit.topic_prior()))
    assert arrays["term_frequency"].tolist() == COUNTS.sum(0).tolist()


def test_words_stay_text_in_the_report_and_the_pictures(fit):
    assert "<script>" not in fit._repr_html_()
    for options in ({}, {"kind": "count"}, {"against": np.arange(90)}, {"against": np.resize(AWKWARD, 90)}):
        fit.plot(**options).canvas.draw()


def test_a_covariate_is_matched_by_its_labels(fit):
    year = pd.Series(np.arange(90) % 3, TABLE.index)
    (line,) = fit.plot(against=year[::-1], topics=0).axes[0].lines
    np.testing.assert_allclose(line.get_ydata(), fit.transform()[0].groupby(year).mean())
    with pytest.raises(ValueError, match="each of the 90 documents"):
        fit.plot(against=[1, 2])


def test_arviz_and_storage(fit, tmp_path):
    import arviz as az

    idata = fit.add_groups("prior", "posterior_predictive")
    assert set(az.summary(idata).index) == {"num_topics", "concentration", "top_concentration", "word_concentration"}
    observed, predicted = idata["observed_data"]["distinct_words"], idata["posterior_predictive"]["distinct_words"]
    assert float(predicted.mean()) == pytest.approx(float(observed.mean()), rel=0.1)
    fit.save(tmp_path / "fit.nc")
    loaded = npb.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    assert loaded.model == fit.model
    assert loaded.topics().equals(fit.topics())
    assert loaded.transform().equals(fit.transform())


@pytest.mark.filterwarnings("ignore::npbayes.DiagnosticWarning")
def test_a_loaded_fit_is_extended_with_its_words_and_its_way_of_reading_text(tmp_path):
    texts = pd.Series(["Cats purr, and cats nap.", "Dogs bark at dogs."] * 4, list("abcdefgh"))
    fit = quiet_fit(npb.HDPLDA(), texts, num_chains=1, num_warmup=10, num_samples=5)
    fit.save(tmp_path / "fit.nc")
    again, unbroken = (each.extend(5, progress_bar=False) for each in (npb.load(tmp_path / "fit.nc"), fit))
    pd.testing.assert_frame_equal(again.topics(), unbroken.topics())
    assert again.transform().index.equals(texts.index)
    assert again.perplexity(["The cats bark!"]) == unbroken.perplexity(["The cats bark!"])


def test_the_report_and_the_picture_tell_lasting_topics_from_those_of_a_draw(fit):
    posterior, lasting = fit.posterior.assign(num_topics=0 * fit.posterior["num_topics"] + 460), len(fit.topics())
    report = " ".join(repr(type(fit)(fit.model, fit.stored | {"posterior": posterior}, fit.run)).split())
    assert f"{lasting} lasting" in report
    assert "A draw has about 460 in use" in report
    line = fit.plot("count").axes[0].lines[-1]
    assert (line.get_label(), line.get_ydata()[0]) == (f"{lasting} lasting", lasting)
