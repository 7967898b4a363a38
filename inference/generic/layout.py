"""What the axes of a model's sites run over: plates, rows, or components whose labels are arbitrary."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from npbayes.inference.discrete import ModelStructure, Site
from npbayes.inference.discrete.links import abstract_value
from npbayes.inference.discrete.terms import BoundModel, Values, bare, is_real, log_terms, run
from npbayes.inference.generic.axes import AxisClasses
from npbayes.inference.generic.masks import masks_of, term_masks
from npbayes.priors.markov import HiddenMarkovModel
from npbayes.priors.roles import POINTS_KEY, PROCESS_KEY, ROLE_KEY, Process, Role

MIXING_ROLES = ("weights", "shares", "transitions")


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
    process
        The `dirichlet_process` whose sticks it is, if any.
    """

    name: str
    role: Role
    size: int
    axes: Mapping[str, tuple[int, ...]]
    labels: tuple[str, ...]
    breaks: tuple[str, ...]
    is_first: bool
    process: Process | None = None

    @property
    def title(self) -> str:
        """The name that the user gave."""
        return self.process.name if self.process else self.name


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
    processes
        The sites that hold the weights of a Gaussian process.
    masks
        For each sample site with masked terms, which of them count.
    real
        The latent sites whose support is the whole line.
    tempered
        The sample sites under `numpyro.handlers.scale`.
    sequences
        The observed sites that have a `HiddenMarkovModel`.
    """

    def __init__(self, model: BoundModel, structure: ModelStructure) -> None:
        self._sites, self._deterministic = structure.sites, structure.deterministic
        self._has_masks = False
        self.processes: list[str] = []
        self.real: list[str] = []
        self.tempered: list[str] = []
        self.sequences: list[str] = []
        self._parts_of: dict[str, Process] = {}
        self._classes = AxisClasses()
        self._roles: dict[str, Role] = {}
        self._scanned: list[str] = []
        self._simplexes: list[str] = []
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
        for name in {**self._sites, **self.shapes}:  # a term lacks its site's event axes
            axes, ndim = (
                self._axes[name],
                len(self._sites[name].shape if name in self._sites else self.shapes[name].shape),
            )
            self._axes[name] = axes._replace(along=(axes.along + self._classes.fresh(ndim).along)[:ndim])
        self._plates = self._join_plates()
        self._join_steps()
        self.pieces = list(self._pieces())
        self.masks = term_masks(model, self._sites) if self._has_masks else {}

    def dims(self, name: str) -> tuple[str, ...]:
        """Name a site's axes after its plates, or after the plates that they line up with."""
        dims: list[str] = []
        own, like = (self._sites[name].plates, self._sites[name]) if name in self._sites else ((), self.shapes[name])
        for axis, (kind, length) in enumerate(zip(self._kinds(name), like.shape, strict=True)):
            aligned = [plate for plate, (along, _) in self._plates.items() if self._classes.find(along) == kind]
            aligned.sort(key=lambda plate: not any(plate in site.plates for site in self.observed()))
            plates = [plate for plate in (*own[axis : axis + 1], *aligned) if plate and plate not in dims]
            dims.append(next((plate for plate in plates if self._plates[plate][1] == length), f"{name}_dim_{axis}"))
        return tuple(
            public(f"{dim}_dim" if dim in (*self.shapes, *self._sites, "chain", "draw") else dim) for dim in dims
        )

    def labelled(self) -> set[str]:
        """Return the latent and deterministic sites whose meaning changes when components change places."""
        kinds = {self._kinds(piece.name)[-1] for piece in self.pieces}
        derived = {
            name
            for name in self.shapes.keys() & self._deterministic.keys()
            for axes in [self._axes[name]]
            if kinds
            & {self._classes.find(axis) for axis in (*axes.along, *axes.values, *axes.picks) if axis is not None}
        }
        return derived.union(self._roles, *((*piece.axes, *piece.labels) for piece in self.pieces))

    def row_axes(self) -> dict[str, int]:
        """Return the latent sites that have an element for each row, with that axis. Rows are the data's first axis."""
        rows = {kind for site in self.observed() for kind in self._kinds(site.name)[:1]}
        axes = {name: [axis for axis, kind in enumerate(self._kinds(name)) if kind in rows] for name in self._latents()}
        return {name: found[0] for name, found in axes.items() if found}

    def component_axes(self, piece: Piece) -> dict[str, int]:
        """Return the real-valued sites that have one value for each of a piece's components, with that axis."""
        kinds = {self._kinds(name)[axes[0]] for name, axes in piece.axes.items()}
        rows = {kind for site in self.observed() for kind in self._kinds(site.name)[:1]}
        found: dict[str, int] = {}
        for name, like in self.shapes.items():
            axes = [axis for axis, kind in enumerate(self._kinds(name)) if kind in kinds]
            is_own = len(axes) == 1 and like.shape[axes[0]] == piece.size and rows.isdisjoint(self._kinds(name))
            found |= {name: axes[0]} if is_own and jnp.issubdtype(like.dtype, jnp.floating) else {}
        return found

    def observed(self) -> list[Site]:
        return [site for site in self._sites.values() if site.kind == "observed" and not site.is_factor]

    def runs_along(self, name: str, other: str, axis: int) -> bool:
        """Say whether a site has an axis over the same things as this axis of another."""
        return self._kinds(other)[axis] in self._kinds(name)

    def unmasked(self, name: str) -> np.ndarray:
        """Return which terms of a sample site count."""
        return self.masks.get(name, np.broadcast_to(True, self._sites[name].term_shape))

    def has_data(self, name: str) -> np.ndarray:
        """Return which elements of a discrete site belong to data, and not to masked rows."""
        site, kinds = self._sites[name], self._kinds(name)
        scored = [each for each in self._sites.values() if each.kind == "observed"]
        readers = [each for each in scored if name in each.reads]
        readers = readers or [each for each in scored if set(kinds) & set(self._kinds(each.name))]
        found = np.full(site.shape, not readers)
        for reader in readers:
            mask = self.unmasked(reader.name)
            theirs = list(zip(self._kinds(reader.name), mask.shape, strict=False))
            shared = {
                theirs.index(own): i for i, own in enumerate(zip(kinds, site.shape, strict=True)) if own in theirs
            }
            mask = np.einsum(mask, range(mask.ndim), list(shared))  # a sum of booleans says whether any is true
            found |= mask.reshape([size if i in shared.values() else 1 for i, size in enumerate(site.shape)])
        return found

    def num_rows(self, piece: Piece) -> int | None:
        """Return how many draws of data are made from a piece, or None if one factor hides that."""
        counts = [self.has_data(name).sum() for name in piece.labels]
        counts += [self.has_data(name).sum() // piece.size for name in self.indicators(piece)]
        if counts:
            return int(sum(counts))
        scored = [site for site in self._sites.values() if site.kind == "observed"]
        readers = [site for site in scored if set(site.inputs) & set(self._deterministic[piece.name])]
        if any(site.is_factor and not site.term_shape for site in readers) and all(site.is_factor for site in readers):
            return None
        return max((self._num_terms(site) for site in readers or scored), default=1)

    def weight_sites(self) -> set[str]:
        """Return the latent sites from which our priors work out the weights of clusters."""
        return {name for piece in self.pieces if piece.role in MIXING_ROLES for name in self._deterministic[piece.name]}

    def mixtures(self) -> list[Piece]:
        """Return a piece for each set of clusters, with one for any that has labels or a simplex but not our priors."""
        found = [piece for piece in self.pieces if piece.is_first and piece.role in MIXING_ROLES]
        for name in self._latents():
            values, support = self._axes[name].values, self._sites[name].values
            if support and values and values[0] is not None and not any(name in piece.labels for piece in found):
                piece = self._piece(name, "shares", self._classes.find(values[0]), len(support), is_first=True)
                found += [piece] if piece.axes and piece.labels else []
        for name in self._simplexes:
            if not any(name in piece.axes for piece in found):
                found.append(
                    self._piece(name, "shares", self._kinds(name)[0], self._sites[name].shape[0], is_first=True)
                )
        return found

    def _num_terms(self, site: Site) -> int:
        """A site without terms of its own for its rows, such as a sequence, has them on its first axis."""
        if site.term_shape or site.is_factor:
            return int(self.unmasked(site.name).sum())
        return site.shape[0] if site.shape else 1

    def indicators(self, piece: Piece) -> list[str]:
        """Return the binary sites that say which of a piece's features are held."""
        binary = [name for name, axes in piece.axes.items() if self._sites[name].values == range(2)]
        whole = [name for name in binary if self._sites[name].shape[piece.axes[name][-1]] == piece.size]
        return whole if piece.role == "probabilities" else []

    def _visit(self, model: BoundModel, values: Values) -> dict[str, Array]:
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
            if site["type"] == "sample":
                self._has_masks |= bool(list(masks_of(site["fn"])))
                is_simplex = not site["is_observed"] and site["fn"].support is constraints.simplex
                self._simplexes += [name] if is_simplex and len(self._sites[name].shape) == 1 else []
                self.processes += [name] if POINTS_KEY in site else []
                self.real += [name] if not site["is_observed"] and is_real(site["fn"].support) else []
                self.tempered += [name] if site["scale"] is not None else []
                self.sequences += [name] if site["is_observed"] and type(bare(site["fn"])) is HiddenMarkovModel else []
            if PROCESS_KEY in site and name in self.shapes:
                # `numpyro.handlers.scope` may have put a prefix on the names.
                own, scope = site[PROCESS_KEY], name.rpartition(f"{site[PROCESS_KEY].name}_weights")[0]
                sites = tuple((key, scope + each) for key, each in own.sites)
                self._parts_of[name] = own._replace(name=scope + own.name, sites=sites)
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
        for name, site in self._sites.items():
            for plate, axis, length in zip(site.plates, self._axes[name].along, site.shape, strict=False):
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
            kind = self._kinds(name)[-1]
            yield self._piece(name, role, kind, self.shapes[name].shape[-1], is_first=kind not in seen)
            seen.add(kind)

    def _piece(self, name: str, role: Role, kind: int, size: int, is_first: bool) -> Piece:
        along = {site: tuple(i for i, k in enumerate(self._kinds(site)) if k == kind) for site in self._latents()}
        axes = {site: found for site, found in along.items() if found}
        labels = tuple(
            site
            for site in self._latents()
            for values in self._axes[site].values
            if values is not None and self._classes.find(values) == kind and self._sites[site].values == range(size)
        )
        breaks = tuple(site for site in axes if self._roles.get(site) == "breaks")
        return Piece(name, role, size, axes, labels, breaks, is_first, self._parts_of.get(name))


def public(name: str) -> str:
    """Return a name that netCDF and xarray take. `numpyro.handlers.scope` puts slashes in names."""
    return name.replace("/", ".")
