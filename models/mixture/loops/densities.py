"""Between log densities and densities, several at a time."""

import math

import numpy as np

from npbayes.arrays import Floats
from npbayes.inference.loops import jitable, njit

_LOG_FLOOR = math.log(1e-200)
_ROUNDER = 1.5 * 2**52
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH = tuple(2 / power for power in range(19, 0, -2))
_ROOT_OF_A_HALF = int(np.sqrt(0.5).view(np.int64))


@jitable(forceinline=True, fastmath={"contract"})
def quick_log(x: float) -> float:
    """Return log(x) to 15 digits for a normal x > 0. Unlike the C library's, it vectorises."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_OF_A_HALF) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio, total = (mantissa - 1) / (mantissa + 1), 0.0
    for coefficient in _ATANH:
        total = total * (ratio * ratio) + coefficient
    return float(total * ratio + np.int32(exponent) * math.log(2))


@jitable(forceinline=True, fastmath={"contract"})
def quick_exp(x: float) -> float:
    """Return exp(x) to 15 digits for x ≤ 0, and 0 if that is negligible. Unlike the C library's, it vectorises."""
    rounded = max(x, _LOG_FLOOR) * 1.4426950408889634 + _ROUNDER
    power = rounded - _ROUNDER
    rest, total = x - power * 0.6931471803691238 - power * 1.9082149292705877e-10, 0.0
    for coefficient in _TAYLOR:
        total = total * rest + coefficient
    scale = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return float(total * scale) if x > _LOG_FLOOR else 0.0


@njit(fastmath={"contract"})
def exponentiate(densities: Floats) -> Floats:
    """Turn log densities of (row, atom) into densities over each row's largest. Return the logs of those."""
    log_scales, flat = np.empty(len(densities)), densities.reshape(-1)
    for t in range(len(densities)):
        row, highest = densities[t], -np.inf
        for k in range(len(row)):
            highest = row[k] if row[k] > highest else highest
        for k in range(len(row)):
            row[k] -= highest
        log_scales[t] = highest
    for i in range(len(flat)):
        flat[i] = quick_exp(flat[i])
    return log_scales
