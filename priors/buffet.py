"""The Indian buffet process: which rows hold which features, with the features' probabilities integrated out."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import betaln
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from npbayes.arrays import Key
from npbayes.priors.checks import check_count, check_finite
from npbayes.priors.counts import expected_num_features, num_features_pmf

_TOLERATED_OVERFLOW = 1e-6


class IndianBuffetProcess(Distribution):
    """A binary matrix of customers by features, with the features in columns chosen at random and the rest empty.

    Customer i takes a dish that m others took with probability m / i, and Poisson(concentration / i) new ones
    (Griffiths and Ghahramani 2011).

    `log_prob` is the log probability of the matrix as it stands, and is the same for any order of rows or columns. With
    n rows and M columns, of which K have sums m_k > 0, it is α^K·exp(−α·H_n)·(M − K)!/M!·∏ (m_k − 1)!·(n − m_k)!/n!.
    Multiply by the number of distinct orders of the columns to get the probability of the left-ordered class.

    The process is not truncated or renormalised, so the likelihood of α is exact at any width. `sample` refuses a width
    that a draw would pass with probability above 1e-6. A draw that does pass it, as under a traced concentration,
    is filled with −1.

    Parameters
    ----------
    concentration
        The mean number of features in a row. Its shape is the batch shape.
    num_customers, max_features
        The event shape is (num_customers, max_features).
    """

    arg_constraints = {"concentration": constraints.positive}  # noqa: RUF012
    support = constraints.independent(constraints.boolean, 2)

    def __init__(
        self, concentration: ArrayLike, num_customers: int, max_features: int, *, validate_args: bool | None = None
    ) -> None:
        check_finite(concentration=concentration, positive=True)
        check_count("num_customers", num_customers, lowest=1)
        check_count("max_features", max_features, lowest=1)
        # A NumPy array stays concrete under jit, where `sample` can still check the width against it.
        self.concentration = concentration if isinstance(concentration, Array) else np.asarray(concentration, float)
        event_shape = (int(num_customers), int(max_features))
        super().__init__(self.concentration.shape, event_shape, validate_args=validate_args)

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        self._check_width()
        count_key, place_key, dish_key = jax.random.split(key, 3)
        shape, (n, width) = (*sample_shape, *self.batch_shape), self.event_shape
        count = jax.random.poisson(count_key, self._mean_count, shape)[..., None, None]
        places = jnp.broadcast_to(jnp.arange(width), (*shape, 1, width))
        used = jax.random.permutation(place_key, places, axis=-1, independent=True) < count
        return jnp.where(count > width, -1, used & _draw_dishes(dish_key, (*shape, n, width)))

    @validate_sample  # type: ignore[untyped-decorator]
    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        if jnp.shape(value)[-2:] != self.event_shape:
            raise ValueError(f"value must end in the shape {self.event_shape}, but has shape {jnp.shape(value)}")
        n, width = self.event_shape
        takers = jnp.sum(value, -2, dtype=float)
        count = jnp.sum(takers > 0, -1)
        dishes = betaln(jnp.maximum(takers, 1), n - takers + 1).sum(-1, where=takers > 0)
        places = jnp.sum(jnp.log(width - jnp.arange(width)) * (jnp.arange(width) < count[..., None]), -1)
        total = count * jnp.log(self.concentration) - self._mean_count + dishes - places
        return jnp.where(self.support(value), total, -jnp.inf)

    @property
    def _mean_count(self) -> Array:
        return jnp.asarray(self.concentration) * expected_num_features(self.event_shape[0], 1.0)

    def _check_width(self) -> None:
        if isinstance(self.concentration, jax.core.Tracer):
            return
        n, width = self.event_shape
        below = np.cumsum(num_features_pmf(n, np.asarray(self.concentration).max()))
        needed = np.searchsorted(below, 1 - _TOLERATED_OVERFLOW)
        if width < needed:
            raise ValueError(f"max_features must be at least {needed} to hold a draw of this process, not {width}")


def _draw_dishes(key: Key, shape: tuple[int, ...]) -> Array:
    """Draw independent columns, each the history of one dish that somebody takes."""
    first_key, popularity_key, taken_key = jax.random.split(key, 3)
    *batch, n, width = shape
    customers = jnp.arange(1, n + 1)
    first = jax.random.choice(first_key, customers, (*batch, 1, width), p=1 / customers)
    # Once customer i has tried it, later ones take it as if independently, with a Beta(1, i) probability.
    popularity = -jnp.expm1(-jax.random.exponential(popularity_key, first.shape) / first)
    taken_later = (customers[:, None] > first) & jax.random.bernoulli(taken_key, popularity, shape)
    return (customers[:, None] == first) | taken_later
