"""What the collapsed and the blocked sampler share as kernels for the runner: their target, states and records."""

from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax.numpy as jnp
import numpy as np

from npbayes.arrays import Floats, Ints, Key
from npbayes.inference import univariate
from npbayes.inference.blas import one_blas_thread
from npbayes.inference.kernels import Draws, MarkovKernel, Record
from npbayes.inference.loops import generator
from npbayes.models.mixture.draws import ATOM_PREFIX
from npbayes.models.mixture.gibbs import hamiltonian, sweep
from npbayes.models.mixture.gibbs.restaurant import CONCENTRATION, DISCOUNT, Restaurant
from npbayes.models.mixture.gibbs.state import LoopTarget, State
from npbayes.models.mixture.loops.rows import LoopRows, rows_of
from npbayes.models.mixture.target import Target
from npbayes.models.mixture.weights.finite import Dirichlet
from npbayes.models.mixture.weights.hierarchical import Hierarchical
from npbayes.priors.components.units import Units

_MAX_ROWS_WITHOUT_TRAJECTORIES = 1000
_TRAJECTORY_SHARE, _TRAJECTORY_SHARE_WITH_GROUPS = 0.4, 2.0  # their work, beside that of the sweeps
_NAMES = ("concentration", "discount", None)
_NAMES_WITH_GROUPS = ("top_concentration", None, "concentration")


class MixtureGibbs(MarkovKernel[State]):
    """`x` is the target's rows in float64. A record has the labels of the first `num_tracked`."""

    def __init__(self, target: Target, units: Units, x: Floats, num_tracked: int) -> None:
        weights, given = target.weights, target.hyperparameters.fixed | target.hyperparameters.priors
        self.rows, self._num_tracked = rows_of(units, target.family, x), num_tracked
        self._has_missing, self._dtype = target.family.has_missing, np.dtype(jnp.result_type(float))
        names = _NAMES if weights.groups is None else _NAMES_WITH_GROUPS
        self._places = {name: names.index(name) for name in sorted(given)}
        log_prior = np.asarray(weights.log_prior if isinstance(weights, Dirichlet) else [], float)
        counts = np.flatnonzero(np.isfinite(log_prior))
        family: Any = self.rows.family
        priors: Any = tuple(univariate.prior_of(given.get(name or "", 0.0)) for name in names)
        self.target = LoopTarget(
            family,
            self.rows.x,
            np.ascontiguousarray(self.rows.features),
            self.rows.log_new_cluster(),
            Restaurant(counts + 1.0, log_prior[counts], target.truncation or 0),
            np.zeros(len(x), np.int64) if weights.groups is None else np.array(weights.groups, np.int64),
            weights.num_groups if isinstance(weights, Hierarchical) else 0,
            priors,
        )
        self.compiles = isinstance(self.rows, LoopRows) and all(isinstance(prior, tuple) for prior in priors)
        pays = len(x) > _MAX_ROWS_WITHOUT_TRAJECTORIES and hamiltonian.applies(self.target)
        self._hamiltonian = hamiltonian.Hamiltonian(self.target) if pays else None
        self._share = pays * (_TRAJECTORY_SHARE_WITH_GROUPS if self.target.num_groups else _TRAJECTORY_SHARE)

    def step(self, key: Key, state: State) -> State:
        """Trajectories keep the count of clusters, so their number may depend on it."""
        state = self.swept(rng := generator(key), state)
        if move := self._hamiltonian:
            size = len(state.top)
            for _ in range(int(self._share * self._work_of_sweeps(size) / move.work(size) + rng.random())):
                state = move(rng, state)
        return state

    def work(self, draws: Draws) -> float:
        return (1 + self._share) * self._work_of_sweeps(float(draws["num_clusters"].mean()))

    def running(self) -> AbstractContextManager[object]:
        return one_blas_thread() if self._hamiltonian else nullcontext()

    @abstractmethod
    def swept(self, rng: np.random.Generator, state: State) -> State: ...

    @abstractmethod
    def _work_of_sweeps(self, num_clusters: float) -> float: ...

    def _named(self, sampler: str, *moves: str) -> str:
        return f"{sampler} with {' and '.join([*moves, *['Hamiltonian moves'] * bool(self._hamiltonian)])}"

    def first_values(self, rng: np.random.Generator) -> list[float]:
        return [univariate.start(rng, prior) for prior in self.target.priors]

    def state_at(self, labels: Ints, values: list[float]) -> State:
        sizes = np.bincount(labels, minlength=self.target.restaurant.truncation)
        top, filled = np.maximum(sizes, 1) / (len(labels) + len(sizes)), self.rows.x[: len(labels) * self._has_missing]
        return State(labels.astype(np.int64), top, np.pad(np.array(values, float), (0, 3 - len(values))), filled)

    def position(self, state: State) -> Floats:
        """Return the learned hyperparameters as `Hyperparameters` holds them."""
        pairs = [(self.target.priors[place], state.values[place]) for place in self._places.values()]
        return np.array([univariate.position_of(*pair) for pair in pairs if pair[0].low < pair[0].high], self._dtype)

    def record(self, key: Key, state: State) -> Record:
        draw = (sweep.compiled_draw if self.compiles else sweep.draw)(generator(key), self.target, state)
        atoms: Any = draw.atoms
        arrays = {f"{ATOM_PREFIX}{name}": values[:-1] for name, values in self.rows.named(atoms).items()}
        arrays |= {"weight": draw.weights[:-1], "rest": draw.weights[-1]}
        arrays |= {name: state.values[place] for name, place in self._places.items()}
        if self.target.num_groups:
            arrays |= {"group_weight": draw.group_weights[:, :-1].T, "group_rest": draw.group_weights[:, -1]}
        return {name: np.asarray(values, self._dtype) for name, values in arrays.items()} | {
            "left_out": np.asarray(self._left_out(draw, state.values), self._dtype),
            "assignment": draw.labels[: self._num_tracked].astype(np.int16 if len(state.top) < 2**15 else np.int32),
            "num_clusters": np.int32(len(draw.weights) - 1),
            "total_log_likelihood": draw.log_likelihood,
            **({"num_components": np.int32(draw.num_components)} if draw.num_components else {}),
        }

    def _work(self, num_clusters: float, num_sweeps: int, share: float) -> float:
        """A row costs this `share` of what it does in a collapsed sweep, and any latent cells cost more."""
        prior, size = self.target.family.prior, 1 + num_clusters
        by_cluster = 20 + prior.dimension * (4 + prior.root_width / 3) + 2 * (self.rows.x.shape[1] - prior.dimension)
        by_cluster += prior.linear_width * (20 + prior.linear_width / 3)
        for_a_row = (size + 3) * by_cluster * (share + self._has_missing) + 300
        return float(1e5 + num_sweeps * (len(self.rows.x) * for_a_row + (2e4 if self.compiles else 3e6)))

    def _left_out(self, draw: sweep.Draw, values: Floats) -> float:
        """Return what the last stick would pass on to later ones or, at the largest count allowed, one share."""
        counts, _, truncation = self.target.restaurant
        if truncation:
            passed_on = values[CONCENTRATION] + truncation * values[DISCOUNT]
            return float(draw.last_weight * passed_on / (passed_on + 1 - values[DISCOUNT]))
        return 1 / draw.num_components if draw.num_components and draw.num_components == counts[-1] else 0.0
