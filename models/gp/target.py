"""The posterior of a Gaussian process at given hyperparameters.

With a basis the function is w·Φ, and each row tells about it through a Gaussian *site*, exp(shift·f − precision·f²/2).
For regression the sites are the likelihood. For classification they approximate it: SVI fits them, and NUTS uses them
only to change variables, so that what it samples is nearly standard normal whatever the hyperparameters.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.scipy.stats import norm

from npbayes.arrays import Floats, Key
from npbayes.models.gp.process import Process
from npbayes.priors.gaussian_process import basis_functions, jitter_for, root_of
from npbayes.priors.kernel_algebra import Parameter, Points

NODES, _RAW_WEIGHTS = np.polynomial.hermite_e.hermegauss(24)
NODE_WEIGHTS = _RAW_WEIGHTS / _RAW_WEIGHTS.sum()

_cholesky = partial(jnp.linalg.cholesky, symmetrize_input=False)


class Conditional(NamedTuple):
    """The function given the data: its covariances with `points`, whitened by `root`, weigh the `weights`.

    Those are uncertain if there is a `spread`, the Cholesky factor of their precision.
    """

    process: Process
    points: Points
    root: Array
    weights: Array
    spread: Array | None = None

    def parts(self, x: Points) -> tuple[Array, Array, Array]:
        """Return the mean, and V and U such that the covariance is the prior's − VᵀV + UᵀU."""
        known = solve_triangular(self.root, self.process.covariance(self.points, x), lower=True)
        unsure = known[:0] if self.spread is None else solve_triangular(self.spread, known, lower=True)
        return self.process.mean + self.weights @ known, known, unsure

    def moments(self, x: Points) -> tuple[Array, Array]:
        mean, known, unsure = self.parts(x)
        return mean, jnp.maximum(self.process.variance(x) - jnp.sum(known**2, 0), 0) + jnp.sum(unsure**2, 0)

    def draw(self, key: Key, x: Points, *, within_basis: bool = False) -> Array:
        """Draw the function at all of `x` together. `within_basis` leaves out the part that costs rows³."""
        mean, known, unsure = self.parts(x)
        noise = jax.random.normal(key, (len(unsure) + len(x),))
        drawn = mean + noise[: len(unsure)] @ unsure
        if within_basis:
            return drawn
        rest = root_of(self.process.covariance(x, x) - known.T @ known, self.process.variance(x).mean())
        return drawn + rest @ noise[len(unsure) :]


