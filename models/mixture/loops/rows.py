"""A table as the loops take it: Gaussian columns, then a regression's, then what a row adds to gamma functions.

The marginal likelihood under a gamma, beta or Dirichlet prior is the ratio of two of its normalising constants. So any
family with such a posterior fits the loops, a user's own included.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.intervals import blocks
from npbayes.models.mixture.loops import boxes, table
from npbayes.models.mixture.loops.atoms import Atoms
from npbayes.models.mixture.loops.family import JaxFamily, LoopFamily, Named
from npbayes.models.mixture.loops.missing import Missing
from npbayes.models.mixture.tables.parts import can_collapse, parts_of
from npbayes.models.mixture.target import features_of
from npbayes.priors.components.additive import AdditiveFamily
from npbayes.priors.components.family import Family
from npbayes.priors.components.intervals import SCANS_FOR_A_DRAW
from npbayes.priors.components.linear import LinearFamily
from npbayes.priors.components.product import Product, ProductFamily
from npbayes.priors.components.units import Units
from npbayes.priors.components.whitening import Whitening

_NO_GAUSSIAN = Whitening("known", np.zeros(0), np.zeros((0, 0)), 1.0, 0.0)


class _Parameter(NamedTuple):
    """Where an atom's entries lie among the gamma functions' arguments. A beta's other share follows each."""

    name: str
    places: Ints
    is_beta: bool


