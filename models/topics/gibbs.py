"""Direct-assignment Gibbs (Teh, Jordan, Beal and Blei 2006): shares and topics are integrated out, and β is drawn."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npbayes.arrays import Floats, Ints, Key
from npbayes.inference.display import some
from npbayes.inference.kernels import MarkovKernel, Record
from npbayes.models.topics.concentrations import ALPHA, ETA, GAMMA, Concentrations, Evidence, drawn_rate
from npbayes.models.topics.merging import pairs_to_merge
from npbayes.models.topics.tokens import Tokens
from npbayes.models.topics.top_level import Flat, TopLevel

_HELD_SWEEPS = 8
_FIRST_ETA = 0.02
_FIRST_ALPHA = 5.0
_SWEEPS_BETWEEN_MERGES = 40


class State(NamedTuple):
    """Each token's slot, and each slot's weight and identity. An identity stays with a topic for as long as it lives.

    `log_likelihood` is the mean log probability of a token given all the others, in the last sweep.
    """

    labels: NDArray[np.int32]
    weights: Floats
    rest: float
    values: dict[str, float]
    identities: NDArray[np.int64]
    num_born: int
    num_sweeps: int
    log_likelihood: float


@dataclass(frozen=True)
class TopicGibbs(MarkovKernel[State]):
    """A step takes `sweeps_per_step` sweeps. Within the first `merging_sweeps`, topics are also merged."""

    tokens: Tokens
    top_level: TopLevel
    concentrations: Concentrations
    sweeps_per_step: int = 1
    merging_sweeps: int = 0

    @property
    def algorithm(self) -> str:  # type: ignore[override]
        return f"Sparse direct-assignment Gibbs, with {some(self.sweeps_per_step, 'sweep')} in a step"

    def init(self, key: Key) -> State:
        """Scatter the tokens over many topics, since topics die far more easily than they are born."""
        rng, num_tokens, size = np.random.default_rng(key), len(self.tokens.words), self.top_level.size
        num_topics = max(round(rng.uniform(0.4, 0.6) * np.sqrt(num_tokens)), 2) + self.tokens.num_seeded
        num_topics = (
            self.top_level.size
            if isinstance(self.top_level, Flat)
            else min(num_topics, size or 1000 + self.tokens.num_seeded)
        )
        weights = (np.arange(size or num_topics) < num_topics) / num_topics
        values = self.concentrations.near({ALPHA: _FIRST_ALPHA, GAMMA: 1 + num_topics / 10, ETA: _FIRST_ETA})
        labels = rng.integers(self.tokens.num_seeded, num_topics, num_tokens)
        if self.tokens.homes is not None:  # given random tokens too, a seeded topic might grow into another subject
            labels = np.where(self.tokens.is_seed[self.tokens.words], self.tokens.homes[self.tokens.words], labels)
        state = state_at(labels, weights, 0.0, values)
        for _ in range(_HELD_SWEEPS):  # random labels would teach the concentrations that there are no topics
            state = self._sweep(rng, state)._replace(values=values)
        return state._replace(num_sweeps=0)

    def step(self, key: Key, state: State) -> State:
        rng = np.random.default_rng(key)
        for _ in range(self.sweeps_per_step):
            if 0 < state.num_sweeps < self.merging_sweeps and state.num_sweeps % _SWEEPS_BETWEEN_MERGES == 0:
                state = self._merged(state)
            state = self._sweep(rng, state)
        return state

    def record(self, key: Key, state: State) -> Record:
        return state.values

    def run(self, key: Key, num_sweeps: int) -> State:
        """Return the end of a short chain, for another engine to start from."""
        pilot = replace(self, sweeps_per_step=num_sweeps, merging_sweeps=num_sweeps - 10)
        return pilot.step(key[::-1], pilot.init(key))

    def _sweep(self, rng: np.random.Generator, state: State) -> State:
        from npbayes.models.topics.token_loop import sweep  # its intrinsic loads Numba

        labels, update = state.labels.copy(), self.concentrations.drawn
        alpha, gamma, eta = (float(state.values[name]) for name in (ALPHA, GAMMA, ETA))
        swept = sweep(rng, self.tokens, labels, state.weights, float(state.rest), alpha, gamma, eta)

        order = self.top_level.order(rng, swept.tables, gamma)
        tables, num_words = swept.tables[order], self.tokens.num_words
        alpha = update(rng, ALPHA, alpha, Evidence(tables.sum(), drawn_rate(rng, alpha, self.tokens.lengths)))
        eta = update(
            rng, ETA, eta, Evidence(swept.word_tables, num_words * drawn_rate(rng, num_words * eta, swept.totals))
        )
        gamma = update(rng, GAMMA, gamma, self.top_level.evidence(rng, tables, gamma))
        weights, rest = self.top_level.weights(rng, tables, gamma)

        slots = np.zeros(len(swept.tables), np.int32)
        slots[order] = np.arange(len(order))
        born = state.num_born + np.arange(len(slots) - len(state.weights))
        return State(
            labels=slots.take(labels),
            weights=weights,
            rest=rest,
            values={ALPHA: alpha, GAMMA: gamma, ETA: eta},
            identities=np.append(state.identities, born)[order],
            num_born=state.num_born + len(born),
            num_sweeps=state.num_sweeps + 1,
            log_likelihood=swept.log_likelihood / len(labels),
        )

    def _merged(self, state: State) -> State:
        """This is no exact move, and so is kept to the warm-up."""
        if isinstance(self.top_level, Flat):
            return state
        priors = np.maximum(state.values[ALPHA] * state.weights, 1e-300)
        kept, gone = pairs_to_merge(self.tokens, state.labels, priors, state.values[ETA]).T
        slots, weights = np.arange(len(priors), dtype=np.int32), state.weights.copy()
        slots[gone], weights[kept], weights[gone] = kept, weights[kept] + weights[gone], 0.0
        return state._replace(labels=slots[state.labels], weights=weights)


def state_at(labels: Ints, weights: Floats, rest: float, values: dict[str, float]) -> State:
    return State(labels.astype(np.int32), weights, rest, values, np.arange(len(weights)), len(weights), 0, 0.0)
