"""SVI for a topic model: a start from a sample, then passes over the corpus, with prunes and merges between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from npbayes.arrays import Key
from npbayes.datasets.corpus import Corpus
from npbayes.inference.options import Schedule
from npbayes.inference.process_group import ProcessGroup
from npbayes.inference.protocol import Foothold, MarkovKernel
from npbayes.models.topics import truncation as levels
from npbayes.models.topics.concentrations import ALPHA, ETA, GAMMA, Concentrations, Evidence, expected_rate
from npbayes.models.topics.estimate import Estimate
from npbayes.models.topics.gibbs import TopicGibbs
from npbayes.models.topics.merging import Pairs, best_disjoint, log_marginals, overlap, word_gains
from npbayes.models.topics.tokens import Tokens
from npbayes.models.topics.top_level import Flat, TopLevel
from npbayes.models.topics.variational import NUM_PAIRS, Pass, Sums, expected_tables, without_dust

_PILOT_SIZES = (100_000, 400_000, 1_600_000)
_TOKENS_IN_BATCH = 40_000
_UNREVISED_PASSES, _WARM_PASSES, _MAX_PASSES = 2, 10, 100
_SETTLED_GAIN = 2e-3  # for each token, in a pass
_MIN_TOKENS = 0.5


class Approximation(NamedTuple):
    """`counts` is by topic and word, and may be dense and padded. `left_out` is the mass that lacks a topic.

    `past_counts` has the number of topics at each step so far.
    """

    counts: Any
    weights: NDArray[np.float64]
    values: dict[str, float]
    left_out: float
    past_counts: tuple[int, ...] = ()

    @property
    def prior(self) -> NDArray[np.float64]:
        return self.values[ALPHA] * self.weights


@dataclass(frozen=True)
class TopicAscent:
    """`corpus` is this process's part. A step takes a batch from every process."""

    corpus: Corpus
    top_level: TopLevel
    concentrations: Concentrations
    most_topics: int
    batch_size: int | None
    process_group: ProcessGroup

    @property
    def most_steps(self) -> int:
        return _MAX_PASSES * self._steps_in_a_pass

    def climb(self, key: Key, most_steps: int) -> Iterator[Foothold]:
        rng, total = np.random.default_rng(key), self._num_tokens
        state, memory = self._shared_start(rng)
        bound, num_steps = None, 0
        for number in count():
            is_warm, eta = number < _WARM_PASSES, state.values[ETA]
            work = Pass(state.counts, state.prior, state.values[ALPHA], eta, is_warm, self.process_group)
            merges = number >= _UNREVISED_PASSES and not isinstance(self.top_level, Flat)
            pairs = _likely_pairs(state) if merges else np.zeros((0, 2), int)
            word_terms = log_marginals(state.counts, eta).sum() if bound is None else 0.0
            sums, seen = Sums(0.0, np.zeros(len(state.weights)), np.zeros(len(pairs))), 0
            for batch in self._pass(rng):
                size, num_steps = int(self.process_group.total(int(batch.sum()))), num_steps + 1
                seen, memory = seen + size, min(memory + size / 2, total)
                # A step forgets as much as it adds, and less with each pass, so that the noise dies away.
                rate = min(size / memory, 1) / max(1, number - _UNREVISED_PASSES)
                sums = sums.plus(work.step(batch, pairs, total / size, rate))
                state = state._replace(past_counts=(*state.past_counts, len(state.weights)))
                if seen < total:
                    so_far = word_terms + sums.bound * total / seen if bound is None else bound
                    yield Foothold(state._replace(counts=np.asarray(work.counts).T), float(so_far), num_steps)
            state = state._replace(counts=without_dust(np.asarray(work.seen).T[: len(state.weights)]))
            before, bound = bound, float(sums.bound + log_marginals(state.counts, eta).sum())
            if number >= _UNREVISED_PASSES:
                state = self._revised(state, sums, pairs)
            yield Foothold(state, bound, num_steps)
            if before is not None and number > _WARM_PASSES + 1 and bound - before < _SETTLED_GAIN * total:
                return

    def sampler(self, state: Approximation, schedule: Schedule) -> MarkovKernel:
        counts, eta = state.counts, state.values[ETA]
        counts = without_dust(
            (counts.toarray() if sparse.issparse(counts) else counts)[: len(state.weights)], eta / 100
        )
        estimate = Estimate.sorted(counts, eta, state.prior, max(state.values[ALPHA] - state.prior.sum(), 0))
        draw = state.values | {"num_topics": len(state.weights), "left_out": state.left_out}
        return _Point(draw, estimate.packed() | {"past_counts": state.past_counts})

    @property
    def _batch_size(self) -> int:
        return self.batch_size or int(np.ceil(_TOKENS_IN_BATCH / self.corpus.lengths.mean()))

    @cached_property
    def _num_tokens(self) -> int:
        return int(self.process_group.total(self.corpus.num_tokens))

    @cached_property
    def _steps_in_a_pass(self) -> int:
        return int(max(self.process_group.gather(-(-int(np.count_nonzero(self.corpus.lengths)) // self._batch_size))))

    @property
    def _no_documents(self) -> sparse.csr_array:
        return sparse.csr_array((0, len(self.corpus.vocabulary)), dtype=np.int64)

    def _pass(self, rng: np.random.Generator) -> Iterator[sparse.csr_array]:
        """A process whose documents run out first goes on with empty batches."""
        turns = zip_longest(self._batches(rng), range(self._steps_in_a_pass), fillvalue=self._no_documents)
        return (batch for batch, _ in turns)

    def _batches(self, rng: np.random.Generator) -> Iterator[sparse.csr_array]:
        """Shuffle the whole corpus if it is held, and each block of it if it is streamed."""
        waiting = self._no_documents
        for block in self.corpus.batches():
            waiting = sparse.vstack([waiting, block[rng.permutation(np.flatnonzero(block.sum(1)))]], "csr")
            whole = waiting.shape[0] - waiting.shape[0] % self._batch_size
            yield from (waiting[first : first + self._batch_size] for first in range(0, whole, self._batch_size))
            waiting = waiting[whole:]
        if waiting.shape[0]:
            yield waiting

    def _shared_start(self, rng: np.random.Generator) -> tuple[Approximation, float]:
        """Every process runs its own pilot, which costs no time, and all then take the first one's."""
        state, memory = self._start(rng)
        if self.process_group.size == 1:
            return state, memory
        own = (state.counts.toarray(), state.weights)
        counts, weights = self.process_group.joined(
            tuple(array[: len(array) * (self.process_group.rank == 0)] for array in own)
        )
        values, left_out, memory = self.process_group.gather((state.values, state.left_out, memory))[0]
        values = {name: float(value) for name, value in values.items()}
        return Approximation(sparse.csr_array(counts), weights, values, float(left_out)), float(memory)

    def _start(self, rng: np.random.Generator) -> tuple[Approximation, float]:
        """Take the topics of a short Gibbs run on a sample, and of a larger one while too much mass has no topic."""
        total = self._num_tokens
        for size in _PILOT_SIZES:
            tokens = Tokens.of(self._sample(rng, size))
            sampler = TopicGibbs(tokens, self.top_level, self.concentrations)
            pilot = sampler.run(rng.integers(2**32, size=2), int(np.clip(1e7 / len(tokens.words), 100, 500)))
            counts = tokens.word_counts(pilot.labels, len(pilot.weights))
            kept = np.argsort(-counts.sum(1), kind="stable")[: min(np.count_nonzero(counts.sum(1)), self.most_topics)]
            unseen = (
                pilot.rest if len(tokens.words) < total else 0.0
            )  # otherwise every topic that the corpus uses is here
            if len(kept) == self.most_topics or not levels.binds(total, unseen):
                break
        dropped = 1 - counts[kept].sum() / len(tokens.words)
        left_out = self.top_level.left_out(pilot.weights) + unseen + dropped
        scaled = counts[kept] * (total / len(tokens.words))
        return Approximation(scaled, pilot.weights[kept], pilot.values, left_out), len(tokens.words)

    def _sample(self, rng: np.random.Generator, num_tokens: int) -> sparse.csr_array:
        lengths, order = self.corpus.lengths, rng.permutation(len(self.corpus.lengths))
        chosen, parts, done = np.zeros(len(lengths), bool), [], 0
        chosen[order[: np.searchsorted(lengths[order].cumsum(), num_tokens) + 1]] = True
        for block in self.corpus.batches():
            parts.append(block[np.flatnonzero(chosen[done : (done := done + block.shape[0])])])
        return sparse.vstack(parts, "csr")

    def _revised(self, state: Approximation, sums: Sums, pairs: Pairs) -> Approximation:
        """Make the merges that raise the bound, drop empty topics, and improve β and the concentrations."""
        improved, (alpha, gamma, eta) = self.concentrations.improved, (state.values[n] for n in (ALPHA, GAMMA, ETA))
        kept, gone = best_disjoint(pairs, sums.gains + word_gains(state.counts, pairs, eta)).T
        slots = np.arange(len(state.weights))
        slots[gone] = kept
        joining = sparse.csr_array((np.ones(len(slots)), (slots, np.arange(len(slots)))), (len(slots), len(slots)))
        totals = joining @ state.counts.sum(1)
        joining = joining[np.flatnonzero(totals >= min(_MIN_TOKENS, totals.max()))]
        counts, tables = joining @ state.counts, joining @ sums.tables

        num_topics, num_words = counts.shape
        word_tables = expected_tables(counts, np.full(num_topics, eta)).sum()
        values = {
            ALPHA: improved(
                ALPHA,
                alpha,
                Evidence(tables.sum(), float(self.process_group.total(expected_rate(alpha, self.corpus.lengths)))),
            ),
            GAMMA: improved(GAMMA, gamma, Evidence(num_topics, expected_rate(gamma, tables.sum(keepdims=True)))),
            ETA: improved(ETA, eta, Evidence(word_tables, num_words * expected_rate(num_words * eta, counts.sum(1)))),
        }
        each, whole = (1, self.top_level.size) if isinstance(self.top_level, Flat) else (0, values[GAMMA])
        return state._replace(counts=counts, weights=(tables + each) / (tables.sum() + whole), values=values)


def _likely_pairs(state: Approximation) -> Pairs:
    """Return the pairs of topics that overlap most."""
    similarity = np.triu(overlap(*[state.counts * (state.counts > _MIN_TOKENS)] * 2) + 1, 1)
    places = np.argsort(-similarity, None)[: min(NUM_PAIRS, np.count_nonzero(similarity))]
    return np.column_stack(np.unravel_index(places, similarity.shape))


@dataclass(frozen=True)
class _Point(MarkovKernel):
    """The approximation holds the concentrations and the count at points, so all draws are the same."""

    draw: dict[str, Any]
    conclusion: dict[str, Any]
    algorithm = "Natural-gradient SVI with prunes and merges"

    def init(self, key: Key) -> int:
        return 0

    def step(self, key: Key, state: int) -> int:
        return state

    def record(self, key: Key, state: int) -> dict[str, Any]:
        return self.draw

    def conclude(self, state: int) -> dict[str, Any]:
        return self.conclusion
