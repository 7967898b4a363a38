from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import deterministic, factor, handlers, plate, sample
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, Gibbs
from scipy import stats
from scipy.special import softmax

from npbayes.inference.discrete import EnumeratedGibbs, EnumeratedGibbsState, inspect_model
from npbayes.priors.compiling import jit

LEVEL = 1e-3


def final_states(toy, structure, num_chains=5000, num_sweeps=25):
    """Run separate chains from the lowest values, so that the draws are independent. The data are traced."""
    kernel = EnumeratedGibbs(toy.model, structure, warn=False)
    start = {name: jnp.asarray(states[0]) for name, states in toy.states.items()}

    def chain(key, y):
        state = EnumeratedGibbsState(start, jnp.int32(0), key)
        kwargs = {"_gibbs_sites": toy.continuous}
        return jax.lax.fori_loop(0, num_sweeps, lambda _, state: kernel.sample(state, (y,), kwargs), state).z

    return jit(jax.vmap(chain, (0, None)))(jax.random.split(jax.random.key(0), num_chains), toy.y)


SLOW = ["change_point", "groups", "ragged", "local_continuous", "counted", "markov"]


@pytest.mark.parametrize(
    "toy",
    ["mixture", "features", "two_sites", "coupled", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)],
    indirect=True,
)
def test_draws_match_enumeration(toy):
    assert toy.p_value(final_states(toy, toy.structure)) > LEVEL


@pytest.mark.parametrize("toy", ["coupled"], indirect=True)
def test_trusting_the_plate_is_caught(toy):
    sites = dict(toy.structure.sites)
    sites["z"] = replace(sites["z"], independent_axes=(0,))
    sites["y"] = replace(sites["y"], reads={"z": (0,)})
    assert toy.p_value(final_states(toy, replace(toy.structure, sites=sites))) < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("toy", ["features"], indirect=True)
def test_draws_match_enumeration_with_64_bits(toy):
    with jax.enable_x64(True):
        toy = replace(toy, y=toy.y.copy())
        assert toy.p_value(final_states(toy, toy.structure)) > LEVEL


@pytest.mark.slow
@pytest.mark.parametrize("toy", ["mixture"], indirect=True)
def test_beside_nuts_matches_quadrature(toy):
    kernel = Gibbs([(EnumeratedGibbs(toy.model), ["z"]), (NUTS(toy.model), None)])
    options = {"num_chains": 2, "chain_method": jax.vmap, "progress_bar": False, "jit_model_args": True}
    mcmc = MCMC(kernel, num_warmup=300, num_samples=5000, **options)
    mcmc.run(jax.random.key(0), toy.y)
    draws = mcmc.get_samples(group_by_chain=True)

    grid = np.linspace(-6, 6, 601)
    means = np.array([-1.0, 0.2, 1.1]) + grid[:, None, None]
    joint = np.array([0.5, 0.3, 0.2]) * stats.t.pdf(toy.y[:, None], 4, means, 0.8)
    weights = softmax(stats.norm.logpdf(grid) + np.log(joint.sum(2)).sum(1))
    first_row = joint[:, 0, 0] / joint[:, 0].sum(1)
    for drawn, exact in [(draws["shift"], grid), (draws["shift"] ** 2, grid**2), (draws["z"][..., 0] == 0, first_row)]:
        drawn = np.asarray(drawn, float)
        assert abs(drawn.mean() - weights @ exact) < 4 * drawn.std() / np.sqrt(effective_sample_size(drawn))


@pytest.mark.slow
def test_composed_kernel_starts_where_the_data_allow_and_steps_under_jit():
    def model(counts):
        chance = sample("chance", dist.Beta(2.0, 2.0))
        with plate("row", len(counts)):
            z = sample("z", dist.Binomial(5, 0.1))
            sample("counts", dist.Binomial(z, chance), obs=counts)

    counts = jnp.arange(60) % 6
    blocks = (EnumeratedGibbs(model, warn=False), ["z"]), (NUTS(model, max_tree_depth=3), None)
    kernel = Gibbs(blocks)
    state = jit(lambda key, counts: kernel.init(key, 10, None, (counts,), {}))(jax.random.key(0), counts)
    state = jit(kernel.sample)(state, (counts,), {})
    assert (state.z["z"] >= counts).all()
    assert state.block_states[0].num_faults == 0
    assert jnp.isfinite(state.block_states[1].potential_energy)


def test_alone_it_never_draws_a_nan_value_and_says_so():
    def model():
        z = sample("z", dist.DiscreteUniform(-1, 2))
        factor("root", jnp.sqrt(deterministic("double", 2.0 * z)))

    mcmc = MCMC(EnumeratedGibbs(model), num_warmup=0, num_samples=200, progress_bar=False)
    with pytest.warns(RuntimeWarning, match="NaN"):
        mcmc.run(jax.random.key(0)), jax.effects_barrier()
    draws = mcmc.get_samples()
    assert set(np.asarray(draws["z"])) == {0, 1, 2}
    np.testing.assert_array_equal(draws["double"], 2 * draws["z"])
    assert mcmc.last_state.num_faults == 200


@pytest.mark.parametrize("toy", ["mixture"], indirect=True)
def test_misuse_is_refused(toy):
    key = jax.random.key(0)
    with pytest.raises(ValueError, match="continuous site 'shift'"):
        EnumeratedGibbs(toy.model).init(key, 0, None, (toy.y,), {})
    state = EnumeratedGibbsState({"z": jnp.zeros(4, int)}, jnp.int32(0), key)
    fixed = handlers.condition(toy.model, toy.continuous)
    kernel = EnumeratedGibbs(lambda y: (fixed(y), factor("extra", 0.0)), inspect_model(fixed, (toy.y,)))
    with pytest.raises(ValueError, match="'extra' is not as it was"):
        jax.eval_shape(kernel.sample, state, (toy.y,), {})
