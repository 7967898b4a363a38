"""The Dirichlet process as an object: its random measures, its Pólya urn and its posterior."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from npbayes.priors.checks import check_count, check_finite, check_numbers
from npbayes.priors.counts import truncation_for
from npbayes.priors.latents import draw_log_exponential
from npbayes.priors.logspace import draw_log_dirichlet, log1m_exp_neg_exp
from npbayes.priors.restaurant import ChineseRestaurantProcess
from npbayes.priors.sticks import check_truncation, log_weights_from_breaks
from npbayes.priors.supports import in_support

_MASS_LEFT_OUT = 1e-6

Support = constraints.Constraint[Any] | None


class DiscreteMeasure(Distribution):
    """A distribution with `weights`, of shape (count,), on `atoms`, of shape (count, *event). Atoms may repeat."""

    pytree_data_fields = ("atoms", "weights", "_support")

    def __init__(self, atoms: Array, weights: Array, support: Support) -> None:
        self.atoms, self.weights, self._support = atoms, weights, support
        super().__init__(event_shape=atoms.shape[1:])

    @constraints.dependent_property
    def support(self) -> Support:
        return self._support

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        return self.atoms[jax.random.choice(key, len(self.weights), sample_shape, p=self.weights)]

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        event_axes = tuple(range(-self.event_dim, 0))
        matches = jnp.all(jnp.expand_dims(value, -self.event_dim - 1) == self.atoms, event_axes)
        return jnp.log(jnp.sum(matches * self.weights, -1))


class PosteriorBase(Distribution):
    """A mixture that gives `share` to the base before any data, and the rest to the observations. It has no density."""

    pytree_data_fields = ("prior", "share", "observed")

    def __init__(self, prior: Distribution, share: float, observed: DiscreteMeasure) -> None:
        self.prior, self.share, self.observed = prior, share, observed
        super().__init__(event_shape=prior.event_shape)

    @constraints.dependent_property
    def support(self) -> Support:
        return self.prior.support

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        which_key, prior_key, observed_key = jax.random.split(key, 3)
        is_new = jax.random.bernoulli(which_key, self.share, (*sample_shape, *[1] * self.event_dim))
        new, old = self.prior.sample(prior_key, sample_shape), self.observed.sample(observed_key, sample_shape)
        return jnp.where(is_new, new, old)


@dataclass(frozen=True, eq=False)
class DirichletProcess:
    """A distribution over distributions G, centred on `base` (Ferguson 1973).

    For any partition A_1 … A_m of the space, (G(A_1), …, G(A_m)) is Dirichlet with parameters concentration·base(A_j).
    Every method works under `jax.jit` and `jax.vmap`. Inside a NumPyro model, use `dirichlet_process` instead.

    Parameters
    ----------
    concentration
        A positive number. The larger it is, the closer G lies to `base`.
    base
        A NumPyro distribution, continuous or discrete, with any event shape and no batch shape.
    """

    concentration: float
    base: Distribution

    def __post_init__(self) -> None:
        check_finite(concentration=self.concentration, positive=True)
        check_numbers(concentration=self.concentration)
        if not isinstance(self.base, Distribution):
            raise TypeError(f"base must be a NumPyro distribution, not {self.base!r}")
        if self.base.batch_shape:
            raise ValueError(f"base must have no batch shape, not {self.base.batch_shape}: use base.to_event()")

    def sample_measure(self, key: Array, truncation: int | None = None) -> DiscreteMeasure:
        """Draw G by stick breaking, as a NumPyro distribution with `atoms` and `weights`.

        `truncation` is the number of atoms drawn from the base, of which the last takes the rest of the stick. By
        default that rest is at most 1e-6 on average. A posterior's observations come first, and are never truncated.
        """
        if not isinstance(self.base, PosteriorBase):
            return _break_sticks(key, self.concentration, self.base, truncation)
        share_key, new_key = jax.random.split(key)
        prior, prior_mass, atoms, masses = self._split_base()
        new = _break_sticks(new_key, prior_mass, prior, truncation)
        shares = jnp.exp(draw_log_dirichlet(share_key, jnp.append(masses, prior_mass)))
        weights = jnp.concatenate([shares[:-1], shares[-1] * new.weights])
        return DiscreteMeasure(jnp.concatenate([atoms, new.atoms]), weights, prior.support)

    def sample_urn(self, key: Array, n: int) -> Array:
        """Draw `n` values from one G without drawing G, by the Pólya urn. The shape is ``(n, *event)``."""
        check_count("n", n, lowest=1)
        table_key, value_key = jax.random.split(key)
        tables = ChineseRestaurantProcess(self.concentration, n).sample(table_key)
        return jnp.asarray(self.base.sample(value_key, (n,)))[tables]

    def sample_predictive(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draw independent copies of the next value. For the next several values together, use `sample_urn`."""
        return jnp.asarray(self.base.sample(key, sample_shape))

    def condition(self, observations: ArrayLike) -> "DirichletProcess":
        """Return the posterior given G's draws x, of shape ``(n, *event)``: DP(α + n, (α·base + Σ δ_x) / (α + n))."""
        observations = _checked_observations(observations, self.base)
        if len(observations) == 0:
            return self
        prior, prior_mass, atoms, masses = self._split_base()
        atoms, masses = jnp.concatenate([atoms, observations]), jnp.append(masses, jnp.ones(len(observations)))
        observed = DiscreteMeasure(atoms, masses / masses.sum(), prior.support)
        concentration = self.concentration + len(observations)
        return DirichletProcess(concentration, PosteriorBase(prior, prior_mass / concentration, observed))

    def _split_base(self) -> tuple[Distribution, float, Array, Array]:
        """Split concentration·base into the original base and its mass, and the observations and theirs."""
        base = self.base
        if not isinstance(base, PosteriorBase):
            return base, self.concentration, jnp.zeros((0, *base.event_shape), bool), jnp.zeros(0)
        masses = self.concentration * (1 - base.share) * base.observed.weights
        return base.prior, self.concentration * base.share, base.observed.atoms, masses


def _break_sticks(key: Array, concentration: float, base: Distribution, truncation: int | None) -> DiscreteMeasure:
    if truncation is None:
        if isinstance(concentration, jax.core.Tracer):
            raise TypeError("truncation must be given when the concentration is traced")
        truncation = truncation_for(_MASS_LEFT_OUT, concentration) + 1
    check_truncation(truncation)
    break_key, atom_key = jax.random.split(key)
    log_rates = draw_log_exponential(break_key, (truncation - 1,)) - jnp.log(concentration)
    log_weights = log_weights_from_breaks(log1m_exp_neg_exp(log_rates), -jnp.exp(log_rates))
    return DiscreteMeasure(jnp.asarray(base.sample(atom_key, (truncation,))), jnp.exp(log_weights), base.support)


def _checked_observations(observations: ArrayLike, base: Distribution) -> Array:
    values = observations if isinstance(observations, Array) else np.asarray(observations)
    if values.ndim == 0 or values.shape[1:] != base.event_shape:
        raise ValueError(f"observations must be rows of shape {base.event_shape}, but have shape {values.shape}")
    check_finite(observations=values.astype(int) if values.dtype == bool else values)
    possible = in_support(base, values)
    if not isinstance(possible, jax.core.Tracer) and not np.all(np.asarray(possible)):
        raise ValueError(f"observations must lie in the base's support, but row {np.argmin(possible)} does not")
    return jnp.asarray(values)
