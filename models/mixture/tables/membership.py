"""Which group each row is in: as users give it, and as a last column that the engines carry along with the rest."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from numpy.typing import NDArray

from npbayes.arrays import Floats, Key
from npbayes.datasets.labels import labels_of, refuse_case_variants
from npbayes.datasets.tables import by_position, read_frame
from npbayes.priors.compiling import pytree
from npbayes.priors.components.additive import AdditiveFamily, Totals
from npbayes.priors.components.family import Atoms
from npbayes.priors.components.product import Product
from npbayes.priors.components.units import Encoded, Units

MAX_GROUPS = 2000


def read_groups(groups: Any, rows: pd.Index | None = None, filled: Any = True) -> tuple[NDArray[np.int64], pd.Index]:
    """Return each row's group as a position, and the groups' labels. A row that is not `filled` may have none: −1."""
    if groups is None:
        raise TypeError("HDPMixture needs groups=: a label for each row, or the name of a column of the data")
    column = by_position(groups, read_frame(groups, "groups")[0].index if rows is None else rows, "groups")
    labels = labels_of(column, "groups").remove_unused_categories()
    refuse_case_variants(column, labels, "groups")
    if (stray := labels.isna() & filled).any():
        raise ValueError(f"groups has no label for row {column.index[stray].tolist()[0]!r}")
    if len(labels.categories) > MAX_GROUPS:
        raise ValueError(f"groups has {len(labels.categories):,} different labels, and the limit is {MAX_GROUPS:,}")
    return labels.codes.astype(np.int64), pd.Index(labels.categories.tolist(), name="group")


def with_groups(units: Units, num_groups: int) -> Product:
    """Return the units of rows whose last column is their group, or −1 for a new one."""
    places = tuple(range(units.dimension))
    return Product.flattened([(places, units), ((units.dimension,), _GroupUnits(_Membership(None, 1, num_groups)))])  # type: ignore[arg-type,list-item]


def sizes_by_group(statistics: Any) -> Array:
    """Return the rows of each group in each slot, as (slot, group)."""
    return jnp.asarray(statistics.parts[-1].totals)


@pytree
@dataclass(frozen=True)
class _Membership(AdditiveFamily):
    """It counts each cluster's rows by group, and has neither parameters nor a likelihood."""

    num_groups: int = field(metadata={"static": True})

    @property
    def needs_64_bits(self) -> bool:
        return False

    def features(self, x: Array) -> Array:
        return x[:, :0]

    def summarise(self, x: Array, labels: Array, size: int) -> Totals:
        totals = jnp.zeros((size, self.num_groups)).at[labels, x[:, 0].astype(int)].add(1)
        return Totals(totals.sum(1), totals)

    def summarise_weighted(self, x: Array, weights: Array) -> Totals:
        return Totals(weights.sum(1), jax.ops.segment_sum(weights.T, x[:, 0].astype(int), self.num_groups).T)

    def log_marginal_terms(self, statistics: Totals) -> Array:
        return jnp.zeros(())

    def log_likelihood(self, atoms: Any, x: Array) -> Array:
        return jnp.zeros(())

    def expected_log_likelihood(self, statistics: Totals, x: Array) -> Array:
        return jnp.zeros(())

    log_new_cluster, log_predictive = log_likelihood, expected_log_likelihood

    def draw(self, key: Key, statistics: Totals) -> Atoms:
        return {}

    def sample_atoms(self, name: str, size: int) -> Atoms:
        return {}

    def draw_rows(self, key: Key, atoms: Atoms, new: Array) -> Array:
        return jnp.zeros((len(new), 1))

    def fill(self, key: Key, atoms: Atoms, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class _GroupUnits:
    family: _Membership
    dimension = 1

    def encode(self, values: Floats, *, fitted: bool = False) -> Encoded:
        return Encoded(self.family, values, np.zeros(len(values)))

    def decode(self, rows: Floats) -> Floats:
        return rows

    def parameters(self, atoms: dict[str, Floats]) -> dict[str, Floats]:
        return {}

    def labels(self, columns: Sequence[Hashable]) -> dict[str, list[Hashable]]:
        return {}

    def base_measure(self, name: str, size: int) -> None:
        """The groups are given, and not drawn."""