@dataclass(frozen=True)
class LoopRows:
    """`x` has the loops' rows, of which the first columns are the `gaussian` ones of the encoded rows.

    The Gaussian atoms' names begin with `prefix`. `log_evidence` is that of each row's other columns alone.
    Any regression's atoms have the name `frame`.
    """

    family: LoopFamily
    x: Floats
    units: Whitening
    gaussian: slice
    prefix: str
    parameters: list[_Parameter]
    log_evidence: Floats
    frame: str | None

    @property
    def features(self) -> Floats:
        """Points whose distances say roughly how alike the rows are."""
        prior = self.family.prior
        gaussian, linear, added = np.split(self.x, np.cumsum([prior.dimension, prior.linear_width]), 1)
        added, linear = added[:, prior.kinds != table.TOTAL], LinearFamily.points(linear, prior.num_responses)
        return np.hstack([gaussian, linear, np.sign(added) * np.sqrt(np.abs(added))])

    @property
    def tied_root(self) -> str | None:
        return f"{self.prefix}root" if self.family.prior.is_tied else None

    def table(self, x: Floats, root: Floats) -> Floats:
        """Return rows whitened by a tied covariance's `root`, if there is one."""
        return np.hstack([x[:, : len(root)] @ root, x[:, len(root) :]]) if self.tied_root else x

    def with_cells_of(self, encoded: Floats) -> Floats:
        """Return `x` with the missing cells that these encoded rows have drawn."""
        return np.hstack([encoded[:, self.gaussian], self.x[:, self.units.dimension :]])

    def encoded(self, original: Floats, x: Floats) -> Floats:
        """Return the `original` encoded rows with the missing cells that `x` has drawn."""
        changed = original.copy()
        changed[:, self.gaussian] = x[:, : self.units.dimension]
        return changed

    def log_new_cluster(self) -> Floats:
        """Return `log_marginal_new_cluster`, in which intervals are as the family's `log_likelihoods` has them."""
        return self.log_marginal_new_cluster() if self.family.prior.root_width == 1 else self._log_new_cluster()

    def _log_new_cluster(self) -> Floats:
        """Intervals count as their middles."""
        if self.family.prior.structure == table.KNOWN:
            return self.log_evidence
        x, mask = self.x[:, : self.units.dimension], self.family.missing.mask
        mask = mask if len(mask) else np.zeros(x.shape, bool)
        parts = (self.units.log_prior_predictive(x[block], mask[block]) for block in blocks(len(x), x.shape[1] ** 2))
        return np.asarray(self.log_evidence + np.concatenate(list(parts)))

    def log_marginal_new_cluster(self) -> Floats:
        """Return each row's log density in a cluster of its own, without Gaussian columns that share a covariance."""
        found, (rows, *bounds) = self._log_new_cluster(), self._intervals(slice(None))
        if rows.any() and self.family.prior.structure != table.KNOWN:
            found[rows] = self.log_evidence[rows] + boxes.log_prior_predictive(self.units, *bounds)
        return found

    def scorer(self, atoms: Atoms) -> Callable[[slice], Floats]:
        """Return a function from a block of rows to log likelihoods as (row, atom), with intervals integrated out."""
        prior, missing = self.family
        of_boxes = boxes.scorer(self.units, atoms) if len(missing.lower) else None

        def score(block: slice) -> Floats:
            x, own = self.x[block], missing.of_rows(block)
            if of_boxes is None:
                return LoopFamily(prior, own).log_likelihoods(atoms, x)
            (rows, *bounds), found = self._intervals(block), np.empty((len(x), atoms.mean.shape[1]))
            found[~rows] = LoopFamily(prior, own.of_rows(np.flatnonzero(~rows))).log_likelihoods(atoms, x[~rows])
            found[rows] = of_boxes(*bounds)
            if x.shape[1] > prior.dimension:
                others = atoms._replace(mean=atoms.mean[:0], root=atoms.root[:0])
                added = np.ascontiguousarray(x[rows, prior.dimension :])
                found[rows] += LoopFamily(prior, own.of_rows(slice(0))).log_likelihoods(others, added)
            return found

        return score

    def drawn_cells(self, rng: np.random.Generator, atoms: Atoms, places: Ints, labels: Ints) -> Floats:
        """Return the Gaussian columns of the rows at `places`, with a draw in each cell that is not exact."""
        family, x = (
            self.family._replace(missing=self.family.missing.of_rows(places)),
            self.x[places, : self.units.dimension],
        )
        is_single = np.sum(family.missing.lower != family.missing.upper, 1).max(initial=0) <= 1
        for _ in range(1 if is_single else SCANS_FOR_A_DRAW):
            x = family.filled(rng, atoms, x, labels)
        return x

    def _intervals(self, block: slice) -> tuple[Bools, Floats, Floats]:
        """Mark the rows that have any, and return their bounds."""
        missing = self.family.missing.of_rows(block)
        rows = np.asarray((missing.lower < missing.upper).any(1))
        return rows, missing.lower[rows], missing.upper[rows]

    def named(self, atoms: Atoms) -> dict[str, Floats]:
        named = {name: np.moveaxis(atoms.parameters[places], -1, 0) for name, places, _ in self.parameters}
        for name in (parameter.name for parameter in self.parameters if parameter.is_beta):
            named[name] = np.minimum(named[name], 1 - np.finfo(float).eps)
        if self.frame:
            named[self.frame] = atoms.frame.transpose(2, 0, 1)
        if not self.units.dimension:
            return named
        structure, root = self.units.structure, atoms.root.transpose(2, 0, 1)
        if structure != "tied" and not (structure == "full" and self.units.dimension > 1):
            root = root[:, : None if structure == "diagonal" else 1, 0]
        return named | {f"{self.prefix}mean": atoms.mean.T, f"{self.prefix}root": root}

    def unnamed(self, named: Named) -> Atoms:
        prior, size = self.family.prior, len(next(iter(named.values())))
        dimension, parameters = prior.dimension, np.ones((len(prior.kinds), size))
        for name, places, is_beta in self.parameters:
            parameters[places] = np.moveaxis(named[name], 0, -1)
            if is_beta:
                parameters[places + 1] = 1 - parameters[places]
        mean, root = np.zeros((dimension, size)), np.zeros((dimension, prior.root_width, size))
        if dimension:
            mean[:], given = named[f"{self.prefix}mean"].T, np.moveaxis(named[f"{self.prefix}root"], 0, -1)
            spread = np.eye(dimension)[..., None] if prior.root_width > 1 else 1
            root[:] = given if given.ndim == 3 else given[:, None] * spread
        frame = (
            np.ascontiguousarray(named[self.frame].transpose(1, 2, 0), float) if self.frame else np.zeros((0, 0, size))
        )
        return Atoms(mean, root, np.maximum(parameters, np.finfo(float).tiny), frame)


