"""What all the draws together say about sequences, old and new."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.kernels import Draws
from npbayes.models.hmm.dynamics import Dynamics, autoregressions
from npbayes.models.hmm.finite import FiniteHMM
from npbayes.models.hmm.sequences import encoded_steps, lengths_of
from npbayes.models.mixture.draws import ATOM_PREFIX, is_by_cluster
from npbayes.models.mixture.loops.rows import JaxRows, LoopRows, rows_of
from npbayes.models.mixture.summaries.imputation import Imputation, unknown_cells
from npbayes.models.mixture.summaries.predictive import Predictive
from npbayes.priors.components.units import Units

_FARTHEST = 1e100  # its square still fits in float64
_FENCE = 3.0  # in widths of the central 98%, beyond its ends


@dataclass(frozen=True)
class HMMDraws:
    """`arrays` have the draws of all chains on the first axis. Methods take `which` of them to use.

    `is_informative` marks the tracked steps to which autoregressions are fitted.
    """

    units: Units
    arrays: Draws
    is_informative: Bools

    def __len__(self) -> int:
        return len(self.arrays["weight"])

    @property
    def emissions(self) -> Predictive:
        by_atom = {name: values for name, values in self.arrays.items() if is_by_cluster(name)}
        return Predictive(self.units, by_atom | {"rest": np.zeros(len(self))})

    @cached_property
    def dynamics(self) -> list[Dynamics]:
        if not (parts := autoregressions(self.units)):
            return []
        size = self.arrays["weight"].shape[1]
        sizes = np.array([np.bincount(path[self.is_informative], minlength=size) for path in self.arrays["assignment"]])
        return [Dynamics(part, self.arrays[f"{ATOM_PREFIX}{part.name}"], sizes) for part in parts]

    def each(self, which: Iterable[int]) -> Iterator[FiniteHMM]:

        return (FiniteHMM.from_draw({name: values[i] for name, values in self.arrays.items()}) for i in which)

    def log_likelihoods(self, which: Ints, values: Floats, starts: Bools) -> Floats:
        """Return each draw's of each sequence."""
        with jax.enable_x64(True):
            steps, log_jacobian = self._steps(values, starts)
            found = np.array([hmm.log_likelihoods(steps, starts) for hmm in self.each(which)])
        return np.asarray(found + np.add.reduceat(log_jacobian, np.flatnonzero(starts)))

    def log_conditionals(self, values: Floats, starts: Bools) -> Floats:
        """Return each draw's log density of each step given the others."""
        with jax.enable_x64(True):
            steps, log_jacobian = self._steps(values, starts)
            return np.array([hmm.log_conditionals(steps, starts) + log_jacobian for hmm in self.each(range(len(self)))])

    def posterior_paths(self, rng: np.random.Generator, which: Ints, values: Floats, starts: Bools) -> Ints:
        with jax.enable_x64(True):
            steps, _ = self._steps(values, starts)
            return np.array(
                [hmm.draw_posterior_path(rng, steps, starts)[0].astype(np.int16) for hmm in self.each(which)]
            )

    def continued_paths(self, rng: np.random.Generator, which: Ints, stored: Bools, starts: Bools) -> Ints:
        """Return whole paths, walking on from each sequence's `stored` steps to its end."""
        paths, rest = np.zeros((len(which), len(starts)), np.int16), np.flatnonzero(~stored)
        paths[:, stored] = self.arrays["assignment"][which]
        runs = np.split(rest, np.flatnonzero((np.diff(rest) > 1) | starts[rest[1:]]) + 1)
        for hmm, path in zip(self.each(which), paths, strict=True):
            for run in runs:
                path[run] = hmm.walk(rng, starts[run], path[run[0] - 1])
        return paths

    def imputation(
        self, rng: np.random.Generator, which: Ints, paths: Ints, values: Floats, starts: Bools
    ) -> Imputation:
        rows, drawn = np.flatnonzero(unknown_cells(self.units, values).any(1)), []
        for own in self.dynamics:
            given = values[:, own.part.places]
            steps = np.repeat(given[None, rows], len(which), 0)
            steps[:, np.isnan(given[rows])] = own.missing_cells(rng, which, paths, given, lengths_of(starts))
            drawn.append((own.part.places, own.part.units.recorded(steps)))
        return _LaggedImputation(self.emissions.thinned(which), values, rows, paths[:, rows], drawn)

    def first_needed(self, values: Floats) -> int:
        """Return the first step of a sequence that a `simulation` after it must be given."""
        return min([len(values) - 1, *(own.last_whole_stretch(values[:, own.part.places]) for own in self.dynamics)])

    def simulation(
        self, rng: np.random.Generator, which: Ints, paths: Ints, values: Floats, ahead: Floats
    ) -> Imputation:
        """Walk on from the `paths` of one sequence of `values`. The steps `ahead` are missing, but for any inputs."""
        starts, drawn = np.zeros(len(ahead), bool), []
        walked = np.array([hmm.walk(rng, starts, path[-1]) for hmm, path in zip(self.each(which), paths, strict=True)])
        for own in self.dynamics:
            past = own.last_lags(rng, which, paths, values[:, own.part.places])
            drawn.append((own.part.places, own.forwards(rng, which, walked, starts, past)))
        return _LaggedImputation(self.emissions.thinned(which), ahead, np.arange(len(ahead)), walked, drawn)

    def sequences(self, rng: np.random.Generator, which: Ints, starts: Bools, inputs: Floats | None) -> Floats:
        """Draw new sequences in each draw, as (draw, step, column)."""
        paths = np.array([hmm.walk(rng, starts) for hmm in self.each(which)])
        return emitted(rng, self.emissions, self.dynamics, which, paths, starts, inputs)

    def _steps(self, values: Floats, starts: Bools) -> tuple[LoopRows | JaxRows, Floats]:
        family, x, log_jacobian = encoded_steps(self.units, values, starts)
        return rows_of(self.units, family, np.clip(x, -_FARTHEST, _FARTHEST)), log_jacobian


