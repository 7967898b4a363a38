"""What the three engines need of a prior on a mixture's weights."""

from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Floats, Key
from npbayes.inference.hyperparameters import Values
from npbayes.priors import partitions


class PartitionPrior(Protocol):
    """The distribution of the slots' `counts` with the weights integrated out, and that of the weights given them."""

    @property
    def concentration(self) -> Array: ...

    @property
    def discount(self) -> Array: ...

    def log_terms(self, counts: Array, /) -> Array: ...

    def log_likelihood(self, counts: Array, /) -> Array: ...

    def draw_weights(self, key: Key, counts: Array, /) -> partitions.Weights: ...

    def draw_open_slots(self, key: Key, counts: Array, /) -> tuple[Array, Array]: ...


class MeanField(Protocol):
    """The weights' share of the ELBO and their optimal factor, given expected `counts` from `Weights.sizes`."""

    def log_terms(self, counts: Array, /) -> Array: ...

    def log_likelihood(self, counts: Array, /) -> Array: ...

    def expected_log_weights(self, counts: Array, /) -> Array: ...

    def draw_weights(self, key: Key, counts: Array, /) -> partitions.Weights: ...


class LogWeights(NamedTuple):
    """Rows choose by the `local` weights, as (slot, group). Without groups those are the `top` ones."""

    top: Array
    local: Array


class Weights(Protocol):
    """A prior on the weights, as a JAX pytree. `values` are the hyperparameters.

    It is a restaurant whose tables are the clusters. In a hierarchy its customers are the tables of the rows' `groups`.
    """

    groups: Array | None = None

    def of_rows(self, rows: Array | slice) -> Self:
        return self

    def by_row(self, local: Array) -> Array:
        """Return log weights in a form that adds to densities of shape (slots, rows)."""
        return local[:, None]

    def max_clusters(self, num_rows: int) -> int:
        return num_rows

    # The NumPyro definition, and NUTS

    def sample(self, values: Values, truncation: int) -> LogWeights:
        """Register the weights' sites."""

    def log_marginal(self, log_weights: LogWeights, log_densities: Array) -> Array:
        """Return the log-likelihood with every discrete site summed out."""
        return jax.nn.logsumexp(self.by_row(log_weights.local) + log_densities, 0).sum()

    def assign(
        self, key: Key, values: Values, log_weights: LogWeights, log_densities: Array, is_real: Array
    ) -> tuple[Array, partitions.Weights]:
        """Draw what `log_marginal` sums out. Return the rows' slots, and the weights as a draw records them."""

    def sites_near(self, values: Values, sizes: Array) -> dict[str, Array]:
        """Return values of the sites that suit these `label_sizes`."""

    # Gibbs

    def partition_prior(self, values: Values, truncated: bool) -> PartitionPrior:
        """Return the restaurant."""

    def openings(self, concentration: float, discount: float, num_rows: int) -> Floats:
        """Return a new cluster's odds beside 0, 1, 2 … others. One with n rows has the odds n − discount."""
        return concentration + discount * np.arange(num_rows + 1.0)

    def label_sizes(self, labels: Array, counts: Array) -> Array:
        """Return each slot's rows, by group if there are groups."""
        return counts

    # Variational inference

    def mean_field(self, values: Values, truncation: int) -> MeanField:
        """Return the weights' part of the approximation."""

    def group_sizes(self, memberships: Array) -> Array | None:
        """Add up memberships of shape (slots, rows) by group, if there are groups."""
        return None

    def sizes(self, counts: Array, group_sizes: Array | None, truncation: int) -> Array:
        """Return what `mean_field` takes as counts."""
        return jnp.pad(counts, (0, truncation - len(counts)))


def counts_of(labels: Array, is_real: Array, size: int) -> Array:
    return jnp.bincount(labels, is_real.astype(int), length=size)
