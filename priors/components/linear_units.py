"""The way between a table's columns and the rows of a `LinearFamily`, and between its atoms and lines."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from scipy.linalg import solve_triangular

from npbayes.arrays import Bools, Floats
from npbayes.priors.components.designs import Design
from npbayes.priors.components.linear import LinearFamily
from npbayes.priors.components.readings import Reading, namespace
from npbayes.priors.components.rows import TakesMissing, log_prob_observed
from npbayes.priors.components.triangular import lower_root
from npbayes.priors.components.units import Encoded
from npbayes.priors.components.whitening import Whitening


class Lines(NamedTuple):
    """Responses are ``level + (terms − centre) @ slopes + noise @ colour``, for standard normal noise."""

    level: Any
    slopes: Any
    colour: Any

    def at(self, which: Any) -> "Lines":
        return Lines(*(each[which] for each in self))

    def means(self, offsets: Any) -> Any:
        """`offsets` are the terms less their centre."""
        return self.level + (offsets[..., None] * self.slopes).sum(-2)

    @property
    def sd(self) -> Any:
        return (self.colour**2).sum(-2) ** 0.5


@dataclass(frozen=True, eq=False)
class LinearUnits:
    """The terms and then the responses have the mean `centre` and the covariance ``spread @ spread.T``.

    That gives the pooled line, on which the prior is centred. It also gives the `marginal` normal of the responses,
    which stands in for every cluster's line in a row that is not complete. `factor` is a root of the prior's scale.
    The responses' `readings` serve only to make their draws possible values.
    """

    design: Design
    centre: Floats
    spread: Floats
    factor: Floats
    precision: float
    degrees_of_freedom: float
    readings: tuple[Reading, ...]
    is_alone: bool = True  # whether the table has no other linear model

    @property
    def num_responses(self) -> int:
        return self.design.num_responses

    @property
    def num_terms(self) -> int:
        return len(self.centre) - self.num_responses

    @property
    def dimension(self) -> int:
        return len(self.centre) + 1

    @property
    def family(self) -> LinearFamily:
        return LinearFamily(self.precision, self.degrees_of_freedom, self.num_responses, self.dimension)

    @cached_property
    def marginal(self) -> Whitening:
        factor = lower_root(self.spread[self.num_terms :])
        return Whitening("known", self.centre[self.num_terms :], factor, 1.0, 0.0)

    def offsets(self, values: Any) -> tuple[Any, Any]:
        """Return the responses, and the terms less their centre."""
        responses, terms = self.design.split(values)
        return responses, terms - self.centre[: self.num_terms]

    def counts(self, values: Floats) -> Bools:
        """Mark the rows that have all their responses and terms."""
        return np.asarray(~np.isnan(np.hstack(self.design.split(values))).any(1))

    def whiten(self, responses: Floats, offsets: Floats) -> Floats:
        standard = offsets @ self._standardising
        residuals = responses - self.marginal.mean - standard @ self._pooled
        inputs = np.column_stack([np.ones(len(standard)), standard]) / np.sqrt(self.precision)
        return np.hstack([solve_triangular(self.factor, residuals.T, lower=True, check_finite=False).T, inputs])

    def encode(self, values: Floats, *, fitted: bool = False) -> Encoded:
        responses, offsets = self.offsets(values)
        x, log_jacobian = self.whiten(responses, offsets), np.full(len(values), -np.log(np.diag(self.factor)).sum())
        is_incomplete = np.isnan(x).any(1)
        log_jacobian[is_incomplete] = self._log_marginal(responses[is_incomplete])
        return Encoded(self.family, x, log_jacobian)

    def decode(self, rows: Floats) -> Floats:
        """The columns stay missing, since only `drawn` is told the inputs."""
        return np.full((len(rows), self.design.num_columns), np.nan)

    def lines(self, frames: Any) -> Lines:
        inverse = namespace(frames).linalg.inv(frames[..., : self.num_responses, :])
        colour = inverse @ self.factor.T
        shifts = -frames[..., self.num_responses :, :] @ colour / np.sqrt(self.precision)
        slopes = self._standardising @ (self._pooled + shifts[..., 1:, :])
        return Lines(self.marginal.mean + shifts[..., 0, :], slopes, colour)

    def prior_frames(self, rng: np.random.Generator, size: int) -> Floats:
        shape = self.dimension, self.num_responses
        diagonal = np.sqrt(rng.chisquare(self.degrees_of_freedom - np.arange(shape[1]), (size, 1, shape[1])))
        return np.asarray(
            np.tril(rng.standard_normal((size, *shape)), -1) + np.maximum(diagonal, 1e-15) * np.eye(*shape)
        )

    def drawn(self, rng: np.random.Generator, lines: Lines, offsets: Floats) -> Floats:
        """Draw responses, each from its own line at its own terms."""
        noise = rng.standard_normal(lines.level.shape)
        found = lines.means(offsets) + (noise[..., None] * lines.colour).sum(-2)
        return np.where(np.isnan(offsets).any(-1, keepdims=True), self.marginal.decode(noise), found)

    def recorded(self, responses: Floats) -> Floats:
        """Round draws to their columns' grids, and keep them from a sign that those never have."""
        return np.stack([own.clipped(own.rounded(responses[..., j])) for j, own in enumerate(self.readings)], -1)

    def parameters(self, atoms: dict[str, Floats]) -> dict[str, Floats]:
        lines = self.lines(atoms["frame"].astype(float))
        intercepts = lines.means(-self.centre[: self.num_terms])
        coefficients = np.concatenate([intercepts[:, None], lines.slopes], 1).mT
        return {"coefficient": coefficients.reshape(len(intercepts), -1), "residual_sd": lines.sd}

    def mean_squares(self, coefficients: Floats) -> Floats:
        """Return each response's, over the fitted terms, for the lines whose `coefficients` are as in `parameters`."""
        own, size = coefficients.reshape(len(coefficients), self.num_responses, -1), self.num_terms
        at_centre = own[..., 0] + own[..., 1:] @ self.centre[:size]
        return np.asarray(at_centre**2 + np.square(own[..., 1:] @ self.spread[:size, :size]).sum(-1))

    def pairs(self, columns: Sequence[Hashable]) -> list[tuple[Hashable, str]]:
        """Return each coefficient's response and term."""
        terms = "intercept", *self.design.terms(columns)
        return [(response, term) for response in columns[: self.num_responses] for term in terms]

    def labels(self, columns: Sequence[Hashable]) -> dict[str, list[Hashable]]:
        is_plain = self.is_alone and self.num_responses == 1
        return {
            "coefficient": [term if is_plain else f"{response} ~ {term}" for response, term in self.pairs(columns)],
            "residual_sd": list(columns[: self.num_responses]),
        }

    def base_measure(self, name: str, size: int) -> "_LinearAtoms":
        lines = self.lines(self.family.sample_atoms(name, size)["frame"])
        numpyro.deterministic(f"{name}_intercept", lines.means(-self.centre[: self.num_terms]))
        numpyro.deterministic(f"{name}_slope", lines.slopes)
        numpyro.deterministic(f"{name}_covariance", lines.colour.mT @ lines.colour)
        return _LinearAtoms(lines, self)

    @cached_property
    def _standardising(self) -> Floats:
        """What makes the terms uncorrelated, with variance 1."""
        return np.asarray(np.linalg.inv(self.spread[: self.num_terms, : self.num_terms]).T)

    @property
    def _pooled(self) -> Floats:
        """The least-squares slopes on those."""
        return self.spread[self.num_terms :, : self.num_terms].T

    def _log_marginal(self, responses: Floats) -> Floats:
        found, (patterns, places) = (
            np.zeros(len(responses)),
            np.unique(~np.isnan(responses), axis=0, return_inverse=True),
        )
        for number, seen in enumerate(patterns):
            if seen.any():
                root = lower_root(self.marginal.factor[seen])
                standard = np.linalg.solve(root, (responses[places == number] - self.marginal.mean)[:, seen].T)
                constant = np.log(np.sqrt(2 * np.pi) * np.diag(root)).sum()
                found[places == number] = -np.square(standard).sum(0) / 2 - constant
        return found


