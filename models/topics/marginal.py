"""A topic model under NUTS: the tokens' topics are summed out of the density, and drawn afterwards."""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.typing import NDArray
from numpyro import handlers
from numpyro.infer.hmc import HMCState
from scipy import sparse
from scipy.special import log_softmax

from npbayes.arrays import Key
from npbayes.inference.nuts import STATISTICS, Sites
from npbayes.inference.old_nuts import NUTSKernel
from npbayes.inference.options import NUTS
from npbayes.models.topics.concentrations import ALPHA, ETA
from npbayes.models.topics.gibbs import State, TopicGibbs, state_at
from npbayes.models.topics.tokens import Cells
from npbayes.models.topics.top_level import Flat
from npbayes.priors.compiling import jit
from npbayes.priors.latents import StandardisedGamma
from npbayes.priors.logspace import draw_log_gamma_on_host

_PILOT_SWEEPS = 300
_MIN_PARAMETER = 1e-30


@dataclass(frozen=True)
class TopicNUTS:
    """It starts from a `pilot` run, since from a random start NUTS seldom finds the topics."""

    model: Any
    counts: sparse.csr_array
    pilot: TopicGibbs
    options: NUTS
    num_warmup: int

    def init(self, key: Key) -> Any:
        return self._kernel.init(key, self._sites_near(np.random.default_rng(key), self.pilot.run(key, _PILOT_SWEEPS)))

    def step(self, key: Key, state: HMCState) -> Any:
        return self._kernel.step(key, state)

    def describe(self, key: Key, state: HMCState) -> tuple[State, dict[str, Any]]:
        draw = jax.device_get(self._kernel.record(key, state))
        edges = np.repeat(draw["chances"].cumsum(1), self.counts.data, 0)
        labels = (edges < np.random.default_rng(key).random((len(edges), 1)) * edges[:, -1:]).sum(1)
        values = {name: float(value) for name, value in draw["values"].items()}
        described = state_at(labels, np.exp(draw["log_weights"].astype(float)), 0.0, values)
        return described._replace(log_likelihood=float(draw["likelihood"])), {name: draw[name] for name in STATISTICS}

    @cached_property
    def _kernel(self) -> NUTSKernel:
        observe, describe = _functions(self.model, self.counts.shape)
        cells = Cells.of(self.counts)
        return NUTSKernel(Partial(observe, cells), Partial(describe, cells), self.options, self.num_warmup)

    def _sites_near(self, rng: np.random.Generator, state: State) -> Sites:
        tokens, size = self.pilot.tokens, len(state.weights)
        by_document = np.zeros((self.counts.shape[0], size))
        by_document[self.counts.sum(1) > 0] = tokens.document_counts(state.labels, size).toarray().T
        by_word, weights = tokens.word_counts(state.labels, size).toarray(), np.maximum(state.weights, 1e-300)
        sites = {name: state.values[name] for name in self.model.hyperparameters.priors} | {
            "topics_gammas": _gammas(rng, np.full(tokens.num_words, state.values[ETA]), by_word),
            "shares_gammas": _gammas(rng, state.values[ALPHA] * weights, by_document),
        }
        if isinstance(self.pilot.top_level, Flat):
            sites["weights_gammas"] = _gammas(rng, np.ones(size), weights * len(tokens.words))
        else:
            sites["weights_breaks"] = np.log(np.log1p(weights[:-1] / weights[:0:-1].cumsum()[::-1]))
        return {name: jnp.asarray(value, float) for name, value in sites.items()}


@lru_cache(maxsize=16)
def _functions(model: Any, shape: tuple[int, int]) -> tuple[Any, Any]:
    """Return the same functions for an equal model, so that a second fit compiles nothing."""
    observe = partial(model._observe, shape)

    def describe(cells: Cells, key: Key, sites: Sites) -> dict[str, Any]:
        drawn = handlers.substitute(observe, sites)(cells)
        logits = drawn.cell_logits(cells)
        likelihood = cells.counts @ jax.nn.logsumexp(logits, 1) / cells.counts.sum()
        found = {"values": drawn.values, "log_weights": drawn.log_weights}
        return found | {"chances": jax.nn.softmax(logits), "likelihood": likelihood}

    return observe, describe


def _gammas(rng: np.random.Generator, prior: NDArray[Any], counts: NDArray[Any]) -> Any:
    """Draw Dirichlet variables given their counts, as the site that `hdp_weights` makes them from."""
    prior = np.maximum(prior, _MIN_PARAMETER)
    log_gammas = draw_log_gamma_on_host(rng, prior + counts)
    return _standardised(np.log(prior), log_softmax(log_gammas, -1) + np.log(prior.sum()))


@jit
def _standardised(log_shape: Array, log_gammas: Array) -> Array:
    return StandardisedGamma(log_shape).standardise(log_gammas)
