"""L-BFGS (Nocedal 1980) with backtracking, for objectives in float32 that may be NaN far from the start.

SciPy's stops at such a value, and its many small calls to a threaded BLAS take several times as long as the model.
"""

from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Loss = Callable[[Floats], tuple[float, Floats]]
"""Gives a value and its gradient."""

_MEMORY = 8
_MIN_GAIN = 1e-2
_SUFFICIENT_DECREASE = 1e-4


def minimize_within(
    loss: Loss, start: Floats, scales: Floats, lowest: Floats, highest: Floats | float, max_evaluations: int
) -> Floats:
    """Descend between bounds, by steps in units of `scales`, so that the data's units do not matter."""

    def moved(steps: Floats) -> Floats:
        return np.asarray(np.clip(start + steps * scales, lowest, highest))

    def scaled_loss(steps: Floats) -> tuple[float, Floats]:
        value, gradient = loss(vector := moved(steps))
        is_held = np.where(gradient > 0, vector <= lowest, vector >= highest)
        return value, np.where(is_held, 0, gradient * scales)

    return moved(_minimize(scaled_loss, len(start), max_evaluations))


def _minimize(loss: Loss, size: int, max_evaluations: int) -> Floats:
    """Descend from the origin, in units where a step of 1 is moderate."""
    point, history = np.zeros(size), deque[tuple[Floats, Floats]](maxlen=_MEMORY)
    value, gradient = loss(point)
    step = -gradient / np.abs(gradient).max(initial=1.0)
    for _ in range(max_evaluations):
        if not (slope := np.sum(gradient * step)) < 0:
            break
        new_value, new_gradient = loss(point + step)
        if not (new_value < value + _SUFFICIENT_DECREASE * slope and np.isfinite(new_value + new_gradient).all()):
            step = step / 4
            continue
        if -slope < _MIN_GAIN and len(history) > 1:
            return np.asarray(point + step)
        is_convex = np.sum(step * (new_gradient - gradient)) > 0
        history.extend([(step, new_gradient - gradient)] if is_convex else [])
        point, value, gradient = point + step, new_value, new_gradient
        step = _direction(gradient, history) if is_convex else 2 * step
    return point


def _direction(gradient: Floats, history: deque[tuple[Floats, Floats]]) -> Floats:
    """Apply the two-loop recursion to pairs of a step and the change that it made to the gradient."""
    direction, weights = -gradient, []
    for step, change in reversed(history):
        weights.append(np.sum(step * direction) / np.sum(step * change))
        direction = direction - weights[-1] * change
    if history:
        step, change = history[-1]
        direction = direction * np.sum(step * change) / np.sum(change * change)
    for (step, change), weight in zip(history, reversed(weights), strict=True):
        direction = direction + step * (weight - np.sum(change * direction) / np.sum(step * change))
    return direction
