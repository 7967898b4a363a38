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
from npbayes.models.mixture.tables.parts import gaussian_parts

_NEGLIGIBLE_WEIGHT = 1e-12
_GRID_POINTS = 400
_MAX_DRAWS = 500


class Conditional(NamedTuple):
    """`student` holds the degrees of freedom, centre and scale of the new cluster, which has the weight `rest`."""

    weights: Floats
    means: Floats
    sds: Floats
    rest: float
    student: tuple[float, float, float]

    def mean(self) -> float:
        return float(self.weights @ self.means + self.rest * self.student[1])

    def density(self, y: Floats) -> Floats:
        normals = np.exp(-(((y[:, None] - self.means) / self.sds) ** 2) / 2) @ (self.weights / self.sds)
        return np.asarray(normals / np.sqrt(2 * np.pi) + self.rest * scipy.stats.t.pdf(y, *self.student))

    def quantile(self, probability: float) -> float:
        freedom, centre, scale = self.student

        def excess(y: float) -> float:
            normals = self.weights @ special.ndtr((y - self.means) / self.sds)
            return float(normals + self.rest * special.stdtr(freedom, (y - centre) / scale) - probability)

        # It lies among the components' own quantiles.
        own = np.append(
            self.means + self.sds * special.ndtri(probability), centre + scale * special.stdtrit(freedom, probability)
        )
        return float(scipy.optimize.brentq(excess, own.min() - scale, own.max() + scale, xtol=1e-9 * scale))

    def modes(self, prominence: float) -> tuple[Floats, Floats]:
        """Return the modes and their densities, highest first."""
        grid = np.linspace(self.quantile(0.002), self.quantile(0.998), _GRID_POINTS)
        heights = self.density(grid)
        modes = scipy.signal.find_peaks(np.pad(heights, 1), prominence=prominence * heights.max())[0] - 1
        modes = modes[np.argsort(-heights[modes])]
        return grid[modes], heights[modes]


def conditionals(predictive: Predictive, values: Floats) -> Iterator[Conditional]:
    """Yield one for each row. The outcome is the last column, and is missing."""
    predictive = predictive.thinned(spread_evenly(predictive.num_draws, _MAX_DRAWS))
    outcome, occupied = values.shape[1] - 1, predictive.draws["weight"] > 0
    part = next(part for part in gaussian_parts(predictive.units) if outcome in part.places)
    units, own = part.units, part.places.index(outcome)
    atoms = {name: draws[occupied] for name, draws in part.atoms(atoms_of(predictive.draws)).items()}
    # The prior's mean and scale come last, and are regressed like any atom's.
    means = np.vstack([units.decode(atoms["mean"]), units.mean])
    covariances = np.concatenate([units.covariances(atoms), (units.factor @ units.factor.T)[None]])
    lines: dict[bytes, tuple[Floats, Floats, Floats]] = {}
    for row, shares in zip(values[:, part.places], predictive.shares(values), strict=True):
        seen = ~np.isnan(row)
        if seen.tobytes() not in lines:
            lines[seen.tobytes()] = _regressed(covariances, seen, own)
        slopes, variances, prior_precision = lines[seen.tobytes()]
        offsets, weights = row[seen] - means[:, seen], shares[:, :-1][occupied]
        centres, kept = means[:, own] + np.sum(slopes * offsets, 1), weights > _NEGLIGIBLE_WEIGHT
        freedom = units.degrees_of_freedom - units.dimension + 1 + seen.sum()
        stretch = 1 + 1 / units.mean_precision + offsets[-1] @ prior_precision @ offsets[-1]
        student = freedom, centres[-1], np.sqrt(variances[-1] * stretch / freedom)
        yield Conditional(
            weights[kept], centres[:-1][kept], np.sqrt(variances[:-1][kept]), shares[:, -1].sum(), student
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
