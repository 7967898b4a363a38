"""Which latent sites each part of a model reads, and along which axes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from npbayes.inference.discrete.constants import Constants
from npbayes.inference.discrete.dependence import COUPLED, FREE, Aligned, Label, propagate
from npbayes.inference.discrete.sites import Site
from npbayes.inference.discrete.terms import BoundModel, Values, log_terms, run


class Links:
    """The jaxpr from a model's latent values to its terms, supports and deterministic sites, and what it proves."""

    def __init__(self, model: BoundModel, sites: Mapping[str, Site], for_these_data: bool = False) -> None:
        latents = {name: abstract_value(site) for name, site in sites.items() if site.kind != "observed"}
        self._jaxpr, self._shapes = jax.make_jaxpr(lambda values: _parts(model, values), return_shape=True)(latents)
        self._inputs = sorted(latents)  # JAX flattens a dict in this order
        self._sites, self._constants = sites, Constants(self._jaxpr) if for_these_data else None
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
        return {name: _with_independence(site, linked) for name, site in linked.items()}

    def deterministic(self) -> dict[str, tuple[str, ...]]:
        """Return the latent sites that each deterministic site reads."""
        return {name: self._read_by("deterministic", name) for name in self._shapes["deterministic"]}

    def is_elementwise(self, name: str, axis: int) -> bool:
        """Say whether every term that reads a latent site is proved to read it position by position along an axis."""
        if (size := self._sites[name].shape[axis]) == 1:
            return True
        labels = self._follow(name, Aligned(axis, size))["term"].values()
        return all(label is FREE or (isinstance(label, Aligned) and label.via is None) for label in labels)

    def terms_given(self, labels: Mapping[str, Label]) -> dict[str, Label]:
        """Return the label of each term, given those of some latent sites."""
        return dict(self._propagate(labels)["term"])

    def _follow(self, source: str, label: Label) -> Any:
        return self._propagate({source: label})

    def _propagate(self, labels: Mapping[str, Label]) -> Any:
        outputs = propagate(self._jaxpr, [labels.get(name, FREE) for name in self._inputs], self._constants)
        return jax.tree.unflatten(jax.tree.structure(self._shapes), outputs)

    def _read_by(self, part: str, name: str) -> tuple[str, ...]:
        def reads(labels: Any) -> bool:
            return any(label is not FREE for label in jax.tree.leaves(labels[part].get(name)))

        return tuple(source for source, labels in self._anywhere.items() if reads(labels))

    def _link(self, site: Site) -> Site:
        shape, inputs = self._shapes["term"][site.name].shape, self._read_by("term", site.name)
        reads, owners, lagged = {}, {}, {}
        for source in (source for source in inputs if source in self._along):
            exact = [_exact(labels["term"][site.name], shape) for labels in self._along[source]]
            reads[source] = tuple(label.axis if label and label.via != "lag" else None for label in exact)
            for axis, label in enumerate(exact):
                if label and isinstance(label.via, tuple):
                    owners[source, axis] = label.via
                is_steps = axis == 0 and label and label.size == self._sites[source].shape[0]
                if label and is_steps and label.via in ("lag", (0, *range(label.size - 1))):
                    lagged[source] = label.axis
        linked = replace(site, term_shape=shape, inputs=inputs, reads=reads, owners=owners, lagged=lagged)
        return replace(linked, support_reads=self._read_by("support", site.name))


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


def _exact(label: Label, shape: tuple[int, ...]) -> Aligned | None:
    return label if isinstance(label, Aligned) and shape[label.axis] == label.size else None


def _with_independence(site: Site, sites: Mapping[str, Site]) -> Site:
    if site.kind != "finite discrete":
        return site
    readers = site.readers(sites)
    axes = tuple(
        axis
        for axis, size in enumerate(site.shape)
        if size == 1 or all(reader.reads[site.name][axis] is not None for reader in readers)
    )
    is_chain = (
        bool(site.shape)
        and axes == tuple(range(1, len(site.shape)))
        and all(site.name in reader.lagged or reader.reads[site.name][0] is not None for reader in readers)
    )
    return replace(site, independent_axes=axes, is_chain=is_chain)
