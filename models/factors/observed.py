"""The observed cells of the shrinkage SVD, and the passes over them that its sweep makes."""

from typing import NamedTuple

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.loops import njit
from npbayes.models.matrix.algebra import VECTORISED


class Component(NamedTuple):
    """The matrix value·u·vᵀ."""

    value: float
    u: Floats
    v: Floats


class Sums(NamedTuple):
    """For each row or column, over its cells: the other side's squares, and its products with the residuals."""

    squares: Floats
    pulls: Floats


class Table(NamedTuple):
    """An array of cells is the whole matrix, with 0 where `mask` is false. Long rows are the fastest to pass over."""

    values: Floats
    mask: Bools

    def residuals(self, left: Floats, right: Floats) -> Floats:
        return _table_residuals(self, left, right)

    def exchange(self, residuals: Floats, added: Component, taken: Component) -> Sums:
        """Add one component to the residuals and take another from them. Return the rows' sums with the first's v."""
        return _table_exchange(self, residuals, added, taken)

    def column_sums(self, residuals: Floats, component: Component) -> Sums:
        return _table_column_sums(self, residuals, component.u)


class Listed(NamedTuple):
    """An array of cells is one row, which lists them. The matrix's row i has those from `starts[i]` to the next."""

    values: Floats
    starts: Ints
    columns: Ints

    def residuals(self, left: Floats, right: Floats) -> Floats:
        return _listed_residuals(self, left, right)

    def exchange(self, residuals: Floats, added: Component, taken: Component) -> Sums:
        return _listed_exchange(self, residuals, added, taken)

    def column_sums(self, residuals: Floats, component: Component) -> Sums:
        return _listed_column_sums(self, residuals, component)


Cells = Table | Listed


@njit()
def _table_residuals(cells: Table, left: Floats, right: Floats) -> Floats:
    residuals = left.T @ right
    for i in range(residuals.shape[0]):
        for j in range(residuals.shape[1]):
            residuals[i, j] = cells.mask[i, j] * (cells.values[i, j] - residuals[i, j])
    return residuals


@njit(fastmath=VECTORISED)
def _table_exchange(cells: Table, residuals: Floats, added: Component, taken: Component) -> Sums:
    sums = Sums(np.zeros(len(added.u)), np.zeros(len(added.u)))
    for i in range(len(added.u)):
        plus, minus, squares, pull = added.value * added.u[i], taken.value * taken.u[i], 0.0, 0.0
        for j in range(len(added.v)):
            v, other = added.v[j], taken.v[j]
            v, other = (v, other) if cells.mask[i, j] else (0.0, 0.0)
            residual = residuals[i, j] + plus * v - minus * other
            residuals[i, j], squares, pull = residual, squares + v * v, pull + residual * v
        sums.squares[i], sums.pulls[i] = squares, pull
    return sums


@njit(fastmath=VECTORISED)
def _table_column_sums(cells: Table, residuals: Floats, u: Floats) -> Sums:
    squares, pulls = np.zeros(residuals.shape[1]), np.zeros(residuals.shape[1])
    for i in range(len(u)):
        own = u[i]
        for j in range(len(pulls)):
            squares[j] += own * own * cells.mask[i, j]
            pulls[j] += residuals[i, j] * own
    return Sums(squares, pulls)


@njit()
def _listed_residuals(cells: Listed, left: Floats, right: Floats) -> Floats:
    residuals = cells.values.copy()
    for k in range(len(left)):
        for i in range(left.shape[1]):
            for cell in range(cells.starts[i], cells.starts[i + 1]):
                residuals[0, cell] -= left[k, i] * right[k, cells.columns[cell]]
    return residuals


@njit()
def _listed_exchange(cells: Listed, residuals: Floats, added: Component, taken: Component) -> Sums:
    sums = Sums(np.zeros(len(added.u)), np.zeros(len(added.u)))
    for i in range(len(added.u)):
        plus, minus, squares, pull = added.value * added.u[i], taken.value * taken.u[i], 0.0, 0.0
        for cell in range(cells.starts[i], cells.starts[i + 1]):
            v = added.v[cells.columns[cell]]
            residual = residuals[0, cell] + plus * v - minus * taken.v[cells.columns[cell]]
            residuals[0, cell], squares, pull = residual, squares + v * v, pull + residual * v
        sums.squares[i], sums.pulls[i] = squares, pull
    return sums


@njit()
def _listed_column_sums(cells: Listed, residuals: Floats, component: Component) -> Sums:
    squares, pulls = np.zeros(len(component.v)), np.zeros(len(component.v))
    for i in range(len(component.u)):
        own = component.u[i]
        for cell in range(cells.starts[i], cells.starts[i + 1]):
            squares[cells.columns[cell]] += own * own
            pulls[cells.columns[cell]] += residuals[0, cell] * own
    return Sums(squares, pulls)
