"""The Markov kernel of Gibbs on a user's model."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from npbayes.inference.discrete.kernel import find_possible
from npbayes.inference.discrete.terms import Values
from npbayes.inference.generic.gibbs.density import Density
from npbayes.inference.generic.gibbs.hamiltonian import ACCEPT_PROB, AT_REST
from npbayes.inference.generic.gibbs.sweep import State, Sweeps
from npbayes.inference.generic.records import Recorder
from npbayes.inference.generic.samplers import Compiled
from npbayes.inference.generic.starts import Start, Starts
from npbayes.inference.options import Gibbs


def gibbs(recorder: Recorder, options: Gibbs, sweeps_per_step: int, num_warmup: int) -> Compiled[State]:
    target = recorder.target
    starts = Starts(target, options.init)
    density = Density(target, _point_of(starts.shapes))
    sweeps = Sweeps(density, options.target_accept_prob or ACCEPT_PROB)
    recorder = replace(recorder, infinite=tuple(urn.measure.piece.name for urn in sweeps.urns if urn.is_infinite))

    def begin(key: Array, start: Start, scales: Values) -> tuple[State, Array, Values]:
        point = _point_of(start)
        if unset := {name: point[name] for name in target.discrete if name not in starts.given}:
            point |= find_possible(key, target.full.model, target.full.structure, unset, start.values, min_sweeps=1)
        continuous = {name: point[name] for name in target.continuous}
        energy, gradients = jax.value_and_grad(lambda own: density.potential(point | own))(continuous)
        # A masked row's own latent has no density to hold it, and would drift until it overflowed.
        masked = [name for name in target.continuous if name in target.layout.masks]
        scales = {**scales, **{name: jnp.where(gradients[name] == 0, AT_REST, scales[name]) for name in masked}}
        return sweeps.start(point, scales), energy, gradients

    def step(key: Array, state: State) -> State:
        return sweeps.advance(key, state, sweeps_per_step, num_warmup * sweeps_per_step)

    def record(key: Array, state: State) -> dict[str, Array]:
        return recorder(key, density.values(state.point), state.statistics | {"faults": state.num_faults})

    return Compiled(
        _algorithm(sweeps, target.discrete), starts, begin, step, record, sweeps_per_step, 1 + len(sweeps.measures)
    )


def _point_of(start: Start) -> dict[str, Array]:
    return start.values | start.unconstrained


def _algorithm(sweeps: Sweeps, discrete: tuple[str, ...]) -> str:
    parts = [f"Gibbs for {', '.join(discrete)}"] if discrete else []
    parts += ["split-merge moves"] if sweeps.urns else []
    parts += ["Newtonian Monte Carlo for the atoms"] if sweeps.measures else []
    parts += ["exchanges of neighbouring sticks"] if sweeps.ordered else []
    parts += [f"NUTS for the {'other ' * bool(sweeps.measures)}continuous sites"] if sweeps.by_nuts else []
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
