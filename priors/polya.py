"""The Pólya tree: a random density that splits a base distribution's mass in two, again and again.

The base's quantiles cut the line into 2^depth cells of equal mass. A split is a run of cells with a point that divides
it. A `shift` moves every split to the left by that many cells, so those at the two ends may be lopsided or empty.
The helpers take NumPy or JAX arrays, and a shift of any shape.
"""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, biject_to
from numpyro.distributions.constraints import Constraint

from npbayes.arrays import Ints
from npbayes.priors.checks import check_count, check_finite, check_numbers
from npbayes.priors.latents import StandardisedGamma
from npbayes.priors.supports import ends_of

MAX_DEPTH = 12
_BISECTIONS = 64

Whole = TypeVar("Whole", Array, Ints)


def polya_tree(
    name: str, precision: ArrayLike, base: Distribution, *, depth: int = 6, shift: ArrayLike = 0
) -> Distribution:
    """Draw a random distribution of one number from a Pólya tree, inside a NumPyro model.

    The base's median splits the line, its quartiles split the halves, and so on. At level j the left part's share is
    Beta(precision·j², precision·j²), so the mean of the random distribution is the base (Lavine 1992).

    Parameters
    ----------
    name
        Name of the deterministic site that holds the masses of the 2^depth cells. The latent site is
        ``{name}_gammas``. Call it outside any plate.
    precision
        How closely the distribution follows the base.
    base
        A continuous distribution of one number, with a ``cdf``. The density jumps between cells, so NUTS mixes poorly
        on anything that moves observations across them, such as the base's own parameters.
    depth
        The number of levels, at most 12.
    shift
        A whole number of cells, from 0 to 2^depth − 1, by which to move every split.

    Returns
    -------
    Distribution
        With ``log_prob``, ``cdf`` and ``sample``. Observe data under it.
    """
    check_numbers(precision=precision, shift=shift)
    check_finite(precision=precision, positive=True)
    check_base(base)
    check_depth(depth)
    if not isinstance(shift, jax.core.Tracer) and shift not in range(2**depth):
        raise ValueError(f"shift must be a whole number from 0 to {2**depth - 1}, not {shift}")
    shift = jnp.asarray(shift, int)
    sizes = jnp.diff(split_edges(depth, shift))
    gammas = StandardisedGamma(jnp.log(precision * split_weights(sizes, depth)))
    log_gammas = gammas.log_gamma(numpyro.sample(f"{name}_gammas", gammas.to_event(2)))
    log_masses = cell_log_masses(jax.nn.log_softmax(log_gammas), sizes, depth, shift)
    numpyro.deterministic(name, jnp.exp(log_masses))
    return Reweighted(base, log_masses)


def check_base(base: object) -> None:
    if not isinstance(base, Distribution):
        raise TypeError(f"base must be a NumPyro distribution, not {base!r}")
    if base.shape() or base.is_discrete:
        raise ValueError("base must be a continuous distribution of one number")
    try:
        jax.eval_shape(lambda distribution, value: distribution.cdf(value), base, 0.5)
    except (NotImplementedError, AttributeError) as error:
        raise TypeError(f"base must have a cdf, and NumPyro's {type(base).__name__} has none") from error


def check_depth(depth: int) -> None:
    check_count("depth", depth, 1)
    if depth > MAX_DEPTH:
        raise ValueError(f"depth must be at most {MAX_DEPTH}, not {depth}")


def _levels(depth: int) -> tuple[Ints, Ints]:
    """Return the cells in half a split, and the number of splits, at each level. The first is idle without a shift."""
    halves = 2 ** np.arange(depth, -1, -1)
    return halves, 2**depth // (2 * halves) + 1


def split_edges(depth: int, shift: Whole) -> Whole:
    """Return the cells at which each split starts, divides and ends, with shape (..., splits, 3)."""
    halves, lengths = _levels(depth)
    half, place = np.repeat(halves, lengths)[:, None], np.concatenate([np.arange(n) for n in lengths])[:, None]
    edges: Whole = half * (2 * place + np.arange(3)) - shift[..., None, None] % (2 * half)
    return edges.clip(0, 2**depth)


