"""The two shrinkage processes of the components' scales, each with its conditionals.

A component's entries are its scale times standardised ones. The scales stay in logs, where they never underflow.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import betaln, gammaln

from npbayes.arrays import Key
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.models.factors.definition import SLAB
from npbayes.priors.compiling import pytree
from npbayes.priors.latents import StandardisedGamma
from npbayes.priors.logspace import draw_categorical, draw_log_gamma
from npbayes.priors.shrinkage import SpikeAndSlab

_SHAPE, _SCALE, _LOG_SPIKE = SLAB["slab_shape"], SLAB["slab_scale"], float(np.log(SLAB["spike_variance"]) / 2)


class Scales(NamedTuple):
    """`position` holds all the model's hyperparameters. Only the cumulative process has inactive components."""

    logs: Array
    active: Array
    log_slab_chances: Array
    position: Array


def scales_at(logs: Array, position: Array) -> Scales:
    log_slab_chances = jnp.log(0.9) * (1 + jnp.arange(len(logs), dtype=logs.dtype))
    return Scales(logs, jnp.ones(len(logs), bool), log_slab_chances, position)


@pytree
@dataclass(frozen=True)
class Multiplicative:
    """The multiplicative gamma process (Bhattacharya and Dunson 2011): scale_k⁻² = ∏_{l≤k} δ_l."""

    hyperparameters: Hyperparameters

    def updated(self, key: Key | None, scales: Scales, squares: Array, size: int) -> Scales:
        """Draw the scales given their entries, or without a key take their modes.

        `squares` sums each component's `size` standardised entries, squared.
        """
        gamma_key, shape_key = split_if_given(key, 2)
        shapes = self._shapes(scales) + size / 2 * jnp.arange(len(squares), 0, -1)
        gammas = gammas_or_means(gamma_key, shapes)

        def next_ratio(ratio: Array, terms: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            gamma, delta, later_squares = terms
            ratio *= gamma / (delta + ratio * later_squares / 2)
            return ratio, ratio

        terms = gammas, jnp.exp(_log_deltas(scales)), jnp.cumsum(squares[::-1])[::-1]
        scales = scales._replace(logs=scales.logs - jnp.log(jax.lax.scan(next_ratio, jnp.ones(()), terms)[1]) / 2)
        return self._with_shapes(shape_key, scales, len(squares))

    def proposed(self, key: Key, scales: Scales) -> Scales:
        """Draw the shapes and the δ from a random place on, given only the earlier δ. This keeps the prior."""
        cut_key, shape_key, delta_key = jax.random.split(key, 3)
        cut = jax.random.randint(cut_key, (), 0, len(scales.logs))
        scales, is_kept = self._with_shapes(shape_key, scales, cut), jnp.arange(len(scales.logs)) < cut
        log_deltas = jnp.where(is_kept, _log_deltas(scales), draw_log_gamma(delta_key, self._shapes(scales)))
        return scales._replace(logs=jnp.where(is_kept, scales.logs, -jnp.cumsum(log_deltas) / 2))

    def log_terms(self, scales: Scales) -> Array:
        """Return the log density of the log scales, as terms that each hold one scale and at most the one before."""
        shapes, log_deltas = self._shapes(scales), _log_deltas(scales)
        return shapes * log_deltas - jnp.exp(log_deltas) - gammaln(shapes)

    def sites(self, scales: Scales) -> dict[str, Array]:
        return {"scales_gammas": StandardisedGamma(jnp.log(self._shapes(scales))).standardise(_log_deltas(scales))}

    def _shapes(self, scales: Scales) -> Array:
        values = self.hyperparameters.values(scales.position)
        return jnp.where(jnp.arange(len(scales.logs)) == 0, values["first_shape"], values["later_shape"])

    def _with_shapes(self, key: Key | None, scales: Scales, num_seen: Array | int) -> Scales:
        places, log_deltas, position = jnp.arange(len(scales.logs)), _log_deltas(scales), scales.position
        for number, (name, own) in enumerate({"first_shape": places == 0, "later_shape": places > 0}.items()):

            def log_likelihood(shape: Array, seen: Array = own & (places < num_seen)) -> Array:
                return shape * log_deltas.sum(where=seen) - seen.sum() * gammaln(shape)

            position = self.hyperparameters.move_one(
                key if key is None else jax.random.fold_in(key, number), position, name, log_likelihood
            )
        return scales._replace(position=position)


@pytree
@dataclass(frozen=True)
class Cumulative:
    """The cumulative shrinkage process (Legramanti, Durante and Dunson 2020): k is active with chance ∏_{l≤k} ν_l."""

    hyperparameters: Hyperparameters

    def updated(self, key: Key | None, scales: Scales, squares: Array, size: int) -> Scales:
        """As for `Multiplicative`. Activity is drawn with the variances summed out, and then the sticks."""
        squares, logs = squares * jnp.exp(2 * scales.logs), scales.log_slab_chances
        column = SpikeAndSlab(size, logs - jax.nn.log1mexp(-logs), *map(jnp.asarray, SLAB.values()))
        odds, shapes = jnp.subtract(*column.log_joints_of_squares(squares)), jnp.full(len(logs), _SHAPE + size / 2)
        if key is None:
            active, log_gammas, stick_key = odds > 0, jnp.log(shapes), None
        else:
            active_key, gamma_key, stick_key = jax.random.split(key, 3)
            active, log_gammas = jax.random.logistic(active_key, logs.shape) < odds, draw_log_gamma(gamma_key, shapes)
        slab = (jnp.log(_SCALE + squares / 2) - log_gammas) / 2
        return self._with_sticks(stick_key, scales._replace(logs=jnp.where(active, slab, _LOG_SPIKE), active=active))

    def proposed(self, key: Key, scales: Scales) -> Scales:
        """Draw one component's activity and scale from the prior."""
        place_key, active_key, gamma_key = jax.random.split(key, 3)
        k = jax.random.randint(place_key, (), 0, len(scales.logs))
        active = jnp.log(jax.random.uniform(active_key)) < scales.log_slab_chances[k]
        slab = (jnp.log(_SCALE) - draw_log_gamma(gamma_key, jnp.asarray(_SHAPE))) / 2
        logs = scales.logs.at[k].set(jnp.where(active, slab, _LOG_SPIKE))
        return scales._replace(logs=logs, active=scales.active.at[k].set(active))

    def log_terms(self, scales: Scales) -> Array:
        log_gammas = jnp.log(_SCALE) - 2 * scales.logs
        slab = scales.log_slab_chances + _SHAPE * log_gammas - jnp.exp(log_gammas) - gammaln(_SHAPE)
        return jnp.where(scales.active, slab, jax.nn.log1mexp(-scales.log_slab_chances))

    def sites(self, scales: Scales) -> dict[str, Array]:
        concentration = self.hyperparameters.values(scales.position)["concentration"]
        return {"loadings_slab_breaks": jnp.log(concentration * _breaks(scales))}

    def _with_sticks(self, key: Key | None, scales: Scales) -> Scales:
        """An inactive component fails at one stick, having passed those before. Given where, the sticks are Beta."""
        size, logs = len(scales.logs), scales.log_slab_chances
        reaches = jnp.tri(size, dtype=bool)
        logits = jnp.where(reaches, jnp.append(0.0, logs[:-1]) + jax.nn.log1mexp(_breaks(scales)), -jnp.inf)
        place_key, concentration_key, gamma_key = split_if_given(key, 3)
        if place_key is None:
            places = jax.nn.softmax(logits)
        else:
            places = jax.nn.one_hot(draw_categorical(place_key, logits), size)
        fails = places * ~scales.active[:, None]
        passed, failed = jnp.sum(reaches * (1 - jnp.cumsum(fails, 1)), 0), fails.sum(0)

        def log_likelihood(concentration: Array) -> Array:
            return jnp.sum(jnp.log(concentration) + betaln(concentration + passed, 1 + failed))

        position = self.hyperparameters.move_one(concentration_key, scales.position, "concentration", log_likelihood)
        shapes = jnp.stack([self.hyperparameters.values(position)["concentration"] + passed, 1 + failed])
        log_gammas = jnp.log(shapes) if gamma_key is None else draw_log_gamma(gamma_key, shapes)
        log_sticks = jnp.minimum(jax.nn.log_sigmoid(log_gammas[0] - log_gammas[1]), -1e-30)
        return scales._replace(log_slab_chances=jnp.cumsum(log_sticks), position=position)


Shrinkage = Multiplicative | Cumulative


def split_if_given(key: Key | None, count: int) -> list[Array | None]:
    """Without a key, an update takes a typical value in place of each draw."""
    return [None] * count if key is None else list(jax.random.split(key, count))


def gammas_or_means(key: Key | None, shapes: Array) -> Array:
    return shapes if key is None else jnp.exp(draw_log_gamma(key, shapes))


def _log_deltas(scales: Scales) -> Array:
    return -2 * jnp.diff(scales.logs, prepend=0.0)


def _breaks(scales: Scales) -> Array:
    """Return −log ν, kept above 0 where float32 lost it in the sum."""
    return jnp.maximum(-jnp.diff(scales.log_slab_chances, prepend=0.0), 1e-30)
