"""Mixtures of finitely many components, as NumPyro models."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import NDArray
from scipy.special import logsumexp

from npbayes.inference.hyperparameters import Hyperparameter, Hyperparameters, checked_pitman_yor
from npbayes.inference.serialization import registered
from npbayes.models.mixture.base import Mixture
from npbayes.models.mixture.weights.sticks import Counted, first_weights
from npbayes.priors.checks import check_count
from npbayes.priors.compiling import jit

MAX_COMPONENTS = 1000


class _DirichletMixture(Mixture):
    _has_labelled_sticks = False
    concentration: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(concentration=checked_pitman_yor(self.concentration, 0.0)["concentration"])
        if self.truncation != "auto" and self.truncation > MAX_COMPONENTS:
            raise ValueError(f"a finite mixture has at most {MAX_COMPONENTS:,} components, not {self.truncation:,}")

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(concentration=self.concentration)

    def _log_prior(self, level: int) -> NDArray[np.float64]:
        raise NotImplementedError

    def _process(self, level: int | None) -> Counted:
        log_prior = self._log_prior(level or MAX_COMPONENTS)
        if not np.isfinite(log_prior).any():
            raise ValueError(f"the prior on num_components allows no number from 1 to {len(log_prior):,}")
        return Counted(log_prior - logsumexp(log_prior))

    def _prior_restaurants(self, rng: np.random.Generator, values: dict[str, NDArray[Any]], sizes: Any) -> Any:
        chances = np.exp(self._process(None if self.truncation == "auto" else self.truncation).log_prior)
        counts = 1 + rng.choice(len(chances), len(values["concentration"]), p=chances)
        return counts * values["concentration"], -values["concentration"], np.sum(sizes)


@registered("FiniteMixture")
@dataclass(frozen=True, eq=False, repr=False)
class FiniteMixture(_DirichletMixture):
    """A mixture of a given number of components, of which some may stay empty.

    ::

        w ~ Dirichlet(concentration, …, concentration)      θ_k ~ the component's base measure
        z_i ~ Categorical(w)                                x_i ~ component(θ_{z_i})

    Parameters
    ----------
    num_components
        From 1 to 1,000.
    component
        As for `DPMixture`.
    concentration
        The Dirichlet parameter of each component: a number, or a prior to learn it under. By default Gamma(2, 2).
    """

    num_components: int
    component: Any = None
    concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(2.0, 2.0))

    def __post_init__(self) -> None:
        check_count("num_components", self.num_components, 1)
        self._set(num_components=int(self.num_components))
        super().__post_init__()

    @property
    def truncation(self) -> int:
        return self.num_components

    def _log_prior(self, level: int) -> NDArray[np.float64]:
        return np.append(np.full(self.num_components - 1, -np.inf), 0.0)


@registered("MixtureOfFiniteMixtures")
@dataclass(frozen=True, eq=False, repr=False)
class MixtureOfFiniteMixtures(_DirichletMixture):
    """A finite mixture with a prior on its number of components.

    ::

        K ~ num_components, given that it is at least 1
        w ~ Dirichlet(concentration, …, concentration), with K entries

    Unlike a Dirichlet process's, its count settles on the true one as rows are added, provided that the clusters
    really belong to the component's family. The posterior has ``num_components``, which is K, and ``num_clusters``,
    which counts those that hold rows.

    Parameters
    ----------
    component
        As for `DPMixture`.
    num_components
        A NumPyro distribution on the integers. By default Geometric(0.1).
    concentration
        A number, or a prior to learn it under. By default it is fixed at 1, because a small one would let components
        be nearly empty, and so blur their count.
    truncation
        The largest K. Under ``"auto"`` Gibbs allows 1,000, and NUTS and SVI pick a level and raise it as needed.

    References
    ----------
    Miller and Harrison (2018).
    """

    component: Any = None
    num_components: dist.Distribution = field(default_factory=lambda: dist.Geometric(0.1))
    concentration: Hyperparameter = 1.0
    truncation: int | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        prior = self.num_components
        if not (isinstance(prior, dist.Distribution) and prior.is_discrete and not prior.shape()):
            raise TypeError(
                f"num_components must be a NumPyro distribution of one integer, not {prior!r}; "
                "to fix the number, use FiniteMixture(num_components)"
            )
        super().__post_init__()

    def _log_prior(self, level: int) -> NDArray[np.float64]:
        with jax.ensure_compile_time_eval():
            return np.asarray(_log_probabilities(self.num_components), float)[:level]

    def _sample_log_weights(self, values: dict[str, Any]) -> Any:
        further = dist.Categorical(logits=self._process(int(self.truncation)).log_prior, validate_args=False)
        count = 1 + numpyro.sample("further_components", further, infer={"enumerate": "parallel"})
        return first_weights(super()._sample_log_weights(values), numpyro.deterministic("num_components", count))  # type: ignore[arg-type]

    def _first_level(self, num_rows: int) -> int:
        return _rounded_up(int(np.searchsorted(np.cumsum(np.exp(self._process(None).log_prior)), 0.8)) + 1)

    def _sufficient(self, num_rows: int, draws: Mapping[str, Any], level: int = 0, left_out: Any = 1.0) -> int:
        return _rounded_up(max(2 * level - 1, int(np.max(draws["num_components"]))))


@jit
def _log_probabilities(prior: Any) -> jax.Array:
    counts = jax.numpy.arange(1, MAX_COMPONENTS + 1)
    return jax.numpy.where(prior.support(counts), prior.log_prob(counts), -np.inf)


def _rounded_up(count: int) -> int:
    return min(10 * (count // 10 + 1), MAX_COMPONENTS)
