"""Uncollapsed Gibbs for the feature models, with reversible births and deaths (Green 1995).

All rows move at once, and only births and deaths change the number of features. No move depends on their order, and
none changes the state that it is given.
"""

import math

import numpy as np

from npbayes.arrays import Floats
from npbayes.inference import univariate
from npbayes.inference.loops import jitable, njit
from npbayes.models.features import buffets, coefficients, pairs, rare
from npbayes.models.features.algebra import (
    Features,
    draw_from,
    features_given,
    log_evidence,
    num_held,
    products,
    residuals_of,
    sum_of_squares,
    weighted_sum,
    with_row,
    without_row,
)
from npbayes.models.features.target import (
    CONCENTRATION,
    FEATURE_SCALE,
    NOISE,
    Priors,
    State,
    Target,
    given_normals,
    scales,
)
from npbayes.models.matrix.algebra import add_multiple, dot

_NUM_BIRTHS, _NUM_RARE_BIRTHS = 3, 200


def plain_sweeps(rng: np.random.Generator, target: Target, priors: Priors, state: State, num_sweeps: int) -> State:
    for _ in range(num_sweeps):
        state = draw_rows(rng, target, state)
        state = births_and_deaths(rng, target, state)
        state = flip_by_another(rng, target, state)
        state = draw_features(rng, target, state)
        state = draw_hyperparameters(rng, target, priors, state)
    return state


def weighted_sweeps(rng: np.random.Generator, target: Target, priors: Priors, state: State, num_sweeps: int) -> State:
    for _ in range(num_sweeps):
        state = draw_rows(rng, target, state)
        state = births_and_deaths(rng, target, state)
        state = rotate_pair(rng, target, state)
        state = trade_lengths(rng, target, state)
        state = draw_features(rng, target, state)
        state = draw_hyperparameters(rng, target, priors, state)
    return state


_COMPILED = {sweeps: njit()(sweeps) for sweeps in (plain_sweeps, weighted_sweeps)}


def swept(rng: np.random.Generator, target: Target, priors: Priors, state: State, num_sweeps: int) -> State:
    """Each model compiles only its own moves. Under a prior that JAX must evaluate, Python calls their loops."""
    sweeps, compiles = weighted_sweeps if target.weighted else plain_sweeps, all(isinstance(p, tuple) for p in priors)
    return (_COMPILED[sweeps] if compiles else sweeps)(rng, target, priors, state, num_sweeps)


@jitable()
def draw_rows(rng: np.random.Generator, target: Target, state: State) -> State:
    """Visit the features in a random order. A draw that would leave one with no rows is refused."""
    (left, right, logits, values, x), precision = state, scales(target, state.values)[0] ** -2.0
    left, pulls, gram = left.copy(), products(right, x, precision), products(right, right, precision)
    for k in buffets.shuffled(rng, len(left)):
        own = coefficients.pull_on(k, left, pulls, gram)
        drawn = coefficients.drawn(rng, target.weighted, own, gram[k, k], logits[k])
        if num_held(drawn):
            set_row(left, k, drawn)
    return State(left, right, logits, values, x)


@jitable()
def births_and_deaths(rng: np.random.Generator, target: Target, state: State) -> State:
    for _ in range(_NUM_BIRTHS if target.truncation else 1):
        state = birth_or_death(rng, target, state)
    return state if target.truncation else turn_over_rare(rng, target, state)


@jitable()
def turn_over_rare(rng: np.random.Generator, target: Target, state: State) -> State:
    return rare.turn_over(rng, target, state, state.values[CONCENTRATION], min(_NUM_RARE_BIRTHS, 2 * len(state.x)))


