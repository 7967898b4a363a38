"""Which latent sites each part of a model reads, and along which axes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from npbayes.inference.discrete.dependence import COUPLED, FREE, Aligned, Label, propagate
from npbayes.inference.discrete.sites import Site
from npbayes.inference.discrete.terms import BoundModel, Values, log_terms, run


class Links:
    """The jaxpr from a model's latent values to its terms, supports and deterministic sites, and what it proves."""

    def __init__(self, model: BoundModel, sites: Mapping[str, Site]) -> None:
        latents = {name: abstract_value(site) for name, site in sites.items() if site.kind != "observed"}
        self._jaxpr, self._shapes = jax.make_jaxpr(lambda values: _parts(model, values), return_shape=True)(latents)
        self._inputs = sorted(latents)  # JAX flattens a dict in this order
        self._sites = sites
        self._anywhere = {name: self._follow(name, COUPLED) for name in latents}
        self._along = {
            name: [
                self._follow(name, Aligned(axis, size) if size > 1 else COUPLED) for axis, size in enumerate(site.shape)
            ]
            for name, site in sites.items()
            if site.kind == "finite discrete"
        }

    def sites(self) -> dict[str, Site]:
        """Return the sites with what they read, and their independent axes, filled in."""
        linked = {name: self._link(site) for name, site in self._sites.items()}
        return {name: replace(site, independent_axes=_independent_axes(site, linked)) for name, site in linked.items()}

    def deterministic(self) -> dict[str, tuple[str, ...]]:
        """Return the latent sites that each deterministic site reads."""
        return {name: self._read_by("deterministic", name) for name in self._shapes["deterministic"]}

    def is_elementwise(self, name: str, axis: int) -> bool:
        """Say whether every term that reads a latent site is proved to read it position by position along an axis."""
        if (size := self._sites[name].shape[axis]) == 1:
            return True
        return COUPLED not in self._follow(name, Aligned(axis, size))["term"].values()

    def _follow(self, source: str, label: Label) -> Any:
        outputs = propagate(self._jaxpr, [label if name == source else FREE for name in self._inputs])
        return jax.tree.unflatten(jax.tree.structure(self._shapes), outputs)

    def _read_by(self, part: str, name: str) -> tuple[str, ...]:
        def reads(labels: Any) -> bool:
            return any(label is not FREE for label in jax.tree.leaves(labels[part].get(name)))

        return tuple(source for source, labels in self._anywhere.items() if reads(labels))

    def _link(self, site: Site) -> Site:
        shape, inputs = self._shapes["term"][site.name].shape, self._read_by("term", site.name)
        reads = {
            source: tuple(_exact_axis(labels["term"][site.name], shape) for labels in self._along[source])
            for source in inputs
            if source in self._along
        }
        support_reads = self._read_by("support", site.name)
        return replace(site, term_shape=shape, inputs=inputs, reads=reads, support_reads=support_reads)


def abstract_value(site: Site) -> jax.ShapeDtypeStruct:
    """Return the shape and type of a latent site's value."""
    return jax.ShapeDtypeStruct(site.shape, jnp.result_type(float if site.kind == "continuous" else int))


def _parts(model: BoundModel, values: Values) -> dict[str, Mapping[str, object]]:
    trace = run(model, values)
    return {
        "term": log_terms(trace),
        "support": {name: _traced_leaves(trace[name]["fn"].support) for name in values},
        "deterministic": {
            name: _traced_leaves(site["value"]) for name, site in trace.items() if site["type"] == "deterministic"
        },
    }


def _traced_leaves(tree: object) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.core.Tracer)]


def _exact_axis(label: Label, shape: tuple[int, ...]) -> int | None:
    return label.axis if isinstance(label, Aligned) and shape[label.axis] == label.size else None


def _independent_axes(site: Site, sites: Mapping[str, Site]) -> tuple[int, ...]:
    if site.kind != "finite discrete":
        return ()
    readings = [other.reads[site.name] for other in sites.values() if site.name in other.reads]
    return tuple(
        axis for axis, size in enumerate(site.shape) if size == 1 or all(axes[axis] is not None for axes in readings)
    )