def split_weights(sizes: Any, depth: int) -> Any:
    """Return the Beta parameters at a precision of 1, for splits whose two parts hold `sizes` cells.

    They follow the base's masses. A lopsided split counts as being at the level of its smaller part, so that a sliver
    is held as close to the base as any other run of its size.
    """
    xp, sizes = sizes.__array_namespace__(), sizes.clip(1, None)
    level = (depth - xp.log2(sizes.min(-1, keepdims=True))).clip(1, None)
    return 2 * level**2 * sizes / sizes.sum(-1, keepdims=True)


def cell_log_masses(log_shares: Any, sizes: Any, depth: int, shift: Any) -> Any:
    """Add up the log shares, of shape (..., splits, 2), on the way to each cell. A part with no rival takes all."""
    xp, (halves, lengths) = log_shares.__array_namespace__(), _levels(depth)
    parts = xp.where(sizes[..., ::-1] > 0, log_shares, 0).reshape(*sizes.shape[:-2], -1)
    return sum(
        xp.take_along_axis(parts, 2 * first + (np.arange(2**depth) + shift[..., None] % (2 * half)) // half, axis=-1)
        for half, first in zip(halves.tolist(), (lengths.cumsum() - lengths).tolist(), strict=True)
    )


def cell_of(probability: Any, num_cells: int) -> tuple[Any, Any]:
    """Return the cell that holds each value of the base's distribution function, and how far through it that is."""
    cell = (probability * num_cells).astype(int).clip(0, num_cells - 1)
    return cell, probability * num_cells - cell


def under_base(base: Distribution, value: ArrayLike) -> tuple[Array, Array]:
    """Return the base's distribution function and log density, outside its support too."""
    value, (low, high) = jnp.asarray(value), ends_of(base)
    inside = jnp.clip(value, low, high)
    probability = jnp.where(value <= low, 0, jnp.where(value >= high, 1, jnp.clip(base.cdf(inside), 0, 1)))
    return probability, jnp.where(value == inside, base.log_prob(inside), -jnp.inf)


def quantile_of(base: Distribution, probability: ArrayLike) -> Array:
    """Invert the distribution function, by bisection where NumPyro needs a further package to do so."""
    resolution = np.finfo(jnp.result_type(float)).eps
    probability = jnp.clip(probability, resolution, 1 - resolution)
    try:
        return jnp.clip(base.icdf(probability), *ends_of(base))
    except (NotImplementedError, ImportError):
        transform = biject_to(base.support)

    def narrow(turn: Array, middle: Array) -> Array:
        return middle + jnp.where(base.cdf(transform(jnp.sinh(middle))) < probability, 32, -32) * 0.5**turn

    return jnp.asarray(transform(jnp.sinh(jax.lax.fori_loop(0, _BISECTIONS, narrow, jnp.zeros_like(probability)))))


class Reweighted(Distribution):
    """A base distribution whose cells of equal mass are given other masses."""

    pytree_data_fields = ("base", "log_masses")

    def __init__(self, base: Distribution, log_masses: Array) -> None:
        self.base, self.log_masses = base, log_masses
        super().__init__()

    @property
    def support(self) -> Constraint[Any] | None:
        return self.base.support

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        masses, probability = jnp.exp(self.log_masses), jax.random.uniform(key, sample_shape)
        below = jnp.append(0, masses.cumsum()) / masses.sum()
        return quantile_of(self.base, jnp.interp(probability, below, jnp.linspace(0, 1, len(below))))

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        probability, log_base = under_base(self.base, value)
        cell, _ = cell_of(probability, len(self.log_masses))
        return jnp.asarray(log_base + self.log_masses[cell] + np.log(len(self.log_masses)))

    def cdf(self, value: ArrayLike) -> Array:
        below = jnp.append(0, jnp.exp(self.log_masses).cumsum())
        return jnp.interp(under_base(self.base, value)[0], jnp.linspace(0, 1, len(below)), below)
