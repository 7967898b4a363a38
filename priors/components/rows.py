"""The distribution of a row whose columns follow several laws, and whose cells may be missing."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

Places = tuple[tuple[int, ...], ...]


def log_prob_of_seen(law: Any, values: Any) -> Any:
    """Return the log density of the cells that are not NaN, summed over the last axis."""
    seen = ~jnp.isnan(values)
    if isinstance(law, dist.MultivariateNormal):
        # A gap becomes an independent standard normal at 0, whose constant density is taken back out.
        covariance = jnp.where(seen[..., None] & seen[..., None, :], law.covariance_matrix, jnp.eye(seen.shape[-1]))
        centred = dist.MultivariateNormal(0.0, covariance, validate_args=False)
        return jnp.asarray(centred.log_prob(jnp.where(seen, jnp.nan_to_num(values) - law.mean, 0))) + (
            jnp.sum(~seen, -1) * np.log(2 * np.pi) / 2
        )
    if isinstance(law, dist.MultinomialProbs):  # given the row's own total
        counts = jnp.nan_to_num(values)
        return jnp.asarray(dist.MultinomialProbs(law.probs, counts.sum(-1), validate_args=False).log_prob(counts))
    safe = jnp.where(seen, values, law.support.feasible_like(jnp.zeros(seen.shape[-1])))
    return jnp.sum(jnp.where(seen, law.log_prob(safe.astype(int) if law.is_discrete else safe), 0), -1)


class Row(Distribution):
    """Independent `parts`, each for the columns at its `places`. Missing cells are integrated out."""

    support = constraints.real_vector
    pytree_data_fields = ("parts",)
    pytree_aux_fields = ("places",)

    def __init__(self, parts: tuple[Distribution, ...], places: Places) -> None:
        self.parts, self.places = parts, places
        batch_shape = jnp.broadcast_shapes(*(part.shape()[:-1] for part in parts))
        super().__init__(batch_shape, (sum(map(len, places)),), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        keys = jax.random.split(key, len(self.parts))
        drawn = [jnp.asarray(part.sample(key, sample_shape), float) for part, key in zip(self.parts, keys, strict=True)]
        return jnp.concatenate(drawn, -1)[..., np.argsort(np.concatenate(self.places))]

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        pairs = zip(self.parts, self.places, strict=True)
        return jnp.asarray(sum(log_prob_of_seen(part, value[..., list(places)]) for part, places in pairs))


@dataclass(frozen=True)
class RowAtoms:
    """The atoms of several families. ``atoms[z]`` is the distribution of rows assigned to clusters `z`."""

    parts: tuple[Any, ...]
    places: Places

    def __getitem__(self, assignments: ArrayLike) -> Distribution:
        return Row(tuple(atoms[assignments] for atoms in self.parts), self.places)
