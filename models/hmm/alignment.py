"""The states that stand for all draws, and each draw's transitions among them."""

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.partitions.point import Loss, by_size_among, point_partition
from npbayes.models.hmm.draws import HMMDraws
from npbayes.models.mixture.summaries.clustering import Clustering


def find_states(
    draws: HMMDraws, assignments: Ints, tracked: Ints, which: Ints, paths: Ints, counted: Bools, loss: Loss
) -> Ints:
    """Partition the tracked steps, and give each other step its most probable state in the `paths` of some draws."""
    labels = np.zeros(paths.shape[1], np.int64)
    labels[tracked] = point_partition(assignments, loss)
    if len(tracked) < len(labels):
        likeliest = state_probabilities(Clustering(draws.emissions, assignments, tracked, labels), which, paths).argmax(
            1
        )
        likeliest[tracked] = labels[tracked]
        labels = likeliest
    counted = counted.copy()
    counted[tracked] = True
    return by_size_among(labels, counted)


def state_probabilities(aligned: Clustering, which: Ints, paths: Ints) -> Floats:
    """Return (step, state). A draw's state counts for the reported one that it is matched to."""
    total = np.zeros((paths.shape[1], aligned.atom_shares.shape[2]))
    for shares, path in zip(aligned.atom_shares[which], paths, strict=True):
        total += shares[path]
    return np.asarray(total / total.sum(1, keepdims=True))


def transitions(draws: HMMDraws, aligned: Clustering) -> Floats:
    """Return (draw, from, to). A row falls short of 1 by its chance of a state that the draw's path never visits.

    A draw may join several reported states in one. Staying in that is no move between them, or else doubt about the
    labels would pass for short stays.
    """
    chances = np.exp(draws.arrays["log_transition"], dtype=float)
    moves = aligned.pools.shares.mT @ (chances * (1 - np.eye(chances.shape[1]))) @ aligned.atom_shares
    stays = np.einsum("dak,daa->dk", aligned.pools.shares, chances)
    return np.asarray(moves + stays[..., None] * np.eye(stays.shape[1]))
