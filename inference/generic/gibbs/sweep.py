"""One sweep over a user's model, as a list of conditionals."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from npbayes.inference.discrete import sweep as discrete
from npbayes.inference.discrete.terms import Values
from npbayes.inference.generic.gibbs.atoms import NormalProposal, move_atoms, proposals_for
from npbayes.inference.generic.gibbs.density import Density, Point
from npbayes.inference.generic.gibbs.hamiltonian import Hamiltonian, Motion, Tuning
from npbayes.inference.generic.gibbs.measures import Measure
from npbayes.inference.generic.gibbs.split_merge import split_or_merge
from npbayes.inference.generic.gibbs.urns import Seating, Urn
from npbayes.inference.generic.quantities import occupancy
from npbayes.inference.generic.relabel import ordered_pieces, relabel

_SHARE_OF_A_LARGE_CLUSTER = 0.05


class State(NamedTuple):
    """`statistics` are NUTS's. `num_faults` counts the draws after warm-up that met a NaN or had no possible value."""

    point: Point
    tuning: Tuning
    statistics: dict[str, Array]
    num_sweeps: Array
    num_faults: Array


class Sweeps:
    """The moves that a model's structure allows. With no random measure, they are NUTS and enumerated Gibbs."""

    def __init__(self, density: Density, accept_prob: float) -> None:
        self._density, self._target = density, (target := density.target)
        self.measures = list(Measure.all_of(density))
        self.urns = [urn for measure in self.measures if (urn := Urn.of(measure))]
        self._proposals = [proposals_for(measure) for measure in self.measures]
        self._in_turn = [urn for urn in self.urns if not urn.measure.label.is_chain]
        self._enumerated = [n for n in target.discrete if all(n != urn.measure.label.name for urn in self._in_turn)]
        self._collapsed = {name for urn in self.urns for name in (*urn.sites, urn.measure.label.name)}
        atoms = {
            name for measure in self.measures if measure.is_dense or measure.is_elementwise for name in measure.axes
        }
        self.by_nuts = [name for name in target.continuous if name not in self._collapsed | atoms]
        infinite = [urn.measure.piece for urn in self.urns if urn.is_infinite]
        self.ordered = [piece for piece in ordered_pieces(target.layout) if piece not in infinite]
        self._nuts = Hamiltonian(self._motions, accept_prob)

    def start(self, point: Point, scales: Values) -> State:
        zero, count = jnp.zeros(()), jnp.int32(0)
        statistics = dict.fromkeys(["energy", "acceptance_rate", "step_size"], zero)
        statistics |= {"diverging": jnp.array(False), "n_steps": count}
        return State(point, self._nuts.start(point, scales), statistics if self.by_nuts else {}, count, count)

    def advance(self, key: Array, state: State, num_sweeps: int, warmup_sweeps: int) -> State:
        """Make the moves of whole clusters once, and then some sweeps."""
        keys = iter(jax.random.split(key, 2 + 2 * len(self.urns)))
        point = relabel(next(keys), self.ordered, self._density.potential, state.point)
        for urn in self.urns:
            point = split_or_merge(next(keys), urn, dict(point))
        statistics = state.statistics | ({"diverging": jnp.array(False)} if self.by_nuts else {})
        state = state._replace(point=dict(point), statistics=statistics)
        sweep_keys = jax.random.split(next(keys), num_sweeps)
        state = jax.lax.scan(lambda state, key: (self._sweep(key, state, warmup_sweeps), None), state, sweep_keys)[0]
        for urn in self._in_turn:
            state = state._replace(point=urn.with_weights(next(keys), state.point))
        return state

    def _sweep(self, key: Array, state: State, warmup_sweeps: int) -> State:
        keys = iter(jax.random.split(key, 2 + 2 * len(self.measures) + 3 * len(self.urns)))
        point, tuning, statistics, num_sweeps, num_faults = state
        seatings = [urn.seating(next(keys), point) for urn in self.urns]
        if self.by_nuts:
            rate = jnp.where(num_sweeps < warmup_sweeps, jax.lax.rsqrt(num_sweeps + 10.0), 0.0)
            point, tuning, found = self._nuts.step(
                next(keys), lambda point: self._log_density(point, seatings), point, tuning, rate
            )
            statistics = found | {"diverging": found["diverging"] | statistics["diverging"]}
        for urn, seating in zip(self.urns, seatings, strict=True):
            point = urn.with_shared_weights(next(keys), point, seating)
        for measure, proposals in zip(self.measures, self._proposals, strict=True):
            point, _ = move_atoms(next(keys), measure, proposals, point)
            point = measure.with_new_empty_atoms(next(keys), point)
        faults = jnp.int32(0)
        for urn in self.urns:
            if urn in self._in_turn:
                point, count = urn.with_new_labels(next(keys), point)
                faults += count
            else:
                point = urn.with_weights(next(keys), point)
        point, count = self._with_enumerated(next(keys), point)
        # The wild states of warm-up may overflow, which says nothing of the draws.
        num_faults = jnp.where(num_sweeps < warmup_sweeps, 0, jnp.minimum(num_faults + faults + count, 2**30))
        return State(point, tuning, statistics, num_sweeps + 1, num_faults)

    def _with_enumerated(self, key: Array, point: Point) -> tuple[Point, Array]:
        density, names = self._density, self._enumerated
        drawn, faults = discrete.sweep(key, self._target.full.model, density.sites, names, density.values(point))
        return point | {name: value.astype(point[name].dtype) for name, value in drawn.items()}, faults

    def _log_density(self, point: Point, seatings: list[Seating]) -> Array:
        """Return the terms that NUTS changes, with the urns' weights and the empty atoms integrated out."""
        sites, moved, counted = self._density.sites, self._motions(point).keys(), dict[str, Array]()
        for measure in self.measures:
            counts = measure.counts(measure.labels(point))
            # An empty component's own values could overflow, and a NaN gradient would pass the mask.
            stand_ins = jnp.where(counts > 0, jnp.arange(len(counts)), counts.argmax())
            point = measure.placed(point, measure.atoms(point)[stand_ins])
            counted |= {n: _along(counts > 0, axis, len(sites[n].term_shape)) for n, axis in measure.axes.items()}
        names = [name for name, site in sites.items() if moved & {name, *site.inputs} and name not in self._collapsed]
        totals = [(term * counted.get(name, 1)).sum() for name, term in self._density.terms(point, names).items()]
        totals += [urn.log_likelihood(point, seating) for urn, seating in zip(self.urns, seatings, strict=True)]
        return jnp.sum(jnp.stack(totals))

    def _motions(self, point: Values) -> Mapping[str, Motion]:
        motions = {name: self._motion(name, point) for name in self.by_nuts}
        for measure, (first, *_) in zip(self.measures, self._proposals, strict=True):
            counts = measure.counts(measure.labels(point))
            shares_terms = any(set(site.inputs) & set(self.by_nuts) for site in measure.readers)
            for name, axis in measure.axes.items():
                is_shifted = isinstance(first, NormalProposal) and measure.columns[name].start in first.columns
                ndim = point[name].ndim
                if name in self.by_nuts:
                    motions[name] = Motion(_along(jnp.stack([counts > 0, counts]), axis, ndim), axis)
                elif shares_terms and is_shifted:
                    # An intercept or a slope moves far only if the large clusters' locations make up for it.
                    is_large = counts >= jnp.minimum(_SHARE_OF_A_LARGE_CLUSTER * counts.sum(), counts.max())
                    motions[name] = Motion(jnp.ones((1,) * (1 + ndim)), axis, _along(is_large, axis, ndim), True)
        return motions

    def _motion(self, name: str, point: Values) -> Motion:
        layout, shape = self._target.layout, point[name].shape
        for piece in (each for each in layout.pieces if name in each.axes and (each.labels or layout.indicators(each))):
            axis = piece.axes[name][0]
            if shape[axis : axis + 1] in ((piece.size,), (piece.size - 1,)):
                counts = occupancy(layout, piece, point, of_prior=name in layout.weight_sites()).astype(float)
                # A stick is informed by the rows that take it, and by those that pass it by.
                later = jax.lax.cumsum(counts, reverse=True) * (shape[axis] < piece.size)
                features = jnp.stack([jnp.ones(len(counts)), counts > 0, counts, later])[:, : shape[axis]]
                return Motion(_along(features, axis, len(shape)), axis)
        return Motion(jnp.ones((1,) * (1 + len(shape))))


def _along(values: Array, axis: int, ndim: int) -> Array:
    """Spread the last axis of an array over `ndim` axes, of which it becomes this one."""
    return values.reshape(*values.shape[:-1], *(-1 if i == axis else 1 for i in range(ndim)))
