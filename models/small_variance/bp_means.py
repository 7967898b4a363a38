"""BP-means (Broderick, Kulis and Jordan 2013), which lowers ‖X − Z·A‖² + penalty·features over binary Z."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.models.small_variance.descent import refuse_beyond, squared_lengths

MAX_FEATURES = 100
_MAX_FEATURES_TO_LIST = 9
_ROWS_AT_ONCE = 2048
_NUM_REPAIRS = 6
_NUM_REFITS = 3


class Features(NamedTuple):
    """`held` is Z, of 0 and 1 as (row, feature), and `features` is A."""

    held: Floats
    features: Floats

    @classmethod
    def none(cls, values: Floats) -> "Features":
        return cls(np.zeros((len(values), 0)), np.zeros((0, values.shape[1])))

    @classmethod
    def fitted(cls, values: Floats, held: Floats) -> "Features":
        """Find A by least squares, leaving out each column of Z that the earlier ones add up to."""
        gram, kept = held.T @ held, []
        rest = gram.copy()
        for k in range(len(gram)):
            if rest[k, k] > 1e-6:
                kept.append(k)
                rest -= np.outer(rest[k], rest[k]) / rest[k, k]
        features = np.linalg.solve(gram[np.ix_(kept, kept)], held[:, kept].T @ values)
        return cls(held[:, kept], np.asarray(features, float))

    def residuals(self, values: Floats) -> Floats:
        return values - self.held @ self.features

    def refitted(self, values: Floats, times: int = 1) -> "Features":
        state = self
        for _ in range(times):
            state = self.fitted(values, improved(values, *state))
        return state

    def opened(self, values: Floats, row: int) -> "Features":
        """Make a row's residual a feature, and give it to every row that it helps."""
        residuals = self.residuals(values)
        new = residuals[row]
        return Features(np.column_stack([self.held, 2 * residuals @ new > new @ new]), np.vstack([self.features, new]))

    def without(self, feature: int) -> "Features":
        return Features(np.delete(self.held, feature, 1), np.delete(self.features, feature, 0))


@dataclass(frozen=True)
class BPMeans:
    """A pass updates Z, opens a feature for each row whose squared residual exceeds the penalty, and solves for A.

    That alone gets stuck with sums and differences of the true features, so it then tries to undo those.
    """

    values: Floats
    penalty: float

    def start(self, rng: np.random.Generator, number: int) -> Features:
        """Open features one at a time, refitting after each."""
        state = Features.none(self.values)
        for _ in range(MAX_FEATURES):
            if not len(far := self._far_rows(state)):
                break
            state = state.opened(self.values, rng.choice(far)).refitted(self.values, _NUM_REFITS)
        return state

    def step(self, rng: np.random.Generator, state: Features) -> Features:
        state = Features(improved(self.values, *state), state.features)
        while len(far := self._far_rows(state)):
            refuse_beyond(MAX_FEATURES, len(state.features) + 1, "features", self.penalty)
            state = state.opened(self.values, rng.choice(far))
        state = Features.fitted(self.values, state.held)
        trials = (trial.refitted(self.values, _NUM_REFITS) for trial in _repairs(state))
        to_beat = self.objective(state) * (1 - 1e-9)
        return next((trial for trial in trials if self.objective(trial) < to_beat), state)

    def objective(self, state: Features) -> float:
        return float(np.square(state.residuals(self.values)).sum() + self.penalty * len(state.features))

    def _far_rows(self, state: Features) -> Ints:
        errors = squared_lengths(state.residuals(self.values))
        return np.flatnonzero((errors > self.penalty) & (errors > 1e-24 * squared_lengths(self.values)))


def improved(values: Floats, held: Floats, features: Floats) -> Floats:
    """Return a Z under which no row fits worse: the best one if features are few, and otherwise a local optimum."""
    gram, pulls = features @ features.T, values @ features.T
    if len(features) <= _MAX_FEATURES_TO_LIST:
        subsets = (np.arange(2 ** len(features))[:, None] >> np.arange(len(features)) & 1).astype(float)
        halves, blocks = squared_lengths(subsets @ features) / 2, np.array_split(pulls, 1 + len(pulls) // _ROWS_AT_ONCE)
        return np.vstack([subsets[np.argmin(halves - block @ subsets.T, 1)] for block in blocks])
    held, waiting = held.copy(), np.arange(len(held))
    while len(waiting):
        flipped = _flipped(held[waiting], gram, pulls[waiting])
        changed = (flipped != held[waiting]).any(1)
        held[waiting], waiting = flipped, waiting[changed]
    return held


def farthest_first(values: Floats, count: int) -> float:
    """Return the penalty for roughly `count` features: make the worst residual a feature, refit, and so on.

    It is the geometric mean of the worst squared residuals before and after the last such step.
    """
    state, errors = Features.none(values), squared_lengths(values)
    before, negligible = errors.max(), 1e-12 * errors.max()
    for _ in range(count):
        if errors.max() <= negligible:
            break
        before, state = errors.max(), state.opened(values, int(errors.argmax())).refitted(values, _NUM_REFITS)
        errors = squared_lengths(state.residuals(values))
    return float(np.sqrt(before) * np.sqrt(max(errors.max(), negligible))) or 1.0


def _flipped(held: Floats, gram: Floats, pulls: Floats) -> Floats:
    """Flip each feature in turn, alone or with its best partner, in the rows where that lowers the error."""
    held, rows, lengths = held.copy(), np.arange(len(held)), np.diag(gram)
    slopes, min_gain = 2 * (held @ gram - pulls), 1e-12 * lengths.max()
    for k in range(len(gram)):
        signs = 1 - 2 * held
        alone = signs * slopes + lengths
        changes = alone + alone[:, [k]] + 2 * signs * signs[:, [k]] * gram[k]
        changes[:, k] = alone[:, k]
        partners = changes.argmin(1)
        moves = np.flatnonzero(changes[rows, partners] < -min_gain)
        held[moves, k] += signs[moves, k]
        held[moves, partners[moves]] = signs[moves, partners[moves]] > 0
        slopes[moves] = 2 * (held[moves] @ gram - pulls[moves])
    return held


def _repairs(state: Features) -> Iterator[Features]:
    """Yield the state without a weak feature, and with a feature shortened by adding or subtracting another."""
    held, features = state
    lengths = squared_lengths(features)
    for k in np.argsort(lengths / np.diag(np.linalg.inv(held.T @ held)))[:_NUM_REPAIRS]:
        yield state.without(k)
    overlaps = features @ features.T - np.diag(lengths)
    savings = 2 * np.abs(overlaps) - lengths
    for j, k in zip(*np.unravel_index(np.argsort(-savings, None)[:_NUM_REPAIRS], savings.shape), strict=True):
        if savings[j, k] > 0:
            shorter = features.copy()
            shorter[j] -= np.sign(overlaps[j, k]) * features[k]
            shorter[k] *= np.sign(overlaps[j, k])
            yield Features(held, shorter)
