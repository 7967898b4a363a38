"""The sweeps of both low-rank models as kernels for the runner."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import jax
import numpy as np

from npbayes.arrays import Floats, Key, Tensor
from npbayes.datasets.matrices import Matrix
from npbayes.inference import univariate
from npbayes.inference.kernels import MarkovKernel, Record
from npbayes.models.factors import factor_sweep, svd_sweep
from npbayes.models.factors.definition import FactorDefinition, LowRankDefinition, SVDDefinition
from npbayes.models.factors.draws import completed
from npbayes.models.factors.layout import Layout
from npbayes.models.factors.rows import PackedRows
from npbayes.models.factors.scales import (
    CONCENTRATION,
    FIRST_SHAPE,
    LATER_SHAPE,
    PLACES,
    Cumulative,
    Multiplicative,
    Scales,
)
from npbayes.models.factors.starting import Start, Starts
from npbayes.priors.latents import StandardisedGamma

Model = TypeVar("Model", SVDDefinition, FactorDefinition)
State = TypeVar("State", svd_sweep.State, factor_sweep.State)


@dataclass(frozen=True)
class _LowRankGibbs(MarkovKernel[State], Generic[Model, State]):
    """A step sweeps a copy of the state, in Numba unless a prior needs JAX.

    `num_sweeps` gives the sweeps in a step from the multiplications in one.
    """

    model: Model
    standard: Matrix
    num_sweeps: Callable[[float], int]
    keeps_left: bool = True
    algorithm: str = "Conjugate Gibbs, with moves of scale and Hamiltonian moves"

    def step(self, key: Key, state: State) -> State:
        swept: State = jax.tree.map(np.copy, state)
        self.sweep(np.random.Generator(np.random.SFC64(key)), swept)  # the quickest of NumPy's generators
        return swept

    def record(self, key: Key, state: State) -> Record:
        draw = self.product(np.random.default_rng(key), state) | self._values(state.scales)
        return completed(self.model, self.standard, draw, keeps_left=self.keeps_left)

    def sites(self, key: Key) -> dict[str, Tensor]:
        """Return the definition's latent sites after one step from a start."""
        state = self.step(key, self.init(key))
        values = self._values(state.scales)
        learned = {name: np.asarray(values[name]) for name in self.model.hyperparameters.priors}
        return self._own_sites(np.random.default_rng(key[::-1]), state) | learned

    @abstractmethod
    def sweep(self, rng: np.random.Generator, state: State) -> None: ...

    @abstractmethod
    def product(self, rng: np.random.Generator, state: State) -> dict[str, Floats | float]:
        """Return the fields of a `Product`, and its log-likelihood."""

    @abstractmethod
    def _own_sites(self, rng: np.random.Generator, state: State) -> dict[str, Tensor]: ...

    @cached_property
    def _starts(self) -> Starts:
        return Starts(self.model, self.standard)

    @cached_property
    def _priors(self) -> dict[str, univariate.Prior]:
        given = self.model.hyperparameters.fixed | self.model.hyperparameters.priors
        return {name: univariate.prior_of(value) for name, value in given.items()}

    @property
    def _compiles(self) -> bool:
        return all(isinstance(prior, univariate.ClosedForm) for prior in self._priors.values())

    def _values(self, scales: Scales) -> dict[str, float]:
        return {name: scales.values[PLACES[name]] for name in self._priors}

    def _scales_near(self, start: Start) -> Scales:
        wanted = self._starts.hyperparameters_near(start)
        values = {name: _allowed(prior, wanted.get(name, np.nan)) for name, prior in self._priors.items()}
        return Scales.at(np.log(start.scales), start.log_slab_chances, values)