@jitable()
def birth_or_death(rng: np.random.Generator, target: Target, state: State) -> State:
    """Add a feature or remove one, with that feature integrated out.

    Its rows come from the prior, which suits rare or faint features, or from a guess at what the residuals hold.
    """
    (left, right, logits, values, x), (noise, feature_scale) = state, scales(target, state.values)
    is_birth, is_plain = rng.random() < 0.5, rng.random() < 0.5
    num_others = len(left) - (0 if is_birth else 1)
    num_empty = target.truncation - num_others if target.truncation else 1
    if num_others < 0 or not num_empty:
        return state
    k = num_others + int(rng.random() * num_empty) if is_birth else int(rng.random() * len(left))
    if not is_birth:
        left, right = without_row(left, k), without_row(right, k)
    residuals = residuals_of(x, left, right)

    pulls, square, log_odds = coefficients.guessed(rng, target.weighted, residuals, noise, feature_scale)
    if not is_birth:
        column = state.left[k]
    elif is_plain:
        column = buffets.draw_history(rng, target)
    else:
        column = coefficients.drawn(rng, target.weighted, pulls, square, log_odds)
    count = float(num_held(column))
    if not count:
        return state
    if_guessed = coefficients.log_density(target.weighted, pulls, square, log_odds, column)
    if_plain = buffets.log_history(count, float(len(x))) - math.log(target.harmonic)
    log_offer = if_plain + coefficients.softplus(if_guessed - if_plain) - math.log(2)

    precision = dot(column, column) / noise**2 + feature_scale**-2.0
    feature = weighted_sum(column, residuals, 1 / noise**2 / precision)
    gain = (precision * dot(feature, feature) - len(feature) * math.log(precision * feature_scale**2)) / 2
    birth_odds = gain - log_offer + math.log(num_empty / (num_others + 1))
    old_count, new_count = (0.0, count) if is_birth else (count, 0.0)
    logit = buffets.offered_odds(rng, target, values[CONCENTRATION], new_count)
    prior_gain = buffets.log_prior_gain(target, values[CONCENTRATION], logits, k, old_count, new_count, logit)
    if not accepts(rng, prior_gain + (birth_odds if is_birth else -birth_odds)):
        return state
    if is_birth:
        for j in range(len(feature)):
            feature[j] += rng.standard_normal() / math.sqrt(precision)
        left, right = with_row(left, num_others, column), with_row(right, num_others, feature)
    return State(left, right, _rearranged(logits, k, num_others, logit, target.truncation or len(left)), values, x)


@jitable()
def flip_by_another(rng: np.random.Generator, target: Target, state: State) -> State:
    """Flip one feature in the rows that hold another, or in all rows, with all features integrated out.

    That undoes a sum, a difference or a complement of the true features, which one row at a time never could.
    """
    left, _, logits, values, x = state
    if not len(left):
        return state
    k, other, flipped = int(rng.random() * len(left)), int(rng.random() * len(left)), np.zeros(len(x))
    for i in range(len(x)):
        flipped[i] = abs(left[k, i] - (1.0 if k == other else left[other, i]))
    count, new_count = float(num_held(left[k])), float(num_held(flipped))
    if not new_count:
        return state
    moved, logit = with_row(left, k, flipped), buffets.offered_odds(rng, target, values[CONCENTRATION], new_count)
    prior_gain = buffets.log_prior_gain(target, values[CONCENTRATION], logits, k, count, new_count, logit)
    (features, new), old = _integrated(target, moved, values, x), _integrated(target, left, values, x)[1]
    if not accepts(rng, prior_gain + new - old):
        return state
    return State(moved, draw_from(rng, features), _rearranged(logits, k, k, logit, len(logits)), values, x)


@jitable()
def rotate_pair(rng: np.random.Generator, target: Target, state: State) -> State:
    """Rotate two weighted features into each other, with every row's two coefficients integrated out."""
    (left, right, logits, values, x), precision = state, scales(target, state.values)[0] ** -2.0
    if len(left) < 2:
        return state
    order, angle = buffets.shuffled(rng, len(left)), rng.standard_normal() * 100.0 ** -rng.random()
    first, second = order[0], order[1]
    left, moved = left.copy(), pairs.rotated(right, first, second, angle)
    for i in range(len(x)):
        left[first, i] = left[second, i] = 0.0
    residuals = residuals_of(x, left, right)
    old = pairs.pair_of(right, logits, first, second, residuals, precision)
    new = pairs.pair_of(moved, logits, first, second, residuals, precision)
    if not accepts(rng, pairs.log_marginal(new) - pairs.log_marginal(old)):
        return state
    pairs.draw_weights(rng, new, left[first], left[second])
    return State(left, moved, logits, values, x) if num_held(left[first]) and num_held(left[second]) else state


