"""The units of Gaussian columns that have a `Reading` each, and of their point masses."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from npbayes.arrays import Floats
from npbayes.priors.components.conjugate import AdditiveUnits
from npbayes.priors.components.intervals import IntervalNormal, conditioned, finite_bounds
from npbayes.priors.components.readings import Bounds, Reading, bounds_of, recorded
from npbayes.priors.components.rows import TakesMissing
from npbayes.priors.components.units import Encoded
from npbayes.priors.components.whitening import GaussianAtoms, Whitening

_HERMITE_TERMS = 6


@dataclass(frozen=True)
class Measured(Whitening):
    """Atoms may bring ``spike_0``, ``spike_1`` and so on: the chances in each column that has point masses."""

    column_readings: tuple[Reading, ...]

    @property
    def readings(self) -> tuple[Reading, ...]:
        return self.column_readings

    def bounds(self, values: Floats) -> Bounds:
        return bounds_of(self.readings, values)

    def encode(self, values: Floats, *, fitted: bool = False) -> Encoded:
        bounds = self.bounds(values)
        points, is_interval = bounds.points, bounds.is_interval
        if not is_interval.any():
            family, x, log_jacobian = self.latent.encode(points, fitted=fitted)
            return Encoded(family, x, log_jacobian + bounds.log_jacobian)
        missing, lengths, scales = np.isnan(points), self.directions[1], np.linalg.norm(self.factor, axis=1)
        ends = finite_bounds(*((end - self.mean) / scales for end in bounds[:2]))
        x = np.hstack([self.whiten(np.where(missing, self.mean, points)), missing, *ends])
        columns = tuple(j for j, reading in enumerate(self.readings) if reading.has_intervals)
        arrays: tuple[Any, Any] = self.coordinates, scales * lengths
        log_jacobian = self.log_jacobian - ~bounds.is_exact @ np.log(lengths) + bounds.log_jacobian
        return Encoded(IntervalNormal(self.family, *arrays, columns), x, log_jacobian)

    def decode(self, rows: Floats) -> Floats:
        return np.asarray(recorded(self.readings, self.latent.decode(rows)))

    def parameters(self, atoms: dict[str, Floats]) -> dict[str, Floats]:
        mean, variance, _ = self._moments(atoms, 0)
        return {"mean": mean, "sd": np.sqrt(variance)}

    def covariances(self, atoms: dict[str, Floats]) -> Floats:
        """By Mehler's formula, a power series in the latent correlation."""
        latent = self.latent.covariances(atoms)
        if all(reading.is_plain for reading in self.readings):
            return latent
        (_, variance, coefficients), sd = self._moments(atoms, _HERMITE_TERMS), np.sqrt(np.einsum("kii->ki", latent))
        correlation, found = latent / sd[:, None] / sd[..., None], np.zeros(latent.shape)
        for own in coefficients[::-1]:
            found = correlation * (found + own[:, None] * own[..., None])
        np.einsum("kii->ki", found)[:] = variance
        return found

    def labels(self, columns: Sequence[Hashable]) -> dict[str, list[Hashable]]:
        uppers = iter(columns[self.dimension :])
        pairs = zip(columns, self.readings, strict=False)
        return super().labels([f"{name} to {next(uppers)}" if own.is_censored else name for name, own in pairs])

    def base_measure(self, name: str, size: int) -> GaussianAtoms:
        atoms = super().base_measure(name, size)
        return _MeasuredAtoms(atoms.mean, atoms.covariance, self.readings)

    def marginal(self, column: int, atoms: dict[str, Floats]) -> tuple[Whitening, dict[str, Floats]]:
        """It leaves out any point masses, and takes exact values in place of censored ones."""
        units, own = self.latent.marginal(column, atoms)
        reading = replace(self.readings[column], spikes=None, is_censored=None)
        return Measured(**vars(units), column_readings=(reading,)), own

    def _moments(self, atoms: dict[str, Floats], order: int) -> tuple[Floats, Floats, Floats]:
        """Return the recorded values' means and variances, and their Hermite coefficients as (order, atom, column)."""
        mean, sd = self.latent.parameters(atoms).values()
        variance, coefficients, spiked = sd**2, np.zeros((order, *mean.shape)), 0
        coefficients[:1] = sd
        for j, reading in enumerate(self.readings):
            if not replace(reading, is_censored=None, spikes=None).is_plain:
                found = reading.expansion(mean[:, j], sd[:, j], order)
                variance[:, j], mean[:, j], coefficients[..., j] = found[0], found[1], found[2:]
            if reading.spikes:
                chances, spiked = atoms[f"spike_{spiked}"][:, 0], spiked + 1
                places = np.column_stack([mean[:, j], np.tile(reading.spikes, (len(mean), 1))])
                mean[:, j] = np.sum(chances * places, 1)
                variance[:, j] = chances[:, 0] * variance[:, j] + np.sum(chances * (places - mean[:, [j]]) ** 2, 1)
                coefficients[..., j] *= chances[:, 0]
        return mean, variance, coefficients


