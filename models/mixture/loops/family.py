"""A component family as a sweep meets it: in Numba if the loops take it, and else through JAX with the same methods."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from jax import Array

from npbayes.arrays import Floats, Ints, Key
from npbayes.inference.loops import method, njit
from npbayes.models.mixture.loops import atoms as conjugate
from npbayes.models.mixture.loops import likelihoods
from npbayes.models.mixture.loops import missing as cells
from npbayes.models.mixture.loops.atoms import Atoms
from npbayes.models.mixture.loops.missing import Missing
from npbayes.models.mixture.loops.table import KNOWN, Prior, empty_table, log_predictive, update
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Family
from npbayes.priors.logspace import new_key

Named = Mapping[str, Floats]
"""Atoms as `Family` and the saved draws have them."""


class LoopFamily(NamedTuple):
    """Gaussian columns, one regression, and any columns whose posterior is a gamma, a beta or a Dirichlet."""

    prior: Prior
    missing: Missing

    def draw_atoms(self, rng: np.random.Generator, x: Floats, labels: Ints, size: int) -> Atoms:
        return conjugate.draw_atoms(rng, self.prior, x, labels, size)

    def draw_with_new_cluster(
        self, rng: np.random.Generator, x: Floats, labels: Ints, size: int, fresh: Floats
    ) -> tuple[Atoms, Floats]:
        """Return `size` atoms and one more, and the rows' log densities under those and in a new cluster."""
        atoms = conjugate.draw_atoms(rng, self.prior, x, labels, size + 1)
        likelihoods.with_new_cluster(self.prior, atoms, size)
        found = likelihoods.log_likelihoods(self.prior, self.missing, atoms, x)
        for i in range(len(x)):
            found[i, size] = fresh[i] + (found[i, size] if self.prior.structure == KNOWN else 0.0)
        return atoms, found

    def log_likelihoods(self, atoms: Atoms, x: Floats) -> Floats:
        """Return (row, atom), with the missing cells integrated out."""
        return likelihoods.log_likelihoods(self.prior, self.missing, atoms, x)

    def filled(self, rng: np.random.Generator, atoms: Atoms, x: Floats, labels: Ints) -> Floats:
        return cells.filled(rng, self.missing, atoms, x, labels)

    def table_rows(self, rng: np.random.Generator, x: Floats, labels: Ints, size: int) -> Floats:
        """Return the rows as a table of `prior` takes them. A tied covariance is drawn, and they are whitened by it."""
        if not self.prior.is_tied:
            return x
        return _whitened(x, conjugate.draw_atoms(rng, self.prior, x, labels, size).root)

    def log_split_odds(self, x: Floats, table_rows: Floats, whole: Ints, split: Ints, first: int) -> float:
        """Return the marginal likelihood's log ratio, where `split` divides the cluster `first` of `whole` in two."""
        return log_odds_of_split(self.prior, table_rows, whole, split, first)


draw_atoms = method(LoopFamily.draw_atoms)
draw_with_new_cluster = method(LoopFamily.draw_with_new_cluster)
log_likelihoods = method(LoopFamily.log_likelihoods)
filled = method(LoopFamily.filled)
table_rows = method(LoopFamily.table_rows)
log_split_odds = method(LoopFamily.log_split_odds)


@njit()
def _whitened(x: Floats, root: Floats) -> Floats:
    whitened = x.copy()
    for i in range(len(x)):
        for d in range(len(root)):
            whitened[i, d] = 0.0
            for e in range(d, len(root)):
                whitened[i, d] += x[i, e] * root[e, d, 0]
    return whitened


@njit()
def log_odds_of_split(prior: Prior, x: Floats, whole: Ints, split: Ints, first: int) -> float:
    table, work, total = empty_table(prior, 3), np.zeros(x.shape[1]), 0.0
    for i in range(len(x)):
        for turn in range(2 if whole[i] == first else 0):
            k = 2 if turn else int(split[i] != first)
            total += (1 - 2 * turn) * log_predictive(prior, table, k, x, i, 1.0, work)
            update(prior, table, k, x, i, 1.0, work)
    return total


@dataclass(frozen=True)
class JaxFamily:
    """Any other. Proposals see its rows' `features` as Gaussian under `prior`, which costs no exactness."""

    family: Family
    prior: Prior
    features: Floats

    def draw_atoms(self, rng: np.random.Generator, x: Floats, labels: Ints, size: int) -> Named:
        drawn = _draw(new_key(rng), self.family, x, labels, _padded(size))
        return {name: np.asarray(values)[:size] for name, values in drawn.items()}

    def draw_with_new_cluster(
        self, rng: np.random.Generator, x: Floats, labels: Ints, size: int, fresh: Floats
    ) -> tuple[Named, Floats]:
        found = self.log_likelihoods(atoms := self.draw_atoms(rng, x, labels, size + 1), x)
        found[:, size] = _log_new_cluster(self.family, _cycled(atoms), x)
        return atoms, found

    def log_likelihoods(self, atoms: Named, x: Floats) -> Floats:
        return self._scored(self.family.given_cells(), atoms, x)

    def log_marginal_likelihoods(self, atoms: Named, x: Floats) -> Floats:
        """These integrate intervals out too."""
        return self._scored(self.family, atoms, x)

    def _scored(self, family: Family, atoms: Named, x: Floats) -> Floats:
        size = len(next(iter(atoms.values())))
        return np.asarray(_log_likelihood(family, _cycled(atoms), x))[:size].T.astype(float, order="C")

    def filled(self, rng: np.random.Generator, atoms: Named, x: Floats, labels: Ints) -> Floats:
        if not self.family.has_missing:
            return x
        return np.array(_augment(new_key(rng), self.family.given_cells(), _cycled(atoms), labels, x), float)

    def table_rows(self, rng: np.random.Generator, x: Floats, labels: Ints, size: int) -> Floats:
        return self.features

    def log_split_odds(self, x: Floats, table_rows: Floats, whole: Ints, split: Ints, first: int) -> float:
        return float(_log_evidence_ratio(self.family, x, split, whole, _padded(int(max(split.max(), first)) + 1)))


def _padded(size: int) -> int:
    """Return one of a few sizes, so that little is compiled."""
    return max(16, 1 << (size - 1).bit_length())


def _cycled(atoms: Named) -> Named:
    return {name: values[np.arange(_padded(len(values))) % len(values)] for name, values in atoms.items()}


@partial(jit, static_argnames="size")
def _draw(key: Key, family: Family, x: Array, labels: Array, size: int) -> dict[str, Array]:
    return family.draw(key, family.summarise(x, labels, size))


@jit
def _log_likelihood(family: Family, atoms: dict[str, Array], x: Array) -> Array:
    return family.log_likelihood(atoms, x)


@jit
def _log_new_cluster(family: Family, atoms: dict[str, Array], x: Array) -> Array:
    return family.log_new_cluster(atoms, x)


@jit
def _augment(key: Key, family: Family, atoms: dict[str, Array], labels: Array, x: Array) -> Array:
    return family.augment(key, atoms, labels, x)


@partial(jit, static_argnames="size")
def _log_evidence_ratio(family: Family, x: Array, first: Array, second: Array, size: int) -> Array:
    one, other = (family.log_marginal_terms(family.summarise(x, labels, size)) for labels in (first, second))
    return (one - other).sum()
