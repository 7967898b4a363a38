"""A topic model with its corpus: which engine suits it, how long that runs, and when the truncation must grow."""

import warnings
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from npbayes.datasets.corpus import Corpus
from npbayes.inference.options import NUTS, SVI, Engine, Gibbs, Schedule
from npbayes.inference.process_group import ProcessGroup
from npbayes.inference.protocol import Draws, MarkovKernel, Problem
from npbayes.inference.result import Run
from npbayes.inference.serialization import encode
from npbayes.models.topics import truncation as levels
from npbayes.models.topics.ascent import TopicAscent
from npbayes.models.topics.averaging import Averaging
from npbayes.models.topics.concentrations import GAMMA, Concentrations
from npbayes.models.topics.gibbs import TopicGibbs
from npbayes.models.topics.groups import engine_groups
from npbayes.models.topics.marginal import TopicNUTS
from npbayes.models.topics.result import TopicFit
from npbayes.models.topics.tokens import Tokens
from npbayes.models.topics.top_level import Infinite

MAX_TOKENS_FOR_AUTO_GIBBS = 5_000_000
MAX_TOKENS = {"gibbs": 200_000_000, "nuts": 20_000}
MAX_NUTS_PARAMETERS = 20_000
MAX_SVI_PARAMETERS = 2**28
_MAX_MERGING_STEPS = 100
_COMMON_WORDS = 100
_MAX_SHIFT = 0.1


