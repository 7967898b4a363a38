"""`HDPLDA` and `LDA`, and what they declare to the engines."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from npbayes.datasets.corpus import Corpus, read_corpus
from npbayes.inference.declaration import Declaration, Problem, gibbs_up_to
from npbayes.inference.kernels import Draws, MarkovKernel
from npbayes.inference.options import NUTS, SVI, Gibbs, Schedule
from npbayes.inference.process_group import ProcessGroup
from npbayes.inference.result import Run
from npbayes.inference.runtime import warn
from npbayes.inference.serialization import encode, registered
from npbayes.inference.truncation import Truncation
from npbayes.inference.zoo import ZooModel
from npbayes.models.topics import truncation as sizes
from npbayes.models.topics.averaging import Averaging
from npbayes.models.topics.concentrations import GAMMA, Concentrations
from npbayes.models.topics.definition import HDPDefinition, LDADefinition, TopicDefinition
from npbayes.models.topics.gibbs import TopicGibbs
from npbayes.models.topics.groups import engine_groups
from npbayes.models.topics.nuts import marginal_nuts
from npbayes.models.topics.result import TopicFit
from npbayes.models.topics.seeds import check_vocabulary, homes_of
from npbayes.models.topics.tokens import Tokens
from npbayes.models.topics.variational import StochasticMeanField

MAX_TOKENS_FOR_AUTO_GIBBS = 5_000_000
MAX_TOKENS = {"gibbs": 200_000_000, "nuts": 20_000}
MAX_NUTS_PARAMETERS = 20_000
MAX_SVI_PARAMETERS = 2**28
_MAX_MERGING_STEPS = 100
_COMMON_WORDS = 100
_MAX_SHIFT = 0.1

TopicProblem = Problem[TopicDefinition, Corpus]


class _TopicModel(TopicDefinition, ZooModel[TopicFit]):
    def declare(
        self, corpus: object = None, *extra: object, vocabulary: object = None, **unknown: object
    ) -> Declaration:
        self._refuse_surplus("one corpus, with vocabulary= if it has ids", extra, unknown)
        if not (read := read_corpus(corpus, vocabulary)).num_tokens:
            raise ValueError("the corpus has no words" + (" that are in the vocabulary" if read.num_ignored else ""))
        check_vocabulary(self.seeds, read)
        return Declaration[TopicDefinition, Corpus](
            model=self,
            data=read,
            gibbs=_gibbs,
            nuts=_nuts,
            svi=_svi,
            result=_result,
            identity=lambda problem: (encode(problem.model), read.digest()),
            choose_method=gibbs_up_to(read.num_tokens, MAX_TOKENS_FOR_AUTO_GIBBS, "tokens"),
            lengths={"gibbs": (150, 50), "nuts": (300, 200), "svi": (0, 10)},
            truncation=None if self.top_level.size else _truncation(read, len(self.seeds or ())),
            options=("gibbs.collapsed", "svi.batch_size", "svi.sharded"),
            check=_check,
        )


@registered("HDPLDA")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HDPLDA(HDPDefinition, _TopicModel):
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
    seeds
        A dict from a topic's name to its seed words. These topics take the first sticks, and others are still found.
        Every token of a seed is taken to come from its topic, so choose words with one meaning.

    References
    ----------
    Teh, Jordan, Beal and Blei (2006).
    """


@registered("LDA")
@dataclass(frozen=True, eq=False, repr=False)
class LDA(LDADefinition, _TopicModel):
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


def _truncation(corpus: Corpus, num_seeded: int) -> Truncation:
    def sufficient(size: int | None, draws: Draws) -> int:
        return max(sizes.sufficient(corpus.num_tokens, draws["num_topics"], draws[GAMMA]), 2 * (size or 0))

    return Truncation(
        size=sizes.first(0) + num_seeded,
        automatic=True,
        caps={"gibbs": sizes.MAX_TOPICS, "nuts": _cap(corpus, "nuts"), "svi": sizes.MAX_TOPICS},
        infinite=("gibbs", "svi"),
        is_too_small=lambda size, draws: sizes.is_too_small(corpus.num_tokens, draws["left_out"]),
        sufficient=sufficient,
    )


def _parameters_per_topic(corpus: Corpus, engine: str) -> int:
    return len(corpus.vocabulary) + (len(corpus.documents) if engine == "nuts" else 0)


def _affordable_topics(corpus: Corpus, engine: str) -> int:
    limit = {"nuts": MAX_NUTS_PARAMETERS, "svi": MAX_SVI_PARAMETERS}.get(engine)
    return limit // _parameters_per_topic(corpus, engine) if limit else sizes.MAX_TOPICS


