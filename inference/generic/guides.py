"""The variational family: NumPyro's mean-field guide, another autoguide, or a user's own function."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
from jax import Array
from numpyro import handlers, param
from numpyro.infer import init_to_value
from numpyro.infer.autoguide import AutoGuide, AutoLaplaceApproximation, AutoNormal
from numpyro.primitives import Messenger

from npbayes.arrays import Tensor
from npbayes.inference.discrete import without_subsampling
from npbayes.inference.discrete.terms import BoundModel, Message, Model, Values, run
from npbayes.inference.generic.target import Target


@dataclass(frozen=True)
class Family:
    """Makes guides for the continuous sites of a model whose discrete ones are summed out."""

    target: Target
    given: Model | None

    @property
    def name(self) -> str:
        return str(getattr(self._maker, "__name__", "your guide"))

    @property
    def is_automatic(self) -> bool:
        return isinstance(self._maker, type) and issubclass(self._maker, AutoGuide)

    def build(self, start: Values, units: Mapping[str, Tensor]) -> BoundModel:
        """Return a guide without arguments. An autoguide is centred on `start`, and serves only the present trace.

        The default guide holds the parameters of some sites in `units`, since Adam's steps have one size for all.
        """
        if self.given and not self.is_automatic:
            return self.target.usable.bind(self.given)
        if not self.target.continuous:
            return lambda: None
        sites = self.target.written.structure.sites
        centre = {name: value for name, value in start.items() if not sites[name].subsampled}
        options = {"init_loc_fn": init_to_value(values=centre)} | getattr(self.given, "keywords", {})
        guide: Any = (self.given or AutoNormal)(self.target.written.summed, **options)
        units = {name: unit for name, unit in units.items() if not (self.given or sites[name].subsampled)}
        return _InUnits(guide, units) if units else guide

    def draw(self, key: Array, guide: BoundModel, params: Values) -> dict[str, Array]:
        """Draw the continuous sites, for all rows."""
        if isinstance(guide, AutoLaplaceApproximation):  # as a function it gives only the mode
            drawn = guide.sample_posterior(key, params)
        else:
            seeded = handlers.substitute(handlers.seed(without_subsampling(guide), key), dict(params))
            drawn = {name: site["value"] for name, site in handlers.trace(seeded).get_trace().items()}
        return {name: drawn[name] for name in self.target.continuous}

    def check(self) -> None:
        """Refuse a guide that NumPyro would run, but to the wrong answer."""
        if isinstance(self.given, AutoGuide):
            name = type(self.given).__name__
            raise TypeError(f"guide must be the class {name} or a functools.partial of it, and not an instance")
        if not self.is_automatic:
            jax.eval_shape(self._check_sites)

    @property
    def _maker(self) -> object:
        return self.given.func if isinstance(self.given, partial) else self.given or AutoNormal

    def _check_sites(self) -> None:
        trace, sites = run(self.build({}, {}), {}), self.target.written.structure.sites
        drawn = {name: site for name, site in trace.items() if site["type"] == "sample" and not site["is_observed"]}
        for name, site in drawn.items():
            if name in self.target.discrete:
                raise ValueError(
                    f"the guide draws site {name!r}, which SVI sums out exactly; leave it out of the guide"
                )
            if name not in self.target.continuous and not site["infer"].get("is_auxiliary"):
                raise ValueError(f"the guide draws site {name!r}, which is no latent site of the model")
            if not site["fn"].has_rsample:
                raise ValueError(f"the guide's distribution for site {name!r} has no reparameterised sampler")
            if name in sites and site["value"].shape != sites[name].shape:
                raise ValueError(f"site {name!r} has shape {sites[name].shape}, but {site['value'].shape} in the guide")
        if missing := [name for name in self.target.continuous if name not in drawn]:
            raise ValueError(f"the guide does not draw the model's site {missing[0]!r}")


class _InUnits(Messenger):
    """Run `AutoNormal` with parameters that are multiples of some units. Those are parameters too, but never move."""

    def __init__(self, guide: BoundModel, units: Mapping[str, Tensor]) -> None:
        super().__init__(guide)
        self._first, self._units = units, dict[str, object]()

    def __call__(self) -> object:
        held = {name: jax.lax.stop_gradient(param(f"{name}_auto_unit", unit)) for name, unit in self._first.items()}
        self._units = {f"{name}_auto_{part}": unit for name, unit in held.items() for part in ("loc", "scale")}
        return super().__call__()  # type: ignore[no-untyped-call]

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "param" and msg["name"] in self._units and msg["name"].endswith("loc"):
            msg["args"] = (msg["args"][0] / self._units[msg["name"]],)

    def postprocess_message(self, msg: Message) -> None:
        if msg["type"] == "param" and msg["name"] in self._units:  # the enclosing handlers have seen the multiple
            msg["value"] = msg["value"] * self._units[msg["name"]]
