"""A NumPyro model run forwards, and the statistics by which its draws are compared."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from numpyro import handlers

from npbayes.arrays import Floats
from npbayes.inference.discrete.terms import BoundModel, Trace
from npbayes.priors.compiling import jit

Sites = dict[str, Any]
Statistics = Callable[[Sites, Sites], Mapping[str, ArrayLike]]

_MAX_ELEMENTS = 5


class Simulator:
    """The observed sites are those that have data under `args` and `kwargs`. Only the shapes of those data matter."""

    def __init__(
        self, model: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object] | None
    ) -> None:
        self._model = lambda: model(*args, **(kwargs or {}))
        sites: dict[str, Any] = {}
        jax.eval_shape(lambda: sites.update(self._sample_sites(handlers.seed(self._model, 0))))  # compiles nothing
        if factors := [name for name, site in sites.items() if site["fn"].event_shape == (0,) and site["is_observed"]]:
            raise ValueError(f"site {factors[0]!r} is a factor, so the model cannot be simulated")
        self.observed = [name for name, site in sites.items() if site["is_observed"]]
        self.latent = [name for name in sites if name not in self.observed]
        if not (self.observed and self.latent):
            raise ValueError("the model needs a latent site and an observed one; pass data of the shape to simulate")
        self.draw = jit(self._draw)
        self._draw_each = jit(lambda keys: jax.lax.map(lambda key: self._draw(key, {}), keys))
        self._observe_each = jit(lambda *pairs: jax.lax.map(lambda pair: self._draw(*pair)[1], pairs))
        self._compiled_statistics = jit(self._usual_statistics)

    def draw_many(self, keys: ArrayLike) -> list[tuple[Sites, Sites]]:
        """Return a draw for each key. They share one call, which costs more than a small model's draw."""
        latent, observed = map(_unstacked, self._draw_each(keys))
        return list(zip(latent, observed, strict=True))

    def observe_many(self, keys: ArrayLike, latents: Sequence[Sites]) -> list[Sites]:
        """Return data for each key and its latent values."""
        stacked = {name: np.stack([latent[name] for latent in latents]) for name in self.latent}
        return _unstacked(self._observe_each(keys, stacked))

    def _draw(self, key: Array, given: Sites) -> tuple[Sites, Sites]:
        """Return the latent and the observed values, drawing all but those given."""
        sites = self._sample_sites(handlers.seed(handlers.substitute(handlers.uncondition(self._model), given), key))
        return {name: sites[name]["value"] for name in self.latent}, {
            name: sites[name]["value"] for name in self.observed
        }

    def _usual_statistics(self, latent: Sites, observed: Sites) -> Sites:
        """Return the first few elements of each latent site, and the log-likelihood, which ties them to the data."""
        sites = self._sample_sites(handlers.substitute(self._model, latent | observed))
        statistics = {"log_likelihood": sum(sites[name]["fn"].log_prob(observed[name]).sum() for name in observed)}
        for name, value in latent.items():
            places = list(np.ndindex(jnp.shape(value)))[:_MAX_ELEMENTS]
            statistics |= {f"{name}{list(place) if place else ''}": value[place] for place in places}
        return statistics

    def tabulate(self, statistics: Statistics | None, pairs: Sequence[tuple[Sites, Sites]]) -> dict[str, Floats]:
        """Evaluate the statistics on each pair of latent and observed values."""
        evaluate = statistics or self._compiled_statistics
        rows = [{name: np.asarray(value) for name, value in evaluate(*pair).items()} for pair in pairs]
        if arrays := [name for name, value in rows[0].items() if value.ndim]:
            raise ValueError(f"statistic {arrays[0]!r} must be a single number")
        return {name: np.array([row[name] for row in rows], float) for name in rows[0]}

    @staticmethod
    def _sample_sites(model: BoundModel) -> Trace:
        return {name: site for name, site in handlers.trace(model).get_trace().items() if site["type"] == "sample"}


def _unstacked(sites: Sites) -> list[Sites]:
    arrays = jax.device_get(sites)
    return [
        {name: array[index, ...] for name, array in arrays.items()} for index in range(len(next(iter(arrays.values()))))
    ]
