"""The joint-distribution test of the sticky sampler, with all three hyperparameters learned."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import npbayes as npb
from npbayes import testing
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.models.hmm import sweep, transitions
from npbayes.models.hmm.gibbs import PathGibbs
from npbayes.models.hmm.split_merge import without_empty
from npbayes.models.hmm.target import State
from npbayes.models.mixture.loops.rows import loop_rows
from npbayes.priors import stick_breaking
from npbayes.priors.markov import sticky_transitions

STARTS = np.array([1, 0, 0, 0, 0, 1, 0, 0], bool)
HYPERPRIORS = {
    "concentration": dist.LogNormal(0.5, 0.7),
    "stickiness": dist.LogNormal(0.5, 1.0),
    "top_concentration": dist.Gamma(4.0, 4.0),
}
GAUSSIAN = npb.Gaussian(covariance=1.0, mean=0.0, mean_precision=0.3)
NEARLY_INFINITE = 24  # these sticks leave out a hundred-thousandth of the mass


def definition(level, x):
    values = {name: numpyro.sample(name, prior) for name, prior in HYPERPRIORS.items()}
    log_top = stick_breaking("weights", values["top_concentration"], level)
    log_rows = sticky_transitions("transitions", values["concentration"], log_top, values["stickiness"])
    numpyro.sample("top", dist.Delta(jnp.exp(log_top), event_dim=1))
    path = []
    for t, is_start in enumerate(STARTS):
        path.append(numpyro.sample(f"z{t}", dist.Categorical(logits=log_top if is_start else log_rows[path[-1]])))
    means = numpyro.sample("means", dist.Normal(0, 0.3**-0.5).expand([level]).to_event(1))
    numpyro.sample("x", dist.Normal(means[jnp.stack(path)]).to_event(1), obs=x)


def path_of(latent):
    return np.array([latent[f"z{t}"] for t in range(len(STARTS))], np.int32)


def statistics(latent, observed):
    z = path_of(latent)
    count, stays = len(set(z)), np.sum((z == np.roll(z, 1))[~STARTS])
    return {name: latent[name] for name in HYPERPRIORS} | {
        "count": count,
        "stays": stays,
        "sequences begin alike": z[0] == z[5],
        "count over γ": count / (1 + latent["top_concentration"]),
        "stays over κ": (1 + stays) / (1 + latent["stickiness"]),
        "stays times α": stays * latent["concentration"],
        "β of a state": latent["top"][z[3]],
        "residual": observed["x"][2] - latent["means"][z[2]],
    }


def verdict(truncation, swept=sweep.compiled_sweep):
    level, units = truncation or NEARLY_INFINITE, GAUSSIAN.make_units()
    hyperparameters = Hyperparameters.of(**HYPERPRIORS)

    def step(key, latent, observed):
        rows = loop_rows(units, units.family, np.asarray(observed["x"])[:, None])
        target = PathGibbs.of(rows, STARTS, hyperparameters, truncation, None).target
        path, top = path_of(latent).astype(np.int64), np.array(latent["top"])
        values = np.array([latent[name] for name in HYPERPRIORS])
        state = State(*((path, top) if truncation else without_empty(path, top)), values, rows.x)
        path, top, values, _ = swept(np.random.default_rng(key), target, state, 1)[0]
        precisions = 0.3 + np.bincount(path, minlength=level)
        centres = np.bincount(path, observed["x"], level) / precisions
        means = np.random.default_rng(key[::-1]).normal(centres, precisions**-0.5)
        return (
            dict(zip(HYPERPRIORS, values, strict=True))
            | {"top": np.pad(top, (0, level - len(top))), "means": means}
            | {f"z{t}": z for t, z in enumerate(path)}
        )

    with jax.enable_x64(True):
        args = level, np.zeros(len(STARTS))
        return testing.joint_distribution_test(definition, step, args, statistics=statistics, num_steps=8)


@pytest.mark.slow
@pytest.mark.parametrize("truncation", [None, 3])
def test_the_sticky_sampler_with_hyperpriors(truncation):
    assert (found := verdict(truncation)), found


@pytest.mark.slow
def test_a_row_total_without_its_stickiness_is_caught(monkeypatch):
    def faulty(given, value, right=transitions.GivenPath.log_likelihood):
        concentration, stickiness = np.where(np.arange(2) == given.which, value, given.values[:2])
        return right(given, value) + given.counts[:-1].sum() * np.log1p(stickiness / concentration)

    assert verdict(None, sweep.sweep)
    monkeypatch.setattr(transitions.GivenPath, "log_likelihood", faulty)
    assert not verdict(None, sweep.sweep)
