"""What a model's sample sites are, found by tracing it with shapes in place of numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions import constraints

from npbayes.inference.discrete.terms import BoundModel, Message, Trace, run, subsample_ratios, without_events

Kind = Literal["observed", "continuous", "finite discrete", "other discrete"]


@dataclass(frozen=True)
class Site:
    """One sample site of a model.

    Attributes
    ----------
    name, kind, shape
        A `numpyro.factor` counts as observed, and has `is_factor` set.
    plates
        The plate of each axis, or None.
    subsampled
        Size / subsample size for each enclosing plate that subsamples.
    values
        For a finite discrete site, a range that holds the support of every element.
    independent_axes
        For a finite discrete site, the axes along which elements are proved independent given all other sites.
    term_shape, num_summed_axes
        The shape of its *term*, the log density element by element, and how many last axes of that `to_event` sums.
    inputs
        The latent sites that its density depends on.
    reads
        The finite discrete sites that its density depends on. For each axis of such a site, the axis of the term that
        follows it position by position, or None.
    owners
        For a site and an axis in `reads` that it follows through an index from the data, as ``z[study]``, that index.
    lagged
        The sites whose first axis it reads at each step and the one before, with the axis of the term for the steps.
    is_chain
        Whether it is a Markov chain along its first axis, and independent along the others.
    support_reads
        The latent sites that its support depends on.
    """

    name: str
    kind: Kind
    shape: tuple[int, ...]
    plates: tuple[str | None, ...]
    subsampled: Mapping[str, float]
    values: range | None
    is_factor: bool
    num_summed_axes: int
    independent_axes: tuple[int, ...] = ()
    term_shape: tuple[int, ...] = ()
    inputs: tuple[str, ...] = ()
    reads: Mapping[str, tuple[int | None, ...]] = field(default_factory=dict)
    owners: Mapping[tuple[str, int], tuple[int, ...]] = field(default_factory=dict)
    lagged: Mapping[str, int] = field(default_factory=dict)
    is_chain: bool = False
    support_reads: tuple[str, ...] = ()

    def readers(self, sites: Mapping[str, "Site"]) -> list["Site"]:
        """Return the sites whose density depends on this one, which is among them."""
        return [site for site in sites.values() if self.name in site.inputs]

    def follows(self, source: str, axis: int) -> int | None:
        """Return the axis of the term that has an element for each one along an axis of a discrete site."""
        return None if (source, axis) in self.owners else self.reads[source][axis]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the site's log density as NumPyro reports it."""
        return self.term_shape[: len(self.term_shape) - self.num_summed_axes]

    @property
    def parallel_axes(self) -> tuple[int, ...]:
        """The independent axes longer than 1. Fixing a position along each of them leaves one *cell* of the site."""
        return tuple(axis for axis in self.independent_axes if self.shape[axis] > 1)

    @property
    def cell_shape(self) -> tuple[int, ...]:
        """The site's shape with 1 on the independent axes: the elements that must be considered together."""
        return tuple(1 if axis in self.independent_axes else size for axis, size in enumerate(self.shape))

    @property
    def support(self) -> range:
        """`values`, for a site that must be finite discrete."""
        if self.values is None:
            raise ValueError(f"site {self.name!r} does not have a fixed, finite set of integer values")
        return self.values

    @property
    def num_combinations(self) -> int:
        """The number of joint values of one cell."""
        return int(len(self.support) ** prod(self.cell_shape))


def describe_sites(model: BoundModel) -> dict[str, Site]:
    """Return the sample sites in the model's order, without what they read."""
    sites, has_traced_bounds = _describe(model, fold_constants=False)
    # Bounds computed from data are known only if that arithmetic really runs, which is slower.
    return _describe(model, fold_constants=True)[0] if has_traced_bounds else sites


def _describe(model: BoundModel, fold_constants: bool) -> tuple[dict[str, Site], bool]:
    sites: dict[str, Site] = {}
    bounded: set[str] = set()

    def visit(unknown: Array) -> None:
        def placeholder(site: Message) -> Array | None:
            if site["type"] != "sample" or site["is_observed"]:
                return None
            shape = (*site["kwargs"]["sample_shape"], *site["fn"].shape())
            return jnp.broadcast_to(unknown, shape).astype(int if site["fn"].support.is_discrete else float)

        bound = handlers.substitute(model, substitute_fn=placeholder)
        trace = run(jax.ensure_compile_time_eval()(bound) if fold_constants else bound, {})
        for name, site in trace.items():
            if site["type"] == "sample":
                sites[name] = _site(site, trace)
                if isinstance(without_events(site["fn"]).support, constraints.integer_interval):
                    bounded.add(name)

    jax.eval_shape(visit, 0.0)
    return sites, any(sites[name].kind == "other discrete" for name in bounded)


def _site(site: Message, trace: Trace) -> Site:
    distribution, values = site["fn"], None
    shape = jnp.broadcast_shapes(jnp.shape(site["value"]), distribution.shape())
    kind: Kind = "observed" if site["is_observed"] else "continuous"
    if kind == "continuous" and distribution.support.is_discrete:
        values = _finite_values(without_events(distribution).support)
        kind = "other discrete" if values is None else "finite discrete"
    plates = {len(shape) - distribution.event_dim + frame.dim: frame.name for frame in site["cond_indep_stack"]}
    return Site(
        name=site["name"],
        kind=kind,
        shape=shape,
        plates=tuple(plates.get(axis) for axis in range(len(shape))),
        subsampled=subsample_ratios(site, trace),
        values=values,
        is_factor=site["is_observed"] and distribution.event_shape == (0,),
        num_summed_axes=distribution.event_dim - without_events(distribution).event_dim,
    )


def _finite_values(support: object) -> range | None:
    if isinstance(support, type(constraints.boolean)):
        return range(2)
    if not isinstance(support, constraints.integer_interval):
        return None
    low, high = support.lower_bound, support.upper_bound
    if isinstance(low, jax.core.Tracer) or isinstance(high, jax.core.Tracer):
        return None
    return range(int(np.asarray(low).min()), int(np.asarray(high).max()) + 1)
