"""`PolyaTree`, and what it declares. Only the precision is left to an engine, and the rest is drawn exactly."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Floats
from npbayes.inference import scalars
from npbayes.inference.declaration import Declaration
from npbayes.inference.groups import draws_dataset
from npbayes.inference.indexes import coordinate, encode_index
from npbayes.inference.intervals import blocks
from npbayes.inference.kernels import Draws
from npbayes.inference.result import Run
from npbayes.inference.serialization import registered
from npbayes.inference.zoo import ZooModel
from npbayes.models.polya.bases import quantiles
from npbayes.models.polya.conjugate import Evidence, Trees, draw_shifts, levels_at
from npbayes.models.polya.definition import PolyaDefinition
from npbayes.models.polya.reading import read_sample
from npbayes.models.polya.result import PolyaFit


@registered("PolyaTree")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PolyaTree(PolyaDefinition, ZooModel[PolyaFit]):
    """The density of one variable, as random departures from a base distribution at every scale.

    The base's quantiles cut the line into 2^depth cells, which a binary tree of splits gathers::

        shift ~ Uniform(0, …, 2^depth − 1)                         moves every split by that many cells
        left share of a split at level j ~ Beta(precision·j², precision·j²)
        x_i ~ the base, with each cell's mass the product of the shares above it

    The shares and the shift are summed out exactly, so the engines see only the precision. The data are one column.

    Parameters
    ----------
    base
        A continuous NumPyro distribution with a ``cdf``. By default a fitted normal, logistic or Cauchy one, or with
        `bounds` an exponential or a uniform one: whichever gives the tree the highest marginal likelihood.
    bounds
        ``(low, high)`` for the fitted base, with None for an open end. Values may lie on a bound. By default data
        that are never negative are bounded at 0, if the log evidence favours that by 3.
    precision
        How closely the density follows the base: a number, or a prior to learn it under. By default LogNormal(0, 2).
    depth
        The number of levels, at most 12. By default about one cell for two rows, with 8 to 10 levels.
    shifted
        Whether to average over the shifts. Without them it is the classical tree, whose edges show.
    resolution
        The step to which the data were rounded. Tied values are spread evenly over it, since a tree would give each a
        spike. By default the least distance between values, if some are tied. 0 takes the values as they are.

    References
    ----------
    Lavine (1992); Hanson (2006); Holmes, Caron, Griffin and Stephens (2015).
    """

    def declare(self, data: object = None, *extra: object, **unknown: object) -> Declaration:
        self._refuse_surplus("one column of numbers", extra, unknown)
        model, values = self.resolve(data), read_sample(data, "data")
        evidence = model.evidence(x := model.unrounded(values))
        return scalars.declare(
            model,
            values.to_numpy(),
            scalars.Target(evidence, model.hyperparameters),
            algorithm="Slice sampling of the precision, then exact draws of the shift and the tree",
            slice_steps=1,
            lengths={"gibbs": (20, 500), "nuts": (300, 750), "svi": (0, 500)},
            result=partial(_result, model, values, x, evidence),
        )


def _result(
    model: PolyaDefinition, values: pd.Series, x: Floats, evidence: Evidence, draws: Draws, run: Run
) -> PolyaFit:
    statistics, rng = dict(draws), np.random.default_rng(run.seed)
    precision = statistics.pop("precision")
    statistics["shift"] = draw_shifts(rng, evidence, precision)
    trees = Trees(model.cell_counts(x), precision.ravel(), statistics["shift"].ravel())
    posterior = dict.fromkeys(model.hyperparameters.priors, precision)
    posterior["median"] = _draw_medians(model, rng, trees).reshape(precision.shape)
    labels = {"rows": encode_index(values.index), "columns": encode_index(pd.Index([values.name]))}
    observed = xr.Dataset({"x": ("row", values.to_numpy())}, {"row": coordinate(values.index)}, labels)
    groups = {"posterior": draws_dataset(posterior), "sample_stats": draws_dataset(statistics)}
    return PolyaFit(model, groups | {"observed_data": observed}, run)


def _draw_medians(model: PolyaDefinition, rng: np.random.Generator, trees: Trees) -> Floats:
    masses = (trees.subset(block).draw_masses(rng) for block in blocks(len(trees.shifts), 16 * 2**trees.depth))
    return quantiles(model.fitted_base, np.concatenate([levels_at(m, np.full(len(m), 0.5)) for m in masses]))
