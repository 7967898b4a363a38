"""The topic models as NumPyro models."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from npbayes.datasets.corpus import read_corpus
from npbayes.inference.hyperparameters import Hyperparameter, Hyperparameters, Values
from npbayes.inference.zoo import Definition
from npbayes.models.topics import truncation as sizes
from npbayes.models.topics.concentrations import ALPHA, ETA, GAMMA, NAMES
from npbayes.models.topics.seeds import Seeds, check_vocabulary, checked_seeds, homes_of
from npbayes.models.topics.tokens import Cells
from npbayes.models.topics.top_level import Flat, Infinite, Seeded, TopLevel, Truncated
from npbayes.priors.checks import check_count
from npbayes.priors.dependent import hdp_weights
from npbayes.priors.sticks import stick_breaking


class Parameters(NamedTuple):
    values: Values
    log_weights: Array
    log_topics: Array
    log_shares: Array

    def cell_logits(self, cells: Cells) -> Array:
        """Return log p(topic, word) for each nonzero count. No array has an axis for both documents and words."""
        logits, homes = self.log_shares[cells.documents] + self.log_topics.T[cells.words], cells.homes[:, None]
        return jnp.where((homes < 0) | (homes == np.arange(logits.shape[1])), logits, -jnp.inf)


class TopicDefinition(Definition):
    seeds: Seeds | None = None

    def __call__(
        self,
        corpus: object = None,
        *,
        vocabulary: object = None,
        lengths: Sequence[int] | None = None,
        num_words: int | None = None,
    ) -> None:
        """Run the generative process: observe `corpus`, or draw counts for documents of these `lengths`."""
        if corpus is not None:
            counts = (read := read_corpus(corpus, vocabulary)).counts()
            check_vocabulary(self.seeds, read)
            self.sized(read.num_tokens).observe(counts.shape, Cells.of(counts, homes_of(self.seeds, read)))
        elif lengths is not None and num_words is not None:
            drawn = self.sized(int(np.sum(lengths))).sample_parameters(len(lengths), num_words)
            chances = jnp.exp(drawn.log_shares) @ jnp.exp(drawn.log_topics)
            with numpyro.plate("document", len(lengths)):
                numpyro.sample("counts", dist.Multinomial(np.array(lengths), chances, total_count_max=max(lengths)))
        else:
            raise TypeError("give the corpus, or lengths and num_words to draw from the prior")

    def sample_parameters(self, num_documents: int, num_words: int) -> Parameters:
        values = self.hyperparameters.sample()
        log_weights = self._sample_log_weights(values)
        with numpyro.plate("topic", len(log_weights)):
            log_topics = _symmetric_dirichlet("topics", values[ETA], num_words)
        with numpyro.plate("document", num_documents):
            log_shares = hdp_weights("shares", values[ALPHA], log_weights)
        return Parameters(values, log_weights, log_topics, log_shares)

    def observe(self, shape: tuple[int, int], cells: Cells) -> Parameters:
        parameters = self.sample_parameters(*shape)
        numpyro.factor("words", cells.counts @ jax.nn.logsumexp(parameters.cell_logits(cells), 1))
        return parameters

    def __post_init__(self) -> None:
        self._check_positive(*filter(vars(self).__contains__, NAMES))

    def resolve(self, corpus: object, *, vocabulary: object = None) -> Self:
        """Return a copy with an integer truncation. No prior depends on the data."""
        return self.sized(read_corpus(corpus, vocabulary).num_tokens)

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(**{name: value for name, value in vars(self).items() if name in NAMES})

    @property
    def top_level(self) -> TopLevel:
        raise NotImplementedError

    def sized(self, num_tokens: int) -> Self:
        return self

    def _sample_log_weights(self, values: Values) -> Array:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HDPDefinition(TopicDefinition):
    concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(1.0, 0.1))
    top_concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(1.0, 0.1))
    word_concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(1.0, 1.0))
    truncation: int | Literal["auto"] = "auto"
    seeds: Seeds | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_truncation()
        self._set(seeds=checked_seeds(self.seeds))
        if self.seeds and self.truncation != "auto" and self.truncation <= len(self.seeds):
            raise ValueError(f"truncation must be above the {len(self.seeds)} seeded topics, not {self.truncation}")

    @property
    def top_level(self) -> TopLevel:
        num_seeded = len(self.seeds or ())
        others = Infinite() if self.truncation == "auto" else Truncated(self.truncation - num_seeded)
        return Seeded(num_seeded, others) if num_seeded else others

    def sized(self, num_tokens: int) -> Self:
        size = sizes.first(num_tokens) + len(self.seeds or ())
        return replace(self, truncation=size) if self.truncation == "auto" else self

    def _sample_log_weights(self, values: Values) -> Array:
        return stick_breaking("weights", values[GAMMA], int(self.truncation))


@dataclass(frozen=True, eq=False, repr=False)
class LDADefinition(TopicDefinition):
    num_topics: int
    concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(1.0, 0.1), kw_only=True)
    word_concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(1.0, 1.0), kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("num_topics", self.num_topics, 1)
        self._set(num_topics=int(self.num_topics))

    @property
    def top_level(self) -> TopLevel:
        return Flat(self.num_topics)

    def _sample_log_weights(self, values: Values) -> Array:
        return _symmetric_dirichlet("weights", 1.0, self.num_topics)


def _symmetric_dirichlet(name: str, concentration: Array | float, size: int) -> Array:
    return hdp_weights(name, size * concentration, jnp.full(size, -np.log(size)))
