"""The exact marginal likelihood of a Pólya tree under every shift at once, and its conjugate posterior."""

import math
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy import special

from npbayes.arrays import Floats, Ints, Numbers
from npbayes.inference import univariate
from npbayes.inference.loops import njit
from npbayes.inference.rising import log_gain
from npbayes.priors.logspace import draw_log_gamma_on_host
from npbayes.priors.polya import cell_log_masses, split_edges, split_weights

_QUADRATURE_POINTS = 81
_FARTHEST_POSITION = 30.0
_NEGLIGIBLE_LOG = 25.0


N = TypeVar("N", bound=np.generic)


class Evidence(NamedTuple):
    """The splits of all the shifted trees, each listed once, with what the data put in their two parts.

    Trees whose shifts differ by a split's width share it, so N shifts cost N·log N splits and not N². A `slot` gathers
    the splits of one level that occur together, and `slots_of` gives each shift's slot at each level. The
    distinct pairs of a weight and a count are in `runs`, and `places` finds each split's two parts and its whole there.
    """

    runs: Numbers
    places: Numbers
    slots: Numbers
    slots_of: Numbers
    log_base: float

    @classmethod
    def of(cls, cell_counts: Ints, log_base: float, shifted: bool) -> "Evidence":
        num_cells, below = len(cell_counts), np.append(0, cell_counts.cumsum())
        depth, shifts = num_cells.bit_length() - 1, np.arange(num_cells if shifted else 1)
        halves = 2 ** np.arange(depth + 1)[:, None]
        starts = np.arange(-num_cells, num_cells)
        edges = (starts[:, None] + halves[..., None] * np.arange(3)).clip(0, num_cells)
        slots, slots_of = 2 * halves + -starts % (2 * halves), 2 * halves + shifts % (2 * halves)
        sizes, counts = np.diff(edges), np.diff(below[edges])
        # A split with fewer than two rows gives them just the base's probability.
        kept = (sizes.min(-1) > 0) & (counts.sum(-1) > 1) & np.isin(slots, slots_of)
        weights, counts = split_weights(sizes[kept], depth), counts[kept]
        wholes = (np.column_stack([parts, parts.sum(-1)]) for parts in (weights, counts))
        distinct, places = np.unique(np.stack(list(wholes), -1).reshape(-1, 2), axis=0, return_inverse=True)
        # Padding lets data sets of a similar size share compiled code. It goes to slot 0, which no shift has.
        distinct, places = _padded(distinct, num_cells, 1), _padded(places.reshape(-1, 3), 2 * num_cells, 0)
        return cls(distinct.T.copy(), places.T.copy(), _padded(slots[kept], 2 * num_cells, 0), slots_of, log_base)

    def log_probability(self, precision: Array) -> Array:
        """Return the log density of the data, with the tree and its shift summed out."""
        # Without the barrier, the compiler would work a gain out again at each place that uses it.
        gains = jax.lax.optimization_barrier(log_gain(jnp, precision * self.runs[0], jnp.asarray(self.runs[1])))
        left, right, whole = gains[self.places]
        totals = jax.ops.segment_sum(left + right - whole, self.slots, 2 ** (len(self.slots_of) + 1))
        return jnp.asarray(self.log_base + jax.nn.logmeanexp(totals[self.slots_of].sum(0)))

    def log_probability_at(self, values: Floats) -> float:
        return _by_shift(self, values[0])[1]


@njit()
def _by_shift(evidence: Evidence, precision: float) -> tuple[Floats, float]:
    """Return the running sum of the shifts' posterior weights, and `Evidence.log_probability`."""
    runs, places, slots, slots_of, log_base = evidence
    gains, totals = np.zeros(runs.shape[1]), np.zeros(2 ** (len(slots_of) + 1))
    for run in range(len(gains)):
        gains[run] = log_gain(math, precision * runs[0, run], runs[1, run]) if runs[1, run] > 1 else 0.0
    for split in range(len(slots)):
        totals[slots[split]] += gains[places[0, split]] + gains[places[1, split]] - gains[places[2, split]]
    logs, top, total = np.zeros(slots_of.shape[1]), -math.inf, 0.0
    for shift in range(len(logs)):
        for level in range(len(slots_of)):
            logs[shift] += totals[slots_of[level, shift]]
        top = max(top, logs[shift])
    below = np.zeros(len(logs))
    for shift in range(len(logs)):
        below[shift] = total = total + math.exp(logs[shift] - top)
    return below, log_base + top + math.log(total / len(logs))