def _cap(corpus: Corpus, engine: str) -> int:
    return max(min(sizes.CAPS[engine], _affordable_topics(corpus, engine)), 1)


def _check(problem: TopicProblem) -> None:
    corpus, engine, size = problem.data, problem.engine, problem.declaration.model.top_level.size
    if isinstance(engine, Gibbs) and engine.collapsed is False:
        raise ValueError("a topic model's Gibbs sampler is always collapsed; leave collapsed out")
    if size and size > sizes.MAX_TOPICS:
        raise ValueError(f"the number of topics, or the truncation, is at most {sizes.MAX_TOPICS:,}, not {size:,}")
    instead = "use method='gibbs'" if isinstance(engine, NUTS) else "use method='svi'"
    if corpus.num_tokens > (limit := MAX_TOKENS.get(engine.name, np.inf)):
        raise ValueError(
            f"method={engine.name!r} takes {limit:,} tokens, and the corpus has {corpus.num_tokens:,}; {instead}"
        )
    if (wanted := size or sizes.first(0) + len(problem.declaration.model.seeds or ())) > _affordable_topics(
        corpus, engine.name
    ):
        what, limit = "topics × words", MAX_SVI_PARAMETERS
        if isinstance(engine, NUTS):
            what, limit = "topics × (documents + words)", MAX_NUTS_PARAMETERS
        raise ValueError(
            f"method={engine.name!r} takes {what} up to {limit:,}, and with {wanted} topics this corpus has "
            f"{wanted * _parameters_per_topic(corpus, engine.name):,}; use method='gibbs'"
        )


def _sampler(problem: TopicProblem) -> TopicGibbs:
    model, tokens = problem.model, Tokens.of(problem.data.counts(), homes_of(problem.model.seeds, problem.data))
    return TopicGibbs(tokens, model.top_level, Concentrations(model.hyperparameters))


def _gibbs(problem: TopicProblem, options: Gibbs, schedule: Schedule) -> MarkovKernel:
    num_sweeps = options.sweeps_per_draw or int(np.clip(600_000 // problem.data.num_tokens, 2, 10))
    merging_sweeps = num_sweeps * min(2 * schedule.num_warmup // 3, _MAX_MERGING_STEPS)
    kernel = replace(_sampler(problem), sweeps_per_step=num_sweeps, merging_sweeps=merging_sweeps)
    work = num_sweeps * (1e6 + 50.0 * problem.data.num_tokens)
    return Averaging(kernel, lambda key, state: (state, {}), kernel.tokens, kernel.top_level, schedule, work)


def _nuts(problem: TopicProblem, options: NUTS, schedule: Schedule) -> MarkovKernel:
    pilot = _sampler(problem)
    kernel, describe = marginal_nuts(problem.model, problem.data.counts(), pilot, options, schedule.num_warmup)
    return Averaging(kernel, describe, pilot.tokens, pilot.top_level, schedule)


def _svi(problem: TopicProblem, options: SVI) -> StochasticMeanField:
    corpus, model = problem.data, problem.model
    _check_parts_agree(corpus, process_group := ProcessGroup(options.sharded))
    homes = np.max(process_group.gather(homes_of(model.seeds, corpus)), 0)
    max_topics, concentrations = model.top_level.size or _cap(corpus, "svi"), Concentrations(model.hyperparameters)
    return StochasticMeanField(
        corpus, homes, model.top_level, concentrations, max_topics, options.batch_size, process_group
    )


def _result(problem: TopicProblem, draws: Draws, run: Run) -> TopicFit:
    learned = list(problem.model.hyperparameters.priors)
    return TopicFit(problem.model, engine_groups(draws, problem.data, learned, problem.truncation_mode), run)


def _check_parts_agree(corpus: Corpus, process_group: ProcessGroup) -> None:
    """The topics start from the first process's documents, so those should be like the rest."""
    if process_group.size == 1:
        return
    if len(np.unique(process_group.gather(zlib.crc32(repr(corpus.vocabulary.tolist()).encode())))) > 1:
        raise ValueError("the processes' corpora have different words; give all of them the same vocabulary=")
    parts = np.array(process_group.gather(corpus.frequencies))
    common = parts[:, np.argsort(-parts.sum(0))[:_COMMON_WORDS]]
    if np.abs(common[0] / max(common[0].sum(), 1) - common.sum(0) / common.sum()).sum() / 2 > _MAX_SHIFT:
        warn("the first process's documents are unlike the others, so topics may be missed; deal them out at random")
