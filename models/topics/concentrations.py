"""Updates of the three concentrations: α of the documents, γ of the top level, and η of the words.

A concentration c that seats groups of n_j customers at t tables in all has the likelihood cᵗ·∏ Γ(c) / Γ(c + n_j).
Given q_j ~ Beta(c, n_j), that becomes cᵗ·exp(−c·Σ −log q_j). So two numbers sum up the corpus for each of them, under
any prior, and one step serves all three.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import digamma

from npbayes.arrays import Floats, Ints
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.inference.univariate import Prior, mode_near, prior_of
from npbayes.priors.logspace import draw_log_gamma_on_host

ALPHA, GAMMA, ETA = NAMES = ("concentration", "top_concentration", "word_concentration")


class Evidence(NamedTuple):
    """The likelihood c^power·exp(−c·rate)."""

    power: float
    rate: float

    def log_likelihood(self, value: float) -> float:
        return self.power * math.log(value) - self.rate * value


def drawn_rate(rng: np.random.Generator, concentration: float, sizes: Floats | Ints) -> float:
    """Draw Σ −log q_j, in logs throughout, since q underflows at a small concentration."""
    sizes = sizes[sizes > 0]
    log_gammas = draw_log_gamma_on_host(rng, np.full(len(sizes), concentration))
    return float(np.logaddexp(0, np.log(rng.gamma(sizes)) - log_gammas).sum())


def expected_rate(concentration: float, sizes: Floats | Ints) -> float:
    return float((digamma(concentration + sizes) - digamma(concentration)).sum())


@dataclass(frozen=True)
class Concentrations:
    """Moves values, given by name, under the priors of those that are learned."""

    hyperparameters: Hyperparameters

    def near(self, guesses: dict[str, float]) -> dict[str, float]:
        """Return the fixed values, and the guesses if their priors allow them."""
        from npbayes.inference.univariate import value_at

        values = guesses | self.hyperparameters.fixed
        for name, prior in self._priors.items():
            if not prior.low < values[name] < prior.high:
                values[name] = value_at(prior, 0.0)
        return values

    def drawn(self, rng: np.random.Generator, name: str, value: float, evidence: Evidence) -> float:
        from npbayes.inference.univariate import drawn

        return drawn(rng, self._priors[name], evidence, value) if name in self._priors else value

    def improved(self, name: str, value: float, evidence: Evidence) -> float:
        return mode_near(self._priors[name], evidence, value) if name in self._priors else value

    @cached_property
    def _priors(self) -> dict[str, Prior]:
        return {name: prior_of(prior) for name, prior in self.hyperparameters.priors.items()}
