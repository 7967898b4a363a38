"""A low-rank model with its data: its start, its three engines, and when its truncation must grow."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.tree_util import Partial
from numpyro import handlers

from npbayes.arrays import Key
from npbayes.inference.old_nuts import NUTSKernel
from npbayes.inference.options import NUTS, SVI, Gibbs, Schedule
from npbayes.inference.protocol import Draws, MarkovKernel
from npbayes.inference.result import Run
from npbayes.models.factors.condensing import Moments
from npbayes.models.factors.factor_gibbs import FactorTarget, packed_log_likelihood
from npbayes.models.factors.result import FactorFit, SVDFit, binds
from npbayes.models.factors.shrinkage import Scales, scales_at
from npbayes.models.factors.starting import Likeliest, spectral_start
from npbayes.models.factors.svd_gibbs import SVDTarget
from npbayes.models.factors.variational import Approximation, FactorAscent, Target, drawn_product
from npbayes.models.matrix.cells import MIN_DENSITY, column_totals, floats, log_likelihood, row_weights
from npbayes.models.matrix.definition import Product
from npbayes.models.matrix.keeping import Steps, independent_steps, nuts_steps
from npbayes.models.matrix.problem import MIN_TALL, MatrixProblem, affordable_sweeps
from npbayes.priors.compiling import jit

CAPS = {"gibbs": 160, "nuts": 40, "svi": 320}
_PILOT_SWEEPS = 300
_MIN_ROWS_FOR_A_COLUMN = 10
_MIN_ROWS_FOR_MOMENTS = 500


@dataclass(frozen=True)
class FactorProblem(MatrixProblem):
    def gibbs(self, options: Gibbs, schedule: Schedule) -> MarkovKernel:
        self._check_memory(schedule.num_chains)
        target = self._target
        num_cells = target.cells.values.size if isinstance(target, SVDTarget) else target.rows.x.size
        num_sweeps = affordable_sweeps(options, num_cells * self.model.truncation)
        draw = partial(_packed_draw, target) if self._condenses else partial(_gibbs_draw, target, self._keeps_left)
        steps = Steps(self._first_state, partial(_swept, target=target, num_sweeps=num_sweeps), draw)
        return self._keeping(steps, schedule, "Conjugate Gibbs, with moves of scale between the two sides")

    def nuts(self, options: NUTS, schedule: Schedule) -> MarkovKernel:
        target, model = self._target, self.model

        def joint(target: Target) -> tuple[Product, dict[str, Any]]:
            values = model.hyperparameters.sample()
            product = model._sample(*target.cells.shape, values)[0]
            numpyro.factor("x", log_likelihood(target.cells, product))
            return product, values

        def describe(target: Target, key: Key, sites: dict[str, Array]) -> dict[str, Array]:
            return _described(target, *handlers.substitute(joint, sites)(target))

        def start(key: Key) -> Any:
            return _sites(key, target, _swept(key, self._first_state(key), target, _PILOT_SWEEPS))

        kernel = NUTSKernel(Partial(joint, target), Partial(describe, target), options, schedule.num_warmup)
        return self._keeping(nuts_steps(kernel, start), schedule, "Non-centred NUTS")

    def svi(self, options: SVI) -> FactorAscent:
        def sampler(state: Approximation, schedule: Schedule) -> MarkovKernel:
            draw = _condensed_draw if self._condenses else _variational_draw
            steps = independent_steps(partial(draw, self._target, state))
            return self._keeping(steps, schedule, "Mean-field coordinate ascent")

        return FactorAscent(self._target, self._start, sampler, self._log_jacobian, len(self.matrix.values))

    def enlarged(self, draws: Draws) -> "FactorProblem | None":
        level, cap = self.model.truncation, min(CAPS[self.engine], *self.matrix.shape)
        if not (self.automatic and level < cap and binds(draws["weakest"])):
            return None
        return replace(self, model=replace(self.model, truncation=min(2 * level, cap)))

    def result(self, draws: Draws, run: Run) -> SVDFit | FactorFit:
        posterior: dict[str, Any] = {"rank": draws["rank"]}
        if "column_noise" in draws:
            posterior["noise_scale"] = ("column",), draws["column_noise"] * self.model.scale
        groups = self._groups(draws, posterior, "automatic" if self.automatic else "given")
        return (FactorFit if "column_noise" in draws else SVDFit)(self.model, groups, run)

    @cached_property
    def _is_tall(self) -> bool:
        """Most rows must be complete, since each pattern of gaps needs its own algebra whenever scores are wanted."""
        is_mostly_complete = 2 * self.matrix.num_complete_rows >= self.matrix.shape[0]
        return self.engine != "nuts" and self._has_complete_rows(MIN_TALL) and is_mostly_complete

    def _has_complete_rows(self, least: int) -> bool:
        least = max(least, _MIN_ROWS_FOR_A_COLUMN * self.matrix.shape[1])
        return self.matrix.density >= MIN_DENSITY and self.matrix.num_complete_rows >= least

    @property
    def _condenses(self) -> bool:
        return self._is_tall and (self.engine == "svi" or self.model._packs_rows)

    def _working_numbers(self) -> float:
        matrix, (num_rows, num_columns) = self.matrix, self.matrix.shape
        if self._condenses:
            num_rows += 2 * num_columns - matrix.num_complete_rows
        is_listed = self.model._takes_sparse and matrix.density < MIN_DENSITY
        num_cells = len(matrix.values) if is_listed else num_rows * num_columns
        return float(6 * num_cells + 8 * self.model.truncation * (num_rows + num_columns))

    @cached_property
    def _target(self) -> Any:
        return self.model._target(self._standard, self._condenses)

    def _first_state(self, key: Key) -> Any:
        return _state_near(self._target, *self._start(key))

    def _start(self, key: Key) -> tuple[Product, Scales]:
        rng, size = np.random.default_rng(key), self.model.truncation
        if self._has_complete_rows(min(MIN_TALL, max(_MIN_ROWS_FOR_MOMENTS, self.matrix.shape[1] ** 2))):
            product, values = self._likeliest.start(rng, np.asarray(self._target.cells.values), size)
        else:
            product, values = spectral_start(rng, self._standard, size)
        noise = float(np.mean(np.asarray(product.noise)))
        given = {"noise_scale": noise * np.mean(self.model.scale), "relative_noise": noise, "concentration": size / 2}
        return floats(product), scales_at(floats(np.log(values)), self.model.hyperparameters.position_near(**given))

    @cached_property
    def _likeliest(self) -> Likeliest:
        moments, one_noise = Moments.of_complete_rows(self._standard.dense()), isinstance(self._target, SVDTarget)
        return Likeliest.of(moments.about_zero() if one_noise else moments, self.model.truncation, one_noise)


def swept(key: Key, state: Any, target: Target, num_sweeps: int, moves: tuple[Any, ...] | None = None) -> Any:
    def sweep(turn: Array, state: Any) -> Any:
        plan = moves or target.moves
        for move, move_key in zip(plan, jax.random.split(jax.random.fold_in(key, turn), len(plan)), strict=True):
            state = move(move_key, target, state)
        return state

    return jax.lax.fori_loop(0, num_sweeps, sweep, state)


_swept = jit(swept, static_argnames="moves")


def _described(target: Target, product: Product, values: dict[str, Any]) -> dict[str, Array]:
    return _without_left(target, product, values, log_likelihood(target.cells, product)) | {"left": product.left}


def _without_left(target: Target, product: Product, values: dict[str, Any], likelihood: Array) -> dict[str, Array]:
    by_column = {name: jnp.broadcast_to(getattr(product, name), target.cells.shape[1]) for name in ("noise", "offset")}
    return {"right": product.right, "total_log_likelihood": likelihood} | by_column | values | target.describe(product)


@jit
def _state_near(target: Target, product: Product, scales: Scales) -> Any:
    return target.state_near(product, scales)


@jit
def _sites(key: Key, target: Target, state: Any) -> dict[str, Array]:
    return target.sites(key, state) | target.hyperparameters.learned(state.scales.position)


@partial(jit, static_argnames="with_left")
def _gibbs_draw(target: Target, with_left: bool, key: Key, state: Any) -> dict[str, Array]:
    draw = _described(target, target.product(key, state), target.hyperparameters.values(state.scales.position))
    return {name: values for name, values in draw.items() if with_left or name != "left"}


@jit
def _packed_draw(target: FactorTarget, key: Key, state: Any) -> dict[str, Array]:
    product = Product(state.scores[1:], state.scaled[1:], jax.lax.rsqrt(state.precisions), state.scaled[0])
    values = target.hyperparameters.values(state.scales.position)
    return _without_left(target, product, values, packed_log_likelihood(target, state))


@jit
def _condensed_draw(target: Target, q: Approximation, key: Key) -> dict[str, Array]:
    """Draw the columns' side. The log-likelihood and the scores' cross-products are averaged over the rows' side."""
    cells, product = target.cells, drawn_product(key, target, q)._replace(left=q.left.mean)
    doubts = column_totals(cells, cells.product(q.left.variance, product.right**2)) / product.noise**2
    weights, values = row_weights(cells), target.hyperparameters.values(q.scales.position)
    root = jnp.hstack([q.left.mean * jnp.sqrt(weights), jnp.diag(jnp.sqrt(jnp.sum(weights * q.left.variance, 1)))])
    return _without_left(target, product._replace(left=root), values, log_likelihood(cells, product) - doubts.sum() / 2)


@jit
def _variational_draw(target: Target, q: Approximation, key: Key) -> dict[str, Array]:
    return _described(target, drawn_product(key, target, q), target.hyperparameters.values(q.scales.position))
