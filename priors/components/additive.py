"""The engines' side of a conjugate family whose statistics are sums.

Densities are relative to that under one reference parameter θ₀. By Bayes' rule, the marginal likelihood of totals T is
then p(θ₀) / p(θ₀ | T). The logarithm of the posterior odds of θ against θ₀ is linear in T, with the natural parameter
as its slope. Such differences of large terms need 64 bits.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution
from scipy.special import gammaln

from npbayes.arrays import Floats, Key
from npbayes.priors.compiling import jit, pytree
from npbayes.priors.components.family import Atoms, FamilyOf
from npbayes.priors.components.normal import scaled
from npbayes.priors.logspace import draw_log_dirichlet, draw_log_gamma
from npbayes.priors.supports import feasible_like

Kind = Literal["gamma", "beta", "dirichlet"]


class ConjugatePair(Protocol):
    """A likelihood and its prior, as `Conjugate` documents them."""

    @property
    def parameter(self) -> str: ...

    def statistics(self, x: Array) -> Array: ...

    def posterior(self, totals: Array) -> Distribution: ...

    def likelihood(self, parameter: Array) -> Distribution: ...


class Arguments(NamedTuple):
    """A posterior's parameters: those of the prior, and what each row adds to them.

    The last axis has a gamma's shape and rate, or the parameters of a beta or a Dirichlet.
    """

    kind: Kind
    prior: Floats
    added: Floats

    def log_likelihood(self) -> Floats:
        """Return each row's at the prior's mean, without the terms that are free of the parameter."""
        if self.kind == "gamma":
            mean = self.prior[..., :1] / self.prior[..., 1:]
            slopes = np.concatenate([np.log(mean), -mean], -1)
        else:
            slopes = np.log(self.prior / self.prior.sum(-1, keepdims=True))
        return np.asarray(self.added.reshape(len(self.added), -1) @ slopes.ravel())

    def log_evidence(self) -> Floats:
        """Return each row's marginal likelihood, without those terms too."""

        def log_normaliser(values: Floats) -> Floats:
            if self.kind == "gamma":
                return np.asarray(gammaln(values[..., 0]) - values[..., 0] * np.log(values[..., 1]))
            return np.asarray(gammaln(values).sum(-1) - gammaln(values.sum(-1)))

        gains = log_normaliser(self.prior + self.added) - log_normaliser(self.prior)
        return np.asarray(gains.reshape(len(gains), -1).sum(1))


class Totals(NamedTuple):
    count: Array  # type: ignore[assignment]
    totals: Array


class SummedFamily(FamilyOf[Totals]):
    """Its statistics are raw sums, whose differences need 64 bits."""

    @property
    def needs_64_bits(self) -> bool:
        return True

    def merge(self, first: Totals, second: Totals) -> Totals:
        return Totals(first.count + second.count, first.totals + second.totals)

    def reweight(self, statistics: Totals, factor: Array | float) -> Totals:
        return Totals(*(scaled(factor, each) for each in statistics))


