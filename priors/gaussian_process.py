"""The Gaussian process as a prior on a function's values."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import solve_triangular

from npbayes.priors.checks import check_finite
from npbayes.priors.kernel_algebra import Kernel, Points
from npbayes.priors.roles import drawn_at

Covariance = Callable[[Points, Points], Array]
"""From two arrays of points to the matrix of their covariances."""


def gaussian_process(name: str, kernel: Kernel, x: npt.ArrayLike, *, basis: npt.ArrayLike | None = None) -> Array:
    """Draw a function's values from a Gaussian process with mean 0, inside a NumPyro model.

    Parameters
    ----------
    name
        Name of the deterministic site that holds the values. The latent sites are ``{name}_weights``, which are
        standard normal, and one such as ``{name}_length_scale`` for each parameter that is learned. Call it outside any
        plate.
    kernel
        Its parameters are numbers, your own sampled values, or priors. A default amplitude is around 1.
    x
        The inputs, of shape (rows,) or (rows, inputs). In float32, centre those that lie far from 0.
    basis
        Points like those of `x`. The function is then drawn at these, and interpolated by the kernel, at a cost of
        rows × points² and not rows³. Two or three to a length scale are enough for a smooth kernel.

    Returns
    -------
    Array of shape (rows,)
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be a kernel such as Matern(), not {kernel!r}")
    points = as_points(x, "x")
    centres = None if basis is None else as_points(basis, "basis", points.shape[1])
    spread = centres if centres is not None and len(points) == 1 else points  # one new row, in a prediction
    given, kernel = kernel, kernel.resolved(spread, list(getattr(x, "columns", range(points.shape[1]))), 1.0)
    terms = zip(given.terms(), kernel.terms(), strict=True)
    defaults = [vars(new)[key] for old, new in terms for key, value in vars(old).items() if value is None]
    fixed = [value for value in defaults if hasattr(value, "__array__")]  # as a linear kernel takes from x
    priors = {key: value for key, value in kernel.parameters().items() if isinstance(value, dist.Distribution)}
    kernel = kernel.at({key: numpyro.sample(f"{name}_{key}", prior.to_event()) for key, prior in priors.items()})
    with drawn_at([points if centres is None else centres, *fixed]):
        features = features_at(kernel.gram, points, centres)
        weights = numpyro.sample(f"{name}_weights", dist.Normal().expand([len(features)]).to_event(1))
    return jnp.asarray(numpyro.deterministic(name, weights @ features))


def as_points(x: npt.ArrayLike, argument: str, num_inputs: int | None = None) -> Points:
    points: Points = x if isinstance(x, jax.core.Tracer) else np.asarray(x)
    check_finite(positive=False, **{argument: points})
    if points.ndim not in (1, 2) or not points.size:
        raise ValueError(f"{argument} must have the shape (rows,) or (rows, inputs), not {points.shape}")
    points = points.reshape(len(points), -1).astype(float)
    if num_inputs not in (None, points.shape[1]):
        raise ValueError(f"{argument} has {points.shape[1]} columns, and x has {num_inputs}")
    return points


def features_at(covariance: Covariance, x: Points, centres: Points | None) -> Array:
    """Return Φ, such that the function at `x` is w·Φ for standard normal w."""
    return root_of(covariance(x, x)).T if centres is None else basis_functions(covariance, centres, x)[1]


def jitter_for(variance: Array) -> Array:
    """Return a little more than the rounding errors in factoring a covariance matrix with this mean diagonal."""
    return jnp.asarray(float(np.finfo(variance.dtype).eps) ** (2 / 3) * variance)


def root_of(matrix: Array, variance: Array | None = None) -> Array:
    """Return the Cholesky factor, with jitter. A difference of matrices needs that of the first's `variance`."""
    jitter = jitter_for(jnp.diag(matrix).mean() if variance is None else variance)
    return jax.lax.linalg.cholesky(matrix + jitter * jnp.eye(len(matrix)), symmetrize_input=False)


def basis_functions(covariance: Covariance, centres: Points, x: Points) -> tuple[Array, Array]:
    """Return the root of the centres' covariance, and Φ of shape (centres, rows).

    With standard normal w, the function w·Φ has the prior at the centres, and is its conditional mean elsewhere.
    """
    root = root_of(covariance(centres, centres))
    return root, solve_triangular(root, covariance(centres, x), lower=True)
