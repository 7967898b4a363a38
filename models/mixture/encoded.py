"""A mixture's checked table, as the kernels take it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import jax
import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.datasets.tables import GivenRows, Table
from npbayes.models.mixture.definition import Mixture
from npbayes.models.mixture.tables.membership import RowGroups, units_of
from npbayes.models.mixture.tables.parts import can_collapse, exact_cells, has_latent_cells
from npbayes.models.mixture.target import Target
from npbayes.priors.compiling import padded_size
from npbayes.priors.components import copies
from npbayes.priors.components.component import Component
from npbayes.priors.components.missing import with_padding
from npbayes.priors.components.numeric import Numeric
from npbayes.priors.components.units import Encoded, Units

ONLY_EXACT_CELLS = (
    "no missing Gaussian cells, intervals, point masses or StudentT; use npbayes.compare, or component=Gaussian() on "
    "complete rows"
)


@dataclass(frozen=True)
class EncodedTable:
    """Empty rows and copies say nothing, so `table` has none. `given` puts them back, and `groups` covers them."""

    component: Component
    table: Table
    given: GivenRows
    groups: RowGroups | None = None

    @classmethod
    def of(cls, component: Component, table: Table, groups: RowGroups | None = None) -> Self:
        originals = _originals(component, table, groups)
        is_first = True if originals is None else originals == np.arange(len(originals))
        given = GivenRows(table.rows, table.filled & is_first, originals)
        return cls(component, table.only(given.kept), given, groups)

    @property
    def num_rows(self) -> int:
        return len(self.table.values)

    @cached_property
    def units(self) -> Units:
        return units_of(self.component, self.groups)

    @cached_property
    def order(self) -> Ints:
        """A fixed shuffle, after which any run of rows is a fair sample even of sorted data."""
        return np.random.default_rng(0).permutation(self.num_rows)

    @cached_property
    def encoded(self) -> Encoded:
        return self.units.encode(self.table.values[self.order], fitted=True)

    @property
    def x(self) -> Floats:
        return self.encoded.x

    @property
    def log_jacobian(self) -> float:
        return float(self.encoded.log_jacobian.sum())

    @cached_property
    def has_latent_cells(self) -> bool:
        return has_latent_cells(self.units, self.table.values)

    @cached_property
    def without_groups(self) -> "EncodedTable":
        return EncodedTable(self.component, self.table, self.given)

    def target(
        self, model: Mixture, truncation: int | None, *, ordered: bool, rows: slice | Ints = slice(None)
    ) -> Target:
        """Unless the slots are `ordered`, the `truncation` only bounds a finite mixture's components."""
        groups = self.groups and self.groups._replace(codes=self.groups.codes[self.given.places(self.order[rows])])
        weights, slots = model.make_weights(truncation, groups), truncation if ordered else None
        return Target.on_device(self.x[rows], self.encoded.family, model.hyperparameters, slots, weights)

    def padded_target(self, model: Mixture, truncation: int | None) -> Target:
        """For the engines that XLA compiles. The padding is copies of the last row."""
        rows = np.minimum(np.arange(padded_size(self.num_rows)), self.num_rows - 1)
        target = self.target(model, truncation, ordered=True, rows=rows)
        return replace(target, family=with_padding(target.family, len(rows)), num_real=jax.device_put(self.num_rows))

    def why_not_collapsed(self, model: Mixture, truncation: int | None) -> str | None:
        if self.groups:
            return "does not take groups"
        if truncation and model.has_ordered_sticks:
            return "is for the infinite process, so it needs truncation='auto'"
        if not can_collapse(self.units):
            return "takes one Gaussian, one Regression, and families whose posterior is a gamma, a beta or a Dirichlet"
        return None


def _originals(component: Component, table: Table, groups: RowGroups | None) -> Ints | None:
    families = [family for family, _ in component.column_families(table.columns) if isinstance(family, Numeric)]
    if not families or any(family.keep_copies for family in families):
        return None
    values = np.column_stack([table.values, groups.codes]) if groups else table.values
    return copies.originals(values, lambda: exact_cells(component.make_units(), table.values))
