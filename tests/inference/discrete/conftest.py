"""Models small enough to list every state, and the brute-force answers for them."""

import itertools
from dataclasses import dataclass, field
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import deterministic, factor, handlers, plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import compute_log_probs
from scipy import stats
from scipy.special import softmax

from npbayes.inference.discrete import inspect_model
from npbayes.priors.compiling import jit

Y = np.array([-0.8, 0.3, 1.4, 0.6])
LOC = (-1.0, 0.2, 1.1)  # Not an array, whose dtype JAX would remember when 64 bits are switched on.


def mixture(y):
    shift = sample("shift", dist.Normal())
    with plate("row", len(y)):
        z = sample("z", dist.Categorical(np.array([0.5, 0.3, 0.2])))
        sample("y", dist.StudentT(4.0, deterministic("mean", jnp.add(np.array(LOC), shift)[z]), 0.8), obs=y)


def features(y):
    shift = sample("shift", dist.Normal())
    with plate("row", len(y)):
        z = sample("z", dist.Bernoulli(np.array([0.6, 0.4, 0.3])).to_event(1))
        sample("y", dist.Normal(z @ np.stack([LOC, np.square(LOC)], 1) + shift, 0.7).to_event(1), obs=y)


def two_sites(y):
    shift = sample("shift", dist.Normal())
    with plate("row", len(y)):
        a = sample("a", dist.Bernoulli(0.4))
        b = sample("b", dist.Categorical(jnp.array([[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]])[a]))
        sample("y", dist.Normal(jnp.asarray(LOC)[b] + shift, 0.8), obs=y)


def coupled(y):
    shift = sample("shift", dist.Normal())
    with plate("row", len(y)):
        z = sample("z", dist.Bernoulli(0.4))
        sample("y", dist.Normal(z + jnp.roll(z, 1) + jnp.where(z.sum() > 2, -1.0, shift), 0.9), obs=y)


def change_point(y):
    shift = sample("shift", dist.Normal())
    change = sample("change", dist.DiscreteUniform(1, len(y) - 1))
    with plate("row", len(y)) as row:
        outlier = sample("outlier", dist.Bernoulli(0.3))
        sample("y", dist.Normal(jnp.where(row < change, shift, 1.0), 0.6 + outlier), obs=y)


def groups(y):
    shift = sample("shift", dist.Normal())
    with plate("group", 2, dim=-1):
        kind = sample("kind", dist.Categorical(logits=np.array(LOC)))
        with plate("row", 2, dim=-2):
            z = sample("z", dist.Bernoulli(logits=kind - 1.0))
            sample("y", dist.Normal(shift * kind + z, 0.8), obs=y)


def ragged(y):
    """Ranges that differ by row, values that the data rule out, a mask, a scale, and a second observed site."""
    shift = sample("shift", dist.Normal())
    with plate("row", len(y)):
        trials = jnp.abs(y).astype(int) + 1
        z = sample("z", dist.Binomial(trials, 0.4, validate_args=False))
        sample("seen", dist.Binomial(z, 0.5), obs=jnp.array([0, 1, 1, 0]))
        with handlers.scale(scale=1.7), handlers.mask(mask=np.array([True, True, True, False])):
            sample("y", dist.Normal(shift + z, 1.0), obs=y)


def local_continuous(y):
    with plate("row", len(y)):
        z = sample("z", dist.Bernoulli(0.4))
        shift = sample("shift", dist.Normal(z, 1.0))
        sample("y", dist.Normal(shift, 1.0 + z), obs=y)


def counted(y):
    shift = sample("shift", dist.Normal())
    z = sample("z", dist.Categorical(logits=np.array(LOC)).expand([len(y)]))
    factor("crowding", -0.3 * (jnp.bincount(z, length=3) ** 2).sum())
    sample("y", dist.Normal(shift + z, 1.2).to_event(1), obs=y)


def markov(y):
    shift = sample("shift", dist.Normal())

    def step(previous, value):
        z = sample("z", dist.Bernoulli(0.2 + 0.6 * previous))
        sample("y", dist.Normal(shift + z, 0.8), obs=value)
        return z, None

    scan(step, jnp.array(0), y)


@dataclass
class Toy:
    model: object
    y: np.ndarray
    continuous: dict = field(default_factory=lambda: {"shift": np.array(0.3)})

    @cached_property
    def structure(self):
        return inspect_model(self.model, (self.y,))

    @cached_property
    def states(self):
        """Every joint value of the discrete sites, in the order that `index` gives."""
        sites = [self.structure.sites[name] for name in self.structure.names("finite discrete")]
        each = [
            [np.reshape(v, s.shape) for v in itertools.product(s.values, repeat=int(np.prod(s.shape)))] for s in sites
        ]
        joint = list(itertools.product(*each))
        return {site.name: np.array([state[i] for state in joint]) for i, site in enumerate(sites)}

    @cached_property
    def log_probs(self):
        """NumPyro's own log density of each site in each state."""

        def at(state):
            terms, trace = compute_log_probs(self.model, (self.y,), {}, {**self.continuous, **state}, False)
            inside = {name: trace[name]["fn"].support(value) for name, value in state.items()}
            return {**terms, **{name: jnp.where(inside[name], terms[name], -jnp.inf) for name in state}}

        return jax.tree.map(lambda term: np.asarray(term, float), jit(jax.vmap(at))(self.states))

    @cached_property
    def log_joint(self):
        return sum(term.reshape(len(term), -1).sum(1) for term in self.log_probs.values())

    def index(self, draws):
        index = 0
        for name in self.states:
            values = self.structure.sites[name].values
            for column in np.reshape(draws[name], (len(draws[name]), -1)).T:
                index = index * len(values) + np.asarray(column) - values.start
        return index

    def p_value(self, draws):
        """Chi-square test of independent draws against the exact posterior, with rare states pooled."""
        counts = np.bincount(self.index(draws), minlength=len(self.log_joint))
        expected = softmax(self.log_joint) * counts.sum()
        if counts[np.isneginf(self.log_joint)].any():
            return 0.0
        order = np.argsort(expected)
        starts = np.r_[0, np.flatnonzero((expected[order] >= 5) & (np.cumsum(expected[order]) >= 10))[1:]]
        return stats.chisquare(np.add.reduceat(counts[order], starts), np.add.reduceat(expected[order], starts)).pvalue


TOYS = {
    toy.model.__name__: toy
    for toy in [
        Toy(mixture, Y),
        Toy(features, Y.reshape(2, 2)),
        Toy(two_sites, Y[:3]),
        Toy(coupled, Y),
        Toy(change_point, Y),
        Toy(groups, Y.reshape(2, 2)),
        Toy(ragged, Y),
        Toy(local_continuous, Y, {"shift": Y / 2}),
        Toy(counted, Y),
        Toy(markov, Y),
    ]
}


@pytest.fixture
def toy(request):
    """The model that the test names by indirect parametrisation."""
    return TOYS[request.param]
