"""Matching features across draws and chains. That only reorders them and flips signs, so no reconstruction changes."""

from typing import NamedTuple

import numpy as np
import scipy

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.intervals import summarised

_MIN_COSINE = 0.5
_MIN_AGREEMENT = 0.9
_MIN_PRESENCE = 0.5
_MAX_SPREADS_BELOW = 5.0


class Alignment(NamedTuple):
    """For each draw and feature, the slot that holds it and its sign, which is 0 if the draw is not used for it."""

    slots: Ints
    signs: Floats
    agreeing: Bools

    @classmethod
    def of(cls, features: Floats, probabilities: Floats, scores: Floats, signed: bool) -> "Alignment":
        """Take (chain, draw, slot, ...) arrays. Keep the features that half of the agreeing chains' draws have.

        `scores` are the draws' log-likelihoods less the cost of naming each row's features, so that spare features do
        not pay. A chain agrees if it scores much as the best does, and matches its features nearly as well as its own
        draws do.
        """
        best_chain = int(scores.mean(1).argmax())
        rivals = scores.mean(1) >= scores[best_chain].mean() - _MAX_SPREADS_BELOW * scores[best_chain].std()
        shape, counts = probabilities.shape[:2], np.count_nonzero(probabilities[best_chain], axis=1)
        flat, chances = features.reshape(-1, *features.shape[2:]), probabilities.reshape(-1, probabilities.shape[2])
        typical = np.flatnonzero(counts == np.sort(counts)[len(counts) // 2])[-1]
        reference = features[best_chain, typical, : counts[typical]]
        own = np.arange(len(flat)) // shape[1] == best_chain
        slots, cosines = _matched(reference, flat[own], signed)
        reference = np.mean(np.sign(cosines)[..., None] * np.take_along_axis(flat[own], slots[..., None], 1), 0)

        slots, cosines = _matched(reference, flat, signed)
        shares = np.take_along_axis(chances, slots, 1) * (cosines != 0)
        importance = shares[own].mean(0) * np.sum(reference**2, 1)
        fits = (np.abs(cosines) @ importance).reshape(shape).mean(1)
        agreeing = rivals & (fits >= _MIN_AGREEMENT * fits[best_chain])
        used = np.repeat(agreeing, shape[1])
        kept = np.flatnonzero(np.mean(cosines[used] != 0, 0) >= _MIN_PRESENCE)
        kept = kept[np.argsort(-shares[used].mean(0)[kept], kind="stable")]
        upright = np.where(np.sum(reference**3, 1) < 0, -1, 1) if signed else 1
        return cls(slots[:, kept], (np.sign(cosines) * used[:, None] * upright)[:, kept].astype(np.float32), agreeing)

    def ordered(self, by_slot: Floats, draws: Ints | slice = slice(None)) -> Floats:
        """Turn (draw, slot, ...) into (draw, feature, ...), with 0 where a draw is not used."""
        return np.asarray(np.take_along_axis(by_slot, self.slots[draws, :, None], 1) * self.signs[draws, :, None])

    def summary(self, by_slot: Floats, interval: float | None) -> Floats:
        """Return each feature's mean, and the ends of any interval, over the draws that have it."""
        arrays = np.zeros((1 if interval is None else 3, self.slots.shape[1], by_slot.shape[2]))
        for k, (slots, signs) in enumerate(zip(self.slots.T, self.signs.T, strict=True)):
            arrays[:, k] = _summarised((by_slot[np.arange(len(by_slot)), slots] * signs[:, None])[signs != 0], interval)
        return arrays

    def mean(self, by_slot: Floats, *, held: bool) -> Floats:
        """Average (draw, slot, row) coefficients, or whether each is `held`, as (feature, row)."""
        draws = np.flatnonzero(self.used)[:, None]
        ordered = (self.ordered(by_slot[draw], draw)[0] for draw in draws)
        return np.asarray(sum((each != 0 if held else each).astype(float) for each in ordered) / len(draws))

    def mean_of_shared(self, by_slot: Floats, *, held: bool) -> Floats:
        """Do so for a (slot, row) array that all draws share. The chances of being `held` take no sign."""
        signs = np.abs(self.signs) if held else self.signs
        return np.asarray((np.eye(len(by_slot))[self.slots] * signs[..., None])[self.used].mean(0) @ by_slot)

    @property
    def used(self) -> Bools:
        """Whether each draw is from an agreeing chain."""
        return np.repeat(self.agreeing, len(self.slots) // len(self.agreeing))


def _summarised(draws: Floats, interval: float | None) -> list[Floats]:
    return summarised(lambda block: draws[:, block], draws.shape[1], len(draws), interval)


def _matched(reference: Floats, draws: Floats, signed: bool) -> tuple[Ints, Floats]:
    """Pair each reference feature with a slot of each draw. Return the slots and cosines, 0 for a poor match."""
    lengths = np.linalg.norm(reference, axis=1)[:, None] * np.linalg.norm(draws, axis=2)[:, None]
    cosines = reference @ draws.swapaxes(1, 2) / np.maximum(lengths, 1e-30)
    likeness = np.abs(cosines) if signed else cosines
    slots = np.array([scipy.optimize.linear_sum_assignment(each, maximize=True)[1] for each in likeness], int)
    return slots, np.take_along_axis(cosines * (likeness >= _MIN_COSINE), slots[..., None], 2)[..., 0]