@pytree
@dataclass(frozen=True)
class AdditiveFamily(SummedFamily):
    """A missing cell is NaN, and adds nothing to the totals."""

    conjugate: ConjugatePair = field(metadata={"static": True})
    num_columns: int = field(metadata={"static": True})

    def arguments(self, x: Floats) -> Arguments:
        """For a posterior that is a gamma, a beta or a Dirichlet. Our own families need no XLA for it."""
        if on_host := vars(type(self.conjugate)).get("arguments"):
            own, prior, added = on_host(self.conjugate, x)
            return Arguments(own, np.broadcast_to(prior, added.shape[1:]), np.nan_to_num(added))
        with jax.enable_x64(True):
            prior, values = jax.eval_shape(self.prior), np.asarray(_posterior_parameters(self, x))
        kind: Kind = (
            "gamma" if isinstance(prior, dist.Gamma) else "beta" if isinstance(prior, dist.Beta) else "dirichlet"
        )
        return Arguments(kind, values[0], values[1:] - values[0])

    def prior(self) -> Distribution:
        return self.conjugate.posterior(self._nothing())

    def reference(self) -> Array:
        prior = self.prior()
        return jnp.where(jnp.isfinite(prior.mean), prior.mean, feasible_like(prior, jnp.zeros(prior.shape())))

    def row_statistics(self, x: Array) -> Array:
        statistics = jnp.asarray(self.conjugate.statistics(x), float)
        return jnp.where(jnp.isnan(x).reshape(x.shape + (1,) * (statistics.ndim - 2)), 0, statistics)

    def features(self, x: Array) -> Array:
        statistics = _flat(self.row_statistics(x))
        return jnp.sign(statistics) * jnp.sqrt(jnp.abs(statistics))  # counts then have much the same noise at any rate

    def summarise(self, x: Array, labels: Array, size: int) -> Totals:
        return Totals(*(jax.ops.segment_sum(each, labels, size) for each in (jnp.ones(len(x)), self.row_statistics(x))))

    def summarise_weighted(self, x: Array, weights: Array) -> Totals:
        return Totals(weights.sum(-1), jnp.tensordot(weights, self.row_statistics(x), 1))

    def log_marginal_terms(self, statistics: Totals) -> Array:
        return self._log_evidence(statistics.totals)

    def draw(self, key: Key, statistics: Totals) -> Atoms:
        return {self.conjugate.parameter: _draw(key, self.conjugate.posterior(statistics.totals))}

    def log_likelihood(self, atoms: Atoms, x: Array) -> Array:
        parameter = atoms[self.conjugate.parameter]

        def log_odds(totals: Array) -> Array:
            posterior = self.conjugate.posterior(totals)
            return jnp.subtract(posterior.log_prob(parameter), posterior.log_prob(self.reference())).sum()

        return _flat(jax.grad(log_odds)(self._nothing(len(parameter)))) @ _flat(self.row_statistics(x)).T

    def expected_log_likelihood(self, statistics: Totals, x: Array) -> Array:
        slopes = jax.grad(lambda totals: self._log_evidence(totals).sum())(statistics.totals)
        return _flat(slopes) @ _flat(self.row_statistics(x)).T

    def log_predictive(self, statistics: Totals, x: Array) -> Array:
        after = jax.lax.map(lambda totals: self._log_evidence(totals + self.row_statistics(x)), statistics.totals)
        return jnp.asarray(after - self._log_evidence(statistics.totals)[:, None])

    def log_new_cluster(self, atoms: Atoms, x: Array) -> Array:
        return self._log_evidence(self.row_statistics(x))

    def draw_rows(self, key: Key, atoms: Atoms, new: Array) -> Array:
        prior_key, row_key = jax.random.split(key)
        fresh = _draw(prior_key, self.conjugate.posterior(self._nothing(len(new))))
        parameter = jnp.where(new.reshape(-1, *[1] * (fresh.ndim - 1)), fresh, atoms[self.conjugate.parameter])
        return jnp.asarray(self.conjugate.likelihood(parameter).sample(row_key), float)

    def fill(self, key: Key, atoms: Atoms, x: Array) -> Array:
        return jnp.where(
            jnp.isnan(x), self.conjugate.likelihood(atoms[self.conjugate.parameter]).sample(jnp.asarray(key)), x
        )

    def sample_atoms(self, name: str, size: int) -> Atoms:
        with numpyro.plate(name, size):
            drawn = numpyro.sample(f"{name}_{self.conjugate.parameter}", self.prior().to_event())
        return {self.conjugate.parameter: jnp.asarray(drawn)}

    def site_values(self, name: str, atoms: Atoms) -> dict[str, Array]:
        return {f"{name}_{parameter}": values for parameter, values in atoms.items()}

    def _nothing(self, *leading: int) -> Array:
        shape = jax.eval_shape(self.conjugate.statistics, jnp.zeros((1, self.num_columns))).shape[1:]
        return jnp.zeros((*leading, *shape))

    def _log_evidence(self, totals: Array) -> Array:
        reference = self.reference()
        posterior = self.conjugate.posterior(totals)
        return _flat(jnp.subtract(self.prior().log_prob(reference), posterior.log_prob(reference))).sum(1)


@jit
def _posterior_parameters(family: AdditiveFamily, x: Array) -> Array:
    """Return those of the prior, and then those after each row."""
    statistics = family.row_statistics(x)
    posterior = family.conjugate.posterior(jnp.concatenate([0 * statistics[:1], statistics]))
    if isinstance(posterior, dist.Gamma):
        return jnp.stack(jnp.broadcast_arrays(posterior.concentration, posterior.rate), -1)
    if isinstance(posterior, dist.Beta):
        return jnp.stack(jnp.broadcast_arrays(posterior.concentration1, posterior.concentration0), -1)
    assert isinstance(posterior, dist.Dirichlet)
    return jnp.asarray(posterior.concentration)


def _flat(array: Array) -> Array:
    return array.reshape(len(array), -1)


def _draw(key: Key, posterior: Distribution) -> Array:
    """Draw from a posterior, keeping off the edge of its support. JAX's own gamma draws are several times slower."""
    limits = np.finfo(jnp.result_type(float))
    if isinstance(posterior, dist.Dirichlet):
        return jnp.maximum(jnp.exp(draw_log_dirichlet(key, jnp.asarray(posterior.concentration))), limits.tiny)
    if isinstance(posterior, dist.Beta):
        pairs = jnp.stack(jnp.broadcast_arrays(posterior.concentration1, posterior.concentration0), -1)
        return jnp.clip(jnp.exp(draw_log_dirichlet(key, pairs)[..., 0]), limits.tiny, 1 - limits.eps)
    if isinstance(posterior, dist.Gamma):
        gammas = jnp.exp(draw_log_gamma(key, jnp.broadcast_to(posterior.concentration, posterior.batch_shape)))
        return jnp.maximum(gammas / posterior.rate, limits.tiny)
    return jnp.asarray(posterior.sample(jnp.asarray(key)))
