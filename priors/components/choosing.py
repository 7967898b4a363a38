"""Choosing a column's `Reading` from its values: its grid and its piles by counting, and the rest by the evidence."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.special import logsumexp, ndtr, xlogy

from npbayes.arrays import Bools, Floats, Ints
from npbayes.priors.components.intervals import truncated
from npbayes.priors.components.readings import Bounds, Reading
from npbayes.priors.robust import tamed

KINDS = ("plain", "rating", "rounded", "log")

_MIN_FOR_A_SIGN = 10
_MIN_FOR_A_GRID = 20
_MAX_RATING_LEVELS = 11
_ALWAYS_COARSE_LEVELS = 21
_COARSE_CHANCE_OF_A_TIE = 0.06  # that of a Gaussian whose sd is under five steps
_MIN_PILE = 5
_MAX_INNER_SPIKES = 3
_MAX_COMPONENTS = 4
_MAX_ROWS_OF_EVIDENCE = 2000  # beyond these, a slightly better approximation would pass for a better scale
_MARGIN = 3.0  # in nats, by which the plain scale is preferred


def possible_values(x: Floats) -> Reading:
    """Return the grid, the sign and the limits of some values, none of them missing."""
    distinct, counts = np.unique(x, return_counts=True)
    if len(distinct) < 2 or len(x) < _MIN_FOR_A_SIGN:
        return Reading()
    low, high, step = float(distinct[0]), float(distinct[-1]), _step(distinct, len(x))
    reading, piles = Reading(step, low if step else None, lowest=0.0 if low >= 0 else None), _piles(counts)
    is_floor, is_ceiling = piles[[0, -1]]
    if step and len(x) >= _MIN_FOR_A_GRID and np.quantile(np.diff(distinct), 0.5, method="lower") < 1.5 * step:
        num_levels, others = round((high - low) / step) + 1, counts[~piles]
        ties = others @ (others - 1.0) / max(others.sum() * (others.sum() - 1.0), 1)
        if num_levels <= _ALWAYS_COARSE_LEVELS or ties >= _COARSE_CHANCE_OF_A_TIE:
            reading = replace(reading, is_coarse=True)
            is_floor, is_ceiling = counts[[0, -1]] >= np.maximum(_MIN_PILE, counts[[1, -2]] / 2)
            is_count = low == 0 and counts[-1] < max(3, len(x) / 100)  # whose largest is no end of a scale
            is_rating = num_levels <= _MAX_RATING_LEVELS and not is_count
            is_floor, is_ceiling = is_floor or is_rating or low == 0, is_ceiling or is_rating
    return replace(reading, floor=low if is_floor else None, ceiling=high if is_ceiling else None)


def is_piled(x: Floats) -> Bools:
    """Mark the cells, none of them missing, whose value is far commoner than its neighbours."""
    _, places, counts = np.unique(x, return_inverse=True, return_counts=True)
    return np.asarray(_piles(counts)[places])


def rating(low: float, high: float, step: float = 1.0) -> Reading:
    return Reading(step, low, True, low, high)


def choose_reading(x: Floats, among_distinct_rows: Floats | None, *, may_bend: bool, may_spike: bool) -> Reading:
    """Set each scale, and limits against point masses, side by side as mixtures of up to four Gaussians.

    A pile inside the range must be one `among_distinct_rows` too, if they are given, or it is a row's copies.
    """
    base = possible_values(x)
    if base.is_coarse and base.floor is not None and base.ceiling is not None:
        if base.ceiling - base.floor < (_MAX_RATING_LEVELS - 0.5) * (base.step or 0):
            return base
    elif not base.is_coarse:
        inner = _inner_piles(x)
        if among_distinct_rows is not None:
            inner = [at for at in inner if at == 0 or at in _inner_piles(among_distinct_rows)]
        base, x = replace(base, spikes=tuple(inner) or None), x[~np.isin(x, inner)]
    ends = [end for end in (base.floor, base.ceiling) if end is not None]
    if len(np.unique(inside := x[~np.isin(x, ends)])) < _MIN_PILE:
        return base
    options = [base]
    if may_spike:
        turned = product({False, base.floor is not None}, {False, base.ceiling is not None})
        options = [_with_spikes(base, *pair) for pair in sorted(turned)]
    options += [bent for option in options for bent in _bent(option, inside)] if may_bend else []
    if len(options) == 1:
        return base
    edges, counts = _binned(inside)
    piled = [int(np.sum(x == end)) for end in (base.floor, base.ceiling)]
    scores = [_log_evidence_of_bins(option, base, edges, counts, piled) for option in options]
    handicaps = [_MARGIN * bool(option.knees) for option in options]
    return options[int(np.argmax(np.subtract(scores, handicaps)))]


def named_reading(kind: str, x: Floats, place: str) -> Reading:
    """Return the reading that a user asked for, which is one of `KINDS`."""
    if kind == "plain":
        return Reading()
    base = possible_values(x)
    if kind == "log":
        if x.min() < 0 or x.max() == 0:
            raise ValueError(f"{place} holds {x.min():g}, and so cannot be read on a log scale")
        return replace(base, lowest=0.0, knees=_knees(x)[0])
    if not (step := _step(distinct := np.unique(x), _MIN_FOR_A_GRID)):
        raise ValueError(f"{place} cannot be read as {kind!r}, since its values are not evenly spaced")
    low, high = float(distinct[0]), float(distinct[-1])
    return rating(low, high, step) if kind == "rating" else Reading(step, low, True, 0.0 if low == 0 else None)


def censored_reading(lower: Floats, upper: Floats, *, may_bend: bool) -> Reading:
    ends = np.concatenate([lower[~np.isnan(lower)], upper[~np.isnan(upper)]])
    is_positive = len(ends) >= _MIN_FOR_A_SIGN and ends.min() >= 0 and ends.max() > 0
    base = Reading(lowest=0.0 if is_positive else None, is_censored=True)
    if not (bent := _bent(base, ends) if may_bend else []):
        return base
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(lower) | ~np.isnan(upper)))[:500]
    low, high = np.nan_to_num(lower[rows], nan=-np.inf), np.nan_to_num(upper[rows], nan=np.inf)
    slack = (low == high) * (0.01 * low + 1e-3 * ends[ends > 0].min())  # so that exact values have a probability too
    scores = [_log_evidence(option, low - slack, high + slack, np.ones(len(rows))) for option in (base, *bent)]
    return (base, *bent)[int(np.argmax(np.subtract(scores, [0, *[_MARGIN] * len(bent)])))]


def _step(distinct: Floats, count: int) -> float | None:
    gaps, offsets = np.diff(distinct), distinct - distinct[0]
    is_whole = bool(np.all(distinct % 1 == 0)) and np.abs(distinct).max() < 2**53
    if count >= _MIN_FOR_A_GRID and len(gaps) and offsets[-1] < 1e7 * gaps.min():
        step = float(f"{offsets[-1] / np.round(gaps / gaps.min()).sum():.12g}")
        if np.abs(offsets / step - np.round(offsets / step)).max() < 1e-3:
            return step
    return 1.0 if is_whole else None


def _piles(counts: Ints) -> Bools:
    """Mark the values that are far commoner than the ten on either side."""
    if len(counts) <= _MIN_PILE or counts.max() < _MIN_PILE:
        return np.zeros(len(counts), bool)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(counts, 10), 21)
    factors = np.pad(np.full(len(counts) - 2, 5), 1, constant_values=3)
    needed = np.maximum(factors * np.delete(windows, 10, 1).max(1), max(_MIN_PILE, counts.sum() / 500))
    return np.asarray(counts >= needed)


def _inner_piles(x: Floats) -> list[float]:
    distinct, counts = np.unique(x, return_counts=True)
    found = 1 + np.flatnonzero(_piles(counts)[1:-1])
    return sorted(distinct[found[np.argsort(-counts[found])[:_MAX_INNER_SPIKES]]].tolist())


def _with_spikes(reading: Reading, at_floor: bool, at_ceiling: bool) -> Reading:
    """Turn limits into point masses. On a coarse grid the next level becomes the limit, so that nothing is lost."""
    step = 2 * reading.half_step
    if at_floor and (at := reading.floor) is not None:
        reading = replace(reading, floor=at + step if step else None, lowest=at, spikes=(at, *(reading.spikes or ())))
    if at_ceiling and (at := reading.ceiling) is not None:
        spikes = *(reading.spikes or ()), at
        reading = replace(reading, ceiling=at - step if step else None, highest=at, spikes=spikes)
    return reading


def _bent(reading: Reading, x: Floats) -> list[Reading]:
    """Return the reading on other scales, unless its values lean so little that those could not win."""
    if reading.lowest is None:
        return []
    low, middle, high = np.quantile(x - reading.lowest, [0.05, 0.5, 0.95])
    if not (high > 1.5 * low and high - middle > 1.2 * (middle - low)):
        return []
    return [replace(reading, knees=knees) for knees in _knees(x - reading.lowest)]


def _knees(distances: Floats) -> list[tuple[float, float]]:
    """The first scale is logarithmic over all the values. The others turn linear sooner, as suits a gamma."""
    positive = distances[distances > 0]
    first, middle = float(positive.min() / 3), float(np.median(positive))
    return [(first, second) for second in (4 * float(tamed(positive).max()), 3 * middle, middle / 2)]


def _binned(x: Floats) -> tuple[Floats, Floats]:
    """Return edges between values, closer together in the tails, and the counts below, between and above them."""
    distinct, counts = np.unique(x, return_counts=True)
    totals = np.cumsum(counts)
    lasts = np.unique(np.searchsorted(totals, len(x) * ndtr(np.linspace(-3.2, 3.2, 48))).clip(0, len(distinct) - 2))
    return (distinct[lasts] + distinct[lasts + 1]) / 2, np.diff([0.0, *totals[lasts], len(x)])


def _log_evidence_of_bins(reading: Reading, base: Reading, edges: Floats, counts: Floats, piled: list[int]) -> float:
    """`piled` counts the values at the floor and the ceiling of `base`. Bins need no Jacobian."""
    scale, masses = min(1.0, _MAX_ROWS_OF_EVIDENCE / (counts.sum() + sum(piled))), []
    if base.floor in (reading.spikes or ()):
        masses.append(piled[0])
    elif base.floor is not None:
        edges, counts = np.append(base.floor + base.half_step, edges), np.append(piled[0], counts)
    if base.ceiling in (reading.spikes or ()):
        masses.append(piled[1])
    elif base.ceiling is not None:
        edges, counts = np.append(edges, base.ceiling - base.half_step), np.append(counts, piled[1])
    shares = scale * np.array([*masses, counts.sum()])
    of_masses = xlogy(shares, shares / shares.sum()).sum() - len(masses) * np.log(shares.sum()) / 2
    return float(of_masses) + _log_evidence(
        reading, np.append(-np.inf, edges), np.append(edges, np.inf), scale * counts
    )


def _log_evidence(reading: Reading, low: Floats, high: Floats, counts: Floats) -> float:
    """Return Schwarz's approximation for the best mixture, by EM on intervals from two starts for each count."""
    bounds = Bounds(reading.latent(low), reading.latent(high), counts)
    points, order = bounds.points, np.argsort(bounds.points)
    centre = np.average(points, weights=counts)
    spread = np.average(np.abs(points - centre), weights=counts)
    lower, upper, points = ((each - centre) / spread for each in (*bounds[:2], points))
    ranks = (np.cumsum(counts[order]) - counts[order] / 2)[order.argsort()] / counts.sum()
    places, sizes = np.array([ranks, (points - points.min()) / np.ptp(points) / 1.001]), 1 + np.arange(_MAX_COMPONENTS)
    shares = 1.0 * ((sizes[:, None, None] * places).astype(int)[:, :, None] == sizes[:, None] - 1)
    expected, variance = points, np.full(len(points), 0.01)
    for _ in range(40):
        weights = shares * counts
        totals = weights.sum(-1, keepdims=True) + 1e-100
        mean = (weights * expected).sum(-1, keepdims=True) / totals
        sd = np.sqrt((weights * ((expected - mean) ** 2 + variance)).sum(-1, keepdims=True) / totals + 1e-4)
        log_chances, shift, shrunk = truncated(*(np.clip((end - mean) / sd, -1e4, 1e4) for end in (lower, upper)))
        logits = log_chances + np.where(totals > 1e-50, np.log(totals / counts.sum()), -np.inf)
        by_bin = logsumexp(logits, -2, keepdims=True)
        shares, expected, variance = np.exp(logits - by_bin), mean + sd * shift, sd**2 * shrunk
    return float(np.max((by_bin[..., 0, :] @ counts).max(1) - (3 * sizes - 1) * np.log(counts.sum()) / 2))
