"""The moves of the search for a point partition, in Numba.

`cells` has for each row its cluster in every draw, numbered across the draws. A `table` counts the rows of each such
cluster by label. `f` tabulates the loss's term.
"""

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import njit

MIN_GAIN = 1e-9


@njit()
def tabulate(cells: Ints, labels: Ints, f: Floats, table: Ints) -> float:
    """Fill an empty `table`, and return the loss."""
    sizes, apart, shared = np.zeros(table.shape[1], np.int64), 0.0, 0.0
    for i in range(len(cells)):
        k = labels[i]
        apart += f[sizes[k] + 1] - f[sizes[k]]
        sizes[k] += 1
        for cell in cells[i]:
            shared += f[table[cell, k] + 1] - f[table[cell, k]]
            table[cell, k] += 1
    return float(apart - 2 * shared / cells.shape[1])


@njit()
def move_rows(cells: Ints, labels: Ints, sizes: Ints, order: Ints, table: Ints, steps: Floats, is_square: bool) -> int:
    """Give each row in turn its best label, in place, and count those that moved. `steps` are the differences of f."""
    (_, width), num_draws, num_moved, end = table.shape, cells.shape[1], 0, 0
    joining, counts = np.zeros(width), np.zeros(width, np.int32)
    for k in range(width):
        end = min(k + 2, width) if sizes[k] else end
    for i in order:
        own, staying = labels[i], 0.0
        for k in range(end):
            joining[k], counts[k] = 0.0, 0
        for cell in cells[i]:
            row = table[cell]
            staying += steps[row[own] - 1]
            for k in range(end if is_square else 0):  # its steps are linear, and whole numbers add many at a time
                counts[k] += row[k]
            for k in range(0 if is_square else end):
                joining[k] += steps[np.uint32(row[k])]
        best, least = own, steps[sizes[own] - 1] - 2 * staying / num_draws - MIN_GAIN
        for k in range(end):
            change = steps[sizes[k]] - 2 * (2.0 * counts[k] + num_draws if is_square else joining[k]) / num_draws
            if k != own and change < least:
                best, least = k, change
        if best != own:
            for cell in cells[i]:
                table[cell, own] -= 1
                table[cell, best] += 1
            sizes[own], sizes[best], labels[i] = sizes[own] - 1, sizes[best] + 1, best
            end, num_moved = max(end, min(best + 2, width)), num_moved + 1
    return num_moved


@njit()
def shared_by_pairs(table: Ints, f: Floats) -> Floats:
    """Return what merging each label with an earlier one would add to the sum of f over the table."""
    found, held = np.zeros((table.shape[1], table.shape[1])), np.zeros(table.shape[1], np.int64)
    for row in table:
        size = 0
        for k in range(len(row)):
            if row[k]:
                for place in range(size):
                    found[k, held[place]] += f[row[k] + row[held[place]]] - f[row[k]] - f[row[held[place]]]
                held[size], size = k, size + 1
    return found
