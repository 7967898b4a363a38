"""The Pitman-Yor partition's probability from its counts, and what further draws will hold."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from scipy import special

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import jitable, njit
from npbayes.inference.rising import log_gain
from npbayes.priors.logspace import log_multichoose

MAX_SIMULATED_DRAWS = 5_000_000
_MIN_DISCOUNT = 1e-9  # the closed forms divide by it, and their limit at 0 is the Dirichlet process


class Spectrum(NamedTuple):
    """`num_kinds[j]` kinds were each seen `frequencies[j]` times. That is all that the likelihood needs."""

    frequencies: Floats
    num_kinds: Floats

    @classmethod
    def of(cls, counts: Ints) -> "Spectrum":
        frequencies, num_kinds = (values.astype(float) for values in np.unique(counts, return_counts=True))
        # Padding to a power of two lets data sets of a similar size share compiled code.
        padding = (0, max(64, 1 << (len(frequencies) - 1).bit_length()) - len(frequencies))
        return cls(np.pad(frequencies, padding, constant_values=1), np.pad(num_kinds, padding))

    def log_probability(self, concentration: Array, discount: Array) -> Array:
        """Return the log probability of one sequence of draws that has these counts."""
        total, kinds = jnp.sum(self.frequencies * self.num_kinds), jnp.sum(self.num_kinds)
        step = jnp.maximum(discount, _MIN_DISCOUNT)
        openings = (kinds - 1) * jnp.log(step) + log_multichoose(concentration / step + 1, kinds - 1) + gammaln(kinds)
        joinings = jnp.sum(self.num_kinds * (gammaln(self.frequencies - discount) - gammaln(1 - discount)))
        return openings + joinings - log_multichoose(concentration + 1, total - 1) - gammaln(total)

    def log_probability_at(self, values: Floats) -> float:
        return _log_probability(self.frequencies, self.num_kinds, values[0], values[1])


@njit()
def _log_probability(frequencies: Floats, num_kinds: Floats, concentration: float, discount: float) -> float:
    total, kinds, joinings, first = 0.0, 0.0, 0.0, math.lgamma(1 - discount)
    for j in range(len(frequencies)):
        total, kinds = total + frequencies[j] * num_kinds[j], kinds + num_kinds[j]
        if frequencies[j] > 1:
            joinings += num_kinds[j] * (math.lgamma(frequencies[j] - discount) - first)
    step = max(discount, _MIN_DISCOUNT)
    return (
        _log_rising(concentration + step, step, kinds - 1) + joinings - _log_rising(concentration + 1, 1.0, total - 1)
    )


@jitable()
def _log_rising(first: float, step: float, count: float) -> float:
    return count * math.log(first) + log_gain(math, first / step, count)


class Urn(NamedTuple):
    """The process after `total` draws of `kinds` kinds, for several values of its parameters."""

    concentration: Floats
    discount: Floats
    total: float = 0
    kinds: Ints | int = 0

    @property
    def unseen_weight(self) -> Floats:
        return np.asarray(self.concentration + self.kinds * self.discount)

    def draw_unseen_mass(self, rng: np.random.Generator) -> Floats:
        """Draw the share of the population that belongs to kinds not yet seen."""
        return rng.beta(self.unseen_weight, self.total - self.kinds * self.discount)

    def expected_new_kinds(self, more: float) -> Floats:
        discount, start = np.maximum(self.discount, 1e-6), self.concentration + self.total
        growth = np.log(special.poch(start + more, discount) / special.poch(start, discount))
        return np.asarray(self.unseen_weight * np.expm1(growth) / discount)

    def draw_new_kinds(self, rng: np.random.Generator, more: int) -> Ints:
        """Count the draws that miss all the kinds seen, and then seat only those."""
        waiting = rng.binomial(more, self.draw_unseen_mass(rng)) if self.total else np.full(self.discount.shape, more)
        if waiting.max() > MAX_SIMULATED_DRAWS:
            raise ValueError(
                f"{more:,} draws are too many to simulate: {waiting.max():,} would be of unseen kinds, and the limit "
                f"is {MAX_SIMULATED_DRAWS:,}. The mean, with no interval, has no limit"
            )
        weight, opened = self.unseen_weight, np.minimum(waiting, 1)
        for seated in range(1, waiting.max()):
            opens = rng.random(weight.shape) * (weight + seated) < weight + self.discount * opened
            opened += opens & (seated < waiting)
        return np.asarray(opened)

    def expected_kinds_seen(self, times: Floats) -> Floats:
        """Return the mean number of kinds seen each number of `times` in a fresh sample of `total` draws."""
        alpha, discount, n = self.concentration[..., None], self.discount[..., None], self.total
        # The first draw's kind has weight Beta(1 − d, α + d), and a kind seen j times holds j of the n draws.
        shares = special.betaln(times - discount, alpha + discount + n - times) - special.betaln(
            1 - discount, alpha + discount
        )
        return np.asarray(np.exp(shares - special.betaln(times, n - times + 1)) / times)
