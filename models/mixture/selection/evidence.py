"""A mixture's marginal likelihood, by sequential Monte Carlo over the rows (Chopin 2002).

A particle is a partition of the rows so far, with the hyperparameters. It has no labels to switch. Particles are
weighted by how well they predict the next rows, resampled, and moved by the collapsed sampler.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp, softmax

from npbayes.arrays import Floats, Ints, Key
from npbayes.inference.allowance import num_cores
from npbayes.inference.diagnostics import DiagnosticWarning
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.inference.memory import check_request
from npbayes.inference.runtime import Pool, warn
from npbayes.models.mixture.definition import Mixture
from npbayes.models.mixture.encoded import ONLY_EXACT_CELLS, EncodedTable
from npbayes.models.mixture.gibbs.collapsed import SWEEP
from npbayes.models.mixture.loops import collapsed_loop as loop
from npbayes.models.mixture.loops.rows import LoopRows, loop_rows
from npbayes.models.mixture.selection.estimate import Evidence
from npbayes.models.mixture.selection.seating import seat_rows
from npbayes.models.mixture.target import Target
from npbayes.models.mixture.weights.finite import Dirichlet
from npbayes.models.mixture.weights.protocol import Weights
from npbayes.priors.checks import check_count
from npbayes.priors.compiling import jit
from npbayes.priors.logspace import new_key

MAX_ROWS = 10_000
_NUM_RUNS = 16
_MAX_GROWTH = 1.3
_MAX_SPREAD = 2.0
_PLAN = np.array(SWEEP * 2, np.int64)


class _Particles(NamedTuple):
    labels: Ints
    positions: Floats


def check(model: Mixture, data: EncodedTable, num_particles: int, seed: int) -> None:
    check_count("num_particles", num_particles, 2)
    check_count("seed", seed, 0)
    if (num_rows := data.num_rows) > MAX_ROWS:
        raise ValueError(f"the evidence takes at most {MAX_ROWS:,} rows, not {num_rows:,}; use npbayes.compare")
    if data.has_latent_cells:
        raise ValueError(f"the evidence takes {ONLY_EXACT_CELLS}")
    if reason := data.why_not_collapsed(model, _truncation(model)):
        raise ValueError(f"the evidence rests on collapsed Gibbs, which {reason}")
    check_request("the particles", 32.0 * num_particles * data.x.size, "lower num_particles")


def log_evidence(model: Mixture, data: EncodedTable, num_particles: int, seed: int) -> Evidence:
    """Average independent runs, each unbiased for the marginal likelihood itself. The truncation is as it was given."""
    check(model, data, num_particles, seed)
    pilot, *runs = (_Run(model, data, num_particles, rng) for rng in np.random.default_rng(seed).spawn(1 + _NUM_RUNS))
    # A run that chose its own times to move would be slightly biased, so a pilot chooses for all.
    stops = [stop for stop, _ in pilot.all_stages(None)]
    with Pool(num_cores()) as pool:
        logs = np.array(list(pool.map(lambda run: sum(gain for _, gain in run.all_stages(stops)), runs)))
    if (spread := logs.std()) > _MAX_SPREAD:
        found = f"the runs' log evidences differ by {spread:.1f}, so it is likely to be too low by more than its error"
        warn(f"{found}. Raise num_particles.", DiagnosticWarning)
    return Evidence.of(logs + data.log_jacobian)


class _Run:
    """It takes the rows in an order of its own."""

    def __init__(self, model: Mixture, data: EncodedTable, num_particles: int, rng: np.random.Generator) -> None:
        self._model, self._data = model, data
        self._size, self._rng, self._num_slots = num_particles, rng, 8
        self._x, self._weights = rng.permutation(data.x), model.make_weights(_truncation(model))

    def all_stages(self, stops: list[int] | None) -> list[tuple[int, float]]:
        with jax.enable_x64(True):
            target = Target.on_device(
                self._x, self._data.encoded.family, self._model.hyperparameters, None, _padded(self._weights)
            )
            rows = loop_rows(self._data.units, target.family, self._x)
            return list(self._stages(target, rows, stops))

    def _stages(self, target: Target, rows: LoopRows, stops: list[int] | None) -> Iterator[tuple[int, float]]:
        """Yield the row at which each stage stops, and what the stage adds to the log evidence."""
        row, num_rows = 0, len(self._x)
        labels: Ints = np.full((self._size, num_rows), -1, np.int32)
        particles = _Particles(labels, np.asarray(_draw_positions(self._keys(), target.hyperparameters)))
        while row < num_rows:
            particles = self._moved(target, rows, particles, row) if row > 1 else particles
            stop = min(int(_MAX_GROWTH * row) + 2, num_rows) if stops is None else min(s for s in stops if s > row)
            row, labels, log_weights = self._seated(target, particles, (row, stop), 0.0 if stops else self._size / 2)
            yield row, float(logsumexp(log_weights) - np.log(self._size))
            parents = _resampled(self._rng, log_weights)
            particles = _Particles(labels[parents], particles.positions[parents])

    def _seated(
        self, target: Target, particles: _Particles, span: tuple[int, int], min_size: float
    ) -> tuple[int, Ints, Floats]:
        """If the slots fill, start again with more. The key stays, so that the draws are the same."""
        key, max_clusters = self._keys()[0], self._weights.max_clusters(len(self._x))
        while True:
            if particles.labels.max() < self._num_slots:
                seated = seat_rows(key, target, *particles, np.array(span), min_size, self._num_slots)
                row, labels, log_weights = map(np.asarray, seated)
                if labels.max() + 1 < self._num_slots or max_clusters <= self._num_slots:
                    return int(row), labels, log_weights
            self._num_slots *= 2

    def _moved(self, target: Target, rows: LoopRows, particles: _Particles, row: int) -> _Particles:
        positions, numbers, roots = self._shared(target, particles, rows.tied_root)
        x = rows.x[:row]
        labels, seeds = particles.labels.astype(np.int64), self._rng.integers(2**32, size=self._size).tolist()
        for own, seed, (concentration, discount), root in zip(labels, seeds, numbers.tolist(), roots, strict=True):
            openings = self._weights.openings(concentration, discount, row)
            loop.sweep(seed, rows.family.prior, rows.table(x, root), own[:row], openings, discount, _PLAN)
        return _Particles(labels.astype(np.int32), positions)

    def _shared(self, target: Target, particles: _Particles, tied_root: str | None) -> list[Floats]:
        return list(map(np.asarray, _draw_all_shared(self._keys(), target, *particles, self._num_slots, tied_root)))

    def _keys(self) -> Ints:
        return new_key(self._rng, self._size)


def _truncation(model: Mixture) -> int | None:
    return None if model.truncation == "auto" else model.truncation


def _padded(weights: Weights) -> Weights:
    """Let finite mixtures of nearby sizes share their compiled code."""
    if not isinstance(weights, Dirichlet):
        return weights
    return Dirichlet(np.pad(weights.log_prior, (0, -len(weights.log_prior) % 16), constant_values=-np.inf))


def _resampled(rng: np.random.Generator, log_weights: Floats) -> Ints:
    """Draw the parents systematically."""
    points = (rng.random() + np.arange(len(log_weights))) / len(log_weights)
    return np.asarray(np.searchsorted(softmax(log_weights).cumsum()[:-1], points, "right"))


@jit
def _draw_positions(keys: Array, hyperparameters: Hyperparameters) -> Array:
    def draw(key: Key) -> Array:
        priors = enumerate(hyperparameters.priors.items())
        return hyperparameters.position_of(
            {name: jax.numpy.asarray(prior.sample(jax.random.fold_in(key, i))) for i, (name, prior) in priors}
        )

    return jax.numpy.asarray(jax.vmap(draw)(keys))


@partial(jit, static_argnames=("num_slots", "tied_root"))
def _draw_all_shared(
    keys: Array, target: Target, labels: Array, positions: Array, num_slots: int, tied_root: str | None
) -> tuple[Array, Array, Array]:
    def one(key: Key, own: Array, position: Array) -> tuple[Array, Array, Array]:
        return _draw_shared(key, target, own, position, num_slots, tied_root)

    return jax.vmap(one)(keys, labels, positions)


def _draw_shared(
    key: Key, target: Target, labels: Array, position: Array, num_slots: int, tied_root: str | None
) -> tuple[Array, Array, Array]:
    hyper_key, root_key = jax.random.split(key) if tied_root else (key, key)
    statistics = target.family.summarise(target.x, labels, num_slots)
    position = target.update_hyperparameters(hyper_key, position, statistics.count)
    root = target.family.draw(root_key, statistics)[tied_root][0] if tied_root else jnp.zeros(0)
    prior = target.partition_prior(position)
    return position, jnp.array([prior.concentration, prior.discount]), root
