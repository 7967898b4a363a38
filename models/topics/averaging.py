"""A chain of a topic model as the runner sees it. The topics are summed as it goes, and no draw of them is stored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from npbayes.arrays import Floats, Ints, Key
from npbayes.inference.kernels import Draws, MarkovKernel, Record
from npbayes.inference.options import Schedule
from npbayes.models.topics.concentrations import ALPHA, ETA
from npbayes.models.topics.estimate import Estimate
from npbayes.models.topics.gibbs import State
from npbayes.models.topics.tokens import Tokens
from npbayes.models.topics.top_level import TopLevel


class RunningSums(NamedTuple):
    """Sums over the draws so far, by the topics' identities. `counts` is the three arrays of a sparse matrix."""

    counts: tuple[Floats, Ints, Ints] = (np.zeros(0), np.zeros(0, np.int32), np.zeros(1, np.int32))
    lifetimes: Floats = np.zeros(0)
    priors: Floats = np.zeros(0)
    alpha: float = 0.0
    eta: float = 0.0
    num_draws: int = 0

    def add(self, state: State, tokens: Tokens) -> "RunningSums":
        size, alpha = int(state.num_born), state.values[ALPHA]
        drawn = tokens.word_counts(state.identities[state.labels], size)
        counts = self._matrix(size, tokens.num_words) + drawn
        return RunningSums(
            (counts.data, counts.indices, counts.indptr),
            _lengthened(self.lifetimes, size) + (np.diff(drawn.indptr) > 0),
            _lengthened(self.priors, size) + np.bincount(state.identities, alpha * state.weights, size),
            self.alpha + alpha,
            self.eta + state.values[ETA],
            self.num_draws + 1,
        )

    def estimate(self, num_words: int, num_seeded: int) -> Estimate:
        """Keep the topics that hold tokens in at least half of the draws."""
        kept = np.flatnonzero(self.lifetimes >= min(self.num_draws / 2, self.lifetimes.max()))
        counts = sparse.diags_array(1 / self.lifetimes[kept]) @ self._matrix(len(self.lifetimes), num_words)[kept]
        prior = self.priors[kept] / self.num_draws
        rest = max(self.alpha / self.num_draws - prior.sum(), 0.0)
        return Estimate.sorted(counts.tocsr(), self.eta / self.num_draws, prior, rest, num_seeded)

    def _matrix(self, size: int, num_words: int) -> sparse.csr_array:
        data, words, starts = self.counts
        return sparse.csr_array((data, words, np.pad(starts, (0, size + 1 - len(starts)), "edge")), (size, num_words))


class Averages(NamedTuple):
    """`history` has the log-likelihood and the count of topics after each step, warm-up included."""

    inner: object
    draw: Record
    history: Floats
    sums: RunningSums


@dataclass(frozen=True)
class Averaging(MarkovKernel[Averages]):
    """`describe` gives the tokens' topics and the parameters at a state of the `kernel`, and the step's statistics."""

    kernel: MarkovKernel
    describe: Callable[[Key, Any], tuple[State, Record]]
    tokens: Tokens
    top_level: TopLevel
    schedule: Schedule
    work_of_a_step: float = np.inf

    @property
    def algorithm(self) -> str:  # type: ignore[override]
        return self.kernel.algorithm

    def init(self, key: Key) -> Averages:
        inner = self.kernel.init(key)
        return Averages(inner, self._describe(key, inner)[1], np.zeros((0, 2)), RunningSums())

    def step(self, key: Key, state: Averages) -> Averages:
        inner = self.kernel.step(key, state.inner)
        described, draw = self._describe(key[::-1], inner)
        history = np.vstack([state.history, np.array([draw["token_log_likelihood"], draw["num_topics"]])])
        is_first = len(history) == self.schedule.num_warmup + self.schedule.thinning
        sums = RunningSums() if is_first else state.sums  # those so far may be a shorter run's
        sums = sums.add(described, self.tokens) if self.schedule.keeps(len(history)) else sums
        return Averages(inner, draw, history, sums)

    def record(self, key: Key, state: Averages) -> Record:
        return state.draw

    def work(self, draws: Draws) -> float:
        return self.work_of_a_step

    def rescheduled(self, schedule: Schedule) -> "Averaging":
        return replace(self, schedule=schedule)

    def conclude(self, state: Averages) -> Record:
        history = {"past_likelihoods": state.history[:, 0], "past_counts": state.history[:, 1].astype(int)}
        return {**state.sums.estimate(self.tokens.num_words, self.tokens.num_seeded).packed(), **history}

    def _describe(self, key: Key, inner: object) -> tuple[State, Record]:
        state, statistics = self.describe(key, inner)
        return state, {
            **state.values,
            **statistics,
            "num_topics": np.count_nonzero(np.bincount(state.labels)),
            "token_log_likelihood": state.log_likelihood,
            "left_out": self.top_level.left_out(state.weights),
        }


def _lengthened(values: Floats, size: int) -> Floats:
    return np.append(values, np.zeros(size - len(values)))
