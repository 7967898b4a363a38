"""The hidden Markov model under NUTS: the path is summed out by the forward algorithm, and drawn afterwards."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpyro.distributions import Distribution, constraints

from npbayes.arrays import Key, Tensor
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.inference.kernels import Record
from npbayes.inference.nuts import NUTSKernel, Sites
from npbayes.inference.options import NUTS
from npbayes.models.hmm import transitions
from npbayes.models.hmm.definition import Drawn, process
from npbayes.models.hmm.finite import FiniteHMM
from npbayes.models.hmm.gibbs import PathGibbs, mass_left_out
from npbayes.models.hmm.sequences import lengths_of
from npbayes.models.hmm.target import GAMMA, NAMES
from npbayes.models.mixture.draws import ATOM_PREFIX, atoms_of
from npbayes.models.mixture.gibbs.restaurant import MIN_WEIGHT
from npbayes.priors.compiling import jit, pytree
from npbayes.priors.components.family import Family, first_cells
from npbayes.priors.components.units import Encoded
from npbayes.priors.latents import StandardisedGamma
from npbayes.priors.partitions import TruncatedSticks
from npbayes.priors.sticks import BetaBreak, log_weights_from_breaks


class _Emissions(Distribution):
    """Each state's distribution of an encoded step, whose parameters are drawn from the family's base measure."""

    support = constraints.real_vector

    def __init__(self, family: Family, size: int, width: int) -> None:
        self.family, self.atoms = family, family.sample_atoms("component", size)
        super().__init__((size,), (width,), validate_args=False)

    def log_prob(self, value: Array, intermediates: object = None) -> Array:  # type: ignore[override]
        return self.family.log_likelihood(self.atoms, value[:, 0]).T


@pytree
@dataclass(frozen=True)
class Observed:
    """The definition on encoded steps, which keep their digits whatever the data's units."""

    family: Family
    x: Tensor
    hyperparameters: Hyperparameters
    truncation: int = field(metadata={"static": True})
    lengths: tuple[int, ...] = field(metadata={"static": True})

    def model(self) -> Drawn:
        family = self.family.sample_cells("cells", jnp.asarray(self.x))
        emissions = partial(_Emissions, family, self.truncation, self.x.shape[1])
        return process(self.hyperparameters, self.truncation, emissions, self.lengths, self.x)


def forward_nuts(
    steps: Encoded, hyperparameters: Hyperparameters, gibbs: PathGibbs, options: NUTS, num_warmup: int
) -> NUTSKernel:
    """It starts from a short run of `gibbs`, since from a random start NUTS seldom finds the states."""
    starts, size = gibbs.target.starts, gibbs.target.truncation

    def start(key: Key) -> Mapping[str, Tensor]:
        path, top, values, x = gibbs.pilot(key)
        counts, named = transitions.count(path, starts, size), dict(zip(NAMES, map(np.asarray, values), strict=True))
        tables = transitions.expected_tables(counts, top, values)
        sites = _sites_near(key, steps.family, gibbs.rows.encoded(steps.x, x), path, counts[:-1], tables, named)
        return {**sites, **{name: named[name] for name in hyperparameters.priors}}

    def with_path(key: Key, described: Sites) -> Record:
        draw = jax.device_get(described)
        hmm, values = FiniteHMM(draw.pop("rows"), atoms_of(draw)), np.array([draw[name] for name in NAMES], float)
        path, draw["total_log_likelihood"] = hmm.draw_posterior_path(np.random.default_rng(key), gibbs.rows, starts)
        top = np.maximum(hmm.rows[-1], MIN_WEIGHT)
        draw["num_tables"] = transitions.expected_tables(transitions.count(path, starts, size), top, values).sum()
        return {**draw, "left_out": mass_left_out(top[-1], values[GAMMA]), **hmm.as_draw(path, gibbs.tracked)}

    lengths = lengths_of(starts)
    model = Partial(Observed.model, Observed(steps.family, steps.x, hyperparameters, size, lengths))
    return NUTSKernel("NUTS with the path summed out", model, Partial(_describe), start, options, num_warmup, with_path)


def _describe(key: Key, drawn: Drawn) -> Sites:
    assert isinstance(drawn.emissions, _Emissions)
    atoms = {f"{ATOM_PREFIX}{name}": values for name, values in drawn.emissions.atoms.items()}
    return drawn.values | atoms | {"rows": jnp.exp(jnp.vstack([drawn.log_rows, drawn.log_top]))}


@jit
def _sites_near(
    key: Key, family: Family, x: Array, path: Array, counts: Array, tables: Array, values: dict[str, Array]
) -> dict[str, Array]:
    breaks = TruncatedSticks(values["top_concentration"], jnp.zeros(())).typical_breaks(tables)
    top = jnp.exp(log_weights_from_breaks(*BetaBreak(1.0, 1.0).log_shares(breaks)))
    prior = values["concentration"] * top + values["stickiness"] * jnp.eye(len(top)) + 1e-30
    typical = prior.sum(1, keepdims=True) * (prior + counts) / (prior + counts).sum(1, keepdims=True)
    gammas = jnp.where(counts > 0, StandardisedGamma(jnp.log(prior)).standardise(jnp.log(typical)), 0)
    atoms = family.site_values("component", family.draw(key, family.summarise(x, path, len(tables))))
    return atoms | first_cells(family, "cells", x) | {"weights_breaks": breaks, "transitions_gammas": gammas}