class SVDGibbs(_LowRankGibbs[SVDDefinition, svd_sweep.State]):
    """The sweep has only the v of the packed columns. That of the table's own is drawn for a record."""

    @cached_property
    def target(self) -> svd_sweep.Target:
        matrix, priors, (cells, packed) = self.standard, self._priors, self._layout.cells()
        shrinkage = Multiplicative(priors["first_shape"], priors["later_shape"])
        num_cells, unit = len(matrix.values), float(self.model.unit)
        num_rounds = svd_sweep.num_rounds(self._layout.num_swept, matrix.shape, self.model.size)
        return svd_sweep.Target(cells, packed, num_cells, unit, priors["noise_scale"], shrinkage, num_rounds)

    def init(self, key: Key) -> svd_sweep.State:
        apart = None if self.keeps_left else self.target.cells.values.T[: np.count_nonzero(~self._layout.is_packed)]
        start = self._starts(key, apart)
        right = start.right / start.scales[:, None]
        return self.state_at(start.left, right, np.ones(len(right)), self._scales_near(start))

    def state_at(self, u: Floats, v: Floats, weights: Floats, scales: Scales) -> svd_sweep.State:
        """Unless the kernel `keeps_left`, u is that of the incomplete rows."""
        left, right = self._layout.sides(u, v)
        apart = right[:, ~self._layout.is_packed] if self.keeps_left else right
        right = np.pad(apart, [(0, 0), (0, len(self.target.packed.x))])
        left, right, weights = (np.array(each, float, order="C") for each in (left, right, weights[:, None]))
        return svd_sweep.State(left, right, weights, scales)

    def sweep(self, rng: np.random.Generator, state: svd_sweep.State) -> None:
        svd_sweep.glide(rng, self.target, state)
        sweep = svd_sweep.compiled_sweep if self._compiles else svd_sweep.sweep
        sweep(rng, self.target, state, self.num_sweeps(self.target.cells.values.size * self.model.size))

    def product(self, rng: np.random.Generator, state: svd_sweep.State) -> dict[str, Floats | float]:
        (u, v), target, logs = self._own_sides(rng, state), self.target, state.scales.logs
        residuals, precision = svd_sweep.residuals_at(target.cells, state, logs), svd_sweep.precision(target, state)
        likelihood = (
            target.num_cells * np.log(precision / (2 * np.pi)) - precision * np.vdot(residuals, residuals)
        ) / 2
        right = state.weights * np.exp(logs)[:, None] * v
        return {"left": u, "right": right, "noise": precision**-0.5, "offset": 0.0, "total_log_likelihood": likelihood}

    def _own_sites(self, rng: np.random.Generator, state: svd_sweep.State) -> dict[str, Tensor]:
        u, v = self._own_sides(rng, state)
        return {"u": u, "v": v, "standard_values": state.weights[:, 0], "scales_gammas": _gammas(state.scales)}

    def _own_sides(self, rng: np.random.Generator, state: svd_sweep.State) -> tuple[Floats, Floats]:
        if not (self.keeps_left and self.target.packed.num_rows):
            return self._layout.sides(state.left, state.right)
        right = np.empty((len(state.right), len(self._layout.is_packed)))
        right[:, ~self._layout.is_packed] = state.right[:, : -len(self.target.packed.x)]
        right[:, self._layout.is_packed] = svd_sweep.drawn_side(rng, self.target, state, self._layout.unpacked)
        return self._layout.sides(state.left, right)

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.standard, self.model.size)


