"""Learning a Gaussian base measure's defaults from the rows.

A short chain moves between the partition and the hyperparameters, whose priors are centred on the first defaults. They
are then fixed at their posterior geometric means, so that every engine fits one model.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.special import gammaln

from npbayes.arrays import Floats, Ints
from npbayes.inference import univariate
from npbayes.inference.blas import one_blas_thread
from npbayes.inference.univariate import ClosedForm
from npbayes.models.mixture import starts
from npbayes.models.mixture.conjugate_draws import draw_roots, gaussian_statistics
from npbayes.models.mixture.learning_lines import learned_lines
from npbayes.models.mixture.loops import collapsed_loop as loop
from npbayes.models.mixture.loops import table
from npbayes.models.mixture.loops.family import log_odds_of_split
from npbayes.priors.components.component import Component
from npbayes.priors.components.gaussian import Gaussian, whitening
from npbayes.priors.components.gaussian_defaults import scale_over_covariance
from npbayes.priors.components.local_scale import completed_sample
from npbayes.priors.components.regression import Linear
from npbayes.priors.components.whitening import Whitening
from npbayes.priors.robust import without_wild

G = TypeVar("G", bound=Gaussian)

MIN_COLUMNS = 5
"""With fewer, the clusters hold too few numbers to say much about their prior."""

PRECISION_SHAPE = 2.0
FREEDOM_SD, STRETCH_SD = 1.0, 0.5  # of their logarithms
_MAX_ROWS = 1000
_FIRST_PLANS = [[loop.MERGE_UPHILL] * 10 + [loop.REASSIGN]] * 12
_KEPT_PLANS = [[loop.SPLIT_OR_MERGE, loop.REASSIGN]] * 16


class Values(NamedTuple):
    """`stretches` multiply the columns' typical standard deviations within a cluster."""

    mean_precision: float
    freedom: float
    stretches: Floats


class _Function(NamedTuple):
    log_likelihood: Callable[[float], float]


@dataclass(frozen=True)
class Hierarchy:
    """The priors on the hyperparameters, around `first`. Each is either learned or kept."""

    first: Whitening
    learns_precision: bool
    learns_scale: bool

    @property
    def block(self) -> int:
        return self.first.dimension if self.first.structure in ("full", "tied") else 1

    def units(self, values: Values) -> Whitening:
        weights = [scale_over_covariance(own, self.block) for own in (values.freedom, self.first.degrees_of_freedom)]
        factor = math.sqrt(weights[0] / weights[1]) * values.stretches[:, None] * self.first.factor
        return replace(
            self.first, factor=factor, mean_precision=values.mean_precision, degrees_of_freedom=values.freedom
        )

    def update(self, rng: np.random.Generator, values: Values, rows: Floats, labels: Ints) -> Values:
        """Draw the freedom and a common stretch with the atoms integrated out, and the rest given new atoms."""
        if self.learns_scale:
            values = self._freedom_and_stretch(rng, values, rows, labels)
        units, size = self.units(values), int(labels.max()) + 1
        precisions, centres, counts, scatters = gaussian_statistics(units, units.whiten(rows), labels, size)
        roots = draw_roots(np.random.RandomState(rng.integers(2**32)), units, counts, scatters)
        if self.learns_precision:
            standard = (centres[:, None] @ roots)[:, 0] if roots.ndim == 3 else centres * roots
            standard += rng.standard_normal(centres.shape) / np.sqrt(precisions)[:, None]
            rate = PRECISION_SHAPE / self.first.mean_precision + np.square(standard).sum() / 2
            values = values._replace(mean_precision=rng.gamma(PRECISION_SHAPE + centres.size / 2) / rate)
        if self.learns_scale and units.structure != "spherical":
            values = values._replace(stretches=self._each_stretch(rng, values, units, roots))
        return values

    def _freedom_and_stretch(self, rng: np.random.Generator, values: Values, rows: Floats, labels: Ints) -> Values:
        units, block = self.units(values), self.block
        _, _, counts, scatters = gaussian_statistics(units, units.whiten(rows), labels, int(labels.max()) + 1)
        spectra = np.linalg.eigvalsh(scatters).clip(0) if scatters.ndim == 3 else scatters
        offsets, counts = np.arange(spectra.shape[1]) * (block > 1), counts[:, None]
        present = scale_over_covariance(values.freedom, block)

        def log_likelihood(excess: float, stretch: float) -> float:
            freedom = excess + block - 1
            scale = stretch**2 * scale_over_covariance(freedom, block) / present
            gammas = gammaln((freedom + counts - offsets) / 2) - gammaln((freedom - offsets) / 2)
            return float(
                np.sum(gammas + (freedom * math.log(scale) - (freedom + counts) * np.log(scale + spectra)) / 2)
            )

        logs, excess = np.log(values.stretches), values.freedom - block + 1
        number = 1 if units.structure == "spherical" else len(logs)
        of_excess = _log_normal(math.log(self.first.degrees_of_freedom - block + 1), FREEDOM_SD)
        of_stretch = _log_normal(-logs.mean(), STRETCH_SD / math.sqrt(number))
        excess = univariate.drawn(rng, of_excess, _Function(lambda own: log_likelihood(own, 1.0)), excess)
        stretch = univariate.drawn(rng, of_stretch, _Function(lambda own: log_likelihood(excess, own)), 1.0)
        return Values(values.mean_precision, excess + block - 1, stretch * values.stretches)

    def _each_stretch(self, rng: np.random.Generator, values: Values, units: Whitening, roots: Floats) -> Floats:
        """Given the precisions, factors m on the stretches have the likelihood ∏ m^(count·freedom)·exp(−mᵀ·Q·m / 2)."""
        if roots.ndim == 3:
            scaled = np.linalg.inv(units.coordinates).T @ roots
            quadratic = (scaled @ scaled.mT).sum(0) * (units.coordinates @ units.coordinates.T)
        else:
            quadratic = np.diag(np.square(roots).sum(0))
        factors, power = np.ones(units.dimension), len(roots) * values.freedom
        for j, stretch in enumerate(values.stretches):
            own, across = float(quadratic[j, j]), float(quadratic[j] @ factors - quadratic[j, j])
            given = _Function(lambda m, own=own, across=across: power * math.log(m) - m * (own * m / 2 + across))  # type: ignore[misc]
            factors[j] = univariate.drawn(rng, _log_normal(-math.log(stretch), STRETCH_SD), given, 1.0)
        return np.asarray(factors * values.stretches)


