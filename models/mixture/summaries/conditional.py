"""The posterior predictive of a Gaussian outcome given its row: a normal for each atom of each draw, and a Student."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy
from scipy import special

from npbayes.arrays import Bools, Floats
from npbayes.inference.intervals import spread_evenly
from npbayes.models.mixture.draws import atoms_of
from npbayes.models.mixture.summaries.predictive import Predictive
from npbayes.models.mixture.tables.parts import gaussian_parts, spike_chances
from npbayes.priors.components.intervals import conditioned
from npbayes.priors.components.readings import Reading

_NEGLIGIBLE_WEIGHT = 1e-12
_GRID_POINTS = 400
_MAX_DRAWS = 500


class Conditional(NamedTuple):
    """`student` holds the degrees of freedom, centre and scale of the new cluster, which has the weight `rest`.

    Those are in the latent units of the `reading`, whose point masses have the chances `masses`.
    """

    weights: Floats
    means: Floats
    sds: Floats
    rest: float
    student: tuple[float, float, float]
    reading: Reading
    masses: Floats

    def mean(self) -> float:
        reading, centres = self.reading, np.append(self.means, self.student[1])
        if reading.knees or reading.has_intervals:
            centres = reading.expansion(centres, np.append(self.sds, self.student[2]), spacing=0.25)[1]
        total = np.append(self.weights, self.rest) @ centres + self.masses @ np.array(reading.spikes or ())
        return float(total if reading.spikes else reading.clipped(total))

    def density(self, y: Floats) -> Floats:
        """An interval or a point mass has its probability."""
        bounds, found = self.reading.bounds(y), np.zeros(len(y))
        z, is_interval = bounds.lower[bounds.is_exact], bounds.is_interval
        normals = np.exp(-(((z[:, None] - self.means) / self.sds) ** 2) / 2) @ (self.weights / self.sds)
        found[bounds.is_exact] = normals / np.sqrt(2 * np.pi) + self.rest * scipy.stats.t.pdf(z, *self.student)
        found[is_interval] = [
            self._below(high) - self._below(low) for low, high in np.transpose(bounds[:2])[is_interval]
        ]
        at_masses = np.append(0.0, self.masses)[self.reading.spike_codes(y).astype(int)]
        return np.asarray(found * np.exp(bounds.log_jacobian) + at_masses)

    def quantile(self, probability: float) -> float:
        for at, mass in sorted(zip(self.reading.spikes or (), self.masses, strict=True)):
            is_end = {self.reading.lowest: 0.0, self.reading.highest: 1 - self.masses.sum()}
            if probability <= (below := is_end[at] if at in is_end else self._below(self.reading.latent(at))):
                break
            if probability <= below + mass:
                return at
            probability -= mass
        (freedom, centre, scale), share = self.student, min(probability / (1 - self.masses.sum()), 1 - 1e-9)
        # It lies among the components' own quantiles.
        own = np.append(self.means + self.sds * special.ndtri(share), centre + scale * special.stdtrit(freedom, share))
        z = scipy.optimize.brentq(
            lambda z: self._below(z) / self._below(np.inf) - share,
            own.min() - scale,
            own.max() + scale,
            xtol=1e-9 * scale,
        )
        return float(self.reading.quantile(np.float64(z)))

    def modes(self, prominence: float) -> tuple[Floats, Floats]:
        """Return the modes and their densities, highest first."""
        grid = np.linspace(self.quantile(0.002), self.quantile(0.998), _GRID_POINTS)
        grid = np.unique(self.reading.rounded(grid)) if self.reading.is_coarse else grid
        heights = self.density(grid)
        modes = scipy.signal.find_peaks(np.pad(heights, 1), prominence=prominence * heights.max())[0] - 1
        modes = modes[np.argsort(-heights[modes])]
        return grid[modes], heights[modes]

    def _below(self, z: float) -> float:
        freedom, centre, scale = self.student
        normals = self.weights @ special.ndtr((z - self.means) / self.sds)
        return float(normals + self.rest * special.stdtr(freedom, (z - centre) / scale))


def conditionals(predictive: Predictive, values: Floats) -> Iterator[Conditional]:
    """Yield one for each row. The outcome is the last column, and is missing."""
    predictive = predictive.thinned(spread_evenly(predictive.num_draws, _MAX_DRAWS))
    outcome, occupied = values.shape[1] - 1, predictive.draws["weight"] > 0
    part = next(part for part in gaussian_parts(predictive.units) if outcome in part.places)
    units, own, bounds = part.units.latent, part.places.index(outcome), part.bounds(values)
    atoms = {name: draws[occupied] for name, draws in part.atoms(atoms_of(predictive.draws)).items()}
    # The prior's mean and scale come last, and are regressed like any atom's.
    means = np.vstack([units.decode(atoms["mean"]), units.mean])
    covariances = np.concatenate([units.covariances(atoms), (units.factor @ units.factor.T)[None]])
    chances = spike_chances(part, own, atoms)
    chances = (
        np.ones((len(means), 1)) if chances is None else np.vstack([chances, 0 * chances[0] + 1 / chances.shape[1]])
    )
    lines: dict[bytes, tuple[Floats, Floats, Floats]] = {}
    for row, lower, upper, shares in zip(bounds.points, *bounds[:2], predictive.shares(values), strict=True):
        seen = ~np.isnan(row)
        if seen.tobytes() not in lines:
            lines[seen.tobytes()] = _regressed(covariances, seen, own)
        slopes, variances, prior_precision = lines[seen.tobytes()]
        offsets, weights = row[seen] - means[:, seen], np.append(shares[:, :-1][occupied], shares[:, -1].sum())
        centres, masses, weights = (
            means[:, own] + np.sum(slopes * offsets, 1),
            weights @ chances[:, 1:],
            weights * chances[:, 0],
        )
        freedom = units.degrees_of_freedom - units.dimension + 1 + seen.sum()
        stretch = 1 + 1 / units.mean_precision + offsets[-1] @ prior_precision @ offsets[-1]
        student = freedom, centres[-1], np.sqrt(variances[-1] * stretch / freedom)
        kept = np.flatnonzero(weights[:-1] > _NEGLIGIBLE_WEIGHT)
        centres, variances = centres[kept], variances[kept]
        if (lower < upper).any():
            lower, upper = np.where(seen, lower, 1.0), np.where(seen, upper, -1.0)
            given = conditioned(means[kept], covariances[kept], lower, upper)
            centres, variances = given.mean[:, own], given.covariance[:, own, own]
        yield Conditional(
            weights[kept], centres, np.sqrt(variances), weights[-1], student, part.units.readings[own], masses
        )


def class_probabilities(predictive: Predictive, values: Floats, num_classes: int) -> Floats:
    """Return them as (row, class), for an outcome that is categorical."""
    each = np.repeat(values, num_classes, 0)
    each[:, -1] = np.resize(np.arange(num_classes), len(each))
    return np.asarray(special.softmax(predictive.log_density(each).reshape(len(values), -1), 1))


def _regressed(covariances: Floats, seen: Bools, own: int) -> tuple[Floats, Floats, Floats]:
    among, across = covariances[:, seen][:, :, seen], covariances[:, seen, own]
    slopes = np.linalg.solve(among, across[..., None])[..., 0]
    return slopes, covariances[:, own, own] - np.sum(slopes * across, 1), np.linalg.inv(among[-1])
