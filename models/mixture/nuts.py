"""The mixture under NUTS: assignments are summed out of its definition, and drawn afterwards."""

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.tree_util import Partial

from npbayes.arrays import Key
from npbayes.inference.kernels import Record
from npbayes.inference.nuts import NUTSKernel, Sites
from npbayes.inference.options import NUTS
from npbayes.models.mixture.definition import RandomMeasure, sample_measure
from npbayes.models.mixture.draws import described, trimmed
from npbayes.models.mixture.target import Pilot, Target
from npbayes.models.mixture.weights.protocol import counts_of
from npbayes.priors.compiling import jit, padded_size
from npbayes.priors.components.family import Atoms, first_cells


def summed_nuts(target: Target, pilot: Pilot, options: NUTS, num_warmup: int, num_tracked: int) -> NUTSKernel:
    """It starts from a `pilot` run, since from a random start NUTS seldom finds the clusters."""
    num_rows = target.num_rows

    def start(key: Key) -> Sites:
        assert target.truncation
        labels, position = pilot(key)
        labels, size = np.minimum(labels, target.truncation - 1), min(len(target.x), padded_size(len(labels)))
        labels = np.pad(labels, (0, size - len(labels)), constant_values=target.truncation)  # JAX drops those
        return _sites_near(key, target, labels.astype(np.int32), position)

    def finish(key: Key, draw: Sites) -> Record:
        labels = draw.pop("labels")
        return trimmed(draw, labels, min(num_tracked, num_rows))

    model, describe = Partial(summed_out, target), Partial(_describe, target)
    return NUTSKernel("NUTS with the assignments summed out", model, describe, start, options, num_warmup, finish)


def summed_out(target: Target) -> RandomMeasure[Atoms]:
    """Run the definition on encoded rows, which keep their digits whatever the data's units."""
    assert target.truncation
    measure = sample_measure(target.hyperparameters, target.weights, target.truncation, target.family.sample_atoms)
    family = target.family.sample_cells("cells", target.x)
    log_densities = jnp.where(target.is_real, family.log_likelihood(measure.atoms, target.x), 0)
    numpyro.factor("x", target.weights.log_marginal(measure.log_weights, log_densities))
    return measure


def _describe(target: Target, key: Key, measure: RandomMeasure[Atoms]) -> Sites:
    log_densities = jnp.where(target.is_real, target.family.log_likelihood(measure.atoms, target.x), 0)
    labels, weights = target.weights.assign(key, measure.values, measure.log_weights, log_densities, target.is_real)
    draw = described(weights, measure.atoms, counts_of(labels, target.is_real, len(log_densities)))
    return target.with_log_likelihood(draw) | measure.values | {"labels": labels}


@jit
def _sites_near(key: Key, target: Target, labels: Array, position: Array) -> Sites:
    assert target.truncation
    first = target.of_rows(slice(len(labels)))
    statistics = target.family.summarise(first.x, labels, target.truncation)
    sizes = first.weights.label_sizes(labels, statistics.count)
    weights = target.weights.sites_near(target.hyperparameters.values(position), sizes)
    atoms = target.family.site_values("component", target.family.draw(key, statistics))
    return target.hyperparameters.learned(position) | atoms | weights | first_cells(target.family, "cells", target.x)
