"""The two shrinkage processes in JAX, for mean-field inference, which takes a typical value where Gibbs draws one."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import betaln, gammaln

from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.models.factors.definition import SLAB
from npbayes.priors.compiling import pytree
from npbayes.priors.shrinkage import SpikeAndSlab

_SHAPE, _SCALE, _LOG_SPIKE = SLAB["slab_shape"], SLAB["slab_scale"], float(np.log(SLAB["spike_variance"]) / 2)


class Scales(NamedTuple):
    """`position` holds all the model's hyperparameters. Only the cumulative process has inactive components."""

    logs: Array
    active: Array
    log_slab_chances: Array
    position: Array


@pytree
@dataclass(frozen=True)
class Multiplicative:
    hyperparameters: Hyperparameters

    def improved(self, scales: Scales, squares: Array, size: int) -> Scales:
        """`squares` sums each component's `size` standardised entries, squared."""

        def next_ratio(ratio: Array, terms: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            shape, delta, later_squares = terms
            ratio *= shape / (delta + ratio * later_squares / 2)
            return ratio, ratio

        shapes = self._shapes(scales) + size / 2 * jnp.arange(len(squares), 0, -1)
        terms = shapes, jnp.exp(_log_deltas(scales)), jnp.cumsum(squares[::-1])[::-1]
        scales = scales._replace(logs=scales.logs - jnp.log(jax.lax.scan(next_ratio, jnp.ones(()), terms)[1]) / 2)
        log_deltas, position = _log_deltas(scales), scales.position
        for name, own in {"first_shape": log_deltas[:1], "later_shape": log_deltas[1:]}.items():

            def log_likelihood(shape: Array, own: Array = own) -> Array:
                return shape * own.sum() - len(own) * gammaln(shape)

            position = self.hyperparameters.improve_one(position, name, log_likelihood)
        return scales._replace(position=position)

    def log_prior(self, scales: Scales) -> Array:
        """Return the log density of the log scales."""
        shapes, log_deltas = self._shapes(scales), _log_deltas(scales)
        return jnp.sum(shapes * log_deltas - jnp.exp(log_deltas) - gammaln(shapes))

    def _shapes(self, scales: Scales) -> Array:
        values = self.hyperparameters.values(scales.position)
        return jnp.where(jnp.arange(len(scales.logs)) == 0, values["first_shape"], values["later_shape"])


@pytree
@dataclass(frozen=True)
class Cumulative:
    hyperparameters: Hyperparameters

    def improved(self, scales: Scales, squares: Array, size: int) -> Scales:
        squares, logs = squares * jnp.exp(2 * scales.logs), scales.log_slab_chances
        column = SpikeAndSlab(size, logs - jax.nn.log1mexp(-logs), *map(jnp.asarray, SLAB.values()))
        active = jnp.subtract(*column.log_joints_of_squares(squares)) > 0
        slab = jnp.log((_SCALE + squares / 2) / (_SHAPE + size / 2)) / 2
        return self._with_sticks(scales._replace(logs=jnp.where(active, slab, _LOG_SPIKE), active=active))

    def log_prior(self, scales: Scales) -> Array:
        log_gammas = jnp.log(_SCALE) - 2 * scales.logs
        slab = scales.log_slab_chances + _SHAPE * log_gammas - jnp.exp(log_gammas) - gammaln(_SHAPE)
        return jnp.where(scales.active, slab, jax.nn.log1mexp(-scales.log_slab_chances)).sum()

    def _with_sticks(self, scales: Scales) -> Scales:
        """An inactive component's failure is shared among the sticks that it may have failed at."""
        logs, reaches = scales.log_slab_chances, jnp.tri(len(scales.logs), dtype=bool)
        breaks = jnp.maximum(-jnp.diff(logs, prepend=0.0), 1e-30)  # float32 can lose one in the sum
        logits = jnp.where(reaches, jnp.append(0.0, logs[:-1]) + jax.nn.log1mexp(breaks), -jnp.inf)
        fails = jax.nn.softmax(logits) * ~scales.active[:, None]
        passed, failed = jnp.sum(reaches * (1 - jnp.cumsum(fails, 1)), 0), fails.sum(0)

        def log_likelihood(concentration: Array) -> Array:
            return jnp.sum(jnp.log(concentration) + betaln(concentration + passed, 1 + failed))

        position = self.hyperparameters.improve_one(scales.position, "concentration", log_likelihood)
        log_odds = jnp.log(self.hyperparameters.values(position)["concentration"] + passed) - jnp.log1p(failed)
        log_sticks = jnp.minimum(jax.nn.log_sigmoid(log_odds), -1e-30)
        return scales._replace(log_slab_chances=jnp.cumsum(log_sticks), position=position)


def _log_deltas(scales: Scales) -> Array:
    return -2 * jnp.diff(scales.logs, prepend=0.0)
