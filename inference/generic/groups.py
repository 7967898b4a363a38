"""The draws of a user's model as ArviZ's groups, with the notes that its report needs after loading."""

import json
from collections.abc import Mapping
from dataclasses import astuple

import numpy as np
import xarray as xr

from npbayes.inference.diagnostics import Check
from npbayes.inference.generic.layout import Piece, public
from npbayes.inference.generic.packing import pack
from npbayes.inference.generic.partitions import parts_of
from npbayes.inference.generic.prediction import local_sites
from npbayes.inference.generic.quantities import check_slots, check_truncation, tail_name
from npbayes.inference.generic.rank import rank_rules
from npbayes.inference.generic.replay import for_each_draw
from npbayes.inference.generic.target import Target
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.indexes import coordinate, encode_index
from npbayes.inference.kernels import Draws

NOTES = "npbayes_notes"


def make_groups(target: Target, draws: Draws) -> Groups:
    def part(group: str) -> Draws:
        return {key.partition("/")[2]: values for key, values in draws.items() if key.partition("/")[0] == group}

    layout, quantities, recorded = target.layout, part("label_free"), part("posterior")
    stored = {name: recorded[name] for name in layout.shapes if name in recorded}
    fingerprint, observed = probe(target, stored)
    coords = row_labels(target, observed)
    arguments, arrays = pack(target.given)
    labelled = layout.labelled()
    single = [name for name in target.discrete if name in stored and stored[name][0, 0].size == 1]
    derived = [name for name in stored if name in target.full.structure.deterministic and stored[name].size]
    judged = [name for name in layout.shapes if name in (*target.continuous, *single) and name not in labelled]
    raw = {name: values for name, values in stored.items() if name in labelled}
    quantities |= _ranks(target, stored)
    notes = {
        "judged": [public(name) for name in (*judged, *quantities, *derived) if name not in labelled],
        "unjudged": [public(name) for name in (*target.continuous, *target.discrete) if name not in judged],
        "params": [public(name) for name in layout.params],
        "inputs": target.inputs,
        "observed": [site.name for site in layout.observed()],
        "factors": target.likelihood.factors,
        "unstored": [public(name) for name in layout.shapes if name not in stored and name not in observed],
        "local": local_sites(target),
        "has_labels": bool(layout.pieces),
        "checks": list(map(astuple, truncation_checks(target, draws))),
        "partitions": parts_of(target),
        "truncation": target.sizes.truncation,
        "groups": list(map(encode_index, target.sizes.groups)),
        "fingerprint": fingerprint,
        "arguments": arguments,
    }
    scored = {site.name: target.likelihood.data(layout, site, observed[site.name]) for site in layout.observed()}
    data = xr.Dataset({public(name): (layout.dims(name), values) for name, values in scored.items()})
    pointwise = part("log_likelihood")
    groups = {
        "posterior": site_group(target, {n: v for n, v in stored.items() if n not in raw} | quantities, coords),
        "raw": site_group(target, raw, coords) if raw else None,
        "sample_stats": draws_dataset(part("sample_stats")).assign_attrs({NOTES: json.dumps(notes)}),
        "log_likelihood": without_masked(target, site_group(target, pointwise, coords)) if pointwise else None,
        "observed_data": _with_coords(data, coords),
        "constant_data": arrays,
    }
    return {name: group for name, group in groups.items() if group}


def _ranks(target: Target, stored: Draws) -> Draws:
    if not (rules := rank_rules(target)) or not stored.keys() >= set(target.inputs):
        return {}
    inputs = {name: stored[name] for name in target.inputs}
    shape = inputs[target.inputs[0]].shape[:2]
    return for_each_draw(
        lambda _, values: {n: rule(values) for n, rule in rules.items()}, inputs, shape, 0, "the ranks"
    )


def truncation_checks(target: Target, draws: Draws) -> list[Check]:
    """Return a check for each piece."""

    def check(piece: Piece, num_rows: int | None) -> Check:
        if (tail := f"label_free/{tail_name(piece)}") in draws:
            return check_truncation(piece, num_rows, draws[tail])
        return check_slots(piece, num_rows or 0, draws[f"label_free/{piece.title}_num_clusters"])

    return [check(piece, target.layout.num_rows(piece)) for piece in target.layout.pieces]


def site_group(target: Target, draws: Mapping[str, np.ndarray], coords: Mapping[str, object]) -> xr.Dataset:
    """Make a group from arrays of shape (chain, draw, ...), whose further axes are the first of their sites'."""
    variables = {
        public(name): (target.layout.dims(name)[: values.ndim - 2] if values.ndim > 2 else (), values)
        for name, values in draws.items()
    }
    return _with_coords(draws_dataset(variables), coords)


def without_masked(target: Target, log_likelihood: xr.Dataset) -> xr.Dataset:
    """Drop the masked terms, which LOO would count as data. The rest of such a site lie along one new dimension."""
    sites = {}
    for name, mask in target.likelihood.masks.items():
        terms, dim = log_likelihood[public(name)], f"{public(name)}_unmasked"
        if mask.all():
            sites[public(name)] = terms
        elif mask.any():
            labels = terms[terms.dims[2]].values[mask] if mask.ndim == 1 else np.flatnonzero(mask)
            kept = draws_dataset({"terms": ((dim,), terms.values[:, :, mask])}, **{dim: labels})
            sites[public(name)] = kept["terms"]
    return xr.Dataset(sites)


def _with_coords(group: xr.Dataset, coords: Mapping[str, object]) -> xr.Dataset:
    return group.assign_coords({dim: coords.get(str(dim), np.arange(size)) for dim, size in group.sizes.items()})


def row_labels(target: Target, observed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the pandas index of each observed site that has one, under the name of its first dimension."""
    indexes = {name: target.given.index_of(values) for name, values in observed.items()}
    return {target.layout.dims(name)[0]: coordinate(index) for name, index in indexes.items() if index is not None}


def probe(target: Target, draws: Mapping[str, np.ndarray]) -> tuple[dict[str, list[float]], dict[str, np.ndarray]]:
    """Return the observed data, after the sum and the size of each site's terms at the first draw.

    These tell whether a function is still the model that was fitted. A discrete site that was not stored counts up.
    """
    values = {}
    for name, like in target.abstract_inputs().items():
        counting = np.resize(target.full.structure.sites[name].support, like.shape) if name not in draws else None
        values[name] = np.asarray(draws[name][0, 0] if counting is None else counting, like.dtype)
    terms, observed = target.probe(values)
    finite = {name: np.nan_to_num(np.asarray(term, float), posinf=0, neginf=0) for name, term in terms.items()}
    fingerprint = {name: [term.sum(), np.abs(term).sum()] for name, term in finite.items()}
    return fingerprint, {name: np.array(values) for name, values in observed.items()}
