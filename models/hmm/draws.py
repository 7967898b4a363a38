"""What all the draws together say about sequences, old and new."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import jax
import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.kernels import Draws
from npbayes.models.hmm.finite import FiniteHMM
from npbayes.models.mixture.draws import is_by_cluster
from npbayes.models.mixture.loops.rows import JaxRows, LoopRows, rows_of
from npbayes.models.mixture.summaries.imputation import Imputation
from npbayes.models.mixture.summaries.predictive import Predictive
from npbayes.priors.components.units import Units

_FARTHEST = 1e100  # its square still fits in float64


@dataclass(frozen=True)
class HMMDraws:
    """`arrays` have the draws of all chains on the first axis. Methods take `which` of them to use."""

    units: Units
    arrays: Draws

    def __len__(self) -> int:
        return len(self.arrays["weight"])

    @property
    def emissions(self) -> Predictive:
        by_atom = {name: values for name, values in self.arrays.items() if is_by_cluster(name)}
        return Predictive(self.units, by_atom | {"rest": np.zeros(len(self))})

    def each(self, which: Iterable[int]) -> Iterator[FiniteHMM]:

        return (FiniteHMM.from_draw({name: values[i] for name, values in self.arrays.items()}) for i in which)

    def log_likelihoods(self, which: Ints, values: Floats, starts: Bools) -> Floats:
        """Return each draw's of each sequence."""
        with jax.enable_x64(True):
            steps, log_jacobian = self._steps(values)
            found = np.array([hmm.log_likelihoods(steps, starts) for hmm in self.each(which)])
        return np.asarray(found + np.add.reduceat(log_jacobian, np.flatnonzero(starts)))

    def log_conditionals(self, values: Floats, starts: Bools) -> Floats:
        """Return each draw's log density of each step given the others."""
        with jax.enable_x64(True):
            steps, log_jacobian = self._steps(values)
            return np.array([hmm.log_conditionals(steps, starts) + log_jacobian for hmm in self.each(range(len(self)))])

    def posterior_paths(self, rng: np.random.Generator, which: Ints, values: Floats, starts: Bools) -> Ints:
        with jax.enable_x64(True):
            steps, _ = self._steps(values)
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

    def simulation(self, rng: np.random.Generator, which: Ints, starts: Bools, states: Ints) -> Imputation:
        """Walk a path in each draw, on from its own one of `states`. The steps' values are then missing cells."""
        pairs = zip(self.each(which), states, strict=True)
        paths = np.array([hmm.walk(rng, starts, state) for hmm, state in pairs])
        blank = np.full((len(starts), self.units.dimension), np.nan)
        return Imputation(self.emissions.thinned(which), blank, np.arange(len(starts)), paths)

    def sequences(self, rng: np.random.Generator, which: Ints, starts: Bools) -> Floats:
        """Draw new sequences in each draw, as (draw, step, column)."""
        paths = np.array([hmm.walk(rng, starts) for hmm in self.each(which)])
        values = self.emissions.rows_from(rng, np.repeat(which, len(starts)), paths.ravel())
        return values.reshape(*paths.shape, -1)

    def _steps(self, values: Floats) -> tuple[LoopRows | JaxRows, Floats]:

        family, x, log_jacobian = self.units.encode(values, fitted=True)
        return rows_of(self.units, family, np.clip(x, -_FARTHEST, _FARTHEST)), log_jacobian