def learned(given: Any, resolved: Any, rows: Callable[[], Floats]) -> Component:
    """Return a `resolved` Gaussian or linear component, with the hyperparameters learned that `given` left out."""
    return (
        learned_lines(given, resolved, rows())
        if isinstance(given, Linear)
        else _learned_gaussian(given, resolved, rows)
    )


def _learned_gaussian(given: Gaussian, resolved: G, latent_rows: Callable[[], Floats]) -> G:
    first, has_scale = whitening(resolved), given.scale is not None or given.degrees_of_freedom is not None
    hierarchy = Hierarchy(first, given.mean_precision is None, not has_scale)
    if first.dimension < MIN_COLUMNS or first.structure == "known" or (has_scale and not hierarchy.learns_precision):
        return resolved
    rng, rows = np.random.default_rng(0), latent_rows()
    rows = completed_sample(without_wild(rows))
    if not has_scale:
        hierarchy = replace(hierarchy, first=_with_real_correlations(first, min(len(rows), _MAX_ROWS)))
    with one_blas_thread():
        values = _posterior_centre(rng, hierarchy, rows[rng.permutation(len(rows))[:_MAX_ROWS]])
    if has_scale:
        return replace(resolved, mean_precision=values.mean_precision)
    matrix = (factor := hierarchy.units(values).factor) @ factor.T
    scale = {"diagonal": np.diag(matrix), "spherical": matrix[0, 0]}.get(first.structure, matrix)
    precision = given.mean_precision or values.mean_precision
    return replace(resolved, mean_precision=precision, degrees_of_freedom=values.freedom, scale=scale)


def _with_real_correlations(units: Whitening, num_rows: int) -> Whitening:
    """Shrink the first scale's correlations by their share of noise (Schäfer and Strimmer 2005).

    They came from these rows, so the chain would take that noise for something that all clusters share.
    """
    correlations, identity = units.coordinates @ units.coordinates.T, np.eye(units.dimension)
    noise = np.sum((1 - correlations**2) ** 2) * 2 / num_rows  # pairs of neighbours are worth about half the rows
    share = min(noise / max(np.sum((correlations - identity) ** 2), 1e-300), 1.0)
    factor = np.linalg.cholesky((1 - share) * correlations + share * identity)
    return replace(units, factor=np.linalg.norm(units.factor, axis=1, keepdims=True) * factor)


def _posterior_centre(rng: np.random.Generator, hierarchy: Hierarchy, rows: Floats) -> Values:
    """Start from too many clusters. Under the first defaults a merged pair may never be split."""
    first, kept = hierarchy.first, []
    values, x = Values(first.mean_precision, first.degrees_of_freedom, np.ones(first.dimension)), first.whiten(rows)
    labels = starts.k_means(x, starts.scattered_start(rng, x, min(24, 1 + len(x) // 8)), x)
    labels = np.unique(labels, return_inverse=True)[1].astype(np.int64)
    for number, plan in enumerate([[], [], *_FIRST_PLANS, *_KEPT_PLANS]):
        values = hierarchy.update(rng, values, rows, labels)
        _move_rows(rng, units := hierarchy.units(values), rows, labels, np.array(plan, np.int64))
        if number == len(_FIRST_PLANS) and units.structure == "full":
            x = units.whiten(rows)
            labels = starts.with_hidden_cuts(x, labels, partial(log_odds_of_split, _prior(units, x), x))
        kept.append(values)
    means = [np.exp(np.log(own).mean(0)) for own in zip(*kept[-len(_KEPT_PLANS) :], strict=True)]
    return Values(float(means[0]), float(means[1]), means[2])


def _move_rows(rng: np.random.Generator, units: Whitening, rows: Floats, labels: Ints, plan: Ints) -> None:
    """Under a Dirichlet process of concentration 1."""
    x = units.whiten(rows)
    if units.structure == "tied":
        statistics = gaussian_statistics(units, x, labels, int(labels.max()) + 1)[2:]
        x = x @ draw_roots(np.random.RandomState(rng.integers(2**32)), units, *statistics)[0]
    loop.sweep(int(rng.integers(2**32)), _prior(units, x), x, labels, np.ones(len(x) + 1), 0.0, plan)


def _prior(units: Whitening, x: Floats) -> table.Prior:
    return table.make_prior(table.STRUCTURES[units.structure], units.mean_precision, units.degrees_of_freedom, *x.shape)


def _log_normal(centre: float, sd: float) -> ClosedForm:
    return ClosedForm(power=-1.0, spread=0.5 / sd**2, centre=centre)
