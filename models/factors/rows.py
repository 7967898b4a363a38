"""The rows of a factor model in their shortest form.

Complete rows matter only through their cross-products, so a rotation packs any number of them into as many rows as
there are columns, and leaves rows of zeros. The scores of those matter only through their own cross-products, which
Bartlett's triangle gives in as many rows as there are factors. A sweep then costs the same for a million complete rows
as for a hundred.
"""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Floats, Key
from npbayes.models.matrix.cells import floats
from npbayes.priors.compiling import pytree
from npbayes.priors.components.triangular import WishartRoot


@pytree
@dataclass(frozen=True)
class PackedRows:
    """`x` has the incomplete rows as they are, then the packed ones, then those that stand for `num_zeros` zero rows.

    `constant` is the column of ones under the same rotation. The missing cells are at `missing`, and at
    `missing_in_table` in the table itself.
    """

    x: Array
    constant: Array
    missing: tuple[Array, Array]
    missing_in_table: tuple[Array, Array]
    num_zeros: int = field(metadata={"static": True})
    num_factors: int = field(metadata={"static": True})

    @classmethod
    def of(cls, table: Floats, num_factors: int) -> "PackedRows":
        rows, incomplete = np.column_stack([np.ones(len(table)), table]), np.isnan(table).any(1)
        complete, num_zeros = rows[~incomplete], np.count_nonzero(~incomplete) - rows.shape[1]
        if num_zeros > num_factors:
            complete = np.vstack([np.linalg.qr(complete, "r"), np.zeros((num_factors, rows.shape[1]))])
        rows = np.vstack([rows[incomplete], complete])
        missing, in_table = (jax.device_put(np.nonzero(np.isnan(each))) for each in (rows[:, 1:], table))
        x, constant = floats(np.nan_to_num(rows[:, 1:])), floats(rows[:, 0])
        return cls(x, constant, missing, in_table, int(num_zeros) if num_zeros > num_factors else 0, num_factors)

    @property
    def num_rows(self) -> int:
        """The rows of the table itself."""
        return len(self.x) - self.num_factors + self.num_zeros if self.num_zeros else len(self.x)

    def filled(self, values: Array) -> Array:
        return self.x.at[self.missing].set(values)

    def standard_scores(self, key: Key, num_factors: int) -> Array:
        """Draw what independent standard normal scores become, as (factor, row)."""
        if not self.num_zeros:
            return jax.random.normal(key, (num_factors, len(self.x)))
        normal_key, triangle_key = jax.random.split(key)
        normals = jax.random.normal(normal_key, (num_factors, len(self.x) - num_factors))
        return jnp.concatenate([normals, WishartRoot(self.num_zeros, num_factors).sample(triangle_key)], 1)
