"""Models as a user would write them. This module imports little, since new processes are timed with it."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.distributions import constraints

from npbayes import priors


def two_normals(y):
    mu = sample("mu", dist.ImproperUniform(constraints.ordered_vector, (), (2,)))
    sample("prior", dist.Normal(0, 2).expand([2]).to_event(1), obs=mu)
    sigma, theta = sample("sigma", dist.HalfNormal(2).expand([2]).to_event(1)), sample("theta", dist.Beta(5, 5))
    with plate("row", len(y)):
        z = sample("z", dist.Categorical(jnp.stack([theta, 1 - theta])))
        sample("y", dist.Normal(mu[z], sigma[z]), obs=y)


def two_states(y):
    rows = jnp.stack([sample(name, dist.Dirichlet(np.ones(2))) for name in ("theta1", "theta2")] + [np.full(2, 0.5)])
    mu = sample("mu", dist.ImproperUniform(constraints.positive_ordered_vector, (), (2,)))
    sample("prior", dist.Normal(np.array([3.0, 10.0])).to_event(1), obs=mu)

    def step(last, value):
        z = sample("z", dist.Categorical(rows[last]))
        sample("y", dist.Normal(mu[z]), obs=value)
        return z, None

    scan(step, 2, y)


def smooth_curve(x, y):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    covariance = alpha**2 * jnp.exp(-0.5 * ((x - x[:, None]) / rho) ** 2)
    sample("y", dist.MultivariateNormal(0, covariance + sample("sigma", dist.HalfNormal(1)) * np.eye(len(x))), obs=y)


def points(study, treated, trials, events):
    baseline = priors.dirichlet_process("baseline", 1.0, dist.Normal(-5, 2), size=48)
    effect = sample("effect", dist.Normal(0, 2))
    with plate("arm", len(study)):
        sample("events", dist.Binomial(trials, logits=baseline[study] + effect * treated), obs=events)


def mixture(study, treated, trials, events):
    base = {"mean": dist.Normal(-5, 2), "variance": dist.InverseGamma(2.0, 1.0)}
    cluster = priors.dirichlet_process("baseline", sample("concentration", dist.Gamma(1.0, 1.0)), base, size=48)
    with plate("study", 48):
        baseline = sample("log_odds", dist.Normal(cluster["mean"], jnp.sqrt(cluster["variance"])))
    effect = sample("effect", dist.Normal(0, 2))
    with plate("arm", len(study)):
        sample("events", dist.Binomial(trials, logits=baseline[study] + effect * treated), obs=events)


def normals(y):
    base = {"variance": dist.InverseGamma(2.0, 1.0), "mean": lambda atom: dist.Normal(20, 10 * atom["variance"] ** 0.5)}
    cluster = priors.dirichlet_process("cluster", 1.0, base, size=len(y))
    with plate("row", len(y)):
        sample("y", dist.Normal(cluster["mean"], jnp.sqrt(cluster["variance"])), obs=y)
