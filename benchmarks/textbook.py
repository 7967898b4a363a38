"""The DP mixture as tutorials write it in NumPyro, with the galaxies' reference prior. It imports nothing of ours."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

TRUNCATION = 20


def model(y: Any) -> None:
    with numpyro.plate("stick", TRUNCATION - 1):
        breaks = numpyro.sample("breaks", dist.Beta(1.0, 1.0))
    weights = jnp.append(breaks, 1) * jnp.append(1, jnp.cumprod(1 - breaks))
    with numpyro.plate("component", TRUNCATION):
        variance = numpyro.sample("variance", dist.InverseGamma(2.0, 1.0))
        mean = numpyro.sample("mean", dist.Normal(20.0, jnp.sqrt(variance / 0.01)))
    mixture = dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(mean, jnp.sqrt(variance)))
    numpyro.deterministic("log_likelihood", mixture.log_prob(y).sum())
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", mixture, obs=y)


def run_plainly(y: Any) -> Any:
    """Run four chains of 500 + 500 as a tutorial does. With no set-up, they go one after another."""
    mcmc = MCMC(
        NUTS(model), num_warmup=500, num_samples=500, num_chains=4, chain_method="sequential", progress_bar=False
    )
    mcmc.run(jax.random.key(0), y)
    return jax.block_until_ready(mcmc.get_samples())


def sampler(y: Any) -> Callable[[int], Any]:
    """Return a function from a seed to four chains of 500 + 500. It compiles once, and a chain has its own device."""

    @jax.pmap
    def chains(key: Any) -> Any:
        mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=500, progress_bar=False)
        mcmc.run(key, y)
        return mcmc.get_samples()["log_likelihood"]

    return lambda seed: jax.block_until_ready(chains(jax.random.split(jax.random.key(seed), 4)))