class Target(NamedTuple):
    """A process with its data. Exact regression has no `centres`. `sites` holds the shifts and the precisions."""

    process: Process
    x: Points
    y: Floats
    centres: Points | None = None
    sites: Points | None = None

    def at(self, values: Mapping[str, Parameter]) -> "Target":
        return self._replace(process=self.process.at(values))

    @property
    def width(self) -> int:
        return len(self.x if self.centres is None else self.centres)

    @property
    def cost(self) -> float:
        """Roughly the multiplications in one evaluation. An entry of the kernel's matrix counts as a hundred."""
        rows, width = len(self.x), self.width
        return rows * width * (100 + (width / 3 if self.centres is None else width))

    def log_evidence(self) -> Array:
        """Return the log marginal likelihood of a regression."""
        if self.centres is None:
            return _normal_log_density(self._noisy_covariance(), jnp.subtract(self.y, self.process.mean))
        mean, spread = self.weights_given(features := self._basis()[1])
        log_likelihood = self.log_likelihood(self.process.mean + mean @ features).sum()
        return log_likelihood - mean @ mean / 2 - jnp.log(jnp.diag(spread)).sum()

    def weights_given(self, features: Array) -> tuple[Array, Array]:
        """Return the weights' mean under the sites, and the root of their precision."""
        if self.process.classifies:
            assert self.sites is not None
            shift, gram = self.sites[0], (features * self.sites[1]) @ features.T
        else:
            precision = 1 / jnp.square(self.process.noise)
            shift, gram = precision * (self.y - self.process.mean), precision * (features @ features.T)
        spread = _cholesky(gram + jnp.eye(len(features)))
        return cho_solve((spread, True), features @ shift), spread

    def elbo(self) -> tuple[Array, Array | None]:
        """Return the ELBO given the hyperparameters, which for regression is the evidence, and better sites.

        These are a natural-gradient step (Khan and Lin 2017).
        """
        if not self.process.classifies:
            return self.log_evidence(), None
        mean, spread = self.weights_given(features := self._basis()[1])
        inverse = solve_triangular(spread, jnp.eye(len(mean)), lower=True)
        centre, scale = mean @ features, jnp.sqrt(jnp.sum((inverse @ features) ** 2, 0) + 1e-30)
        f = self.process.mean + centre + scale * NODES[:, None]
        divergence = (jnp.sum(inverse**2) + mean @ mean - len(mean)) / 2 + jnp.log(jnp.diag(spread)).sum()
        chances = jax.nn.sigmoid(f)
        precision = NODE_WEIGHTS @ (chances * (1 - chances))
        sites = jnp.stack([self.y - NODE_WEIGHTS @ chances + precision * centre, precision])
        return jnp.sum(NODE_WEIGHTS @ self.log_likelihood(f)) - divergence, sites

    def log_likelihood(self, f: Array) -> Array:
        if self.process.classifies:
            return jnp.asarray(jax.nn.log_sigmoid((2 * self.y - 1) * f))
        return norm.logpdf(self.y, f, self.process.noise)

    def conditional(self, weights: Array | None = None) -> Conditional:
        """Condition a regression on its data, or a classifier on a draw of its `weights`."""
        if self.centres is None:
            root = _cholesky(self._noisy_covariance())
            whitened = solve_triangular(root, self.y - self.process.mean, lower=True)
            return Conditional(self.process, self.x, root, whitened)
        if weights is not None:
            root = root_of(self.process.covariance(self.centres, self.centres))
            return Conditional(self.process, self.centres, root, weights)
        root, features = self._basis()
        return Conditional(self.process, self.centres, root, *self.weights_given(features))

    def pointwise(self, weights: Array | None = None) -> Array:
        """Return each row's log density: for regression given the others, and for a classifier given its `weights`."""
        found = self.conditional(weights)
        if self.centres is None:
            inverse = solve_triangular(found.root, jnp.eye(len(self.x)), lower=True)
            precision = jnp.sum(inverse**2, 0)
            return norm.logpdf(found.weights @ inverse / precision, 0, precision**-0.5)
        mean, _, unsure = found.parts(self.x)
        if self.process.classifies:
            return self.log_likelihood(mean)
        kept = 1 - jnp.sum((unsure / self.process.noise) ** 2, 0)
        return norm.logpdf((self.y - mean) / kept, 0, self.process.noise / jnp.sqrt(kept))

    def variances(self, weights: Array | None = None) -> Array:
        """Return the variance that the basis leaves out, and the whole posterior variance, summed over the rows."""
        target = self
        if weights is not None:
            chances = jax.nn.sigmoid(self.conditional(weights).parts(self.x)[0])
            target = self._replace(sites=jnp.stack([chances, chances * (1 - chances)]))
        spread = target.weights_given(features := self._basis()[1])[1]
        left_out = jnp.maximum(self.process.variance(self.x) - jnp.sum(features**2, 0), 0).sum()
        return jnp.stack([left_out, left_out + jnp.sum(solve_triangular(spread, features, lower=True) ** 2)])

    def _noisy_covariance(self) -> Array:
        """Noise of any ordinary size stands in for the jitter, which matters only as the noise vanishes."""
        noise = jnp.hypot(jnp.square(self.process.noise), jitter_for(self.process.variance(self.x).mean()))
        return self.process.covariance(self.x, self.x) + noise * jnp.eye(len(self.x))

    def _basis(self) -> tuple[Array, Array]:
        assert self.centres is not None
        return basis_functions(self.process.covariance, self.centres, self.x)


def _factored_log_density(root: Array, residuals: Array) -> Array:
    return norm.logpdf(solve_triangular(root, residuals, lower=True)).sum() - jnp.log(jnp.diag(root)).sum()


@jax.custom_jvp
def _normal_log_density(covariance: Array, residuals: Array) -> Array:
    return _factored_log_density(_cholesky(covariance), residuals)


@_normal_log_density.defjvp
def _normal_log_density_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """The closed form costs a fraction of differentiating through the Cholesky factor."""
    (covariance, residuals), (change, moved) = primals, tangents
    root = _cholesky(covariance)
    precision, pull = cho_solve((root, True), jnp.eye(len(root))), cho_solve((root, True), residuals)
    slope = (jnp.outer(pull, pull) - precision) / 2
    derivative = jnp.sum(slope * change) - pull @ moved
    return _factored_log_density(root, residuals), derivative
