"""The distribution of a row whose columns follow several distributions, and whose cells may be missing."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from npbayes.priors.components.units import BaseMeasure
from npbayes.priors.supports import feasible_like

Places = tuple[tuple[int, ...], ...]


class TakesMissing(Distribution):
    """A distribution of rows that integrates out their cells of NaN."""

    support = constraints.real_vector


def log_prob_observed(distribution: Distribution, values: Array) -> Array:
    """Return the log density of the cells that are not NaN, summed over the last axis."""
    if isinstance(distribution, TakesMissing):
        return jnp.asarray(distribution.log_prob(values))
    seen = ~jnp.isnan(values)
    if isinstance(distribution, dist.MultivariateNormal):
        # A missing cell becomes an independent standard normal at 0, whose constant density is taken back out.
        covariance = jnp.where(
            seen[..., None] & seen[..., None, :], distribution.covariance_matrix, jnp.eye(seen.shape[-1])
        )
        centred = dist.MultivariateNormal(0.0, covariance, validate_args=False)
        log_density = centred.log_prob(jnp.where(seen, jnp.nan_to_num(values) - distribution.mean, 0))
        return jnp.add(log_density, jnp.sum(~seen, -1) * np.log(2 * np.pi) / 2)
    if isinstance(distribution, dist.MultinomialProbs):  # given the row's own total
        counts = jnp.nan_to_num(values)
        return jnp.asarray(
            dist.MultinomialProbs(distribution.probs, counts.sum(-1), validate_args=False).log_prob(counts)
        )
    safe = jnp.where(seen, values, feasible_like(distribution, jnp.zeros(seen.shape[-1])))
    return jnp.sum(
        jnp.where(seen, distribution.log_prob(safe.astype(int) if distribution.is_discrete else safe), 0), -1
    )


class Row(TakesMissing):
    """Independent `parts`, each for the columns at its `places`. A later part's draw replaces an earlier one's."""

    pytree_data_fields = ("parts",)
    pytree_aux_fields = ("places",)

    def __init__(self, parts: tuple[Distribution, ...], places: Places) -> None:
        self.parts, self.places = parts, places
        batch_shape = jnp.broadcast_shapes(*(part.shape()[:-1] for part in parts))
        super().__init__(batch_shape, (1 + max(map(max, places)),), validate_args=False)

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        keys = jax.random.split(key, len(self.parts))
        rows = jnp.zeros(self.shape(sample_shape))
        for part, places, own in zip(self.parts, map(list, self.places), keys, strict=True):
            drawn = jnp.asarray(part.sample(own, sample_shape), float)
            rows = rows.at[..., places].set(jnp.where(jnp.isnan(drawn), rows[..., places], drawn))
        return rows

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        pairs = zip(self.parts, self.places, strict=True)
        return jnp.asarray(
            sum(log_prob_observed(part, jnp.asarray(value)[..., list(places)]) for part, places in pairs)
        )


@dataclass(frozen=True)
class RowAtoms:
    """The atoms of several families. ``atoms[z]`` is the distribution of rows assigned to clusters `z`."""

    parts: tuple[BaseMeasure, ...]
    places: Places

    def __getitem__(self, assignments: ArrayLike) -> Distribution:
        return Row(tuple(atoms[assignments] for atoms in self.parts), self.places)
