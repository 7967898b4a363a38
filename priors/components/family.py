"""What the engines need of a component family."""

from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import handlers

from npbayes.arrays import Key, Tensor

Atoms = dict[str, Array]
"""The parameters of several clusters. Every array has the clusters on its first axis."""


class Statistics(Protocol):
    """Sufficient statistics: a pytree with the clusters on the first axis, and zeros for no rows."""

    @property
    def count(self) -> Array: ...

    def _replace(self, *, count: Any) -> Self: ...


S = TypeVar("S", bound=Statistics)


def map_statistics(function: Callable[..., Tensor], first: S, *rest: S) -> S:
    """Act as `jax.tree.map`, and keep the type."""
    mapped: S = jax.tree.map(function, first, *rest)
    return mapped


class FamilyOf(Protocol[S]):
    """A likelihood with its conjugate base measure, as a JAX pytree. `S` is the type of its statistics.

    Rows `x` have shape (rows, columns), and densities come back with shape (clusters, rows). Methods that take
    statistics are given those of all clusters, so a family may hold parameters that the clusters share.
    """

    @property
    def has_missing(self) -> bool:
        """Whether the rows have missing cells that the statistics cannot do without."""
        return False

    @property
    def needs_64_bits(self) -> bool:
        return self.has_missing

    def features(self, x: Array) -> Array:
        """Return points whose distances say roughly how alike the rows are, for starts and proposals."""
        return x

    def given_cells(self) -> Self:
        """Return the family for a Gibbs sampler, if that must take some of the values from `augment` as observed."""
        return self

    def sample_cells(self, name: str, x: Array) -> Self:
        """Register any standard normal sites that the rows need under NUTS, and return the family given those."""
        return self

    def augment(self, key: Key, atoms: Atoms, labels: Array, x: Array) -> Array:
        """Return the rows with a new draw of the missing values that the statistics need."""
        return x

    def fill(self, key: Key, atoms: Atoms, x: Array) -> Array:
        """Return complete rows as `draw_rows` does, given an atom for each and its observed cells."""
        return x

    def expect(self, statistics: S, x: Array, weights: Array) -> tuple[S, Array | float]:
        """Return `summarise_weighted` averaged over missing values as `statistics` predict them, and their entropy."""
        return self.summarise_weighted(x, weights), 0.0

    def summarise(self, x: Array, labels: Array, size: int) -> S:
        """Return the statistics of `size` clusters from each row's label."""

    def summarise_weighted(self, x: Array, weights: Array) -> S:
        """Return the statistics from weights of shape (clusters, rows)."""

    def merge(self, first: S, second: S) -> S:
        """Return the statistics of both sets of rows, cluster by cluster."""

    def reweight(self, statistics: S, factor: Array | float) -> S:
        """Return the statistics with every row counted `factor` times."""

    def log_marginal_terms(self, statistics: S) -> Array:
        """Return a term for each cluster. Their sum is the log marginal likelihood of all rows."""

    def draw(self, key: Key, statistics: S) -> Atoms:
        """Draw all clusters' parameters from their posterior."""

    def log_likelihood(self, atoms: Atoms, x: Array) -> Array:
        """Return the log density of each row under each atom."""

    def expected_log_likelihood(self, statistics: S, x: Array) -> Array:
        """Return the log density averaged over the posterior of the parameters."""

    def log_predictive(self, statistics: S, x: Array) -> Array:
        """Return the log of the density averaged over the posterior of the parameters."""

    def log_new_cluster(self, atoms: Atoms, x: Array) -> Array:
        """Return each row's log density in a cluster of its own, given the parameters that `atoms` share."""

    def draw_rows(self, key: Key, atoms: Atoms, new: Array) -> Array:
        """Draw one row from each atom or, where `new` is set, from a cluster of its own."""

    def sample_atoms(self, name: str, size: int) -> Atoms:
        """Register the base measure's sites in a NumPyro model."""

    def site_values(self, name: str, atoms: Atoms) -> dict[str, Array]:
        """Return the values of those sites at which `sample_atoms` gives `atoms`."""


Family = FamilyOf[Statistics]
"""A family as the engines see it: they hand its statistics back to it, and read only the counts."""


def first_cells(family: Family, name: str, x: Array) -> dict[str, Array]:
    """Return starting values for the sites of `sample_cells`."""
    at_zero = handlers.substitute(family.sample_cells, substitute_fn=lambda site: jnp.zeros(site["fn"].shape()))
    return {site: found["value"] for site, found in handlers.trace(at_zero).get_trace(name, x).items()}
