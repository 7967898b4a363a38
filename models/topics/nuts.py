"""A topic model under NUTS: the tokens' topics are summed out of the density, and drawn afterwards."""

from collections.abc import Callable
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpyro.infer.hmc import HMCState
from scipy import sparse
from scipy.special import log_softmax

from npbayes.arrays import Floats, Key
from npbayes.inference.kernels import Record
from npbayes.inference.nuts import STATISTICS, NUTSKernel, Sites
from npbayes.inference.options import NUTS
from npbayes.models.topics.concentrations import ALPHA, ETA, NAMES
from npbayes.models.topics.definition import Parameters, TopicDefinition
from npbayes.models.topics.gibbs import State, TopicGibbs, state_at
from npbayes.models.topics.tokens import Cells
from npbayes.models.topics.top_level import Flat
from npbayes.priors.compiling import jit
from npbayes.priors.latents import StandardisedGamma
from npbayes.priors.logspace import draw_log_gamma_on_host

_PILOT_SWEEPS = 300
_MIN_PARAMETER = 1e-30


def marginal_nuts(
    model: TopicDefinition, counts: sparse.csr_array, pilot: TopicGibbs, options: NUTS, num_warmup: int
) -> tuple[NUTSKernel, Callable[[Key, HMCState], tuple[State, Record]]]:
    """Return the kernel, and what draws the tokens' topics at its states. From a random start it seldom finds them."""

    def start(key: Key) -> Sites:
        return _sites_near(counts, pilot, np.random.default_rng(key), pilot.run(key, _PILOT_SWEEPS))

    def with_topics(key: Key, state: HMCState) -> tuple[State, Record]:
        draw = jax.device_get(kernel.record(key, state))
        edges = np.repeat(draw["chances"].cumsum(1), counts.data, 0)
        labels = (edges < np.random.default_rng(key).random((len(edges), 1)) * edges[:, -1:]).sum(1)
        values = {name: float(draw[name]) for name in NAMES if name in draw}
        described = state_at(labels, np.exp(draw["log_weights"].astype(float)), 0.0, values)
        return described._replace(log_likelihood=float(draw["likelihood"])), {name: draw[name] for name in STATISTICS}

    assert pilot.tokens.homes is not None
    cells = Cells.of(counts, pilot.tokens.homes)
    observed, describe = Partial(_definition(model, counts.shape), cells), Partial(_describe, cells)
    kernel = NUTSKernel("NUTS with the assignments summed out", observed, describe, start, options, num_warmup)
    return kernel, with_topics


@lru_cache(maxsize=16)
def _definition(model: TopicDefinition, shape: tuple[int, int]) -> Callable[[Cells], Parameters]:
    """Return the same function for an equal model, so that a second fit compiles nothing."""
    return partial(model.observe, shape)


def _describe(cells: Cells, key: Key, drawn: Parameters) -> Sites:
    logits = drawn.cell_logits(cells)
    likelihood = cells.counts @ jax.nn.logsumexp(logits, 1) / cells.counts.sum()
    return drawn.values | {
        "log_weights": drawn.log_weights,
        "chances": jax.nn.softmax(logits),
        "likelihood": likelihood,
    }


def _sites_near(counts: sparse.csr_array, pilot: TopicGibbs, rng: np.random.Generator, state: State) -> Sites:
    tokens, size = pilot.tokens, len(state.weights)
    by_document = np.zeros((counts.shape[0], size))
    by_document[counts.sum(1) > 0] = tokens.document_counts(state.labels, size).toarray().T
    by_word, weights = tokens.word_counts(state.labels, size).toarray(), np.maximum(state.weights, 1e-300)
    sites: dict[str, object] = {name: state.values[name] for name in pilot.concentrations.hyperparameters.priors} | {
        "topics_gammas": _gammas(rng, np.full(tokens.num_words, state.values[ETA]), by_word),
        "shares_gammas": _gammas(rng, state.values[ALPHA] * weights, by_document),
    }
    if isinstance(pilot.top_level, Flat):
        sites["weights_gammas"] = _gammas(rng, np.ones(size), weights * len(tokens.words))
    else:
        sites["weights_breaks"] = np.log(np.log1p(weights[:-1] / weights[:0:-1].cumsum()[::-1]))
    return {name: jnp.asarray(value, float) for name, value in sites.items()}


def _gammas(rng: np.random.Generator, prior: Floats, counts: Floats) -> Array:
    """Draw Dirichlet variables given their counts, as the site that `hdp_weights` makes them from."""
    prior = np.maximum(prior, _MIN_PARAMETER)
    log_gammas = draw_log_gamma_on_host(rng, prior + counts)
    return _standardised(np.log(prior), log_softmax(log_gammas, -1) + np.log(prior.sum()))


@jit
def _standardised(log_shape: Array, log_gammas: Array) -> Array:
    return StandardisedGamma(log_shape).standardise(log_gammas)