@jitable()
def trade_lengths(rng: np.random.Generator, target: Target, state: State) -> State:
    """Stretch each feature's weights and shrink the feature alike, by a Metropolis step."""
    (left, right, logits, values, x), scale = state, scales(target, state.values)[1]
    stretched, shrunk = np.zeros(left.shape), np.zeros(right.shape)
    for k in range(len(left)):
        count, size = num_held(left[k]), right.shape[1]
        step = rng.standard_normal() * math.sqrt(2 / (count + size))
        cost = math.expm1(2 * step) * dot(left[k], left[k]) + math.expm1(-2 * step) * dot(right[k], right[k]) / scale**2
        factor = math.exp(step) if accepts(rng, (count - size) * step - cost / 2) else 1.0
        add_multiple(stretched[k], factor, left[k])
        add_multiple(shrunk[k], 1 / factor, right[k])
    return State(stretched, shrunk, logits, values, x)


@jitable()
def draw_features(rng: np.random.Generator, target: Target, state: State) -> State:
    left, _, logits, values, x = state
    return State(left, draw_from(rng, _features(target, left, values, x)), logits, values, x)


@jitable()
def draw_hyperparameters(rng: np.random.Generator, target: Target, priors: Priors, state: State) -> State:
    """Draw the scales, the buffet's own parameters and, since the noise was drawn without them, the missing cells."""
    (left, right, logits, _, x), values = state, state.values.copy()
    residuals = residuals_of(x, left, right)
    errors = given_normals(target, target.num_observed, _observed_squares(target, residuals))
    values[NOISE] = univariate.drawn(rng, priors[NOISE], errors, values[NOISE])
    entries = given_normals(target, right.size, sum_of_squares(right))
    values[FEATURE_SCALE] = univariate.drawn(rng, priors[FEATURE_SCALE], entries, values[FEATURE_SCALE])
    logits, concentration = buffets.updated(rng, target, priors[CONCENTRATION], left, logits, values[CONCENTRATION])
    values[CONCENTRATION] = concentration
    if target.num_observed < x.size:
        x = _redrawn(rng, target, x, residuals, scales(target, values)[0])
    return State(left, right, logits, values, x)


@jitable()
def accepts(rng: np.random.Generator, log_ratio: float) -> bool:
    return -rng.standard_exponential() < log_ratio


@njit()
def set_row(rows: Floats, k: int, row: Floats) -> None:
    for i in range(len(row)):
        rows[k, i] = row[i]


@jitable()
def _features(target: Target, left: Floats, values: Floats, x: Floats) -> Features:
    noise, feature_scale = scales(target, values)
    return features_given(products(left, left, 1.0), left @ x, noise, feature_scale)


@jitable()
def _integrated(target: Target, left: Floats, values: Floats, x: Floats) -> tuple[Features, float]:
    features, (noise, feature_scale) = _features(target, left, values, x), scales(target, values)
    return features, log_evidence(features, sum_of_squares(residuals_of(x, left, features.mean)), noise, feature_scale)


@jitable()
def _rearranged(logits: Floats, k: int, place: int, logit: float, size: int) -> Floats:
    """Give stick k new odds and swap it with the one in `place`. The infinite process gains or loses a last one."""
    moved = np.zeros(size)
    for other in range(size):
        moved[other] = logit if other == place else logits[place if other == k else other]
    return moved


@njit(fastmath={"reassoc", "contract"})
def _observed_squares(target: Target, residuals: Floats) -> float:
    total = 0.0
    for i in range(len(residuals)):
        for j in range(residuals.shape[1]):
            total += 0.0 if target.missing[i, j] else residuals[i, j] ** 2
    return total


@njit()
def _redrawn(rng: np.random.Generator, target: Target, x: Floats, residuals: Floats, noise: float) -> Floats:
    x = x.copy()
    for i in range(len(x)):
        for j in range(x.shape[1]):
            if target.missing[i, j]:
                x[i, j] += noise * rng.standard_normal() - residuals[i, j]
    return x
