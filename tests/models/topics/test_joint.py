"""Joint-distribution tests of the Gibbs sweep, with all three concentrations learned."""

from functools import cache

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import npbayes as npb
from npbayes import testing
from npbayes.models.topics import gibbs
from npbayes.models.topics.concentrations import Concentrations
from npbayes.models.topics.tokens import Tokens
from npbayes.models.topics.top_level import Truncated

DOCUMENTS, NUM_WORDS = np.repeat(range(3), [5, 1, 4]), 4
PRIORS = {"concentration": dist.Gamma(2.0, 1.0), "word_concentration": dist.Gamma(2.0, 3.0)}
TOP = {"top_concentration": dist.Gamma(3.0, 2.0)}
MODELS = {
    "infinite": npb.HDPLDA(**PRIORS, **TOP),
    "truncated": npb.HDPLDA(**PRIORS, **TOP, truncation=4),
    "LDA": npb.LDA(3, **PRIORS),
}
ALL_BUT_INFINITE = npb.HDPLDA(**PRIORS, **TOP, truncation=80)


def definition(model, words):
    """The model's own process, with the assignments drawn. The two Delta sites give a step something to set."""
    drawn = model.sample_parameters(DOCUMENTS[-1] + 1, NUM_WORDS)
    numpyro.sample("beta", dist.Delta(jnp.exp(drawn.log_weights), event_dim=1))
    topics = numpyro.sample("phi", dist.Delta(jnp.exp(drawn.log_topics), event_dim=2))
    z = numpyro.sample("z", dist.Categorical(logits=drawn.log_shares[DOCUMENTS]).to_event(1))
    numpyro.sample("words", dist.Categorical(topics[z]).to_event(1), obs=words)


def statistics(latent, observed):
    z, words = latent["z"], observed["words"]
    found = {name: latent[name] for name in (*PRIORS, *TOP) if name in latent}
    count, within = len(set(z)), len(set(zip(DOCUMENTS, z, strict=True)))
    return found | {
        "count": count,
        "topics within documents": within,
        "words within topics": len(set(zip(words, z, strict=True))) - count,
        "weight of a token's topic": latent["beta"][z[0]],
        "weight in use": latent["beta"][np.unique(z)].sum().round(4),
        "chance of a word": latent["phi"][z[-1], words[-1]],
        "within over concentration": within / (latent["concentration"] + 1),
        "count over top concentration": count / (latent.get("top_concentration", 0) + 1),
    }


def verdict(model):
    top_level, concentrations = model.top_level, Concentrations(model.hyperparameters)

    def step(key, latent, observed):
        words, weights, labels = observed["words"].astype(np.int32), latent["beta"].astype(float), latent["z"]
        starts = (np.append(0, np.bincount(v, minlength=n).cumsum()) for v, n in [(DOCUMENTS, 0), (words, NUM_WORDS)])
        tokens = Tokens(words, next(starts), np.argsort(words, kind="stable").astype(np.uint32), next(starts))
        rest = 0.0
        if top_level.size is None:
            used, labels = np.unique(labels, return_inverse=True)
            weights, rest = weights[used], np.delete(weights, used).sum()
        values = {"top_concentration": 1.0} | {name: float(latent[name]) for name in model.hyperparameters.priors}
        state = gibbs.TopicGibbs(tokens, top_level, concentrations).step(
            key, gibbs.state_at(labels, weights, rest, values)
        )
        beta = np.zeros_like(latent["beta"])
        beta[-1], beta[: len(state.weights)] = state.rest, state.weights
        parameters = tokens.word_counts(state.labels, len(beta)).toarray() + state.values["word_concentration"]
        gammas = np.random.default_rng(key[::-1]).gamma(parameters) + 1e-300
        moved = {name: np.float32(state.values[name]) for name in model.hyperparameters.priors}
        return moved | {"z": state.labels, "beta": beta, "phi": np.float32(gammas / gammas.sum(1, keepdims=True))}

    def with_order(latent, observed):
        ordered = {"a token's slot": latent["z"][0]} if isinstance(top_level, Truncated) else {}
        return statistics(latent, observed) | ordered

    args = (model if top_level.size else ALL_BUT_INFINITE), np.zeros(len(DOCUMENTS), int)
    return testing.joint_distribution_test(definition, step, args, statistics=with_order, num_chains=300, num_steps=12)


right_verdict = cache(verdict)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["infinite", "truncated", "LDA"])
def test_the_sweep(target):
    assert (found := right_verdict(MODELS[target])).ok, found


@pytest.mark.slow
def test_a_wrong_term_in_the_concentrations_is_found(monkeypatch):
    assert right_verdict(MODELS["infinite"]).ok
    right = gibbs.drawn_rate
    monkeypatch.setattr(gibbs, "drawn_rate", lambda rng, concentration, sizes: right(rng, concentration + 1, sizes))
    assert not verdict(MODELS["infinite"]).ok


@pytest.mark.slow
def test_a_wrong_term_in_the_weights_is_found(monkeypatch):
    assert right_verdict(MODELS["infinite"]).ok
    kind = type(MODELS["infinite"].top_level)
    right = kind.weights
    monkeypatch.setattr(kind, "weights", lambda self, rng, tables, gamma: right(self, rng, tables + 1, gamma))
    assert not verdict(MODELS["infinite"]).ok
