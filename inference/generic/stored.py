"""The stored draws of a user's model, and the model that runs on them again."""

import json
import warnings
from collections.abc import Collection, Hashable, Mapping
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array

from npbayes.arrays import Numbers
from npbayes.inference.discrete.terms import Model, Values, bare, run
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.groups import NOTES, probe, site_group
from npbayes.inference.generic.layout import public
from npbayes.inference.generic.packing import unpack
from npbayes.inference.generic.partitions import Partition, Parts, parts_of
from npbayes.inference.generic.prediction import sites_to_redraw
from npbayes.inference.generic.replay import ForDraw, for_each_draw, simulate
from npbayes.inference.generic.target import Target
from npbayes.inference.groups import Groups, pooled
from npbayes.inference.indexes import decode_index
from npbayes.inference.kernels import Draws
from npbayes.priors.dirichlet_process import USUAL_TRUNCATION, Sizes

_MAX_MATCHED_DRAWS = 4000
_MIN_DRAWS, _MAX_NUMBERS = 100, 20_000_000


class Stored:
    """`notes` are those of `make_groups`. A `stride` takes every so many draws of each chain."""

    def __init__(self, model: Model, groups: Groups, arguments: Arguments | None) -> None:
        self._model, self._groups, self._arguments = model, groups, arguments
        self.notes = json.loads(groups["sample_stats"].attrs[NOTES])
        self._partitions: dict[str, Partition] = {}

    def group(self, name: str) -> xr.Dataset:
        return self._groups.get(name, xr.Dataset())

    def shape(self, stride: int = 1) -> tuple[int, int]:
        sizes = self.group("sample_stats").sizes
        return sizes["chain"], len(range(0, sizes["draw"], stride))

    def stride(self, size: int, limit: float = np.inf) -> int:
        """Return one that leaves at most `limit` draws, and makes an array of this size from each affordable."""
        return int(np.ceil(np.prod(self.shape()) / min(limit, max(_MAX_NUMBERS // size, _MIN_DRAWS))))

    @property
    def inputs(self) -> Draws:
        """The stored draws of the sites whose values determine all others."""
        return {name: self._sites[public(name)].values for name in self.notes["inputs"] if public(name) in self._sites}

    @cached_property
    def coords(self) -> dict[str, Numbers]:
        return {str(dim): labels.values for dim, labels in self.group("observed_data").coords.items()}

    @property
    def arguments(self) -> Arguments:
        return self._arguments or unpack(self.notes["arguments"], self.group("constant_data"))

    def draws(self, name: str, stride: int = 1) -> xr.DataArray:
        if public(name) in self._sites:
            return self._sites[public(name)][:, ::stride]
        if public(name) not in self.notes["unstored"]:
            raise ValueError(f"name must be among {[*self._sites, *self.notes['unstored']]}, not {name!r}")
        target = self.target()
        site = next(site for site in target.layout.shapes if public(site) == public(name))
        found = self.replay(target, lambda _, values: {site: target.sites(values)[site]}, 0, repr(name), stride)
        return found[public(name)]

    def target(self) -> Target:
        """Trace the model on its old arguments, and make sure that it is still the one that was fitted."""
        target, inputs = Target.of(self._model, self.arguments, self._sizes()), self.inputs
        before, shapes = self.notes["fingerprint"], {name: like.shape for name, like in target.layout.shapes.items()}
        changed = sorted(before.keys() ^ target.full.structure.sites.keys())
        changed += [name for name, values in inputs.items() if shapes.get(name) != values.shape[2:]]
        changed += [name for name in target.inputs if name not in (*inputs, *target.discrete)]
        if not changed:
            now = probe(target, inputs)[0]
            changed = [name for name, (total, size) in before.items() if abs(now[name][0] - total) > 1e-4 * (10 + size)]
        if changed:
            raise ValueError(
                f"site {changed[0]!r} is not as it was in this fit: the function is another one, or something that it "
                "reads has changed. Restore it, or fit again"
            )
        return target

    def on_new_rows(self, arguments: Arguments, redraw: Collection[str] | None) -> tuple[Target, set[str]]:
        """Return the model on new arguments, and the sites to draw anew."""
        has_arguments = self._arguments or '"unsaved"' not in json.dumps(self.notes["arguments"])
        old = self.target() if has_arguments else None  # which refuses a function that has changed
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Out-of-support")  # the values given as `obs` may go unused
            target = Target.of(self._model, arguments, old.sizes if old else self._sizes(with_groups=True))
            return target, sites_to_redraw(old, target, self.notes["local"], redraw)

    def kept(self, target: Target, redrawn: set[str], stride: int = 1) -> Draws:
        """Return the draws of the inputs that new rows share with the old."""
        shapes = target.layout.shapes
        kept = {n: self.draws(n, stride).values for n in self.notes["inputs"] if n in shapes.keys() - redrawn}
        for name, values in kept.items():
            if values.shape[2:] != shapes[name].shape:
                raise ValueError(
                    f"site {name!r} was fitted with shape {values.shape[2:]}, and these arguments give it "
                    f"{shapes[name].shape}; to draw it anew, pass redraw={[*sorted(redrawn), name]}"
                )
        return kept

    def replay(self, target: Target, function: ForDraw, seed: int, what: str, stride: int = 1) -> xr.Dataset:
        """Apply a function to the inputs of each draw, all of them present."""

        def completed(key: Array, values: Values) -> Mapping[str, Array]:
            discrete_key, key = jax.random.split(key)
            return function(key, target.with_discrete(discrete_key, values)[0])

        inputs = {name: values[:, ::stride] for name, values in self.inputs.items()}
        return site_group(target, for_each_draw(completed, inputs, self.shape(stride), seed, what), self.coords)

    def replicates(self, seed: int, stride: int = 1) -> xr.Dataset:
        target, names = self.target(), self.notes["observed"]
        return self.replay(target, lambda key, kept: simulate(key, target, kept, names), seed, "the replicates", stride)

    @cached_property
    def parts(self) -> dict[str, Parts]:
        if "partitions" not in self.notes:  # a file of format 1
            return parts_of(self.target())
        return {name: Parts(*parts) for name, parts in self.notes["partitions"].items()}

    def partition(self, name: str | None) -> Partition:
        names = {public(each): each for each in self.parts}
        if not names:
            raise ValueError("this model has no clusters: no discrete site or HiddenMarkovModel picks among components")
        if (len(names) > 1) if name is None else (public(name) not in names):
            raise ValueError(f"name must be that of one of the model's sets of clusters, {list(names)}, not {name!r}")
        name = next(iter(self.parts)) if name is None else names[public(name)]
        if name not in self._partitions:
            self._partitions[name] = self._make_partition(self.parts[name])
        return self._partitions[name]

    def _make_partition(self, parts: Parts) -> Partition:
        data = self.group("observed_data")
        stride = self.stride(max((site.shape[0] for site in data.values() if site.ndim), default=1), _MAX_MATCHED_DRAWS)
        if parts.sites[0] in self.notes["observed"]:
            states = partial(_hidden_states, target := self.target(), parts.sites)
            sites = list(self.replay(target, states, 0, "the states", stride).values())
        else:
            sites = [self.draws(site, stride) for site in parts.sites]
        if parts.rows:
            index = data.get_index(data[public(parts.rows)].dims[0])
        elif len(sites) == 1:
            index = _units(sites[0])
        else:
            index = pd.Index([(site.name, unit) for site in sites for unit in _units(site)])
        assignments = np.hstack([pooled(site.values).reshape(-1, site[0, 0].size) for site in sites])
        return Partition(parts, assignments, index, partial(self.draws, stride=stride))

    @property
    def _sites(self) -> dict[Hashable, xr.DataArray]:
        return {**self.group("posterior").data_vars, **self.group("raw").data_vars}

    def _sizes(self, with_groups: bool = False) -> Sizes:
        """The old arguments give the groups best, since the notes hold labels of a user's own class as text."""
        groups = list(map(decode_index, self.notes.get("groups", ()))) if with_groups else []
        return Sizes(self.notes.get("truncation", USUAL_TRUNCATION), groups)


def _hidden_states(target: Target, names: list[str], key: Array, values: Values) -> dict[str, Array]:
    trace, keys = run(target.full.model, values), jax.random.split(key, len(names))
    return {
        name: bare(trace[name]["fn"]).draw_states(own, jnp.asarray(trace[name]["value"]))
        for name, own in zip(names, keys, strict=True)
    }


def _units(site: xr.DataArray) -> pd.Index:
    indexes = [site.get_index(dim) for dim in site.dims[2:]] or [pd.RangeIndex(1)]
    return indexes[0] if len(indexes) == 1 else pd.MultiIndex.from_product(indexes)
