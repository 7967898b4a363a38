"""The random measures of a model in which each unit reads one component, and no component reads another."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.inference.discrete import Site
from npbayes.inference.discrete.compact import call_compactly
from npbayes.inference.discrete.dependence import FREE, Aligned, Chosen, Label
from npbayes.inference.discrete.tables import by_cell, plus
from npbayes.inference.discrete.terms import Values
from npbayes.inference.generic.gibbs.density import Density, Point, unconstrained
from npbayes.inference.generic.layout import MIXING_ROLES, Piece

_MAX_DENSE = 32


@dataclass(frozen=True)
class Measure:
    """A piece with the discrete site that is its `label`, whose elements are the *units*.

    `axes` has the component axis of each site of its atoms. A matrix of atoms has a row for each component, with the
    unconstrained values of those sites side by side.
    """

    density: Density
    piece: Piece
    label: Site
    axes: Mapping[str, int]

    @classmethod
    def all_of(cls, density: Density) -> Iterator["Measure"]:
        layout = density.target.layout
        for piece in layout.pieces:
            if piece.is_first and piece.role in MIXING_ROLES and len(piece.labels) == 1 and piece.size > 1:
                label = density.sites[piece.labels[0]]
                measure = cls(density, piece, label, _atom_axes(density, piece, label))
                if measure._has_separate_units() and measure._has_separate_atoms():
                    yield measure

    @cached_property
    def readers(self) -> list[Site]:
        return [site for site in self.label.readers(self.density.sites) if site is not self.label]

    @cached_property
    def counted(self) -> np.ndarray:
        """Which units are not masked. Nothing reads the others."""
        return self.density.target.layout.unmasked(self.label.name).ravel()

    @cached_property
    def columns(self) -> dict[str, slice]:
        widths = [prod(self.density.example[name].shape) // self.piece.size for name in self.axes]
        ends = np.cumsum(widths).tolist()
        return {name: slice(end - width, end) for name, width, end in zip(self.axes, widths, ends, strict=True)}

    @property
    def width(self) -> int:
        return int(max(columns.stop for columns in self.columns.values()))

    @cached_property
    def is_elementwise(self) -> bool:
        """Whether no term reads two elements of one site of an atom, and no two sites may be coefficients together."""
        target, sites = self.density.target, self.density.sites
        return len(self.axes.keys() & set(target.layout.real)) < 2 and all(
            target.full.structure.links.is_elementwise(name, axis)
            for name, own in self.axes.items()
            for axis in range(len(sites[name].shape))
            if axis != own
        )

    @property
    def is_dense(self) -> bool:
        """Whether an atom gets its whole Hessian, and not just the diagonal that it has if it `is_elementwise`."""
        return not self.is_elementwise and self.width <= _MAX_DENSE

    def labels(self, point: Values) -> Array:
        return point[self.label.name].ravel()

    def counts(self, labels: Array) -> Array:
        return jnp.zeros(self.piece.size).at[labels].add(self.counted.astype(float))

    def atoms(self, point: Values) -> Array:
        return jnp.hstack(
            [jnp.moveaxis(point[n], axis, 0).reshape(self.piece.size, -1) for n, axis in self.axes.items()]
        )

    def placed(self, point: Values, atoms: Array | None = None, labels: Array | None = None) -> Point:
        """Return the point with other atoms or labels."""
        point = dict(point)
        for name, axis in self.axes.items() if atoms is not None else ():
            assert atoms is not None
            shape = point[name].shape[:axis] + point[name].shape[axis + 1 :]
            point[name] = jnp.moveaxis(atoms[:, self.columns[name]].reshape(-1, *shape), 0, axis)
        if labels is not None:
            point[self.label.name] = labels.reshape(self.label.shape).astype(point[self.label.name].dtype)
        return point

    def log_densities(self, point: Values) -> tuple[Array, Array]:
        """Return each component's log prior, and each unit's log-likelihood in its component."""
        terms = self.density.terms(point, list(self.axes))
        priors = [jnp.moveaxis(terms[n], axis, 0).reshape(self.piece.size, -1).sum(1) for n, axis in self.axes.items()]
        return reduce(jnp.add, priors), self._log_likelihoods(point)

    def table(self, point: Values, components: Array) -> Array:
        """Return the units' log-likelihoods in some components, as (component, unit)."""

        def with_all(labels: Array) -> Array:
            return self._log_likelihoods({**point, self.label.name: labels})

        def in_component(component: Array) -> Array:
            label = component.astype(point[self.label.name].dtype).reshape((1,) * len(self.label.shape))
            return jnp.asarray(call_compactly(with_all, [label], [self.label.shape]))

        return jax.vmap(in_component)(components)

    def with_new_empty_atoms(self, key: Array, point: Values) -> Point:
        """Draw them from their prior. One that overflows stays as it was."""
        trace = self.density.trace({name: value for name, value in point.items() if name not in self.axes}, key)
        drawn = self.atoms({name: unconstrained(trace[name]) for name in self.axes})
        is_new = (self.counts(self.labels(point)) == 0) & jnp.isfinite(drawn).all(1)
        return self.placed(point, jnp.where(is_new[:, None], drawn, self.atoms(point)))

    def _log_likelihoods(self, point: Values) -> Array:
        terms = self.density.terms(point, [site.name for site in self.readers])
        cells = [by_cell(terms[site.name], site, self.label) for site in self.readers]
        return reduce(plus, cells).ravel() if cells else jnp.zeros(len(self.counted))

    def _has_separate_units(self) -> bool:
        label, layout = self.label, self.density.target.layout
        if label.name in layout.tempered or len(self.counted) < 2:
            return False
        if label.is_chain:
            return bool(self.counted.all()) and not any(label.name in site.lagged for site in self.readers)
        if prod(label.cell_shape) > 1:
            return False
        return bool(self.counted.all()) or (
            bool(self.counted.any())
            and not any(
                np.asarray(by_cell(jnp.asarray(layout.unmasked(site.name), int), site, label))
                .ravel()[~self.counted]
                .any()
                for site in self.readers
            )
        )

    def _has_separate_atoms(self) -> bool:
        """With every unit in one component, the likelihood must read no other."""
        given: dict[str, Label] = {name: Aligned(axis, self.piece.size) for name, axis in self.axes.items()}
        found = self.density.target.full.structure.links.terms_given(given | {self.label.name: Chosen()})
        is_separate = all(label in (FREE, given.get(name)) for name, label in found.items())
        return bool(self.axes) and is_separate and self._can_be_drawn()

    def _can_be_drawn(self) -> bool:
        try:
            jax.eval_shape(self.with_new_empty_atoms, np.zeros(2, np.uint32), self.density.example)
        except NotImplementedError:
            return False
        return True


def _atom_axes(density: Density, piece: Piece, label: Site) -> dict[str, int]:
    layout = density.target.layout
    excluded = {*label.inputs, *layout.weight_sites(), *layout.masks, *layout.tempered}
    return {
        name: axes[0]
        for name, axes in piece.axes.items()
        if (site := density.sites[name]).kind == "continuous"
        and name not in excluded
        and not site.reads
        and len(axes) == 1
        and site.term_shape[axes[0] : axes[0] + 1] == (piece.size,)
    }
