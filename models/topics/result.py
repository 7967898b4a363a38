"""What a fitted topic model offers."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from npbayes.arrays import Floats, Ints
from npbayes.datasets.corpus import Corpus, read_corpus
from npbayes.inference.diagnostics import Check
from npbayes.inference.display import number
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.memory import check_request
from npbayes.inference.result import Findings, Fit, SeparableData
from npbayes.inference.runtime import warn
from npbayes.inference.serialization import registered
from npbayes.models.topics import checks, scoring, simulation
from npbayes.models.topics import truncation as sizes
from npbayes.models.topics.concentrations import GAMMA
from npbayes.models.topics.definition import HDPDefinition, TopicDefinition
from npbayes.models.topics.estimate import Estimate
from npbayes.models.topics.groups import checked_documents, corpus_of, estimates_of
from npbayes.priors.checks import check_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NUM_PRIOR_DRAWS = 50
_MAX_SHARE_IGNORED = 0.5


@registered("TopicFit")
class TopicFit(Fit):
    """A fitted topic model.

    Chains end with different topics, so the results are those of one: the chain with the highest likelihood, averaged
    over its draws. Only topics in use are kept, numbered from the largest weight. In place of ``az.loo``, use
    `perplexity` on held-out documents.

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
        ids = self._top_ids(n, relevance)
        words = self._corpus.vocabulary.to_numpy()[ids]
        return pd.DataFrame(words, self._index, pd.RangeIndex(ids.shape[1], name="rank"))

    def transform(self, docs: object = None) -> pd.DataFrame:
        """Return each document's topic shares. They are smoothed by the prior, which is all that an empty one gets."""
        corpus, estimate = self._read(docs), self._estimate
        check_request("the shares", 8.0 * len(corpus.documents) * len(self._index), "pass fewer documents at a time")
        topics = estimate.probabilities()
        shares = np.concatenate([scoring.mean_shares(batch, topics, estimate.prior) for batch in corpus.batches()])
        return pd.DataFrame(shares, corpus.documents, self._index, copy=False)

    def log_density(self, new: object) -> pd.Series:
        """Return the log probability of each document's words, as a sequence, given its length and the topics.

        This is an estimate by a particle filter, which errs a little on the low side. A word outside the vocabulary
        scores below every word in it.
        """
        corpus = self._read(new)
        return pd.Series(scoring.log_densities(corpus, self._estimate), corpus.documents, name="log_density")

    def perplexity(self, docs: object) -> float:
        """Return exp(−`log_density` for each token). Lower is better, and only held-out documents give a fair score."""
        if not (corpus := self._read(docs)).num_tokens:
            raise ValueError("docs have no words that are in the vocabulary")
        total = scoring.log_densities(corpus, self._estimate).sum()
        return float(np.exp(-total / (corpus.num_tokens + corpus.num_ignored)))

    def coherence(self, docs: object = None, n: int = 10) -> pd.Series:
        """Return each topic's NPMI: from −1 if its first `n` words never share a document, to 1 if they always do."""
        check_count("n", n, 2)
        return pd.Series(scoring.coherence(self._read(docs), self._top_ids(n, 1.0)), self._index, name="coherence")

    def recurrence(self) -> pd.Series:
        """Return for each topic the share of the other chains that found one like it, with a cosine of 0.7 or more."""
        if len(self._estimates) == 1:
            raise ValueError("recurrence compares chains, so it needs Gibbs or NUTS with num_chains of 2 or more")
        return pd.Series(checks.recurrence(self._estimate, self._estimates[1:]), self._index, name="recurrence")

    def ldavis_data(self, docs: object = None) -> dict[str, Any]:
        """Return the arrays for ``pyLDAvis.prepare(**fit.ldavis_data(), sort_topics=False, start_index=0)``."""
        corpus = self._read(docs)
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
            ``"topics"`` for their words and weights, ``"count"`` for their number over the run, or ``"shares"``. By
            default the first two, or the shares if `against` is given.
        topics
            The numbers of the topics to show. By default the largest.
        against
            A value for each fitted document, such as its year, against which to draw the mean shares.
        ax
            Where to draw one `kind`.
        """
        from npbayes.models.topics.plots import Topics, plot  # Matplotlib loads slowly

        found = Topics(self._estimate, self._corpus, self._history("past_counts"), self.run.num_warmup, self.transform)
        return plot(found, kind, topics, against, ax)

    def __getstate__(self) -> dict[str, object]:
        state = super().__getstate__()
        state.pop("_corpus", None)  # it holds a closure
        return state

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
        return pd.RangeIndex(len(self._estimate.prior), name="topic")

    def _history(self, name: str) -> Floats:
        """Return a trace with its warm-up, as far as all chains came."""
        raw = self.stored["raw"]
        return np.asarray(raw[name].values[:, raw["past_counts"].values.all(0)])

    def _read(self, docs: object) -> Corpus:
        if docs is None or isinstance(docs, Corpus):
            return docs or self._corpus
        corpus = read_corpus(docs, self._corpus.vocabulary, from_text=self._corpus.from_text)
        if corpus.num_ignored > _MAX_SHARE_IGNORED * (total := corpus.num_ignored + corpus.num_tokens):
            message = f"{corpus.num_ignored:,} of {total:,} tokens are not in the vocabulary"
            warn(message)
        return corpus

    def _top_ids(self, n: int, relevance: float, num_topics: int | None = None) -> Ints:
        return self._estimate.top_words(self._corpus.frequencies, n, relevance, self._index[:num_topics])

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
        corpus, weights, shown = self._corpus, self._estimate.weights, self._index[:10]
        title = (
            f"{type(self.model).__name__} fitted to {len(corpus.documents):,} documents, with {corpus.num_tokens:,} "
            f"tokens of {len(corpus.vocabulary):,} words"
        )
        largest = np.searchsorted(weights.cumsum(), 0.9) + 1
        findings = {"Topics": f"{len(weights):,} in use, of which the largest {largest:,} have 90% of the weight."}
        if learned := [f"{name} {number(self.posterior[name].values.mean())}" for name in self._learned]:
            findings["Learned"] = f"{', '.join(learned)}."
        words = [" ".join(map(str, corpus.vocabulary[ids])) for ids in self._top_ids(8, 1.0, len(shown))]
        return title, findings, pd.DataFrame({"weight": weights[shown], "words": words}, shown)

    @property
    def _learned(self) -> list[str]:
        return sorted(self.model.hyperparameters.priors)

    def scored_values(self, in_folds: bool = False) -> np.ndarray:
        return np.concatenate([self._corpus.lengths, self._corpus.frequencies, super().scored_values()])

    def separable_data(self) -> SeparableData:
        if self._corpus.held is None:
            raise ValueError("its corpus was streamed, so the fit does not hold it")
        return SeparableData((self._corpus.held,), "document")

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
