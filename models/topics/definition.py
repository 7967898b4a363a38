"""The topic models as NumPyro models."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from npbayes.datasets.corpus import read_corpus
from npbayes.inference.hyperparameters import Hyperparameter, Hyperparameters
from npbayes.inference.serialization import registered
from npbayes.inference.zoo import Definition
from npbayes.models.topics import truncation as levels
from npbayes.models.topics.concentrations import ALPHA, ETA, GAMMA, NAMES
from npbayes.models.topics.problem import TopicProblem
from npbayes.models.topics.tokens import Cells
from npbayes.models.topics.top_level import Flat, Infinite, TopLevel, Truncated
from npbayes.priors.checks import check_count
from npbayes.priors.dependent import hdp_weights
from npbayes.priors.sticks import stick_breaking


class Parameters(NamedTuple):
    values: dict[str, Any]
    log_weights: Array
    log_topics: Array
    log_shares: Array

    def cell_logits(self, cells: Cells) -> Array:
        """Return log p(topic, word) for each nonzero count. No array has an axis for both documents and words."""
        return self.log_shares[cells.documents] + self.log_topics.T[cells.words]


class _TopicModel(Definition):
    def __call__(
        self, corpus: Any = None, *, vocabulary: Any = None, lengths: Any = None, num_words: int | None = None
    ) -> None:
        """Run the generative process: observe `corpus`, or draw counts for documents of these `lengths`."""
        if corpus is not None:
            counts = read_corpus(corpus, vocabulary).counts()
            self._sized(int(counts.sum()))._observe(counts.shape, Cells.of(counts))
        elif lengths is not None and num_words is not None:
            drawn = self._sized(int(np.sum(lengths)))._sample_parameters(len(lengths), num_words)
            chances = jnp.exp(drawn.log_shares) @ jnp.exp(drawn.log_topics)
            with numpyro.plate("document", len(lengths)):
                numpyro.sample("counts", dist.Multinomial(np.array(lengths), chances, total_count_max=max(lengths)))
        else:
            raise TypeError("give the corpus, or lengths and num_words to draw from the prior")

    def _sample_parameters(self, num_documents: int, num_words: int) -> Parameters:
        values = self.hyperparameters.sample()
        log_weights = self._sample_log_weights(values)
        with numpyro.plate("topic", len(log_weights)):
            log_topics = _symmetric_dirichlet("topics", values[ETA], num_words)
        with numpyro.plate("document", num_documents):
            log_shares = hdp_weights("shares", values[ALPHA], log_weights)
        return Parameters(values, log_weights, log_topics, log_shares)

    def _observe(self, shape: tuple[int, int], cells: Cells) -> Parameters:
        parameters = self._sample_parameters(*shape)
        numpyro.factor("words", cells.counts @ jax.nn.logsumexp(parameters.cell_logits(cells), 1))
        return parameters

    def __post_init__(self) -> None:
        self._check_positive(*filter(vars(self).__contains__, NAMES))

    def resolve(self, corpus: Any, *, vocabulary: Any = None) -> Self:
        """Return a copy with an integer truncation. No prior depends on the data."""
        return self._sized(read_corpus(corpus, vocabulary).num_tokens)

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(**{name: value for name, value in vars(self).items() if name in NAMES})

    def _bind(self, corpus: Any = None, *extra: Any, vocabulary: Any = None, **unknown: Any) -> TopicProblem:
        self._refuse_surplus("one corpus, with vocabulary= if it has ids", extra, unknown)
        if not (read := read_corpus(corpus, vocabulary)).num_tokens:
            raise ValueError("the corpus has no words" + (" that are in the vocabulary" if read.num_ignored else ""))
        return TopicProblem(self, read)

    def _sized(self, num_tokens: int) -> Self:
        return self

    def _sample_log_weights(self, values: dict[str, Any]) -> Array:
        raise NotImplementedError


@registered("HDPLDA")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HDPLDA(_TopicModel):
    """The hierarchical Dirichlet process topic model: topics, with no number of them to choose.

    ::

        β ~ stick-breaking(top_concentration)       the topics' weights
        φ_k ~ Dirichlet(word_concentration)         a topic's words
        θ_d ~ Dirichlet(concentration·β)            a document's shares
        z_dn ~ Categorical(θ_d)                     w_dn ~ Categorical(φ_{z_dn})

    The corpus is a matrix or table of counts, a list of texts, of lists of words or of (id, count) bags, or the path of
    an LDA-C or UCI file. ``fit`` takes ``vocabulary=`` with it. The NumPyro model has the assignments z summed out.

    Parameters
    ----------
    concentration
        α. Larger means more topics in a document. Like the next two, it is a number, or a prior to learn it under. By
        default Gamma(1, 0.1).
    top_concentration
        γ. Larger means more topics. By default Gamma(1, 0.1).
    word_concentration
        η, for each word. Larger means broader and fewer topics. By default Gamma(1, 1).
    truncation
        ``"auto"`` is the infinite process. Gibbs targets that exactly, and NUTS and SVI pick a number of topics and
        raise it as needed. An integer is the process cut to that many sticks, the last taking the rest.

    References
    ----------
    Teh, Jordan, Beal and Blei (2006).
    """

    concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(1.0, 0.1))
    top_concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(1.0, 0.1))
    word_concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(1.0, 1.0))
    truncation: int | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_truncation()

    @property
    def _top_level(self) -> TopLevel:
        return Infinite() if self.truncation == "auto" else Truncated(self.truncation)

    def _sized(self, num_tokens: int) -> Self:
        return replace(self, truncation=levels.first(num_tokens)) if self.truncation == "auto" else self

    def _sample_log_weights(self, values: dict[str, Any]) -> Array:
        return stick_breaking("weights", values[GAMMA], int(self.truncation))


@registered("LDA")
@dataclass(frozen=True, eq=False, repr=False)
class LDA(_TopicModel):
    """Latent Dirichlet allocation: as `HDPLDA`, with a given number of topics, whose weights are β ~ Dirichlet(1).

    Learning β lets some topics be common and others rare, which predicts better than equal weights.

    Parameters
    ----------
    num_topics
        The results leave out any that the corpus does not use.
    concentration, word_concentration
        As for `HDPLDA`. The concentration is the sum over all topics, and not that of each.

    References
    ----------
    Blei, Ng and Jordan (2003); Wallach, Mimno and McCallum (2009).
    """

    num_topics: int
    concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(1.0, 0.1), kw_only=True)
    word_concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(1.0, 1.0), kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("num_topics", self.num_topics, 1)
        self._set(num_topics=int(self.num_topics))

    @property
    def _top_level(self) -> TopLevel:
        return Flat(self.num_topics)

    def _sample_log_weights(self, values: dict[str, Any]) -> Array:
        return _symmetric_dirichlet("weights", 1.0, self.num_topics)


def _symmetric_dirichlet(name: str, concentration: Any, size: int) -> Array:
    return hdp_weights(name, size * concentration, jnp.full(size, -np.log(size)))