@dataclass(frozen=True)
class JaxRows:
    """The same for a component that the loops do not take. Its rows and atoms need no translating."""

    family: JaxFamily
    x: Floats

    @property
    def features(self) -> Floats:
        return self.family.features

    def with_cells_of(self, encoded: Floats) -> Floats:
        return encoded

    def encoded(self, original: Floats, x: Floats) -> Floats:
        return x

    def log_new_cluster(self) -> Floats:
        """The family finds all of it from a draw's atoms."""
        return np.zeros(len(self.x))

    def scorer(self, atoms: Named) -> Callable[[slice], Floats]:
        return lambda block: self.family.log_marginal_likelihoods(atoms, self.x[block])

    def named(self, atoms: Named) -> Named:
        return atoms

    unnamed = named


def rows_of(units: Units, family: Family, x: Floats) -> LoopRows | JaxRows:
    """`family` and `x` are as `units` encoded them."""
    if can_collapse(units):
        return loop_rows(units, family, x)
    features, x = features_of(family, x).astype(float), np.ascontiguousarray(x, float)
    features = 3 * (features - features.mean(0)) / np.where(features.std(0) > 0, features.std(0), 1)
    return JaxRows(JaxFamily(family, table.make_prior(table.DIAGONAL, 0.1, 3.0, *features.shape), features), x)


def loop_rows(units: Units, family: Family, x: Floats) -> LoopRows:
    ends = np.cumsum(family.widths if isinstance(family, ProductFamily) else x.shape[1:])
    own, gaussian, prefix, mask = _NO_GAUSSIAN, slice(0, 0), "", np.zeros((0, 0), bool)
    kinds, empty, added, parameters = list[int](), list[Floats](), list[Floats](), []
    log_evidence, bounds = np.zeros(len(x)), list[Floats]([np.zeros((0, 0))] * 2)
    frame, regression = None, (0, 0, 0.0)
    for number, (part, start, end) in enumerate(zip(parts_of(units), [0, *ends], ends, strict=False)):
        if isinstance(part, Whitening):
            own, gaussian = part, slice(start, start + part.dimension)
            prefix = f"{number}_" if isinstance(units, Product) else ""
            _, *further = np.split(x[:, start:end], (end - start) // part.dimension, 1)
            mask, bounds = further[0] > 0 if further else mask, further[1:] or bounds
            continue
        if isinstance(linear := part.family, LinearFamily):
            frame, regression = f"{number}_frame", (part.dimension, linear.num_responses, linear.degrees_of_freedom)
            added.insert(0, linear.counted(x[:, start:end]))
            log_evidence += linear.log_prior_predictive(added[0])
            continue
        assert isinstance(part.family, AdditiveFamily)
        kind, given, by_row = arguments = part.family.arguments(x[:, start:end])
        log_evidence += arguments.log_evidence() - arguments.log_likelihood()
        marks = [table.SHAPE, table.RATE] if kind == "gamma" else [table.SHARE] * given.shape[-1] + [table.TOTAL]
        if kind != "gamma":
            given, by_row = (np.concatenate([each, each.sum(-1, keepdims=True)], -1) for each in (given, by_row))
        places = len(kinds) + np.arange(given.size).reshape(given.shape)
        name = f"{number}_{part.family.conjugate.parameter}"
        parameters.append(_Parameter(name, places[..., :-1] if kind == "dirichlet" else places[..., 0], kind == "beta"))
        kinds += marks * (given.size // len(marks))
        empty.append(given.ravel())
        added.append(by_row.reshape(len(x), -1))
    settings = table.STRUCTURES[own.structure], own.mean_precision, own.degrees_of_freedom, len(x), own.dimension, kinds
    is_matrix = own.structure == "known" and bool(len(mask))  # its missing cells need not point along the axes
    prior = table.make_prior(
        *settings, np.hstack([[], *empty]), is_tied=own.structure == "tied", is_matrix=is_matrix, regression=regression
    )
    directions, coordinates = (own.directions[0], own.coordinates) if len(mask) else (mask, mask)
    arrays = (np.ascontiguousarray(each, float) for each in (directions, *bounds, coordinates))
    missing = Missing(np.ascontiguousarray(mask), *arrays)
    rows = np.ascontiguousarray(np.hstack([x[:, gaussian], *added]), float)
    return LoopRows(LoopFamily(prior, missing), rows, own, gaussian, prefix, parameters, log_evidence, frame)
