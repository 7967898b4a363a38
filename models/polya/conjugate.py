"""The exact marginal likelihood of a Pólya tree under every shift at once, and its conjugate posterior."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy import special

from npbayes.arrays import Floats, Ints, Key, Numbers
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.priors.compiling import jit
from npbayes.priors.logspace import draw_log_gamma_on_host, new_key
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

    def by_shift(self, precision: Array) -> Array:
        """Return the log likelihood ratio of the tree to its base, for each shift."""
        # Without the barrier, the compiler would work a gain out again at each place that uses it.
        gains = jax.lax.optimization_barrier(_log_gain(precision * self.runs[0], self.runs[1]))
        left, right, whole = gains[self.places]
        totals = jax.ops.segment_sum(left + right - whole, self.slots, 2 ** (len(self.slots_of) + 1))
        return jnp.asarray(totals[self.slots_of].sum(0))

    def log_probability(self, precision: Array) -> Array:
        """Return the log density of the data, with the tree and its shift summed out."""
        return jnp.asarray(self.log_base + jax.nn.logmeanexp(self.by_shift(precision)))


def _padded(array: NDArray[N], multiple: int, value: int) -> NDArray[N]:
    return np.concatenate([array, np.full((multiple - len(array) % multiple, *array.shape[1:]), value, array.dtype)])


def _log_gain(a: Array, n: Array) -> Array:
    """Return log(a·(a + 1)···(a + n − 1) / aⁿ) to 1e-8, by Stirling's series after four steps up.

    A difference of log-gammas is several times slower, and is all rounding error at a large a.
    """

    def remainder(x: Array) -> Array:
        inverse = 1 / x**2
        return (1 / 12 - inverse * (1 / 360 - inverse * (1 / 1260 - inverse / 1680))) / x

    b, steps = a + 4, (1 + n / a) * (1 + n / (a + 1)) * (1 + n / (a + 2)) * (1 + n / (a + 3))
    stirling = (b + n - 0.5) * jnp.log1p(n / b) - n + remainder(b + n) - remainder(b)
    return stirling + n * jnp.log1p(4 / a) - jnp.log(steps)


@jit
def _heights(evidence: Evidence, hyperparameters: Hyperparameters, positions: Array) -> Array:
    def height(position: Array) -> Array:
        return hyperparameters.log_prior(position) + evidence.log_probability(**hyperparameters.values(position))

    return jnp.asarray(jax.lax.map(height, positions))


def log_marginal_likelihood(evidence: Evidence, hyperparameters: Hyperparameters) -> float:
    """Integrate out a learned precision too, on grids that close in on its posterior."""
    with jax.enable_x64(True), jax.core.eval_context():
        if not hyperparameters.priors:
            return float(_heights(evidence, hyperparameters, np.zeros((1, 0)))[0])
        low, high = -_FARTHEST_POSITION, _FARTHEST_POSITION
        for _ in range(3):
            grid, step = np.linspace(low, high, _QUADRATURE_POINTS, retstep=True)
            heights = np.asarray(_heights(evidence, hyperparameters, grid[:, None]))
            heights = np.where(np.isnan(heights), -np.inf, heights)
            low, high = grid[heights > heights.max() - _NEGLIGIBLE_LOG][[0, -1]] + [-step, step]
    return float(special.logsumexp(heights) + np.log(step))


@jit
def _draw_shifts(key: Key, evidence: Evidence, precisions: Array) -> Array:
    keys = jax.random.split(key, len(precisions))
    return jnp.asarray(
        jax.lax.map(lambda pair: jax.random.categorical(pair[0], evidence.by_shift(pair[1])), (keys, precisions))
    )


def draw_shifts(rng: np.random.Generator, evidence: Evidence, precisions: Floats) -> NDArray[np.int64]:
    with jax.enable_x64(True):
        return np.asarray(_draw_shifts(new_key(rng), evidence, precisions.ravel())).reshape(precisions.shape)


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
