"""A table as the collapsed loop takes it: one block of Gaussian columns, then what a row adds to gamma functions.

The marginal likelihood under a gamma, beta or Dirichlet prior is the ratio of two of its normalising constants. So any
family with such a posterior fits the loop, a user's own included.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from npbayes.arrays import Floats
from npbayes.models.mixture.gibbs import collapsed_loop as loop
from npbayes.models.mixture.tables.parts import dirichlet_parameters, parts_of
from npbayes.priors.compiling import jit
from npbayes.priors.components.additive import AdditiveFamily
from npbayes.priors.components.family import Family
from npbayes.priors.components.product import Product, ProductFamily
from npbayes.priors.components.units import Units
from npbayes.priors.components.whitening import Whitening

# Given a tied covariance, the rows are whitened again and the covariance is as good as known.
_STRUCTURES = {
    "full": loop.FULL,
    "diagonal": loop.DIAGONAL,
    "spherical": loop.SPHERICAL,
    "tied": loop.KNOWN,
    "known": loop.KNOWN,
}


class LoopRows(NamedTuple):
    """`gaussian` picks the whitened columns out of a row. `tied_root` names the atoms' shared root, if there is one."""

    prior: loop.Prior
    gaussian: slice
    additions: Floats
    tied_root: str | None

    def table(self, x: Floats, root: Floats) -> Floats:
        whitened = x[:, self.gaussian] @ root if self.tied_root else x[:, self.gaussian]
        return np.ascontiguousarray(np.hstack([whitened, self.additions]) if self.additions.size else whitened)


def loop_rows(units: Units, family: Family, x: Floats) -> LoopRows:
    parts, is_product = parts_of(units), isinstance(units, Product)
    starts = np.cumsum([0, *(family.widths if isinstance(family, ProductFamily) else ())])
    settings, gaussian, tied_root = (loop.KNOWN, 1.0, 0.0), slice(0, 0), None
    blocks = [np.zeros((len(x) + 2, 0))]
    for number, (part, start) in enumerate(zip(parts, starts, strict=False)):
        columns = slice(start, start + part.dimension)
        if isinstance(part, Whitening):
            settings, gaussian = (_STRUCTURES[part.structure], part.mean_precision, part.degrees_of_freedom), columns
            tied_root = (f"{number}_root" if is_product else "root") if part.structure == "tied" else None
        else:
            blocks.append(np.asarray(_gamma_arguments(part.family, x[:, columns])))
    kinds, empty, additions = (whole := np.hstack(blocks))[0], whole[1], whole[2:]
    prior = loop.make_prior(*settings, len(x), int(gaussian.stop - gaussian.start), kinds.astype(np.int64), empty)
    return LoopRows(prior, gaussian, additions, tied_root)


@jit
def _gamma_arguments(family: AdditiveFamily, x: Array) -> Array:
    """Return the arguments' kinds, their values under the prior, and then what each row adds to them."""
    statistics = family.row_statistics(x)
    posterior = family.conjugate.posterior(jnp.concatenate([0 * statistics[:1], statistics]))
    if isinstance(posterior, dist.Gamma):
        values = jnp.stack(jnp.broadcast_arrays(posterior.concentration, posterior.rate), -1)
        kinds = [loop.SHAPE, loop.RATE]
    else:
        shares = dirichlet_parameters(posterior)
        values = jnp.concatenate([shares, shares.sum(-1, keepdims=True)], -1)
        kinds = [loop.SHARE] * shares.shape[-1] + [loop.TOTAL]
    marks = jnp.broadcast_to(jnp.array(kinds, float), values.shape[1:])
    return jnp.concatenate([marks[None], values[:1], values[1:] - values[0]]).reshape(len(x) + 2, -1)
