"""What a fitted topic model offers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from npbayes.arrays import Floats
from npbayes.datasets.corpus import Corpus
from npbayes.inference.diagnostics import Check
from npbayes.inference.display import number
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.memory import check_request
from npbayes.inference.result import Findings, Fit, SeparableData
from npbayes.inference.serialization import registered
from npbayes.models.topics import checks, scoring, simulation, themes
from npbayes.models.topics import truncation as sizes
from npbayes.models.topics.concentrations import GAMMA
from npbayes.models.topics.definition import HDPDefinition, TopicDefinition
from npbayes.models.topics.estimate import Estimate
from npbayes.models.topics.grouping import Effects, Grouping
from npbayes.models.topics.groups import checked_documents, corpus_of, estimates_of
from npbayes.models.topics.theme_table import Themes
from npbayes.priors.checks import check_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NUM_PRIOR_DRAWS = 50
_NUM_SHOWN = 12


@registered("TopicFit")
class TopicFit(Fit):
    """A fitted topic model.

    Chains end with different topics, so the results are those of one: the chain with the highest likelihood, averaged
    over its draws. Only lasting topics are kept: those in use in at least half of the draws, whereas ``num_topics``
    counts short-lived ones too. They are numbered from the largest weight, after any seeded ones, which go by their
    names. Real text has hundreds, so read its `themes`. In place of ``az.loo``, use `perplexity`.

    Methods take documents in any form that `fit` does, and by default use the fitted ones. Words are matched by name.
    Those outside the vocabulary score below all others, and are otherwise left out.
    """

    model: TopicDefinition

    def topics(self) -> pd.DataFrame:
        """Return each topic's probability of each word. The rows sum to 1."""
        return pd.DataFrame(self._estimate.probabilities(), self._index, self._corpus.vocabulary, copy=False)

    def topic_prior(self) -> pd.Series:
        """Return the Dirichlet parameter of a new document's shares. Normalised, it gives the topics' weights."""
        return pd.Series(self._estimate.prior, self._index, name="topic_prior", copy=True)

    def top_words(self, n: int = 10, relevance: float = 1.0) -> pd.DataFrame:
        """Return each topic's first `n` words.

        Parameters
        ----------
        n
            The number of words.
        relevance
            At 1, words go by their probability. Towards 0, they go by its ratio to their frequency in the corpus,
            which favours those that set the topic apart. Sievert and Shirley (2014) suggest 0.6.
        """
        return self._topics.top_words(n, relevance)

    def themes(self, n: int | None = None) -> Themes:
        """Group the topics into a few themes to read. The topics, and so the predictions, stay as they are.

        Topics join if they turn up in similar documents. The themes are numbered by how much they set documents
        apart, so those of general words come late, however large. A seeded topic is a theme by itself.

        Parameters
        ----------
        n
            How many. By default 30, or as many as there are topics with 0.5% of the tokens, if that is fewer.

        Returns
        -------
        Themes
            A table of them, with ``shares``, ``top_words``, ``top_documents``, ``effects``, ``members`` and ``plot``.
        """
        return Themes.of(self._grouped(n), self._index)

    def top_documents(self, n: int = 3, docs: object = None) -> pd.DataFrame:
        """Return the `n` documents with the largest shares of each topic, and their text if `docs` have it."""
        return self._topics.top_documents(n, docs)

    def effects(
        self, covariates: object, interval: float = 0.9, *, groups: object = None, docs: object = None, seed: int = 0
    ) -> Effects:
        """Regress the documents' shares of each topic on their `covariates`, all together and linearly.

        The intervals hold the doubt about each token's topic, and the scatter among documents. They take the topics'
        words as known.

        Parameters
        ----------
        covariates
            A table or a series with a row for each document. Dates count in years. A document that lacks a value, or
            has no words, is left out.
        interval
            The intervals' probability.
        groups
            A label for each document, such as the speech that a paragraph is from, if those that share one are not
            independent. Without it, the intervals would then be too narrow.
        docs
            The documents, if they are not the fitted ones.
        seed
            For the draws of the tokens' topics.

        Returns
        -------
        Effects
            A table with a ``plot()``, and a row for each topic and term: the ``effect`` on its share of a document's
            tokens, between ``lower`` and ``upper``. That is for one unit of a number, or for a label against the first.
            The ``"(baseline)"`` is the share at the numbers' means and the first labels.
        """
        return self._topics.effects(covariates, interval, groups, docs, seed)

    def transform(self, docs: object = None) -> pd.DataFrame:
        """Return each document's topic shares. They are smoothed by the prior, which is all that an empty one gets."""
        return self._topics.shares(docs)

    def log_density(self, new: object) -> pd.Series:
        """Return the log probability of each document's words, as a sequence, given its length and the topics.

        This is an estimate by a particle filter, which errs a little on the low side. A word outside the vocabulary
        scores below every word in it.
        """
        corpus = self._topics.read(new)
        return pd.Series(scoring.log_densities(corpus, self._estimate), corpus.documents, name="log_density")

    def perplexity(self, docs: object) -> float:
        """Return exp(−`log_density` for each token). Lower is better, and only held-out documents give a fair score."""
        if not (corpus := self._topics.read(docs)).num_tokens:
            raise ValueError("docs have no words that are in the vocabulary")
        total = scoring.log_densities(corpus, self._estimate).sum()
        return float(np.exp(-total / (corpus.num_tokens + corpus.num_ignored)))

    def coherence(self, docs: object = None, n: int = 10) -> pd.Series:
        """Return each topic's NPMI: from −1 if its first `n` words never share a document, to 1 if they always do."""
        return self._topics.coherence(docs, n)

    def recurrence(self) -> pd.Series:
        """Return for each topic the share of the other chains that found one like it, with a cosine of 0.7 or more."""
        if len(self._estimates) == 1:
            raise ValueError("recurrence compares chains, so it needs Gibbs or NUTS with num_chains of 2 or more")
        return pd.Series(checks.recurrence(self._estimate, self._estimates[1:]), self._index, name="recurrence")

    def ldavis_data(self, docs: object = None) -> dict[str, Any]:
        """Return the arrays for ``pyLDAvis.prepare(**fit.ldavis_data(), sort_topics=False, start_index=0)``."""
        corpus = self._topics.read(docs)
        return {
            "topic_term_dists": self._estimate.probabilities(),
            "doc_topic_dists": self.transform(corpus).to_numpy(),
            "doc_lengths": corpus.lengths,
            "vocab": list(map(str, corpus.vocabulary)),
            "term_frequency": corpus.frequencies,
        }

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """Draw the counts of `n` new documents, each as long as a random one of the corpus."""
        check_count("n", n, 1)
        check_request(f"{n:,} documents", 8.0 * n * (len(self._corpus.vocabulary) + 2 * len(self._index)), "draw fewer")
        rng = np.random.default_rng(seed)
        counts = simulation.from_estimate(rng, self._estimate, rng.choice(self._corpus.lengths, n))
        return pd.DataFrame(counts.toarray(), pd.RangeIndex(n, name="document"), self._corpus.vocabulary)

    def plot(
        self,
        kind: str | None = None,
        *,
        topics: ArrayLike | None = None,
        against: object = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw what was found.

        Parameters
        ----------
        kind
            ``"themes"`` or ``"topics"`` for their words and shares, ``"count"`` for the number of topics over the run,
            or ``"shares"``. By default the themes and the count, or the shares if `against` is given.
        topics
            The numbers or names of topics to show in place of the themes.
        against
            A value for each fitted document, such as its year, against which to draw the mean shares.
        ax
            Where to draw one `kind`.
        """
        from npbayes.models.topics.plots import History, Subjects, plot  # Matplotlib loads slowly

        def subjects(as_themes: bool) -> Subjects:
            return (self._grouped(None) if as_themes else self._topics).subjects()

        history = History(self._history("past_counts"), self.run.num_warmup, len(self._index))
        return plot(subjects, history, kind, topics, against, ax)

    @cached_property
    def _corpus(self) -> Corpus:
        return corpus_of(self.stored)

    @cached_property
    def _estimates(self) -> list[Estimate]:
        """Each chain's topics, from the highest likelihood down."""
        estimates, statistics = estimates_of(self.stored), self.stored["sample_stats"]
        order = [0] if self.method == "svi" else np.argsort(-statistics["token_log_likelihood"].values.mean(1))
        return [estimates[chain] for chain in order]

    @property
    def _estimate(self) -> Estimate:
        return self._estimates[0]

    @property
    def _index(self) -> pd.Index:
        return self._labels(len(self._estimate.prior), "topic")

    def _labels(self, size: int, name: str) -> pd.Index:
        numbers, seeded = pd.RangeIndex(size, name=name), list(self.model.seeds or ())
        return pd.Index([*seeded, *numbers[len(seeded) :]], object, name=name) if seeded else numbers

    @property
    def _topics(self) -> Grouping:
        return Grouping(self._estimate, self._corpus, np.arange(len(self._index)), self._index)

    @cached_property
    def _inner_products(self) -> Floats:
        return themes.inner_products(self._estimate, self._corpus)

    def _grouped(self, n: int | None) -> Grouping:
        topics, first = self._topics, len(self.model.seeds or ())
        members, sizes = topics.members.copy(), self._estimate.counts.sum(1)[first:]
        check_count("n", n, first + bool(len(sizes)), optional=True)
        if n is not None and n > len(members):
            raise ValueError(f"n must be at most the {len(members):,} topics, not {n:,}")
        if len(sizes):
            count = themes.usual_number(sizes) if n is None else n - first
            members[first:] = first + themes.grouped(self._inner_products[first:, first:], sizes, count)
        return replace(topics, members=members, index=self._labels(members.max() + 1, "theme"))

    def _history(self, name: str) -> Floats:
        """Return a trace with its warm-up, as far as all chains came."""
        raw = self.stored["raw"]
        return np.asarray(raw[name].values[:, raw["past_counts"].values.all(0)])

    def _judged(self) -> Mapping[str, Floats]:
        return {"likelihood": self._history("past_likelihoods")}

    def is_still_rising(self) -> bool:
        return self._plateau().status == "failure" and bool(np.isfinite(self._judged()["likelihood"]).all())

    def _plateau(self) -> Check:
        return checks.check_plateau(self._judged()["likelihood"], self.run.num_draws * self.run.thinning)

    def _chain_checks(self) -> Iterator[Check]:
        yield self._plateau()
        yield checks.check_recurrence(self._estimate, self._estimates[1:])

    def _model_checks(self) -> Iterator[Check]:
        if isinstance(self.model, HDPDefinition):
            mode, num_tokens = self.truncation_mode, self._corpus.num_tokens
            gamma = self.posterior.get(GAMMA, self.model.top_concentration)
            enough = sizes.sufficient(num_tokens, self.posterior["num_topics"].values, np.asarray(gamma))
            size = len(self._index) if (mode, self.method) == ("automatic", "svi") else int(self.model.truncation)
            left_out = self.stored["sample_stats"]["left_out"].values
            yield checks.check_truncation(mode, size, num_tokens, left_out, enough)
        yield from checks.check_corpus(self._corpus)

    def _findings(self) -> Findings:
        corpus, weights, shown = self._corpus, self._estimate.weights, self.themes()
        title = (
            f"{type(self.model).__name__} fitted to {len(corpus.documents):,} documents, with {corpus.num_tokens:,} "
            f"tokens of {len(corpus.vocabulary):,} words"
        )
        largest = np.searchsorted(np.sort(weights)[::-1].cumsum(), 0.9) + 1
        in_use = round(float(self.posterior["num_topics"].mean()))
        in_a_draw = f" A draw has about {in_use:,} in use, counting short-lived ones." * (in_use > len(weights))
        findings = {
            "Themes": f"{len(shown):,}"
            + f", of which these {_NUM_SHOWN} come first" * (len(shown) > _NUM_SHOWN)
            + ". See themes().",
            "Topics": f"{len(weights):,} lasting, of which the largest {largest:,} have 90% of the weight.{in_a_draw}",
        }
        if learned := [f"{name} {number(self.posterior[name].values.mean())}" for name in self._learned]:
            findings["Learned"] = f"{', '.join(learned)}."
        table = {"share": shown["share"].map("{:.1%}".format), "words": shown["words"]}
        return title, findings, pd.DataFrame(table).head(_NUM_SHOWN)

    @property
    def _learned(self) -> list[str]:
        return sorted(self.model.hyperparameters.priors)

    def scored_values(self, in_folds: bool = False) -> np.ndarray:
        return np.concatenate([self._corpus.lengths, self._corpus.frequencies, super().scored_values()])

    def separable_data(self) -> SeparableData:
        (corpus,) = self.fitted_arguments()
        if self.model.seeds:  # those are found by their names
            counts = pd.DataFrame.sparse.from_spmatrix(corpus.held, columns=corpus.vocabulary)
            return SeparableData((counts,), "document")
        return SeparableData((corpus.held,), "document")

    def fitted_arguments(self) -> tuple[Corpus]:
        if self._corpus.held is None:
            raise ValueError("its corpus was streamed, so the fit does not hold it")
        return (self._corpus,)

    def _log_likelihood_bytes(self) -> float:
        return np.inf

    def _make_groups(self, name: str, seed: int) -> Groups:
        if name == "log_likelihood":
            raise ValueError(
                "a topic model has no pointwise log-likelihood; score held-out documents with perplexity()"
            )
        rng, places, groups = np.random.default_rng(seed), checked_documents(len(self._corpus.documents)), {}
        lengths, shape = self._corpus.lengths[places], self.posterior["num_topics"].shape
        if name == "prior":
            drawn = pd.DataFrame(self.model.hyperparameters.prior_draws(seed, _NUM_PRIOR_DRAWS))
            top_level, num_words = self.model.top_level, len(self._corpus.vocabulary)
            made = [simulation.from_prior(rng, top_level, row, lengths, num_words) for row in drawn.to_dict("records")]
            groups["prior"] = draws_dataset({key: drawn[key].to_numpy()[None] for key in self._learned})
            name, shape = "prior_predictive", (1, _NUM_PRIOR_DRAWS)
        else:
            estimates = estimates_of(self.stored)
            made = [simulation.from_estimate(rng, estimates[i % len(estimates)], lengths) for i, _ in np.ndindex(shape)]
        distinct = np.reshape([np.diff(counts.indptr) for counts in made], (*shape, -1))
        return groups | {name: draws_dataset({"distinct_words": (("document",), distinct)}, document=places)}
