"""The pieces of an infinite hidden Markov model: its transition matrix, and a sequence with its path summed out."""

from collections.abc import Callable, Sequence
from typing import Any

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
from npbayes.priors.dependent import check_log_weights, draw_shares, log_sticky_parameters
from npbayes.priors.logspace import draw_categorical
from npbayes.priors.roles import Weights, publish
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
    log_parameters = log_sticky_parameters(concentration, log_weights, stickiness)
    with numpyro.plate(f"{name}_from", len(log_parameters)):
        log_rows = draw_shares(name, log_parameters)
        return publish(name, "transitions", Weights(log_rows, concentration, 0.0, log_weights, stickiness))


def filtered(steps: Any, table_of: Callable[[Any], Array] = lambda table: table) -> tuple[Array, Array]:
    """Run the forward algorithm. Each step has a table of log densities, as (last state, state).

    The first step has no last state, so its rows are all alike. Returns each step's log probabilities of the states,
    and its log density, given the steps so far.
    """

    def advance(log_filtered: Array, step: Any) -> tuple[Array, tuple[Array, Array]]:
        log_joint = jax.nn.logsumexp(log_filtered[:, None] + jnp.maximum(table_of(step), _IMPOSSIBLE), 0)
        total = jax.nn.logsumexp(log_joint)
        return log_joint - total, (log_joint - total, total)

    size = len(table_of(jax.tree.map(lambda values: values[0], steps)))
    return jax.lax.scan(advance, jnp.full(size, -np.log(size), float), steps)[1]


def draw_path(key: Key, table: Array) -> tuple[Array, Array]:
    """Draw the states by forward filtering and backward sampling, and return them with each step's log density."""
    log_filtered, totals = filtered(table)
    following = jnp.concatenate([table[1:], jnp.zeros_like(table[:1])])

    def retreat(state: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        perturbed, moves = step
        state = jnp.argmax(perturbed + moves[:, state]).astype(state.dtype)
        return state, state

    steps = log_filtered + jax.random.gumbel(key, log_filtered.shape), following
    return jax.lax.scan(retreat, jnp.int32(0), steps, reverse=True)[1], totals


class HiddenMarkovModel(Distribution):
    """Sequences from a hidden Markov model, with the path summed out, so that NUTS and SVI can fit it.

    A value has the steps on its first axis, and several sequences are laid end to end. A missing step is all NaN.

    Parameters
    ----------
    log_initial, log_transitions
        Log probabilities, of shapes (state,) and (from, to).
    emissions
        A distribution with batch shape (state,), or (step, state) if it depends on covariates or on earlier values.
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
        states = shapes[0]
        if len(states) != 1 or shapes[1] != states * 2 or shapes[2] not in (states, (sum(self.lengths), *states)):
            wanted = "(K,), (K, K), and (K,) or (steps, K)"
            raise ValueError(f"log_initial, log_transitions and emissions need shapes {wanted}, not {shapes}")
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
            state = draw_categorical(step[0], jnp.where(step[1], self.log_initial, self.log_transitions[state]))
            return state, state

        (path_key, key), num_steps = jax.random.split(key), sum(self.lengths)
        path = jax.lax.scan(advance, jnp.int32(0), (jax.random.split(path_key, num_steps), self._starts))[1]
        values = self.emissions.expand((num_steps, len(self.log_initial))).sample(key)
        return jnp.asarray(values)[jnp.arange(num_steps), path]

    def _log_prob_one(self, steps: Array) -> Array:
        return self.log_steps(steps).sum()

    def log_steps(self, steps: Array) -> Array:
        """Return the log density of each step of one value, given the earlier ones of its sequence."""
        return filtered((self.log_emissions(steps), self._starts), self._table)[1]

    def draw_states(self, key: Key, steps: Array) -> Array:
        """Draw the path behind one value."""
        return draw_path(key, jax.vmap(self._table)((self.log_emissions(steps), self._starts)))[0]

    def _table(self, step: tuple[Array, Array]) -> Array:
        return jnp.where(step[1], self.log_initial, self.log_transitions) + step[0]

    def log_emissions(self, steps: Array) -> Array:
        """Return the log density of each step of one value in each state, which is 0 if it is missing."""
        is_missing = jnp.isnan(steps).reshape(len(steps), -1).all(1)
        harmless = feasible_like(self.emissions, jnp.zeros(self.emissions.event_shape, steps.dtype))
        steps = jnp.where(is_missing.reshape(-1, *[1] * self.emissions.event_dim), harmless, steps)
        return jnp.where(is_missing[:, None], 0, self.emissions.log_prob(steps[:, None]))
