"""A finite mixture's greatest likelihood, by EM (Dempster, Laird and Rubin 1977) from many starts, for AIC and BIC.

Counted often enough, the rows swamp the prior, and a component's posterior shrinks onto the maximum-likelihood
estimate. So a family's variational step is also its EM step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from npbayes.arrays import Floats, Ints
from npbayes.models.mixture.encoded import ONLY_EXACT_CELLS, EncodedTable
from npbayes.models.mixture.starts import scattered_start
from npbayes.models.mixture.tables.parts import gaussian_parts, linear_parts, parts_of
from npbayes.models.mixture.target import features_of
from npbayes.priors.compiling import jit
from npbayes.priors.components.additive import AdditiveFamily, Totals
from npbayes.priors.components.family import Family, Statistics
from npbayes.priors.components.linear import LinearFamily
from npbayes.priors.components.linear_units import LinearUnits
from npbayes.priors.components.local_scale import resolutions
from npbayes.priors.components.normal import Moments, NormalFamily
from npbayes.priors.components.product import Joined, ProductFamily
from npbayes.priors.components.units import Units
from npbayes.priors.components.whitening import Whitening

FLOOR = 1e-6
"""The minimum that is added to a column's variance in each component, as a share of its variance in the data."""

_SWAMPING = 1e11
_NUM_STARTS, _NUM_FINALISTS = 40, 5
_FIRST_STEPS, _MAX_STEPS = 40, 5000
_TOLERANCE = 1e-10


_Step = tuple[Array, Array, Array, Array]
"""Its number, the log-likelihood before and after it, and the responsibilities."""


class Maximum(NamedTuple):
    """`smallest` is the expected number of rows in the smallest component."""

    log_likelihood: float
    num_parameters: int
    num_rows: int
    smallest: float

    @property
    def aic(self) -> float:
        return 2 * self.num_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return float(self.num_parameters * np.log(self.num_rows) - 2 * self.log_likelihood)


def maximise(data: EncodedTable, count: int) -> Maximum:
    """Give many starts a few steps, and take the most promising of them to their optima."""
    if data.has_latent_cells:
        raise ValueError(f"AIC and BIC take {ONLY_EXACT_CELLS}")
    latent = data.table.values.copy()
    for part in gaussian_parts(data.units):
        latent[:, part.places[: part.units.dimension]] = part.bounds(data.table.values).points
    rng, floors = np.random.default_rng(0), variance_floors(latent)
    with jax.enable_x64(True):
        features = features_of(data.encoded.family, data.x)
    starts = [scattered_start(rng, features, count) for _ in range(_NUM_STARTS if count > 1 else 1)]
    starts.sort(key=lambda labels: -run_em(data, count, labels, floors, _FIRST_STEPS).log_likelihood)
    return max(run_em(data, count, labels, floors, _MAX_STEPS) for labels in starts[:_NUM_FINALISTS])


def variance_floors(values: Floats) -> Floats:
    """Without a floor, a component on one value has unbounded likelihood. Rounded values get their rounding error."""
    varies, floors = np.fmax.reduce(values) > np.fmin.reduce(values), np.zeros(values.shape[1])
    floors[varies] = np.maximum(FLOOR * np.nanvar(values[:, varies], 0), resolutions(values[:, varies]) ** 2 / 12)
    return floors


def run_em(data: EncodedTable, count: int, labels: Ints, floors: Floats, max_steps: int) -> Maximum:
    """Run EM from a label for each of the shuffled rows, adding `floors` to the columns' variances."""
    ridges = {}
    for part in gaussian_parts(data.units):
        if not (own := floors[part.places[: part.units.dimension]]).all():
            name = data.table.columns[part.places[own.argmin()]]
            raise ValueError(f"column {name!r} is constant, so the likelihood has no maximum; drop it")
        ridges[part.number] = np.linalg.solve(part.units.factor, np.diag(np.sqrt(own)))
    for places, units, number in linear_parts(data.units):
        ridges[number] = np.eye(units.dimension, 1) * np.sqrt(floors[places[0]]) / units.factor
    weights = (labels == np.arange(count + -count % 8)[:, None]).astype(float)  # spare slots save compiling again
    with jax.enable_x64(True):
        total, sizes = map(np.asarray, _em_steps(data.encoded.family, data.x, ridges, weights, max_steps))
        num_parameters = count - 1 + sum(_num_parameters(part, count) for part in parts_of(data.units))
    num_rows = int(np.count_nonzero(~np.isnan(data.table.values).all(1)))
    return Maximum(float(total) + data.log_jacobian, num_parameters, num_rows, float(sizes[:count].min()))


@jit
def _em_steps(
    family: Family, x: Array, ridges: dict[int | None, Array], weights: Array, max_steps: int
) -> tuple[Array, Array]:
    def step(state: _Step) -> _Step:
        number, _, before, weights = state
        statistics = _floored(family, family.summarise_weighted(x, weights), ridges)
        log_densities = family.expected_log_likelihood(family.reweight(statistics, _SWAMPING), x)
        logits = jnp.log(statistics.count / len(x))[:, None] + log_densities
        return number + 1, before, jax.nn.logsumexp(logits, 0).sum(), jax.nn.softmax(logits, 0)

    def goes_on(state: _Step) -> Array:
        return (state[0] < max_steps) & (jnp.abs(state[2] - state[1]) > _TOLERANCE * len(x))

    *_, total, weights = jax.lax.while_loop(
        goes_on, step, (jnp.array(0), jnp.zeros(()), jnp.array(-np.inf, float), weights)
    )
    return total, weights.sum(1)


def _floored(family: Family, statistics: Statistics, ridges: dict[int | None, Array]) -> Statistics:
    """`ridges` has a root of the whitened floor for each Gaussian part, by its place among the families."""
    if isinstance(family, NormalFamily) and isinstance(statistics, Moments):
        ridge = family.weighted_squares(ridges[None], jnp.ones(family.dimension))
        return statistics._replace(scatter=statistics.scatter + jnp.tensordot(statistics.count, ridge, 0))
    if isinstance(family, LinearFamily) and isinstance(statistics, Totals):
        ridge = ridges[None] @ ridges[None].T
        return statistics._replace(totals=statistics.totals + jnp.tensordot(family.num_counted(statistics), ridge, 0))
    assert isinstance(family, ProductFamily)
    assert isinstance(statistics, Joined)
    parts = list(statistics.parts)
    for number in map(int, ridges):  # type: ignore[arg-type]
        parts[number] = _floored(family.parts[number], parts[number], {None: ridges[number]})
    return statistics._replace(parts=tuple(parts))


def _num_parameters(units: Units, count: int) -> int:
    if isinstance(units, Whitening):
        size, matrix = units.dimension, units.dimension * (units.dimension + 1) // 2
        spreads = {"full": count * matrix, "tied": matrix, "diagonal": count * size, "spherical": count, "known": 0}
        return count * size + spreads[units.structure]
    if isinstance(units, LinearUnits):
        return count * units.dimension  # one response's coefficients, and its noise
    assert isinstance(units.family, AdditiveFamily)
    prior = jax.eval_shape(units.family.prior)
    sums_to_one = np.prod(prior.batch_shape) if isinstance(prior, dist.Dirichlet) else 0
    return count * int(np.prod(prior.shape()) - sums_to_one)
