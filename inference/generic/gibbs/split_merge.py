"""A split-merge move that needs no conjugacy, after Jain and Neal (2007).

Two units are picked. If they share a cluster, a few rounds of EM launch a split of it, from which the labels are
drawn. Otherwise their clusters are merged. Either way the new atoms come from Laplace's approximation given their
units. Half the time a split ignores the data, which lets its reverse join two copies of a cluster (Wang and Russell
2015). An empty component's atom is integrated out, and must be drawn afterwards.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import betaln

from npbayes.inference.generic.gibbs.curvature import Expansion, Normal
from npbayes.inference.generic.gibbs.density import Point, chosen
from npbayes.inference.generic.gibbs.urns import Urn

_HARD_ROUNDS, _NUM_ROUNDS = 3, 5
_LAUNCH_EVALUATIONS, _FINAL_EVALUATIONS = 3, 8
_MIN_GAIN = 0.05


class _Pair(NamedTuple):
    """Which units are in the second of two components, and the atoms of both."""

    in_second: Array
    atoms: Array


def split_or_merge(key: Array, urn: Urn, point: Point) -> Point:
    measure, keys = urn.measure, jax.random.split(key, 3)
    labels, uniforms, units = measure.labels(point), jax.random.uniform(keys[0], (5,)), measure.counted.nonzero()[0]
    first, offset = (uniforms[:2] * jnp.array([len(units), len(units) - 1])).astype(int)
    anchors = jnp.asarray(units)[jnp.stack([first, first + 1 + offset]) % len(units)]
    own, other = labels[anchors]
    is_split, is_member = own == other, ((labels == own) | (labels == other)) & measure.counted
    merged = jnp.where(is_member, own, labels)
    chances = jnp.where(measure.counts(merged) == 0, urn.chances(point, merged), 0.0)
    spare = jnp.argmax((jnp.cumsum(chances) >= uniforms[2] * chances.sum()) & (chances > 0)).astype(labels.dtype)
    slots = jnp.stack([own, jnp.where(is_split, spare, other)])
    move = _Move(urn, point, slots, anchors, is_member, uniforms[3] < 0.5)
    present = _Pair(is_member & (labels != own), measure.atoms(point)[slots])

    def travel(start: _Pair, turn: tuple[Array, Array]) -> tuple[_Pair, tuple[_Pair, Array, Array, Array]]:
        key, is_forth = turn
        splitting = is_split == is_forth
        end, log_chance = move.proposed(key, start, present, splitting, is_forth)
        log_priors, log_likelihoods = measure.log_densities(move.placed(end))
        others = jnp.where(splitting | (slots == own), log_priors[slots], 0.0).sum() - log_chance
        return end, (end, others, log_likelihoods, urn.log_terms(point, measure.labels(move.placed(end))))

    ends, others, log_likelihoods, terms = jax.lax.scan(travel, present, (keys[1:], jnp.array([True, False])))[1]
    log_ratio = others[0] - others[1] + jnp.where(is_member, jnp.subtract(*log_likelihoods), 0).sum()
    log_ratio += jnp.subtract(*terms).sum() - jnp.where(is_split, 1, -1) * jnp.log(chances[slots[1]] / chances.sum())
    is_accepted = jnp.isfinite(log_ratio) & (jnp.log(uniforms[4]) < log_ratio)
    return chosen(is_accepted, move.placed(_Pair(ends.in_second[0], ends.atoms[0])), point)


@dataclass(frozen=True)
class _Move:
    """The two components, which hold the two `anchors` when apart. A split that `is_blind` ignores the data."""

    urn: Urn
    point: Point
    slots: Array
    anchors: Array
    is_member: Array
    is_blind: Array

    def placed(self, pair: _Pair) -> Point:
        measure = self.urn.measure
        labels = jnp.where(self.is_member, self.slots[pair.in_second.astype(int)], measure.labels(self.point))
        return measure.placed(self.point, measure.atoms(self.point).at[self.slots].set(pair.atoms), labels)

    def proposed(
        self, key: Array, start: _Pair, given: _Pair, splitting: Array, is_drawn: Array
    ) -> tuple[_Pair, Array]:
        """Return the end of a split or a merge, which is `given` unless it `is_drawn`, and its log density."""
        size, places = self.is_member.sum(), jnp.arange(len(self.is_member))
        is_free = self.is_member & (places != self.anchors[0]) & (places != self.anchors[1])
        label_key, atom_key = jax.random.split(key)
        noises = jax.random.logistic(label_key, (_NUM_ROUNDS + 1, len(places) + 1))
        share = start.in_second.sum() / size
        centre = jnp.where(splitting, start.atoms[0], (1 - share) * start.atoms[0] + share * start.atoms[1])
        in_use = jnp.stack([jnp.array(True), splitting])

        def allocate(number: Array, carry: tuple[_Pair, Normal, Array]) -> tuple[_Pair, Normal, Array]:
            pair, is_last, noise = carry[0], number == _NUM_ROUNDS, noises[number]
            first, second = self.urn.measure.table(self.placed(pair), self.slots)
            odds = jnp.where(number < _HARD_ROUNDS, 1.0, pair.in_second.sum() / (size - pair.in_second.sum()))
            logits = jnp.where(number == 0, 0.0, jnp.nan_to_num(second - first) + jnp.log(odds))
            logits = jnp.where(self.is_blind, noise[-1], logits)
            drawn = logits > jnp.where((number > 0) & (number < _HARD_ROUNDS), 0.0, noise[:-1])
            drawn = splitting & ((drawn & is_free) | (places == self.anchors[1]))
            in_second = jnp.where(is_last & ~is_drawn, given.in_second, drawn)
            log_chance = jnp.where(is_free, jax.nn.log_sigmoid(jnp.where(in_second, logits, -logits)), 0).sum()
            blind = betaln(jnp.maximum(in_second.sum(), 1), size - in_second.sum())
            # At first each anchor pulls its atom against a few units' worth of the others.
            light = jnp.minimum(2 * (len(centre) + 1) / size, 1.0)
            weights = self.is_member * jnp.where(is_free & (number == 0), light, 1.0)
            limit = jnp.where(is_last, _FINAL_EVALUATIONS, _LAUNCH_EVALUATIONS)
            atoms, normal = self._modes(_Pair(in_second, pair.atoms), weights, in_use, limit)
            return _Pair(in_second, atoms), normal, jnp.where(splitting, jnp.where(self.is_blind, blind, log_chance), 0)

        begun = _Pair(jnp.zeros_like(self.is_member), jnp.stack([centre, centre]))
        first = jnp.where(splitting & ~self.is_blind, 0, _NUM_ROUNDS)
        blank = Expansion.blank(self.urn.measure, begun.atoms).precision
        carry = begun, Normal(blank, blank, begun.atoms), jnp.zeros(())
        pair, normal, log_chance = jax.lax.fori_loop(first, _NUM_ROUNDS + 1, allocate, carry)
        drawn = pair.atoms + normal.step(jax.random.normal(atom_key, pair.atoms.shape))
        atoms = jnp.where(is_drawn & in_use[:, None], drawn, given.atoms)
        log_chance += jnp.where(in_use, normal.log_prob(atoms - pair.atoms, 0.0), 0).sum()
        return _Pair(pair.in_second, atoms), log_chance

    def _modes(self, pair: _Pair, weights: Array, in_use: Array, limit: Array) -> tuple[Array, Normal]:
        """Take Newton's steps on both atoms, shortening any that loses ground."""
        measure, point = self.urn.measure, self.placed(pair)
        sides, everything = pair.in_second.astype(int), measure.atoms(point)

        def improve(carry: tuple[Array, Expansion, Normal, Array]) -> tuple[Array, Expansion, Normal, Array]:
            count, best, normal, lengths = carry
            tried = jnp.where(count == 0, pair.atoms, best.atoms + normal.step(lengths[:, None] * normal.pull))
            found = Expansion.at(measure, point, everything.at[self.slots].set(tried), weights).of(self.slots)
            is_better = (count == 0) | (found.gains(best, sides, weights) > 0)
            best = found.where(is_better, best, sides)
            return count + 1, best, best.normal(), jnp.where(is_better, jnp.minimum(2 * lengths, 1), lengths / 4)

        def is_unfinished(carry: tuple[Array, Expansion, Normal, Array]) -> Array:
            count, _, normal, _ = carry
            return (count == 0) | ((count < limit) & (in_use & ((normal.pull**2).sum(1) > 2 * _MIN_GAIN)).any())

        blank = Expansion.blank(measure, pair.atoms)
        start = jnp.array(0), blank, Normal(blank.precision, blank.precision, pair.atoms), jnp.ones(2)
        _, best, normal, _ = jax.lax.while_loop(is_unfinished, improve, start)
        is_near = (normal.pull**2).sum(1, keepdims=True) < 1
        return best.atoms + jnp.where(is_near, normal.step(normal.pull), 0), normal
