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
from scipy import sparse

from npbayes.inference.nuts import NUTSKernel
from npbayes.inference.options import NUTS, SVI, Gibbs, Schedule
from npbayes.inference.protocol import Draws, Key, Sampler
from npbayes.inference.result import Run
from npbayes.models.factors.result import FactorFit, SVDFit, binds
from npbayes.models.factors.shrinkage import Scales, scales_at
from npbayes.models.factors.svd_gibbs import SVDTarget
from npbayes.models.factors.variational import Approximation, FactorAscent, Target, drawn_product
from npbayes.models.matrix.cells import LEAST_DENSITY, floats, log_likelihood
from npbayes.models.matrix.definition import Product
from npbayes.models.matrix.keeping import Steps, independent_steps, nuts_steps
from npbayes.models.matrix.problem import MatrixProblem, affordable_sweeps

CAPS = {"gibbs": 160, "nuts": 40, "svi": 320}
_PILOT_SWEEPS = 300
_POWER_STEPS = 3


@dataclass(frozen=True)
class FactorProblem(MatrixProblem):
    def gibbs(self, options: Gibbs, schedule: Schedule) -> Sampler:
        target = self._target
        num_cells = target.cells.values.size if isinstance(target, SVDTarget) else target.rows.x.size
        num_sweeps = affordable_sweeps(options, num_cells * self.model.truncation)
        steps = Steps(
            self._first_state, partial(swept, target=target, num_sweeps=num_sweeps), partial(_gibbs_draw, target)
        )
        return self._keeping(steps, schedule, "Conjugate Gibbs, with moves of scale between the two sides")

    def nuts(self, options: NUTS, schedule: Schedule) -> Sampler:
        target, model = self._target, self.model

        def joint(target: Target) -> tuple[Product, dict[str, Any]]:
            values = model._hyperparameters.sample()
            product = model._sample(*target.cells.shape, values)[0]
            numpyro.factor("x", log_likelihood(target.cells, product))
            return product, values

        def describe(target: Target, key: Key, sites: dict[str, Array]) -> dict[str, Array]:
            return _described(target, *handlers.substitute(joint, sites)(target))

        def start(key: Key) -> Any:
            return _sites(key, target, swept(key, self._first_state(key), target, _PILOT_SWEEPS))

        kernel = NUTSKernel(Partial(joint, target), Partial(describe, target), options, schedule.num_warmup)
        return self._keeping(nuts_steps(kernel, start), schedule, "Non-centred NUTS")

    def svi(self, options: SVI) -> FactorAscent:
        def sampler(state: Approximation, schedule: Schedule) -> Sampler:
            steps = independent_steps(partial(_variational_draw, self._target, state))
            return self._keeping(steps, schedule, "Mean-field coordinate ascent")

        return FactorAscent(self._target, self._start, sampler, self._log_jacobian)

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
    def _target(self) -> Any:
        return self.model._target(self._standard)

    def _first_state(self, key: Key) -> Any:
        return _state_near(self._target, *self._start(key))

    def _start(self, key: Key) -> tuple[Product, Scales]:
        """Take a randomised SVD with the gaps at 0. The noise starts somewhat below what half of it leaves."""
        rng, matrix, size = np.random.default_rng(key), self._standard, self.model.truncation
        x = sparse.csr_array((matrix.values / matrix.density, (matrix.cell_rows, matrix.cell_columns)), matrix.shape)
        x, basis = x.toarray() if matrix.density >= LEAST_DENSITY else x, rng.normal(size=(matrix.shape[1], size))
        for _ in range(_POWER_STEPS):
            basis = x.T @ (span := np.linalg.qr(x @ basis)[0])
        v, values, turn = np.linalg.svd(basis, full_matrices=False)
        left, right = (rng.normal(size=(size, length)) for length in matrix.shape)
        left[: len(values)], right[: len(values)] = turn @ span.T * len(span) ** 0.5, v.T * len(v) ** 0.5
        values = values / np.sqrt(len(span) * len(v))
        values = np.maximum(np.append(values, values[-1] * 0.5 ** np.arange(1, size - len(values) + 1)), 1e-3)
        unexplained = np.mean(matrix.values**2) - matrix.density * np.sum(values[: size // 2] ** 2)
        noise = np.sqrt(max(unexplained, 1e-4)) * rng.uniform(0.5, 1.0)
        given = {"noise_scale": noise * np.mean(self.model.scale), "relative_noise": noise, "concentration": size / 2}
        scales = scales_at(floats(np.log(values)), self.model._hyperparameters.position_near(**given))
        return floats(Product(left, values[:, None] * right, noise)), scales  # type: ignore[arg-type]


@partial(jax.jit, static_argnames="moves")
def swept(key: Key, state: Any, target: Target, num_sweeps: int, moves: tuple[Any, ...] | None = None) -> Any:
    def sweep(turn: Array, state: Any) -> Any:
        plan = moves or target.moves
        for move, move_key in zip(plan, jax.random.split(jax.random.fold_in(key, turn), len(plan)), strict=True):
            state = move(move_key, target, state)
        return state

    return jax.lax.fori_loop(0, num_sweeps, sweep, state)


def _described(target: Target, product: Product, values: dict[str, Any]) -> dict[str, Array]:
    by_column = {name: jnp.broadcast_to(getattr(product, name), target.cells.shape[1]) for name in ("noise", "offset")}
    return {"left": product.left, "right": product.right} | by_column | values | target.describe(product)


@jax.jit
def _state_near(target: Target, product: Product, scales: Scales) -> Any:
    return target.state_near(product, scales)


@jax.jit
def _sites(key: Key, target: Target, state: Any) -> dict[str, Array]:
    return target.sites(key, state) | target.hyperparameters.learned(state.scales.position)


@jax.jit
def _gibbs_draw(target: Target, key: Key, state: Any) -> dict[str, Array]:
    return _described(target, target.product(key, state), target.hyperparameters.values(state.scales.position))


@jax.jit
def _variational_draw(target: Target, q: Approximation, key: Key) -> dict[str, Array]:
    return _described(target, drawn_product(key, target, q), target.hyperparameters.values(q.scales.position))
