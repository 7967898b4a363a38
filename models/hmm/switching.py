"""A Markov-switching autoregression as a NumPyro distribution, with the path summed out."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution

from npbayes.arrays import Key
from npbayes.priors.components.designs import Lags
from npbayes.priors.components.linear_units import LinearNormal
from npbayes.priors.components.rows import Row
from npbayes.priors.logspace import draw_categorical
from npbayes.priors.markov import HiddenMarkovModel


def lagged_parts(emissions: Distribution) -> list[tuple[LinearNormal, list[int]]]:
    pairs = zip(emissions.parts, emissions.places, strict=True) if isinstance(emissions, Row) else ()
    return [
        (own, list(at)) for own, at in pairs if isinstance(own, LinearNormal) and isinstance(own.units.design, Lags)
    ]


class SwitchingAutoregression(HiddenMarkovModel):
    """Its `emissions` have `lagged_parts`, which know the sequences' lengths."""

    def log_emissions(self, steps: Array) -> Array:
        """A missing step stays so, since it is the next one's lag."""
        return jnp.asarray(self.emissions.log_prob(steps[:, None]))

    def _sample_one(self, key: Key) -> Array:
        parts = lagged_parts(self.emissions)

        def advance(
            carry: tuple[Array, list[Array]], step: tuple[Array, Array]
        ) -> tuple[tuple[Array, list[Array]], Array]:
            (state, pasts), (state_key, row_key, *keys) = carry, jax.random.split(step[0], 2 + len(parts))
            state = draw_categorical(state_key, jnp.where(step[1], self.log_initial, self.log_transitions[state]))
            row, later = jnp.asarray(self.emissions.sample(row_key))[state], []
            for (part, places), past, own in zip(parts, pasts, keys, strict=True):
                value = part.sample_given(own, past := jnp.where(step[1], np.nan, past))[state]
                row = row.at[np.array(places)].set(value)
                later.append(jnp.append(value, past[: -len(places)]))
            return (state, later), row

        first = jnp.int32(0), [jnp.zeros(part.units.num_terms) for part, _ in parts]
        return jax.lax.scan(advance, first, (jax.random.split(key, len(self._starts)), self._starts))[1]