@dataclass(frozen=True)
class _LinearAtoms:
    lines: Lines
    units: LinearUnits

    def __getitem__(self, assignments: ArrayLike) -> "LinearNormal":
        return LinearNormal(self.lines.at(assignments), self.units)


class LinearNormal(TakesMissing):
    """The responses given the rest of their row, or given their past. A drawn row has no inputs."""

    pytree_data_fields = ("lines",)
    pytree_aux_fields = ("units",)

    def __init__(self, lines: Lines, units: LinearUnits) -> None:
        self.lines, self.units = lines, units
        super().__init__(lines.level.shape[:-1], (units.design.num_columns,), validate_args=False)

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        responses = self.sample_given(key, jnp.full((*sample_shape, *self.batch_shape, self.units.num_terms), np.nan))
        return jnp.full(self.shape(sample_shape), np.nan).at[..., : self.units.num_responses].set(responses)

    def sample_given(self, key: Array, terms: Array) -> Array:
        means, marginal = self.lines.means(terms - self.units.centre[: self.units.num_terms]), self.units.marginal
        noise = jax.random.normal(key, means.shape)
        found = means + (noise[..., None] * self.lines.colour).sum(-2)
        return jnp.where(jnp.isnan(means), marginal.mean + noise @ marginal.factor.T, found)

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        (responses, offsets), marginal = self.units.offsets(jnp.asarray(value)), self.units.marginal
        counts = ~jnp.isnan(responses).any(-1) & ~jnp.isnan(offsets).any(-1)
        covariance = self.lines.colour.mT @ self.lines.colour
        own = dist.MultivariateNormal(self.lines.means(jnp.nan_to_num(offsets)), covariance, validate_args=False)
        fixed = dist.MultivariateNormal(marginal.mean, scale_tril=jnp.asarray(marginal.factor), validate_args=False)
        return jnp.where(counts, own.log_prob(jnp.nan_to_num(responses)), log_prob_observed(fixed, responses))
