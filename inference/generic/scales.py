"""The scale of each continuous site's posterior, for an optimiser whose steps have one size for all."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro.infer.util import potential_energy

from npbayes.arrays import Tensor
from npbayes.inference.discrete.terms import Values
from npbayes.inference.generic.compiling import Program
from npbayes.inference.generic.lbfgs import Floats, minimize_within
from npbayes.inference.generic.target import Target
from npbayes.inference.generic.vectors import FlatSites

_NUM_PROBES = 24
_MAX_ROUNDS = 20
_EVALUATIONS = 30
_MIN_GAIN = 1.0


class Scales:
    """Works on the density of the unconstrained sites, with the discrete ones summed out. Calls trace nothing."""

    def __init__(self, target: Target, like: Values) -> None:
        self._flat = FlatSites({name: like[name].shape for name in sorted(like)})  # as `ravel_pytree` orders them
        self._dtype, sites = jnp.result_type(float), target.full.structure.sites.values()
        read = {name for site in sites if site.kind == "observed" for name in site.inputs}
        # A hierarchy's mode has its spread at 0, and a value for each row would explain that row away.
        self._is_spread = self._flat.marking(like.keys() - read - set(target.layout.real))
        self._is_local = self._flat.marking(target.layout.row_axes())

        def loss(vector: Array) -> tuple[Array, Array]:
            point = self._flat.split(vector)
            value, gradients = jax.value_and_grad(lambda own: potential_energy(target.full.summed, (), {}, own))(point)
            return value, ravel_pytree(gradients)[0]

        self._loss = Program(loss, jax.ShapeDtypeStruct((self._flat.size,), self._dtype), seldom_run=True)

    @np.errstate(all="ignore")
    def at(self, rng: np.random.Generator, point: Values) -> dict[str, Tensor]:
        """Return about each element's standard deviation, given the others."""
        vector = self._flat.joined(point)
        return self._flat.split(self._equilibrated(rng, vector, np.ones_like(vector)).astype(self._dtype))

    @np.errstate(all="ignore")
    def near_a_mode(self, rng: np.random.Generator, point: Values) -> dict[str, Any]:
        """Climb in rounds, since the scales change on the way."""
        vector = self._flat.joined(point)
        scales, value = np.ones_like(vector), self._evaluate(vector)[0]
        lowest = np.where(self._is_spread, vector - 1, -np.inf)
        for _ in range(_MAX_ROUNDS):
            scales = self._equilibrated(rng, vector, scales)
            vector = minimize_within(self._evaluate, vector, scales * ~self._is_local, lowest, np.inf, _EVALUATIONS)
            before, value = value, self._evaluate(vector)[0]
            if not before - value > _MIN_GAIN:
                break
        return self._flat.split(vector.astype(self._dtype))

    def _equilibrated(self, rng: np.random.Generator, vector: Floats, scales: Floats) -> Floats:
        """Rescale until a random step changes each element of the gradient by about 1 (Ruiz 2001)."""
        least = 4 * np.spacing(np.abs(vector).astype(self._dtype))
        for number in range(_NUM_PROBES):
            step = scales * rng.choice([-1.0, 1.0], len(vector))
            change = np.abs(self._evaluate(vector + step)[1] - self._evaluate(vector - step)[1]) * scales / 2
            factors = np.where(np.isfinite(change), np.clip(change**-0.5, 0.1, 10), 0.1)
            scales = np.maximum(scales * factors ** min(1, _NUM_PROBES / 2 / (1 + number)), least)
        return scales

    def _evaluate(self, vector: Floats) -> tuple[float, Floats]:
        value, gradient = self._loss(vector.astype(self._dtype))
        return float(value), np.asarray(gradient, float)