def emitted(
    rng: np.random.Generator, emissions: Predictive, dynamics: list[Dynamics], which: Ints, paths: Ints, starts: Bools,
    inputs: Floats | None,
) -> Floats:  # fmt: skip
    """Draw the values along each draw's path, as (draw, step, column)."""
    values = emissions.rows_from(rng, np.repeat(which, len(starts)), paths.ravel(), inputs).reshape(*paths.shape, -1)
    for own in dynamics:
        past = np.full((len(which), own.part.units.num_terms), np.nan)
        values[..., own.part.places] = own.forwards(rng, which, paths, starts, past)
    return values


@dataclass(frozen=True)
class _LaggedImputation(Imputation):
    """Autoregressions tie the steps together, so their columns come ready `drawn`, as (draw, row, column)."""

    drawn: list[tuple[list[int], Floats]]

    def summaries(self, rng: np.random.Generator, interval: float | None, labelled: list[int]) -> Floats:
        """Far ahead, the few draws that have a root above 1 would carry the mean. So it counts them at a fence."""
        tables = super().summaries(rng, interval, labelled)
        for places, steps in self.drawn if len(self.rows) else ():
            low, high = np.quantile(steps, [0.01, 0.99], 0)
            means = np.clip(steps, low - _FENCE * (high - low), high + _FENCE * (high - low)).mean(0)
            cells = np.ix_(self.rows, np.array(places))
            tables[0][cells] = np.where(np.isnan(self.values[cells]), means, self.values[cells])
        return tables

    def _blocks(self, rng: np.random.Generator) -> Iterator[tuple[Ints, Floats]]:
        for rows, draws in super()._blocks(rng):
            for places, steps in self.drawn:
                draws[..., places] = steps[:, np.searchsorted(self.rows, rows)]
            yield rows, draws