def _padded(array: NDArray[N], multiple: int, value: int) -> NDArray[N]:
    return np.concatenate([array, np.full((multiple - len(array) % multiple, *array.shape[1:]), value, array.dtype)])


def log_marginal_likelihood(evidence: Evidence, prior: univariate.Prior) -> float:
    """Integrate out a learned precision too, on grids of its position that close in on its posterior."""
    if prior.low == prior.high:
        return _by_shift(evidence, prior.low)[1]

    def height(position: float) -> float:
        value = univariate.value_at(prior, position)
        is_inside = prior.low < value < prior.high
        return univariate.log_density(prior, value) + _by_shift(evidence, value)[1] if is_inside else -math.inf

    low, high = -_FARTHEST_POSITION, _FARTHEST_POSITION
    with jax.enable_x64(True), jax.core.eval_context():  # for a prior that JAX evaluates
        for _ in range(3):
            grid, step = np.linspace(low, high, _QUADRATURE_POINTS, retstep=True)
            heights = np.array([height(position) for position in grid.tolist()])
            heights = np.where(np.isnan(heights), -np.inf, heights)
            low, high = grid[heights > heights.max() - _NEGLIGIBLE_LOG][[0, -1]] + [-step, step]
    return float(special.logsumexp(heights) + np.log(step))


def draw_shifts(rng: np.random.Generator, evidence: Evidence, precisions: Floats) -> NDArray[np.int64]:
    sums = (_by_shift(evidence, precision)[0] for precision in precisions.ravel().tolist())
    return np.reshape([np.searchsorted(below, rng.random() * below[-1]) for below in sums], precisions.shape)


class Trees(NamedTuple):
    """The posterior of the cells' masses, given the rows in each cell, for several precisions and shifts."""

    cell_counts: Ints
    precisions: Floats
    shifts: NDArray[np.int64]

    @property
    def depth(self) -> int:
        return len(self.cell_counts).bit_length() - 1

    def subset(self, draws: Ints | slice) -> "Trees":
        return Trees(self.cell_counts, self.precisions[draws], self.shifts[draws])

    def expected_log_masses(self, *, leave_one_out: bool = False) -> Floats:
        """Return the log chance that a further row falls in each cell, if asked without one of that cell's rows."""
        sizes, prior, counts = self._splits()
        own = prior + (np.maximum(counts - 1, 0) if leave_one_out else counts)
        return self._masses(np.log(own / (own + (prior + counts)[..., ::-1])), sizes)

    def draw_masses(self, rng: np.random.Generator) -> Floats:
        sizes, prior, counts = self._splits()
        log_gammas = draw_log_gamma_on_host(rng, prior + counts)
        return np.exp(self._masses(log_gammas - np.logaddexp(log_gammas[..., :1], log_gammas[..., 1:]), sizes))

    def _splits(self) -> tuple[Floats, Floats, Floats]:
        shifts, places = np.unique(self.shifts, return_inverse=True)
        edges = split_edges(self.depth, shifts)
        sizes, counts = np.diff(edges), np.diff(np.append(0, self.cell_counts.cumsum())[edges])
        return sizes[places], self.precisions[:, None, None] * split_weights(sizes, self.depth)[places], counts[places]

    def _masses(self, log_shares: Floats, sizes: Floats) -> Floats:
        return np.asarray(cell_log_masses(log_shares, sizes, self.depth, self.shifts))


def levels_at(masses: Floats, probabilities: Floats) -> Floats:
    """Return the base's distribution function where each tree's own reaches its row of `probabilities`."""
    below = np.pad(masses.cumsum(-1), ((0, 0), (1, 0)))
    levels = np.linspace(0, 1, below.shape[1])
    return np.array([np.interp(wanted, own, levels) for wanted, own in zip(probabilities, below, strict=True)])
