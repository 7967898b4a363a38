"""The pieces of an infinite hidden Markov model: its transition matrix, and a sequence with its path summed out."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.core import Tracer
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from npbayes.arrays import Key, Tensor
from npbayes.priors.checks import check_count, check_finite
from npbayes.priors.dependent import check_log_weights, draw_shares
from npbayes.priors.logspace import draw_categorical
from npbayes.priors.supports import feasible_like

_IMPOSSIBLE = -1e30  # finite, so that gradients are too


def sticky_transitions(
    name: str, concentration: ArrayLike, log_weights: ArrayLike, stickiness: ArrayLike = 0.0
) -> Array:
    """Draw the log transition matrix of a sticky HDP hidden Markov model, inside a NumPyro model.

    Row j is Dirichlet(concentration·β + stickiness·δ_j) (Fox, Sudderth, Jordan and Willsky 2011).

    Parameters
    ----------
    name
        Name of the deterministic site that holds the matrix. The latent site is ``{name}_gammas``, in a plate
        called ``{name}_from``.
    concentration, stickiness
        Numbers: how many transitions β is worth to a row, and how many extra ones to itself.
    log_weights
        log β, of shape (truncation,), as `stick_breaking` returns it.

    Returns
    -------
    Array of shape (from, to)
    """
    check_finite(concentration=concentration, positive=True)
    check_log_weights(log_weights)
    if not isinstance(stickiness, Tracer) and not 0 <= np.asarray(stickiness) < np.inf:
        raise ValueError(f"stickiness must be finite and at least 0, not {stickiness}")
    log_shared = jnp.log(concentration) + jnp.asarray(log_weights)
    log_own = jnp.logaddexp(log_shared, jnp.log(jnp.maximum(stickiness, 1e-30)))
    total = jnp.add(concentration, stickiness)
    log_rows = jnp.where(jnp.eye(len(log_shared), dtype=bool), log_own, log_shared) - jnp.log(total)
    with numpyro.plate(f"{name}_from", len(log_shared)):
        return draw_shares(name, total, log_rows, "transitions")


def log_forward(log_initial: Array, log_transitions: Array, log_emissions: Array, starts: ArrayLike) -> Array:
    """Return each step's log density given the earlier ones of its sequence, from emissions as (step, state)."""
    log_initial, log_transitions = jnp.maximum(log_initial, _IMPOSSIBLE), jnp.maximum(log_transitions, _IMPOSSIBLE)

    def advance(log_filtered: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        emitted, is_start = step
        moved = jax.nn.logsumexp(log_filtered[:, None] + log_transitions, 0)
        log_joint = jnp.where(is_start, log_initial, moved) + emitted
        total = jax.nn.logsumexp(log_joint)
        return log_joint - total, total

    return jax.lax.scan(advance, log_initial, (jnp.maximum(log_emissions, _IMPOSSIBLE), jnp.asarray(starts)))[1]


class HiddenMarkovModel(Distribution):
    """Sequences from a hidden Markov model, with the path summed out, so that NUTS and SVI can fit it.

    A value has the steps on its first axis, and several sequences are laid end to end. A missing step is all NaN.

    Parameters
    ----------
    log_initial, log_transitions
        Log probabilities, of shapes (state,) and (from, to).
    emissions
        A distribution with batch shape (state,).
    lengths
        The number of steps, or that of each sequence.
    """

    support = constraints.real
    pytree_data_fields = ("log_initial", "log_transitions", "emissions")
    pytree_aux_fields = ("lengths",)

    def __init__(
        self,
        log_initial: ArrayLike,
        log_transitions: ArrayLike,
        emissions: Distribution,
        lengths: int | Sequence[int] | Tensor,
    ) -> None:
        self.log_initial, self.log_transitions = jnp.asarray(log_initial, float), jnp.asarray(log_transitions, float)
        self.emissions, self.lengths = emissions, tuple(np.atleast_1d(lengths).tolist())
        for length in self.lengths:
            check_count("lengths", length, 1)
        shapes = self.log_initial.shape, self.log_transitions.shape, emissions.batch_shape
        if len(shapes[0]) != 1 or shapes[1:] != (shapes[0] * 2, shapes[0]):
            raise ValueError(f"log_initial, log_transitions and emissions need shapes (K,), (K, K), (K,), not {shapes}")
        check_log_weights(log_initial, "log_initial")
        check_log_weights(log_transitions, "log_transitions")
        super().__init__((), (sum(self.lengths), *emissions.event_shape), validate_args=False)

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        drawn = jax.vmap(self._sample_one)(jax.random.split(key, int(np.prod(sample_shape))))
        return drawn.reshape(*sample_shape, *self.event_shape)

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        values = jnp.reshape(value, (-1, *self.event_shape))
        return jax.vmap(self._log_prob_one)(values).reshape(jnp.shape(value)[: -self.event_dim])

    @property
    def _starts(self) -> Array:
        return jnp.asarray(np.isin(np.arange(sum(self.lengths)), np.cumsum((0, *self.lengths))))

    def _sample_one(self, key: Key) -> Array:
        def advance(state: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            state_key, value_key = jax.random.split(step[0])
            state = draw_categorical(state_key, jnp.where(step[1], self.log_initial, self.log_transitions[state]))
            return state, jnp.asarray(self.emissions.sample(value_key))[state]

        return jax.lax.scan(advance, jnp.int32(0), (jax.random.split(key, len(self._starts)), self._starts))[1]

    def _log_prob_one(self, steps: Array) -> Array:
        return log_forward(self.log_initial, self.log_transitions, self.log_emissions(steps), self._starts).sum()

    def log_emissions(self, steps: Array) -> Array:
        """Return the log density of each step of one value in each state, which is 0 if it is missing."""
        is_missing = jnp.isnan(steps).reshape(len(steps), -1).all(1)
        harmless = feasible_like(self.emissions, jnp.zeros(self.emissions.event_shape, steps.dtype))
        steps = jnp.where(is_missing.reshape(-1, *[1] * self.emissions.event_dim), harmless, steps)
        return jnp.where(is_missing[:, None], 0, self.emissions.log_prob(steps[:, None]))
