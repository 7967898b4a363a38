"""How much each column says about a row's cluster: their mutual information, over the clusters' entropy.

Numbers are cut at their quantiles, so that means, spreads and labels are all on one scale. Counts overstate a mutual
information, so that of a shuffled column is taken off. Each draw also weights the rows anew (Rubin's Bayesian
bootstrap).
"""

import numpy as np
import pandas as pd
import scipy
from scipy.special import entr

from npbayes.arrays import Floats, Ints
from npbayes.inference.intervals import central_interval, spread_evenly
from npbayes.models.mixture.summaries.partitions import Partitions

_MAX_BINS, _ROWS_IN_A_BIN = 12, 15
_PARTNER_BINS = 4
_MIN_PARTNERS, _MAX_PARTNERS = 3, 30
_MAX_ROWS = 10_000
_MIN_DRAWS, _MAX_DRAWS = 20, 200
_COLUMNS_IN_FULL = 50  # a wider table gets fewer draws and partners
_FALSE_PARTNERS = 0.001


def importance(partitions: Partitions, interval: float | None) -> list[pd.Series]:
    """Return the columns' importance from the highest, and then the ends of any interval."""
    ends = [] if interval is None else central_interval(interval)
    rng, num_rows = np.random.default_rng(0), len(partitions.labels)
    rows = np.sort(rng.choice(num_rows, min(num_rows, _MAX_ROWS), replace=False))
    which = spread_evenly(len(partitions.assignments), _afforded(partitions, _MIN_DRAWS, _MAX_DRAWS))
    drawn = np.take_along_axis(partitions.shares[which].argmax(2), partitions.assignments[which][:, rows], 1)
    weights, labels = rng.standard_exponential(drawn.shape), partitions.labels[rows]
    entropy = entr(np.bincount(labels) / len(labels)).sum() or np.inf
    scores = []
    for column, partner in _with_partners(partitions, rows):
        kept = (column >= 0) & (partner >= 0)
        cells, strata = column[kept], partner[kept]
        gains = [_gain(rng, own[kept], cells, strata, w[kept]) for own, w in zip(drawn, weights, strict=True)]
        scores.append(np.array(gains) * kept.mean() / entropy)
    means, index = np.mean(scores, 1), partitions.table.columns.to_flat_index().rename("column")
    order = np.argsort(-means, kind="stable")
    found = np.clip([means, *(np.quantile(scores, end, 1) for end in ends)], 0, 1)
    return [pd.Series(own[order], index[order], name="importance") for own in found]


def _afforded(partitions: Partitions, fewest: int, most: int) -> int:
    return int(np.clip(most * _COLUMNS_IN_FULL / partitions.table.shape[1], fewest, most))


def _with_partners(partitions: Partitions, rows: Ints) -> list[tuple[Ints, Ints]]:
    """Return each column's bins, with those of the column beside which it plainly says more than alone, or zeros.

    That finds clusters that differ only in a slope. In a sequence, the partner may be the column's own last step.
    """
    labels, alone = partitions.labels[rows], np.zeros(len(rows), np.intp)
    size = int(np.clip(len(rows) / _ROWS_IN_A_BIN, 2, _MAX_BINS))
    fine = [_binned(column, size)[rows] for _, column in partitions.table.items()]
    coarse = [_binned(column, _PARTNER_BINS) for _, column in partitions.table.items()]
    own_gains = [_tested(labels, column, alone)[0] for column in fine]
    strongest = np.argsort(own_gains)[::-1][: _afforded(partitions, _MIN_PARTNERS, _MAX_PARTNERS)]
    pairs: list[tuple[Ints, Ints]] = []
    for j, column in enumerate(coarse):
        partners = [coarse[k][rows] for k in strongest if k != j]
        if partitions.follows is not None:
            partners.append(np.where(partitions.follows, np.roll(column, 1), -1)[rows])
        best, pair = own_gains[j], (fine[j], alone)
        for partner in partners:
            gain, p_value = _tested(labels, column[rows], partner)
            if gain > best and p_value < _FALSE_PARTNERS / len(partners):
                best, pair = gain, (column[rows], partner)
        pairs.append(pair)
    return pairs


def _binned(column: pd.Series, size: int) -> Ints:
    """Return a number from 0 for each cell, or −1 if it is missing."""
    if column.dtype.kind != "f" or column.nunique() <= size:
        return np.asarray(pd.factorize(column)[0])
    return np.asarray((column.rank(pct=True) * size).apply(np.ceil).fillna(0).to_numpy(np.intp) - 1)


def _tested(labels: Ints, column: Ints, partner: Ints) -> tuple[float, float]:
    """Return the information less its bias, and the p-value of the G-test that there is none."""
    if not (kept := (column >= 0) & (partner >= 0)).any():
        return 0.0, 1.0
    table = _table(labels[kept], column[kept], partner[kept], None)
    clusters, bins = (np.maximum(np.count_nonzero(table.sum(axis), 1) - 1, 0) for axis in (2, 1))
    statistic, freedom = 2 * kept.sum() * _information(table), max(clusters @ bins, 1)
    return float(statistic - freedom) / (2 * len(labels)), float(scipy.stats.chi2.sf(statistic, freedom))


def _gain(rng: np.random.Generator, labels: Ints, column: Ints, partner: Ints, weights: Floats) -> float:
    if not len(labels):
        return 0.0
    shuffled = np.empty_like(column)
    shuffled[np.argsort(partner, kind="stable")] = column[np.argsort(partner + rng.random(len(partner)))]
    found, by_chance = (_information(_table(labels, own, partner, weights)) for own in (column, shuffled))
    # The bias fades as the column comes to decide the cluster, and is gone once it does.
    most = _information(_table(labels, labels, partner, weights))
    return most * (found - by_chance) / (most - by_chance) if most > 2 * by_chance else found - by_chance


def _table(labels: Ints, column: Ints, partner: Ints, weights: Floats | None) -> Floats:
    shape = int(partner.max()) + 1, int(labels.max()) + 1, int(column.max()) + 1
    cells = (partner * shape[1] + labels) * shape[2] + column
    table = np.bincount(cells, weights, int(np.prod(shape))).reshape(shape)
    return np.asarray(table / table.sum())


def _information(table: Floats) -> float:
    """Return I(cluster; column | partner) in nats, from their joint distribution as (partner, cluster, column)."""
    apart = entr(table.sum(1)).sum() + entr(table.sum(2)).sum()
    return float(apart - entr(table).sum() - entr(table.sum((1, 2))).sum())
