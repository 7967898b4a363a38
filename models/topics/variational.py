"""Stochastic variational inference (Hoffman, Blei, Wang and Paisley 2013), with prunes and merges between passes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from scipy import sparse

from npbayes.arrays import Floats, Ints
from npbayes.datasets.corpus import Corpus
from npbayes.inference.kernels import IndependentDraws, MarkovKernel
from npbayes.inference.options import Schedule
from npbayes.inference.process_group import ProcessGroup
from npbayes.inference.variational import Iterate, Search, VariationalKernel
from npbayes.models.topics import truncation as sizes
from npbayes.models.topics.concentrations import ALPHA, ETA, GAMMA, Concentrations, Evidence, expected_rate
from npbayes.models.topics.estimate import Estimate, largest_first
from npbayes.models.topics.gibbs import TopicGibbs
from npbayes.models.topics.merging import Pairs, best_disjoint, log_marginals, overlap, word_gains
from npbayes.models.topics.passes import NUM_PAIRS, Pass, Sums, expected_tables, without_dust
from npbayes.models.topics.tokens import Tokens
from npbayes.models.topics.top_level import Flat, TopLevel

_PILOT_SIZES = (100_000, 400_000, 1_600_000)
_TOKENS_IN_BATCH = 40_000
_UNREVISED_PASSES, _WARM_PASSES, _MAX_PASSES = 2, 10, 100
_MIN_GAIN = 2e-3  # for each token, in a pass
_MIN_TOKENS = 0.5


class Approximation(NamedTuple):
    """`counts` is by topic and word. `left_out` is the mass that lacks a topic.

    `past_counts` has the number of topics at each step so far.
    """

    counts: sparse.csr_array
    weights: Floats
    values: dict[str, float]
    left_out: float
    past_counts: tuple[int, ...] = ()

    @property
    def prior(self) -> Floats:
        return self.values[ALPHA] * self.weights


class Epoch(NamedTuple):
    """A pass under way: the tokens `seen`, the next `batch`, and the `later` ones."""

    work: Pass
    pairs: Pairs
    word_terms: float
    sums: Sums
    seen: int
    batch: sparse.csr_array | None
    later: Iterator[sparse.csr_array]


class State(NamedTuple):
    """The topics remember about `memory` tokens. `elbo` is that of the last whole pass."""

    approximation: Approximation
    memory: float
    epoch: Epoch | None = None
    num_passes: int = 0
    elbo: float | None = None
    converged: bool = False


@dataclass(frozen=True)
class StochasticMeanField(VariationalKernel[State]):
    """`corpus` is this process's part. A step takes a batch from every process."""

    corpus: Corpus
    homes: Ints
    top_level: TopLevel
    concentrations: Concentrations
    max_topics: int
    batch_size: int | None
    process_group: ProcessGroup

    @property
    def max_steps(self) -> int:
        return _MAX_PASSES * self._steps_in_a_pass

    def init(self, search: Search[State], start: int) -> Iterate[State]:
        return Iterate(State(*self._shared_start(search.rng)))

    def step(self, search: Search[State], current: Iterate[State]) -> Iterate[State]:
        """Take one batch. After a pass's last, merge and prune the topics."""
        q, memory, epoch, number, last_elbo, _ = current.state
        epoch, total = epoch or self._begin(search.rng, q, number), self._num_tokens
        assert epoch.batch is not None
        size = int(self.process_group.total(int(epoch.batch.sum())))
        memory = min(memory + size / 2, total)
        # A step forgets as much as it adds, and less with each pass, so that the noise dies away.
        rate = min(size / memory, 1) / max(1, number - _UNREVISED_PASSES)
        sums = epoch.sums.plus(epoch.work.step(epoch.batch, epoch.pairs, total / size, rate))
        epoch = epoch._replace(sums=sums, seen=epoch.seen + size, batch=next(epoch.later, None))
        q = q._replace(past_counts=(*q.past_counts, len(q.weights)))
        if epoch.batch is not None:
            elbo = epoch.word_terms + sums.elbo * total / epoch.seen if last_elbo is None else last_elbo
            return Iterate(State(q, memory, epoch, number, last_elbo), float(elbo))
        q = q._replace(counts=without_dust(np.asarray(epoch.work.seen).T[: len(q.weights)]))
        elbo = float(sums.elbo + log_marginals(q.counts, q.values[ETA]).sum())
        converged = last_elbo is not None and number > _WARM_PASSES + 1 and elbo - last_elbo < _MIN_GAIN * total
        q = self._revised(q, sums, epoch.pairs) if number >= _UNREVISED_PASSES else q
        return Iterate(State(q, memory, None, number + 1, elbo, converged), elbo)

    def has_converged(self, before: Iterate[State], after: Iterate[State]) -> bool:
        return after.state.converged

    def draws(self, state: State, schedule: Schedule) -> MarkovKernel:
        """The approximation holds the concentrations and the count at points, so all draws are the same."""
        q, eta = state.approximation, state.approximation.values[ETA]
        counts = np.asarray(state.epoch.work.counts).T if state.epoch else q.counts.toarray()
        counts = without_dust(counts[: len(q.weights)], eta / 100)
        estimate = Estimate.sorted(counts, eta, q.prior, max(q.values[ALPHA] - q.prior.sum(), 0), self._num_seeded)
        draw = q.values | {"num_topics": len(q.weights), "left_out": q.left_out}
        conclusion = {**estimate.packed(), "past_counts": q.past_counts}
        algorithm = "Natural-gradient SVI with prunes and merges"
        return IndependentDraws(algorithm, lambda key: 0, lambda key, _: draw, conclusion)

    def _begin(self, rng: np.random.Generator, q: Approximation, number: int) -> Epoch:
        is_warm = number < _WARM_PASSES
        work = Pass(q.counts, q.prior, q.values[ALPHA], q.values[ETA], is_warm, self.process_group, self.homes)
        merges = number >= _UNREVISED_PASSES and not isinstance(self.top_level, Flat)
        pairs, batches = _likely_pairs(q) if merges else np.zeros((0, 2), int), self._pass(rng)
        pairs = pairs[pairs[:, 1] >= self._num_seeded]  # the second of a pair gives up its slot
        word_terms = 0.0 if number else log_marginals(q.counts, q.values[ETA]).sum()
        sums = Sums(0.0, np.zeros(len(q.weights)), np.zeros(len(pairs)))
        return Epoch(work, pairs, word_terms, sums, 0, next(batches), batches)

    @property
    def _num_seeded(self) -> int:
        return int(self.homes.max()) + 1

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
            tokens = Tokens.of(self._sample(rng, size), self.homes)
            sampler = TopicGibbs(tokens, self.top_level, self.concentrations)
            pilot = sampler.run(rng.integers(2**32, size=2), int(np.clip(1e7 / len(tokens.words), 100, 500)))
            counts = tokens.word_counts(pilot.labels, len(pilot.weights))
            first = self._num_seeded  # a seeded topic stays, even if the sample has none of its seeds
            num_kept = min(first + np.count_nonzero(counts.sum(1)[first:]), self.max_topics)
            kept = largest_first(counts.sum(1), first)[:num_kept]
            unseen = pilot.rest if len(tokens.words) < total else 0.0  # the whole corpus shows all its topics
            if len(kept) == self.max_topics or not sizes.is_too_small(total, np.array(unseen)):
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
        """Make the merges that raise the ELBO, drop empty topics, and improve β and the concentrations."""
        improved, (alpha, gamma, eta) = self.concentrations.improved, (state.values[n] for n in (ALPHA, GAMMA, ETA))
        kept, gone = best_disjoint(pairs, sums.gains + word_gains(state.counts, pairs, eta)).T
        slots = np.arange(len(state.weights))
        slots[gone] = kept
        joining = sparse.csr_array((np.ones(len(slots)), (slots, np.arange(len(slots)))), (len(slots), len(slots)))
        totals = joining @ state.counts.sum(1)
        is_seeded = np.arange(len(slots)) < self._num_seeded
        joining = joining[np.flatnonzero((totals >= min(_MIN_TOKENS, totals.max())) | is_seeded)]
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
        each = isinstance(self.top_level, Flat) | is_seeded[:num_topics]
        whole = self.top_level.size if isinstance(self.top_level, Flat) else values[GAMMA] + self._num_seeded
        return state._replace(counts=counts, weights=(tables + each) / (tables.sum() + whole), values=values)


def _likely_pairs(state: Approximation) -> Pairs:
    """Return the pairs of topics that overlap most."""
    similarity = np.triu(overlap(*[state.counts * (state.counts > _MIN_TOKENS)] * 2) + 1, 1)
    places = np.argsort(-similarity, None)[: min(NUM_PAIRS, np.count_nonzero(similarity))]
    return np.column_stack(np.unravel_index(places, similarity.shape))