@dataclass(frozen=True)
class TopicProblem(Problem):
    """`model` is as the user gave it, except under NUTS, which fixes a truncation that was `automatic`."""

    model: Any
    corpus: Corpus
    engine: str = "gibbs"
    automatic: bool = False

    @property
    def can_shard(self) -> bool:
        return self.engine == "svi"

    def choose_method(self) -> tuple[str, str]:
        if self.corpus.num_tokens > MAX_TOKENS_FOR_AUTO_GIBBS:
            return "svi", f"Gibbs is slow beyond {MAX_TOKENS_FOR_AUTO_GIBBS:,} tokens"
        return "gibbs", "it is exact, and fast at this size"

    def prepare(self, engine: Engine) -> "TopicProblem":
        size, num_tokens = self.model._top_level.size, self.corpus.num_tokens
        if isinstance(engine, SVI) and engine.guide is not None:
            raise ValueError("a topic model has its own variational family and takes no guide; use SVI() without one")
        if isinstance(engine, Gibbs) and engine.collapsed is False:
            raise ValueError("a topic model's Gibbs sampler is always collapsed; leave collapsed out")
        if size and size > levels.MAX_TOPICS:
            raise ValueError(f"the number of topics, or the truncation, is at most {levels.MAX_TOPICS:,}, not {size:,}")
        instead = "use method='gibbs'" if isinstance(engine, NUTS) else "use method='svi'"
        if num_tokens > (most := MAX_TOKENS.get(engine.name, np.inf)):
            raise ValueError(
                f"method={engine.name!r} takes {most:,} tokens, and the corpus has {num_tokens:,}; {instead}"
            )
        prepared = replace(self, engine=engine.name, automatic=size is None)
        if (wanted := size or levels.first(0)) > prepared._most_topics:
            what, most = ("topics × words", MAX_SVI_PARAMETERS)
            if isinstance(engine, NUTS):
                what, most = "topics × (documents + words)", MAX_NUTS_PARAMETERS
            raise ValueError(
                f"method={engine.name!r} takes {what} up to {most:,}, and with {wanted} topics this corpus has "
                f"{wanted * prepared._parameters_per_topic:,}; use method='gibbs'"
            )
        return prepared._at(wanted) if isinstance(engine, NUTS) and size is None else prepared

    def default_length(self, engine: Engine) -> tuple[int, int]:
        return {"gibbs": (150, 50), "nuts": (300, 200), "svi": (0, 10)}[engine.name]

    def gibbs(self, options: Gibbs, schedule: Schedule) -> MarkovKernel:
        num_sweeps = options.sweeps_per_draw or int(np.clip(600_000 // self.corpus.num_tokens, 2, 10))
        merging_sweeps = num_sweeps * min(2 * schedule.num_warmup // 3, _MAX_MERGING_STEPS)
        kernel = replace(self._gibbs, sweeps_per_step=num_sweeps, merging_sweeps=merging_sweeps)
        algorithm = f"Sparse direct-assignment Gibbs, with {num_sweeps} sweep{'s' * (num_sweeps > 1)} in a step"
        return Averaging(kernel, kernel.tokens, kernel.top_level, schedule, algorithm)

    def nuts(self, options: NUTS, schedule: Schedule) -> MarkovKernel:
        kernel = TopicNUTS(self.model, self.corpus.counts(), self._gibbs, options, schedule.num_warmup)
        algorithm = "NUTS with the assignments summed out"
        return Averaging(kernel, self._gibbs.tokens, self.model._top_level, schedule, algorithm)

    def svi(self, options: SVI) -> TopicAscent:
        most_topics = self.model._top_level.size or self._cap
        _check_parts_agree(self.corpus, process_group := ProcessGroup(options.sharded))
        return TopicAscent(
            self.corpus, self.model._top_level, self._concentrations, most_topics, options.batch_size, process_group
        )

    def enlarged(self, draws: Draws) -> "TopicProblem | None":
        if not (self.engine == "nuts" and self.automatic and self.model.truncation < self._cap):
            return None
        if not levels.binds(self.corpus.num_tokens, draws["left_out"]):
            return None
        return self._at(min(max(self._sufficient(draws), 2 * self.model.truncation), self._cap))

    def result(self, draws: Draws, run: Run) -> TopicFit:
        model, mode = self.model, "automatic" if self.automatic else "given"
        if isinstance(model._top_level, Infinite):  # the NumPyro model still needs a level
            model, mode = (
                replace(model, truncation=self._sufficient(draws)),
                "infinite" if run.method == "gibbs" else mode,
            )
        return TopicFit(model, engine_groups(draws, self.corpus, list(model.hyperparameters.priors), mode), run)

    def identity(self) -> Any:
        return encode(self.model), self.corpus.digest()

    @cached_property
    def _gibbs(self) -> TopicGibbs:
        return TopicGibbs(Tokens.of(self.corpus.counts()), self.model._top_level, self._concentrations)

    @property
    def _concentrations(self) -> Concentrations:
        return Concentrations(self.model.hyperparameters)

    @property
    def _parameters_per_topic(self) -> int:
        return len(self.corpus.vocabulary) + (len(self.corpus.documents) if self.engine == "nuts" else 0)

    @property
    def _most_topics(self) -> int:
        most = {"nuts": MAX_NUTS_PARAMETERS, "svi": MAX_SVI_PARAMETERS}.get(self.engine)
        return most // self._parameters_per_topic if most else levels.MAX_TOPICS

    @property
    def _cap(self) -> int:
        return min(levels.CAPS[self.engine], self._most_topics)

    def _at(self, level: int) -> "TopicProblem":
        return replace(self, model=replace(self.model, truncation=level))

    def _sufficient(self, draws: Draws) -> int:
        return levels.sufficient(self.corpus.num_tokens, draws["num_topics"], draws[GAMMA])


def _check_parts_agree(corpus: Corpus, process_group: ProcessGroup) -> None:
    """The topics start from the first process's documents, so those should be like the rest."""
    if process_group.size == 1:
        return
    if len(np.unique(process_group.gather(zlib.crc32(repr(corpus.vocabulary.tolist()).encode())))) > 1:
        raise ValueError("the processes' corpora have different words; give all of them the same vocabulary=")
    parts = np.array(process_group.gather(corpus.frequencies))
    common = parts[:, np.argsort(-parts.sum(0))[:_COMMON_WORDS]]
    if np.abs(common[0] / max(common[0].sum(), 1) - common.sum(0) / common.sum()).sum() / 2 > _MAX_SHIFT:
        warnings.warn(
            "the first process's documents are unlike the others, so topics may be missed; deal them out at random",
            stacklevel=1,
        )
