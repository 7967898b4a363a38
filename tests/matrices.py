"""Matrices with a known truth, and the joint-distribution test of a matrix model's moves."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from npbayes import testing


def low_rank(seed, num_rows, num_columns, rank):
    """Return data and their signal. Loadings, scores and noise are all standard normal."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(num_rows, rank)) @ rng.normal(size=(rank, num_columns))
    return rng.normal(signal), signal


def corner_patterns():
    """Return four 6 × 6 patterns, one in each corner."""
    shapes = ["010111010", "111101111", "100110111", "111010010"]
    images = np.zeros((4, 6, 6))
    for image, shape, (row, column) in zip(images, shapes, [(0, 0), (0, 3), (3, 0), (3, 3)], strict=True):
        image[row : row + 3, column : column + 3] = np.reshape(list(map(int, shape)), (3, 3))
    return images.reshape(4, 36)


def overlapping_patterns(seed, count=8):
    return (np.random.default_rng([seed, 1]).random((count, 36)) < 0.35).astype(float)


def images(seed, patterns, num_rows, *, share=0.5, weighted=False):
    """Return noisy sums of the patterns, and each one's coefficients."""
    rng = np.random.default_rng(seed)
    held = rng.random((num_rows, len(patterns))) < share
    coefficients = held * rng.normal(0, 2, held.shape) if weighted else held
    return rng.normal(coefficients @ patterns, 0.5), coefficients


def finds(fit, patterns):
    return sorted((fit.features().to_numpy() > 0.5).tolist()) == sorted((patterns > 0).tolist())


def hidden(x, seed=0, share=0.1):
    missing = np.random.default_rng([seed, 2]).random(x.shape) < share
    return np.where(missing, np.nan, x), missing


def joint_verdict(prior, step, statistics, shape):
    """`prior` runs a model's own sites, and returns named arrays. Those become the sites that `step` sets."""

    def definition(x):
        held = {
            name: numpyro.sample(f"held {name}", dist.Delta(jnp.asarray(value, float), event_dim=jnp.ndim(value)))
            for name, value in prior().items()
        }
        means = held["offset"] + held["left"].T @ held["right"]
        numpyro.sample("x", dist.Normal(means, held["noise"]).to_event(2), obs=x)

    def bare(latent):
        return {name.removeprefix("held "): value for name, value in latent.items() if name.startswith("held ")}

    return testing.joint_distribution_test(
        definition,
        lambda key, latent, data: {f"held {name}": v for name, v in step(key, bare(latent), data["x"]).items()},
        (np.zeros(shape),),
        statistics=lambda latent, data: statistics(bare(latent), data["x"]),
        num_chains=300,
        num_steps=12,
    )
