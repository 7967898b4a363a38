"""`PitmanYorSpecies`, and what it declares to the engines."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.datasets.counts import read_counts
from npbayes.inference import scalars
from npbayes.inference.declaration import Declaration
from npbayes.inference.groups import draws_dataset
from npbayes.inference.indexes import coordinate, encode_index
from npbayes.inference.kernels import Draws
from npbayes.inference.result import Run
from npbayes.inference.serialization import registered
from npbayes.inference.zoo import ZooModel
from npbayes.models.species.definition import SpeciesDefinition
from npbayes.models.species.result import SpeciesFit
from npbayes.models.species.urn import Spectrum, Urn


@registered("PitmanYorSpecies")
@dataclass(frozen=True, eq=False, repr=False)
class PitmanYorSpecies(SpeciesDefinition, ZooModel[SpeciesFit]):
    """Species, words or other kinds drawn from a Pitman-Yor process: how many are still unseen?

    After n draws of K kinds::

        P(the next is kind k) = (n_k − discount) / (n + concentration)
        P(the next is new)    = (concentration + K·discount) / (n + concentration)

    The data are the count n_k of each kind. Nothing is truncated. `fit` works in 64 bits, and if you run NumPyro's own
    samplers on more than about 10,000 draws, so should you.

    Parameters
    ----------
    concentration
        A number, or a prior to learn it under. By default LogNormal(3, 3), which spans 0.05 to 8,000.
    discount
        A number from 0 to below 1, or a prior to learn it under. By default uniform.

    References
    ----------
    Pitman (1995); Favaro, Lijoi, Mena and Prünster (2009).
    """

    def declare(self, counts: object = None, *extra: object, **unknown: object) -> Declaration:
        self._refuse_surplus("one column of counts", extra, unknown)
        read = read_counts(counts)
        return scalars.declare(
            self,
            read.to_numpy(),
            scalars.Target(Spectrum.of(read), self.hyperparameters),
            algorithm="Slice sampling of the concentration and the discount",
            slice_steps=3,  # the parameters are correlated, so one update moves little
            lengths={"gibbs": (50, 1000), "nuts": (500, 1000), "svi": (0, 1000)},
            result=partial(_result, self, read),
        )


def _result(model: SpeciesDefinition, counts: pd.Series, draws: Draws, run: Run) -> SpeciesFit:
    statistics = dict(draws)
    parameters = {name: statistics.pop(name) for name in ("concentration", "discount")}
    urn = Urn(**parameters, total=counts.sum(), kinds=len(counts))
    posterior = {name: parameters[name] for name in sorted(model.hyperparameters.priors)}
    posterior["unseen_mass"] = urn.draw_unseen_mass(np.random.default_rng(run.seed))
    variables = {"count": ("kind", counts.to_numpy()), "num_kinds": ("sample", [len(counts)])}
    observed = xr.Dataset(variables, {"kind": coordinate(counts.index)}, {"kinds": encode_index(counts.index)})
    groups = {"posterior": draws_dataset(posterior), "sample_stats": draws_dataset(statistics)}
    return SpeciesFit(model, groups | {"observed_data": observed}, run)
