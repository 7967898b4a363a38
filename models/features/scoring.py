"""New rows under a feature model, by annealed importance sampling over their coefficients (Neal 2001)."""

import math
import zlib
from collections.abc import Iterator

import numpy as np
from scipy.special import logit, ndtri

from npbayes.arrays import Floats
from npbayes.inference.loops import jitable, njit
from npbayes.models.features.coefficients import chance_at, slab
from npbayes.models.matrix.algebra import add_multiple

_TEMPERATURES = np.linspace(0, 1, 61) ** 4
_ROWS_AT_ONCE = 64
_WORD = 2**32 - 1


def annealed(
    weighted: bool, x: Floats, features: Floats, probabilities: Floats, noise: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Yield for a block of rows at a time the log weights, as (draw, row), and the coefficients, as (draw, row, slot).

    A weight's expectation is the row's density. A row's values seed its random numbers, so no other row matters.
    """
    noise, logits = noise.astype(float), logit(probabilities.astype(float))
    white, shape = features / noise[:, None, None], (len(noise), len(_TEMPERATURES), features.shape[1])
    whole_grams = white @ white.swapaxes(1, 2)

    def for_row(row: Floats) -> tuple[Floats, Floats]:
        seen = ~np.isnan(row)
        seed = zlib.crc32(np.where(seen, row, np.nan).astype(np.float32).tobytes())
        row, grams = np.where(seen, row, 0.0), whole_grams if seen.all() else white * seen @ white.swapaxes(1, 2)
        uniforms = _uniforms(seed, 0, *shape)
        normals = ndtri(_uniforms(seed, 1, *shape)) if weighted else uniforms
        gains, left = _anneal(weighted, white @ row / noise[:, None], grams, logits, uniforms, normals)
        return gains - (row @ row / noise**2 + seen.sum() * np.log(2 * np.pi * noise**2)) / 2, left

    for first in range(0, len(x), _ROWS_AT_ONCE):
        log_weights, left = zip(*map(for_row, x[first : first + _ROWS_AT_ONCE]), strict=True)
        yield np.stack(log_weights, 1), np.stack(left, 1)


@njit()
def _anneal(
    weighted: bool, pulls: Floats, grams: Floats, logits: Floats, uniforms: Floats, normals: Floats
) -> tuple[Floats, Floats]:
    """Return each draw's log weight, less the log density of the row with no features, and its last coefficients."""
    log_weights, left = np.zeros(len(pulls)), np.zeros(pulls.shape)
    for draw in range(len(pulls)):
        own, gram, rest, gain = left[draw], grams[draw], pulls[draw].copy(), 0.0
        for turn in range(len(_TEMPERATURES)):
            heat = _TEMPERATURES[turn]
            log_weights[draw] += gain * (heat - _TEMPERATURES[max(turn - 1, 0)])
            for k in range(len(own)):
                log_factor, mean, variance = slab(weighted, heat * (rest[k] + gram[k, k] * own[k]), heat * gram[k, k])
                is_held = uniforms[draw, turn, k] < chance_at(logits[draw, k] + log_factor)
                new = mean + math.sqrt(variance) * normals[draw, turn, k] if is_held else 0.0
                change = new - own[k]
                if change:
                    own[k], gain = new, gain + change * (rest[k] - gram[k, k] * change / 2)
                    add_multiple(rest, -change, gram[k])
    return log_weights, left


@njit()
def _uniforms(seed: int, stream: int, num_draws: int, num_turns: int, size: int) -> Floats:
    """Return the numbers of JAX's generator, so that a fit which an earlier release saved scores as it did."""
    uniforms = np.zeros((num_draws, num_turns * size))
    for draw in range(num_draws):
        key = _threefry(_threefry((0, seed), draw), stream)
        for i in range(num_turns * size):
            high, low = _threefry(key, i)
            uniforms[draw, i] = (((high ^ low) >> 9) + 0.5) / 2**23
    return uniforms.reshape(num_draws, num_turns, size)


@jitable()
def _threefry(key: tuple[int, int], counter: int) -> tuple[int, int]:
    """Threefry-2×32 with 20 rounds (Salmon, Moraes, Dror and Shaw 2011)."""
    a, b, c = key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA
    x, y = a, (b + counter) & _WORD
    for turn in range(1, 6):
        for bits in (13, 15, 26, 6) if turn % 2 else (17, 29, 16, 24):
            x = (x + y) & _WORD
            y = (y << bits | y >> 32 - bits) & _WORD ^ x
        a, b, c = b, c, a
        x, y = (x + a) & _WORD, (y + b + turn) & _WORD
    return x, y