class FactorGibbs(_LowRankGibbs[FactorDefinition, factor_sweep.State]):
    """The sweep has only the scores of the packed rows. Those of the table's own are drawn for a record."""

    @cached_property
    def target(self) -> factor_sweep.Target:
        rows, priors = PackedRows.of(self.standard.dense(), self.model.size), self._priors
        if self.model.shrinkage == "cumulative":
            return factor_sweep.Target(rows, priors["relative_noise"], Cumulative(priors["concentration"]), False)
        shrinkage = Multiplicative(priors["first_shape"], priors["later_shape"])
        return factor_sweep.Target(rows, priors["relative_noise"], shrinkage, True)

    def init(self, key: Key) -> factor_sweep.State:
        rows = self._unpacked if self.keeps_left else self.target.rows
        start, (i, j) = self._starts(key, rows.x), rows.missing.T
        fills = np.full(rows.x.shape[1], start.offset)[j]
        for scores, loadings in zip(start.left, start.right, strict=True):
            fills += scores[i] * loadings[j]
        return self.state_at(start.right, start.noise, start.offset, fills, self._scales_near(start))

    def state_at(
        self, right: Floats, noise: Floats, offset: Floats | float, fills: Floats, scales: Scales
    ) -> factor_sweep.State:
        rows, size = self.target.rows, right.shape[1]
        loadings = np.vstack([np.full(size, offset), right * np.exp(-scales.logs)[:, None]]).copy()
        scores, x = _filled(rows, fills, len(right))
        return factor_sweep.State(loadings, scores, np.full(size, noise**-2.0, float), x, scales)

    def sweep(self, rng: np.random.Generator, state: factor_sweep.State) -> None:
        factor_sweep.glide(rng, self.target, state)
        sweep = factor_sweep.compiled_sweep if self._compiles else factor_sweep.sweep
        sweep(rng, self.target, state, self.num_sweeps(state.x.size * self.model.size))

    def product(self, rng: np.random.Generator, state: factor_sweep.State) -> dict[str, Floats | float]:
        return {
            "left": (self.with_own_rows(rng, state) if self.keeps_left else state).scores[1:],
            "right": state.loadings[1:] * np.exp(state.scales.logs)[:, None],
            "noise": state.precisions**-0.5,
            "offset": state.loadings[0],
            "total_log_likelihood": factor_sweep.log_likelihood(self.target.rows, state),
        }

    def with_own_rows(self, rng: np.random.Generator, state: factor_sweep.State) -> factor_sweep.State:
        if not self.target.rows.num_zeros:
            return state
        scores, x = _filled(self._unpacked, state.x[*self.target.rows.missing.T], self.model.size)
        state = state._replace(scores=scores, x=x)
        factor_sweep.draw_scores(rng, self._unpacked, state, factor_sweep.projected(self._unpacked, state))
        return state

    def _own_sites(self, rng: np.random.Generator, state: factor_sweep.State) -> dict[str, Tensor]:
        scales, scores = state.scales, self.with_own_rows(rng, state).scores[1:]
        sites: dict[str, Tensor] = {
            "scores": scores,
            "means": state.loadings[0],
            "noise_variances": 1 / state.precisions,
        }
        if self.target.has_local:
            return sites | {"standard_loadings": state.loadings[1:], "scales_gammas": _gammas(scales)}
        breaks = np.maximum(-np.diff(scales.log_slab_chances, prepend=0.0), 1e-30)
        return sites | {
            "loadings_columns": state.loadings[1:] * np.exp(scales.logs)[:, None],
            "loadings_slab_breaks": np.log(scales.values[CONCENTRATION] * breaks),
        }

    @cached_property
    def _unpacked(self) -> PackedRows:
        return PackedRows.of(self.standard.dense(), self.standard.shape[0])


def gibbs_of(
    model: LowRankDefinition, standard: Matrix, num_sweeps: Callable[[float], int], keeps_left: bool = True
) -> SVDGibbs | FactorGibbs:
    if isinstance(model, SVDDefinition):
        return SVDGibbs(model, standard, num_sweeps, keeps_left)
    return FactorGibbs(model, standard, num_sweeps, keeps_left)


def _allowed(prior: univariate.Prior, value: float) -> float:
    return value if prior.low < value < prior.high else univariate.value_at(prior, 0.0)


def _filled(rows: PackedRows, fills: Floats, num_factors: int) -> tuple[Floats, Floats]:
    """Return room for the scores, and the rows with these values in their missing cells."""
    x = rows.x.copy()
    x[*rows.missing.T] = fills
    return np.vstack([rows.constant, np.zeros((num_factors, len(x)))]), x


def _gammas(scales: Scales) -> Tensor:
    shapes = np.where(np.arange(len(scales.logs)), scales.values[LATER_SHAPE], scales.values[FIRST_SHAPE])
    return StandardisedGamma(np.log(shapes)).standardise(jax.numpy.asarray(-2 * np.diff(scales.logs, prepend=0.0)))
