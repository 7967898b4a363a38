"""Which latent sites new rows draw anew, and when that would forget what the fitted rows say of them."""

from collections.abc import Collection, Iterator
from typing import Any

import jax
import numpy as np

from npbayes.inference.discrete.links import Links
from npbayes.inference.discrete.terms import Trace
from npbayes.inference.generic.indexes import check_indexes, check_negative_codes
from npbayes.inference.generic.layout import public
from npbayes.inference.generic.masks import visit_constants
from npbayes.inference.generic.target import Target
from npbayes.priors.roles import POINTS_KEY


def sites_to_redraw(
    old: Target | None, new: Target, local: dict[str, bool], redraw: Collection[str] | None
) -> set[str]:
    """Resolve `redraw`, or refuse new rows that would come out wrong.

    `old` is the fitted model, if its arguments are at hand, and `local` is its `local_sites`.
    """
    advice = "A new group has no draws; to predict one, fit with a spare group that no row is in."
    check_indexes(new, advice)
    if old:
        check_negative_codes(old, new, advice)
    redrawn = set(local) if redraw is None else _named(new, [redraw] if isinstance(redraw, str) else redraw)
    now, before = _process_points(new), _process_points(old) if old else {}
    for site, (prior, points) in now.items():
        is_same = points is not None and np.array_equal(points, before.get(site, (prior, None))[1])
        if redraw is None and is_same:
            redrawn.discard(site)
        elif not (is_same or (redraw is not None and (site in redrawn or old is None))):
            raise ValueError(
                f"the Gaussian process {prior!r} was drawn at other points, so its draws do not give it at these. Fit "
                "it with fixed basis= points, which carry it to any input, and a linear kernel's origin and "
                f"length_scale if it has one. Or pass redraw=[{prior!r}] for a new function that knows nothing of "
                "the fitted one"
            )
    if redraw is None:
        if unplated := [name for name, independent in local.items() if not independent and name not in now]:
            raise _forgets(unplated[0], "runs along the rows but is in no plate")
        if coupled := [name for name in _coupled(old or new) if name not in now]:
            raise _forgets(coupled[0], "ties the rows together, as in a time series")
        if joint := [site.name for site in (old or new).layout.observed() if site.shape and not site.term_shape]:
            raise ValueError(
                f"site {joint[0]!r} draws its rows jointly, so new rows may depend on the old ones, which its "
                f"distribution cannot take into account. Pass redraw=[{joint[0]!r}] for a new series that starts afresh"
            )
    return redrawn


def local_sites(target: Target) -> dict[str, bool]:
    """Return the latent sites that run along the rows, and whether a plate or a proof says that they are separate."""
    sites = target.full.structure.sites
    return {
        name: sites[name].plates[axis] is not None or axis in sites[name].independent_axes
        for name, axis in target.layout.row_axes().items()
    }


def _forgets(name: str, why: str) -> ValueError:
    return ValueError(
        f"site {name!r} {why}, so new rows may depend on the old ones. Say which sites to draw anew, forgetting the "
        f"fitted rows, with redraw=[{name!r}, ...], or keep them all with redraw=[]. To forecast, fit with the future "
        "rows added and masked, and read them in the posterior predictive"
    )


def _named(target: Target, names: Collection[str]) -> set[str]:
    """Return the sites of these names. That of a prior stands for the latent sites that it registers."""
    structure, processes = target.full.structure, _process_points(target)
    chosen = set()
    for name in names:
        sites = [site for site in structure.sites if public(site) == public(name)]
        sites = sites or [site for site, (prior, _) in processes.items() if public(prior) == public(name)]
        for prior, reads in structure.deterministic.items():
            if not sites and public(prior) == public(name):
                sites = [site for site in reads if site.startswith(f"{prior}_")]
        if not sites:
            raise ValueError(f"redraw must name sites or priors of the model, and {name!r} is not one")
        chosen.update(sites)
    return chosen


def _coupled(target: Target) -> Iterator[str]:
    """Yield the sites with an element for each row that are not proved to reach that row alone. A plate is no proof."""
    layout, sites = target.layout, target.full.structure.sites
    lengths = {site.shape[0] for site in layout.observed() if site.shape} - {1}
    axes, labelled = layout.row_axes(), layout.labelled()
    for name in (name for name in target.continuous if name not in axes and name not in labelled):
        # The whitened values of a process meet the rows only through a matrix, so their length alone marks them.
        if found := [axis for axis, length in enumerate(sites[name].shape) if length in lengths]:
            axes[name] = found[0]
    links = Links(target.full.model, sites)
    yield from (name for name, axis in axes.items() if not links.is_elementwise(name, axis))


def _process_points(target: Target) -> dict[str, tuple[str, Any]]:
    """Return for the weights of each Gaussian process its name and its points, or None if those are latent."""
    found: dict[str, tuple[str, Any]] = {}

    def visit(trace: Trace) -> None:
        for name in target.layout.processes:
            arrays = trace[name][POINTS_KEY]
            is_latent = any(isinstance(array, jax.core.Tracer) for array in arrays)
            found[name] = name.removesuffix("_weights"), None if is_latent else np.concatenate(arrays, axis=None)

    if target.layout.processes:
        visit_constants(target.full.model, target.full.structure.sites, visit)
    return found
