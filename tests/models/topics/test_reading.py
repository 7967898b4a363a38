"""Themes, their documents, the effects of covariates, and seeded topics."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fitting import compilations, quiet_fit
from scipy import sparse, stats
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score

import npbayes as npb
from npbayes.datasets.corpus import read_corpus
from npbayes.models.topics import themes
from npbayes.models.topics.estimate import Estimate
from npbayes.models.topics.grouping import Grouping

from .corpora import WORDS, disjoint

AWKWARD = r"$\frac$ <b>"
RNG = np.random.default_rng(0)
YEAR = RNG.uniform(-1, 1, 300)
# Subjects a, b and c have two topics each, with no word in common. The general words, z, are in every document.
VOCABULARY = [f"{letter}{number}" for letter in "abcz" for number in "abcdefghijklmnop"]
SUBJECT = (RNG.random(300)[:, None] > np.cumsum([0.3 + 0.25 * YEAR, 0.4 - 0.25 * YEAR], 0).T).sum(1)
SHARES = np.eye(4)[SUBJECT].repeat(2, 1) * np.tile(RNG.dirichlet([2, 2], 300), 4)
SHARES += RNG.beta(3, 4, (300, 1)) * (np.repeat([0, 0.5], [6, 2]) - SHARES)
COUNTS = RNG.multinomial(60, SHARES.repeat(8, 1) / 8)
TEXTS = pd.Series([" ".join(f"x{word}" for word in np.repeat(VOCABULARY, row)) for row in COUNTS]).add_prefix("doc ")


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    path = tmp_path_factory.mktemp("topics") / "fit.nc"
    quiet_fit(npb.HDPLDA(), TEXTS, num_chains=1, num_warmup=60, num_samples=20).save(path)
    return npb.load(path)


def letters(words):
    return ["".join(sorted({word[1] for word in row})) for row in words.to_numpy()]


def test_themes_join_topics_that_share_documents_and_put_general_words_last(fit):
    with compilations() as compiled:
        found = pickle.loads(pickle.dumps(fit.themes(4)))
        found.effects(YEAR), found.top_documents(), repr(fit)
    assert not compiled
    assert len(fit.topic_prior()) >= 7
    assert sorted(letters(found.top_words(16))) == ["a", "b", "c", "z"]
    assert letters(found.top_words())[-1] == "z"
    np.testing.assert_allclose(found["share"], found.shares().mean(), atol=0.01)
    assert found["num_topics"].tolist() == found.members().value_counts().sort_index().tolist()
    np.testing.assert_allclose(found.shares(), fit.transform().T.groupby(found.members()).sum().T)
    subjects = np.array(letters(found.top_words()))[found.shares().iloc[:, :3].idxmax(axis=1)]
    assert subjects.tolist() == ["abc"[k] for k in SUBJECT]


def test_the_grouping_is_ward_s():
    points, sizes = np.random.default_rng(0).normal(size=(25, 3)), np.random.default_rng(1).integers(1, 5, 25)
    tree = linkage(points.repeat(sizes, 0), "ward")
    for n in (1, 4, 11, 25):
        found = themes.grouped(points @ points.T, sizes.astype(float), n)
        assert adjusted_rand_score(found.repeat(sizes), fcluster(tree, n, "maxclust")) == 1


def test_few_topics_are_their_own_themes_and_many_make_a_few_dozen():
    assert themes.usual_number(np.array([500, 300, 200, 2.0, 1.0])) == 3
    assert themes.usual_number(1 / np.arange(1, 500)) == 30
    assert themes.usual_number(np.ones(1000)) == 30


def test_without_the_documents_topics_join_by_their_words():
    counts = sparse.csr_array(np.array([[9.0, 5, 0, 0], [0, 0, 8, 6], [4, 9, 0, 0], [0, 1, 3, 9]]))
    streamed = replace(read_corpus(counts), held=None)
    products = themes.inner_products(Estimate(counts, 0.1, np.ones(4), 0.0), streamed)
    assert adjusted_rand_score(themes.grouped(products, counts.sum(1), 2), [0, 1, 0, 1]) == 1


def test_the_report_and_the_picture_lead_with_the_themes(fit):
    assert repr(fit).index("Themes") < repr(fit).index("Topics")
    assert fit.themes()["words"][0] in repr(fit)
    assert fit.plot().axes[0].get_title("left") == "Themes"
    assert len(fit.themes(4).plot([0, 2], against=YEAR).axes[0].lines) == 2


def test_top_documents_have_the_largest_shares(fit):
    found, shares = fit.top_documents(4, TEXTS), fit.transform()
    for topic in (0, 3):
        assert found.loc[topic, "document"].tolist() == shares[topic].nlargest(4).index.tolist()
        np.testing.assert_allclose(found.loc[topic, "share"], shares[topic].nlargest(4))
    assert found["text"].tolist() == TEXTS[found["document"]].tolist()
    assert fit.top_documents(4).equals(found.drop(columns="text"))
    assert fit.top_documents(9, ["", "xaa"]).loc[0, "document"].tolist() == [1]


def test_effects_recover_a_planted_trend(fit):
    party = np.resize(["left", AWKWARD], 300)
    covariates = pd.DataFrame({"year": 1990 + 10 * YEAR, "party": party}, TEXTS.index)
    found = (four := fit.themes(4)).effects(covariates[::-1], 0.99)
    truth = pd.Series(letters(four.top_words())).map({"a": 0.025 * 4 / 7, "b": -0.025 * 4 / 7, "c": 0, "z": 0})
    trend, contrast = (found.xs(term, level="term") for term in ("year", f"party: left − {AWKWARD}"))
    assert ((trend["lower"] < truth) & (truth < trend["upper"])).all()
    assert (trend["upper"] - trend["lower"]).max() < 0.015
    assert ((contrast["lower"] < 0) & (contrast["upper"] > 0)).all()
    assert found.xs("(baseline)", level="term")["effect"].sum() == pytest.approx(1)
    assert fit.effects(covariates).index.unique("topic").equals(fit.topic_prior().index)
    found.plot().draw_without_rendering()


def known_topics(counts, topics, concentration):
    estimate = Estimate(sparse.csr_array(1e6 * topics), 1e-9, np.full(2, concentration / 2), 0.0)
    return Grouping(estimate, read_corpus(counts), np.arange(2), pd.RangeIndex(2, name="topic"))


def test_where_words_name_their_topics_it_is_least_squares_with_robust_errors():
    import statsmodels.api as sm

    counts, x = RNG.poisson(5, (60, 2)) + 1, RNG.normal(size=60)
    x[3] = np.nan
    peer = sm.OLS(counts[:, 0] / counts.sum(1), sm.add_constant(x - np.nanmean(x)), "drop").fit(cov_type="HC3")
    found = known_topics(counts, np.eye(2), 1).effects(x, 0.9, None, None, 0).loc[0]
    np.testing.assert_allclose(found[["effect", "standard_error"]].T, [peer.params, peer.bse], rtol=1e-6)
    # Five copies of each document say no more than one, if they are known for a group.
    copies = known_topics(counts.repeat(5, 0), np.eye(2), 1)
    grouped = copies.effects(x.repeat(5), 0.9, np.arange(300) // 5, None, 0).loc[0]
    np.testing.assert_allclose(grouped.iloc[:, :4], found.iloc[:, :4], rtol=1e-6)


@pytest.mark.parametrize("slope", [0.0, 0.2])
def test_intervals_cover_although_short_documents_leave_the_topics_in_doubt(slope):
    """The shares from `transform` show under half of this trend."""
    rng, topics, rows = np.random.default_rng(0), np.array([[0.8, 0.2], [0.2, 0.8]]), []
    for _ in range(80):
        mean = 0.5 + slope * (x := rng.uniform(-1, 1, 150))
        share = rng.beta(8 * mean, 8 * (1 - mean))
        known = known_topics(rng.multinomial(10, np.column_stack([share, 1 - share]) @ topics), topics, 8)
        rows.append(known.effects(x, 0.9, None, None, 0).iloc[1])
    found = pd.DataFrame(rows)
    assert abs(found["effect"].mean() - slope) < 4.5 * found["effect"].sem()
    assert np.sum((found["lower"] < slope) & (slope < found["upper"])) >= stats.binom.ppf(0.001, 80, 0.9)
    assert found["standard_error"].mean() < 1.3 * found["effect"].std()
    assert np.polyfit(x, known.shares(None)[0], 1)[0] < 0.1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.effects(YEAR[:7]), "each of the 300 documents, not 7"),
        (lambda fit: fit.effects({"a": YEAR, "b": 2 * YEAR + 1}), r"'b' is a linear function of \['a'\]"),
        (lambda fit: fit.effects({"a": np.ones(300)}), "'a' is the same for all"),
        (lambda fit: fit.effects({"a": ["rare"] + ["common"] * 299}), "'a: rare − common' rests on a single document"),
        (lambda fit: fit.effects({"a": np.full(300, np.inf)}), "'a' of covariates holds inf"),
        (lambda fit: fit.effects(YEAR, groups=np.arange(300) % 2), "2 coefficients need more groups than 2"),
        (lambda fit: fit.effects(YEAR, groups=[1, 2]), "groups must have a row for each"),
        (lambda fit: fit.effects(YEAR, groups="speech"), "groups must be a list"),
        (lambda fit: fit.effects(YEAR, 90), "probability"),
        (lambda fit: fit.themes(0), "n must be at least 1"),
        (lambda fit: fit.themes(500), "n must be at most the"),
        (lambda fit: fit.themes(4).plot([4]), "themes must be numbers from 0 to 3"),
        (lambda fit: fit.top_documents(0), "n must be at least 1"),
        (lambda _: npb.HDPLDA(seeds=["tax"]), "seeds must be a dict"),
        (lambda _: npb.HDPLDA(seeds={"economy": "tax"}), "seeds of 'economy' must be a list"),
        (lambda _: npb.HDPLDA(seeds={"economy": []}), "one or more words"),
        (lambda _: npb.HDPLDA(seeds={0: ["tax"]}), "name must be text"),
        (lambda _: npb.HDPLDA(seeds={"economy": ["tax"]}, truncation=1), "above the 1 seeded"),
        (lambda _: npb.fit(npb.HDPLDA(seeds={"a": ["xaa"], "b": ["Xaa"]}), TEXTS), "seed of both 'a' and 'b'"),
        (lambda _: npb.fit(npb.HDPLDA(seeds={"economy": ["tax"]}), TEXTS), r"seeds of 'economy'.*\['tax'\]"),
    ],
)
def test_bad_input_is_named(fit, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(fit)


@pytest.mark.parametrize("method", ["gibbs", pytest.param("svi", marks=pytest.mark.slow)])
def test_seeds_name_their_topics_and_the_others_are_still_found(method, tmp_path):
    model = npb.HDPLDA(seeds={"sea": ["c0", "zebra", "unused"], AWKWARD: ["a3", "a4"]})
    counts = pd.DataFrame(disjoint()[0], columns=WORDS).assign(unused=0)
    with pytest.warns(UserWarning, match=r"seeds of 'sea' are not in the corpus.*\['zebra', 'unused'\]"):
        fit = quiet_fit(model, counts, method=method, num_chains=1)
    fit.save(tmp_path / "fit.nc")
    fit = npb.load(tmp_path / "fit.nc")
    assert fit.model.seeds == model.seeds
    assert fit.topics().index[:3].tolist() == ["sea", AWKWARD, 2]
    for name, letter in (("sea", "c"), (AWKWARD, "a"), (2, "b")):
        assert fit.topics().loc[name].filter(regex=f"^{letter}").sum() > 0.95
    found = fit.themes()
    assert found.index.tolist() == ["sea", AWKWARD, 2]
    totals = counts.T.groupby(lambda word: word[0]).sum().sum(axis=1)[list("cab")]
    np.testing.assert_allclose(found["share"], totals / totals.sum(), atol=0.01)
    assert fit.effects(np.arange(90)).loc["sea"].shape == (2, 5)
    fit.plot(topics=["sea", AWKWARD, 2]).draw_without_rendering()
    assert "<b>:" not in fit._repr_html_()
    assert fit.add_groups("prior")["prior_predictive"]["distinct_words"].min() > 0


def test_a_seed_for_raw_text_may_have_capitals():
    fit = quiet_fit(npb.HDPLDA(seeds={"b": ["XBA", "Xbb"]}), TEXTS[:100], num_chains=1, num_warmup=40, num_samples=5)
    assert letters(fit.top_words(8))[0] == "b"
    assert np.isfinite(npb.compare({"seeded": fit, "again": fit}, folds=2)["elpd"]).all()
