"""Themes and multiple imputation.

`sotu_paragraphs.csv.gz` has 2,035 paragraphs of State of the Union addresses, from The American Presidency Project of
Gerhard Peters and John T. Woolley. These targets are of quality, and none depends on the machine.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special, stats

import npbayes as npb
from benchmarks.figures import Figure, at_least, judged, verdict
from benchmarks.harness import Inputs, peer, timed_fit
from benchmarks.topics import loaded, tomotopy_topics
from npbayes.datasets.corpus import read_corpus
from npbayes.models.topics.scoring import coherence

NUM_TABLES, NUM_ROWS, NUM_IMPUTATIONS = 100, 300, 20
ANALYSES = {"Linear": ("y ~ x + z", "x", 1.0), "Curved": ("y ~ x + z + I(x ** 2)", "I(x ** 2)", 0.5)}


def themes(inputs: Inputs) -> Iterator[Figure]:
    """The mean NPMI of the first ten words of the default fit's themes, beside tomotopy's LDA with as many topics, on
    the same tokens. That gets the best of η = 0.01 and 0.1 after 1,000 sweeps, with its α learned. The second pair of
    rows fits every other paragraph and counts the pairs of words in the rest, where those that never meet score −1."""
    tomotopy, texts = peer("tomotopy"), inputs.table("sotu_paragraphs.csv.gz")["text"]
    for name, train, test in (("All paragraphs", texts, texts), ("Held out", texts[::2], texts[1::2])):
        fit, corpus = timed_fit(npb.HDPLDA(), train).value, read_corpus(train)
        scored = read_corpus(test, corpus.vocabulary, from_text=True)
        for found in (fit.themes(), fit.themes(15)):
            words, theirs = corpus.vocabulary.get_indexer(found.top_words().to_numpy().ravel()), -1.0
            for eta in (0.01, 0.1):
                model = loaded(tomotopy.LDAModel(k=len(found), eta=eta, seed=0), corpus.counts())
                model.train(1000, workers=1)
                topics = tomotopy_topics(model, range(len(found)))
                theirs = max(theirs, coherence(scored, np.argsort(-topics, 1)[:, :10]).mean())
            ours = coherence(scored, words.reshape(len(found), -1)).mean()
            shown = f"{ours:.3f}, from {len(fit.topic_prior())} topics, {verdict(fit)}", f"{theirs:.3f}"
            yield Figure(f"{name}: {len(found)} themes", *shown, at_least(ours - theirs, 0, "{:+.3f}"))


def incomplete_table(seed: int, is_curved: bool) -> pd.DataFrame:
    rng = np.random.default_rng([seed, is_curved])
    x, z = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], NUM_ROWS).T
    y = rng.normal(x + 0.5 * z + 0.5 * is_curved * x**2)
    lacks_x, lacks_z = rng.random(NUM_ROWS) < special.expit(stats.zscore(y) - 1), rng.random(NUM_ROWS) < 0.15
    return pd.DataFrame({"x": np.where(lacks_x, np.nan, x), "z": np.where(lacks_z, np.nan, z), "y": y})


def pooled_both_ways(seed: int, name: str) -> list[pd.Series]:
    ols, mice = peer("statsmodels.api").OLS, peer("statsmodels.imputation.mice")
    table, (formula, term, _) = incomplete_table(seed, name == "Curved"), ANALYSES[name]
    fit = timed_fit(npb.DPMixture(), table, num_chains=2, num_warmup=200, num_samples=300, seed=seed).value
    ours = [ols.from_formula(formula, own).fit() for own in fit.impute(num_tables=NUM_IMPUTATIONS)]
    theirs = mice.MICE(formula, ols, mice.MICEData(table, rng=np.random.default_rng(seed)))
    theirs.fit(n_imputations=NUM_IMPUTATIONS)
    return [
        npb.pool([f.params for f in fits], [f.bse**2 for f in fits], degrees_of_freedom=fits[0].df_resid).loc[term]
        for fits in (ours, theirs.results_list)
    ]


def imputation(inputs: Inputs) -> Iterator[Figure]:
    """100 tables of 300 rows with y = x + z / 2 + noise, and 100 with x² / 2 added. x is missing in about 30% of the
    rows, more often where y is high, and z in 15%. `DPMixture` completes each 20 times, from 2 chains of 200 + 300
    steps, and so does statsmodels' MICE under its defaults. Neither is told the regression. The coefficient is that of
    x in the linear tables and of x² in the curved, and both sides are pooled by `pool`."""
    for name, (_, _, truth) in ANALYSES.items():
        sides = list(map(pd.DataFrame, zip(*(pooled_both_ways(seed, name) for seed in range(NUM_TABLES)), strict=True)))
        covered = [np.mean((side["lower"] < truth) & (truth < side["upper"])) for side in sides]
        shown = (f"{share:.0%}" for share in covered)
        yield Figure(f"{name}: 95% intervals that cover", *shown, at_least(100 * covered[0], 92, "{:.0f}%"))
        errors = [side["estimate"].to_numpy() - truth for side in sides]
        shown = (f"{own.mean():+.3f} ± {stats.sem(own):.3f}" for own in errors)
        yield Figure("Bias", *shown, judged("", "no larger", abs(errors[0].mean()) <= abs(errors[1].mean())))
        yield Figure("Mean width", *(f"{(side['upper'] - side['lower']).mean():.3f}" for side in sides))


PARTS = [themes, imputation]
