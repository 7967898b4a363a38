"""What the axes of a model's sites run over: plates, rows, or components whose labels are arbitrary."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from npbayes.inference.discrete import ModelStructure, Site
from npbayes.inference.discrete.links import abstract_value
from npbayes.inference.discrete.terms import Values, log_terms, run
from npbayes.inference.generic.axes import AxisClasses
from npbayes.priors.roles import ROLE_KEY, Role


@dataclass(frozen=True)
class Piece:
    """One of our priors within a model.

    Attributes
    ----------
    name, role, size
        Its deterministic site, what that holds, and its truncation.
    axes
        For each latent site that has any, the axes that run over its components.
    labels
        The discrete sites whose values name its components.
    breaks
        The sites of `stick_breaking` that give its components their order.
    is_first
        Whether no earlier piece has the same components, as the top level of a hierarchy has.
    """

    name: str
    role: Role
    size: int
    axes: Mapping[str, tuple[int, ...]]
    labels: tuple[str, ...]
    breaks: tuple[str, ...]
    is_first: bool


class Layout:
    """The shapes and dimensions of a model's sites, and our priors within it.

    Attributes
    ----------
    shapes
        Of every sample, deterministic and param site that holds one array, in the model's order. Factors are left out.
    params
        The names of the `numpyro.param` sites.
    unsupported
        The sites that keep state between runs, or hold parameters that are not one array.
    """

    def __init__(self, model: Callable[[], Any], structure: ModelStructure) -> None:
        self._sites = structure.sites
        self._classes = AxisClasses()
        self._roles: dict[str, Role] = {}
        self._scanned: list[str] = []
        self.shapes: dict[str, jax.ShapeDtypeStruct] = {}
        self.params: list[str] = []
        self.unsupported: list[str] = []
        latents = {name: abstract_value(site) for name, site in sorted(self._sites.items()) if site.kind != "observed"}
        jaxpr, parts = jax.make_jaxpr(lambda values: self._visit(model, values), return_shape=True)(latents)
        self._axes = {
            name: self._classes.fresh(value.ndim, discrete=self._sites[name].kind == "finite discrete")
            for name, value in latents.items()
        }
        for name, axes in zip(parts, self._classes.follow(jaxpr, list(self._axes.values())), strict=True):
            self._axes.setdefault(name, axes or self._classes.fresh(0))
        for name, array in self.shapes.items():  # a term lacks its site's event axes
            axes = self._axes[name]
            self._axes[name] = axes._replace(along=(axes.along + self._classes.fresh(array.ndim).along)[: array.ndim])
        self._plates = self._join_plates()
        self._join_steps()
        self.pieces = list(self._pieces())

    def dims(self, name: str) -> tuple[str, ...]:
        """Name a site's axes after its plates, or after the plates that they line up with."""
        dims: list[str] = []
        own = self._sites[name].plates if name in self._sites else ()
        for axis, (kind, length) in enumerate(zip(self._kinds(name), self.shapes[name].shape, strict=True)):
            aligned = [plate for plate, (along, _) in self._plates.items() if self._classes.find(along) == kind]
            plates = [plate for plate in (*own[axis : axis + 1], *aligned) if plate and plate not in dims]
            dims.append(next((plate for plate in plates if self._plates[plate][1] == length), f"{name}_dim_{axis}"))
        return tuple(public(f"{dim}_dim" if dim in (*self.shapes, "chain", "draw") else dim) for dim in dims)

    def labelled(self) -> set[str]:
        """Return the latent sites whose meaning changes when components change places."""
        marked = self._roles.keys() & self._sites.keys()
        return marked.union(*((*piece.axes, *piece.labels) for piece in self.pieces))

    def row_axes(self) -> dict[str, int]:
        """Return the latent sites that have an element for each row, with that axis. Rows are the data's first axis."""
        rows = {kind for site in self.observed() for kind in self._kinds(site.name)[:1]}
        axes = {name: [axis for axis, kind in enumerate(self._kinds(name)) if kind in rows] for name in self._latents()}
        return {name: found[0] for name, found in axes.items() if found}

    def observed(self) -> list[Site]:
        return [site for site in self._sites.values() if site.kind == "observed" and not site.is_factor]

    def num_rows(self, piece: Piece) -> int:
        """Return how many draws are made from a piece, or else the length of the data."""
        counts = [prod(self._sites[name].shape) for name in piece.labels]
        counts += [prod(self._sites[name].shape) // piece.size for name in self.indicators(piece)]
        return sum(counts) or max((site.shape[0] for site in self.observed() if site.shape), default=1)

    def indicators(self, piece: Piece) -> list[str]:
        """Return the binary sites that say which of a piece's features are held."""
        binary = [name for name, axes in piece.axes.items() if self._sites[name].values == range(2)]
        whole = [name for name in binary if self._sites[name].shape[piece.axes[name][-1]] == piece.size]
        return whole if piece.role == "probabilities" else []

    def _visit(self, model: Callable[[], Any], values: Values) -> dict[str, Any]:
        trace = run(model, values)
        parts = log_terms(trace)
        for name, site in trace.items():
            is_array = isinstance(site.get("value"), jax.Array | np.ndarray | np.number | int | float)
            if site["type"] == "mutable" or (site["type"] == "param" and not is_array):
                self.unsupported.append(name)
            elif site["type"] == "sample" and not self._sites[name].is_factor:
                self.shapes[name] = jax.ShapeDtypeStruct(self._sites[name].shape, jnp.result_type(site["value"]))
            elif site["type"] in ("deterministic", "param") and is_array:
                parts[name] = jnp.asarray(site["value"])
                self.shapes[name] = jax.ShapeDtypeStruct(parts[name].shape, parts[name].dtype)
                self.params += [name] if site["type"] == "param" else []
            if site.get("_control_flow_done") and name in self.shapes and self.shapes[name].ndim:
                self._scanned.append(name)
            if site.get(ROLE_KEY) and name in self.shapes:
                self._roles[name] = site[ROLE_KEY]
        return parts

    def _latents(self) -> list[str]:
        return [name for name, site in self._sites.items() if site.kind != "observed"]

    def _kinds(self, name: str) -> list[int]:
        return [self._classes.find(axis) for axis in self._axes[name].along]

    def _join_plates(self) -> dict[str, tuple[int, int]]:
        """Join the axes of each plate, and return one of them with its length."""
        plates: dict[str, tuple[int, int]] = {}
        for name in (name for name in self._sites if name in self.shapes):
            site = self._sites[name]
            for plate, axis, length in zip(site.plates, self._axes[name].along, site.shape, strict=True):
                if plate and plates.setdefault(plate, (axis, length))[1] == length:
                    self._classes.join(plates[plate][0], axis)
        return plates

    def _join_steps(self) -> None:
        """Join the first axes of the sites in NumPyro's `scan`, whose jaxpr reads them by a counter."""
        steps: dict[int, int] = {}
        for name in self._scanned:
            axis = self._axes[name].along[0]
            self._classes.join(steps.setdefault(self.shapes[name].shape[0], axis), axis)

    def _pieces(self) -> Iterator[Piece]:
        seen = set()
        for name, role in ((name, role) for name, role in self._roles.items() if role != "breaks"):
            kind, size = self._kinds(name)[-1], self.shapes[name].shape[-1]
            along = {site: tuple(i for i, k in enumerate(self._kinds(site)) if k == kind) for site in self._latents()}
            axes = {site: found for site, found in along.items() if found}
            labels = tuple(
                site
                for site in self._latents()
                for values in self._axes[site].values
                if values is not None and self._classes.find(values) == kind and self._sites[site].values == range(size)
            )
            breaks = tuple(site for site in axes if self._roles.get(site) == "breaks")
            yield Piece(name, role, size, axes, labels, breaks, is_first=kind not in seen)
            seen.add(kind)


def public(name: str) -> str:
    """Return a name that netCDF and xarray take. `numpyro.handlers.scope` puts slashes in names."""
    return name.replace("/", ".")