@dataclass(frozen=True)
class SpikeUnits(AdditiveUnits):
    """Which of a column's point masses a cell is at, if any. It shares that column with the `Measured` before it."""

    reading: Reading = field(kw_only=True)

    def encode(self, values: Floats, *, fitted: bool = False) -> Encoded:
        return super().encode(self.reading.spike_codes(values), fitted=fitted)

    def decode(self, rows: Floats) -> Floats:
        return np.asarray(np.take([np.nan, *(self.reading.spikes or ())], rows.astype(int)))

    def parameters(self, atoms: dict[str, Floats]) -> dict[str, Floats]:
        return {name: values[:, 1:] for name, values in super().parameters(atoms).items()}

    def labels(self, columns: Sequence[Hashable]) -> dict[str, list[Hashable]]:
        return {"probability": [f"{columns[0]}={at:g}" for at in self.reading.spikes or ()]}

    def base_measure(self, name: str, size: int) -> Any:
        return _SpikeAtoms(super().base_measure(name, size).parameter, self.reading)


@dataclass(frozen=True)
class _MeasuredAtoms(GaussianAtoms):
    readings: tuple[Reading, ...]

    def __getitem__(self, assignments: ArrayLike) -> "MeasuredNormal":
        return MeasuredNormal(self.mean[assignments], self.covariance[assignments], self.readings)


@dataclass(frozen=True)
class _SpikeAtoms:
    chances: Array
    reading: Reading

    def __getitem__(self, assignments: ArrayLike) -> "Spiked":
        return Spiked(self.chances[assignments][..., 0, :], self.reading)


class MeasuredNormal(TakesMissing):
    """Rows as the `readings` record a latent normal."""

    pytree_data_fields = ("centre", "covariance")
    pytree_aux_fields = ("readings",)

    def __init__(self, centre: Array, covariance: Array, readings: tuple[Reading, ...]) -> None:
        self.centre, self.covariance, self.readings = centre, covariance, readings
        width = len(readings) + sum(bool(reading.is_censored) for reading in readings)
        super().__init__(centre.shape[:-1], (width,), validate_args=False)

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        latent = jax.random.multivariate_normal(key, self.centre, self.covariance, sample_shape + self.batch_shape)
        return jnp.asarray(recorded(self.readings, latent))

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        lower, upper, log_jacobian = bounds_of(self.readings, value)
        columns = tuple(j for j, reading in enumerate(self.readings) if reading.has_intervals)
        given = conditioned(self.centre, self.covariance, *finite_bounds(lower, upper), columns)
        return jnp.asarray(given.log_probability + log_jacobian)


class Spiked(TakesMissing):
    """A column's point masses. A draw is NaN if it is at none of them."""

    pytree_data_fields = ("chances",)
    pytree_aux_fields = ("reading",)

    def __init__(self, chances: Array, reading: Reading) -> None:
        self.chances, self.reading = chances, reading
        super().__init__(chances.shape[:-1], (1,), validate_args=False)

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        codes = jax.random.categorical(key, jnp.log(self.chances), shape=sample_shape + self.batch_shape)
        return jnp.array([np.nan, *(self.reading.spikes or ())])[codes, None]

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        is_there = self.reading.spike_codes(value) == np.arange(self.chances.shape[-1])
        return jnp.sum(jnp.where(is_there, jnp.log(self.chances), 0), -1)
