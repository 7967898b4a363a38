import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import factor, plate, sample
from numpyro.ops.indexing import Vindex

from npbayes.inference.discrete import inspect_model, without_subsampling

N, K, D = 50, 3, 2

LIKELIHOODS = {
    "student": lambda z, p: dist.StudentT(p[z, 0] + 2, p[z, 1], p[:, 0][z]),
    "poisson": lambda z, p: dist.Poisson(p[z, 0]),
    "gamma": lambda z, p: dist.Gamma(p[z, 0], p[z, 1]),
    "beta": lambda z, p: dist.Beta(p[z, 0], p[z, 1]),
    "negative binomial": lambda z, p: dist.NegativeBinomial2(p[z, 0], p[z, 1]),
    "zero inflated": lambda z, p: dist.ZeroInflatedPoisson(0.1, p[z, 0]),
    "log normal": lambda z, p: dist.LogNormal(p[z, 0]),
    "truncated": lambda z, p: dist.TruncatedNormal(p[z, 0], low=0.0),
    "von mises": lambda z, p: dist.VonMises(p[z, 0], p[z, 1]),
    "categorical": lambda z, p: dist.Categorical(jax.nn.softmax(p)[z]),
    "categorical logits": lambda z, p: dist.Categorical(logits=p[z, :]),
    "ordered": lambda z, p: dist.OrderedLogistic(p[z, 0], np.arange(3.0)),
    "multinomial": lambda z, p: dist.Multinomial(5, logits=p[z]),
    "dirichlet": lambda z, p: dist.Dirichlet(p[z]),
    "vindex": lambda z, p: dist.Normal(Vindex(p)[z, :]).to_event(1),
    "own row": lambda z, p: dist.Normal((np.ones((N, 1)) * p[:, 0])[np.arange(N), z]),
    "one hot": lambda z, p: dist.Normal(jax.nn.one_hot(z, K) @ p).to_event(1),
    "masked": lambda z, p: dist.Normal(p[z]).to_event(1).mask(np.arange(N) > 3),
    "scale_tril": lambda z, p: dist.MultivariateNormal(p[z], scale_tril=(p[..., None] * np.eye(D))[z]),
    "covariance": lambda z, p: dist.MultivariateNormal(p[z], (p[..., None] * np.eye(D))[z]),
    "precision": lambda z, p: dist.MultivariateNormal(p[z], precision_matrix=(p[..., None] * np.eye(D))[z]),
    "tied": lambda z, p: dist.MultivariateNormal(p[z], jnp.diag(p[0])),
    "multivariate student": lambda z, p: dist.MultivariateStudentT(4.0, p[z], (p[..., None] * np.eye(D))[z]),
}


@pytest.mark.parametrize("repeats", [1, pytest.param(4, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_common_likelihoods_leave_rows_independent(name, repeats):
    def model():
        p = sample("p", dist.LogNormal().expand([K, D]).to_event(2))
        with plate("row", N):
            z = sample("z", dist.Categorical(logits=np.ones((N, 1)) * p[:, 0]))
            likelihood = LIKELIHOODS[name](z, p)
            if repeats == 1:
                return sample("y", likelihood)
            with plate("repeat", repeats):
                return sample("y", likelihood)

    assert inspect_model(model).sites["z"].independent_axes == (0,)


@pytest.mark.parametrize(
    ("toy", "expected"),
    [
        ("mixture", {"z": (0,)}),
        ("features", {"z": (0,)}),
        ("two_sites", {"a": (0,), "b": (0,)}),
        ("coupled", {"z": ()}),
        ("groups", {"kind": (0,), "z": (0, 1)}),
        ("ragged", {"z": (0,)}),
        ("counted", {"z": ()}),
        ("markov", {"z": ()}),
    ],
    indirect=["toy"],
)
def test_independent_axes(toy, expected):
    assert {name: toy.structure.sites[name].independent_axes for name in expected} == expected


@pytest.mark.parametrize("toy", ["features"], indirect=True)
def test_sites_are_described(toy):
    assert [(site.name, site.kind, site.shape, site.plates) for site in toy.structure.sites.values()] == [
        ("shift", "continuous", (), ()),
        ("z", "finite discrete", (2, 3), ("row", None)),
        ("y", "observed", (2, 2), ("row", None)),
    ]


def test_to_event_does_not_hide_independence():
    def model():
        z = sample("z", dist.Bernoulli(0.5).expand([N]).to_event(1).expand([2]).mask(np.array([True, False])))
        sample("y", dist.Normal(z).to_event(2), obs=np.zeros((2, N)))

    assert inspect_model(model).sites["z"].independent_axes == (0, 1)


def rows(likelihood=lambda z: z, prior=None, **options):
    def model():
        with plate("row", N, **options):
            z = sample("z", prior or dist.Bernoulli(0.5))
            factor("fit", likelihood(z) * 1.0)

    return model


def crossed():
    a = sample("a", dist.Bernoulli(0.5).expand([N, 1]))
    b = sample("b", dist.Bernoulli(0.5).expand([N]))
    factor("fit", a * b * 1.0)


def global_above_subsample():
    z = sample("z", dist.Bernoulli(0.5))
    with plate("row", N, subsample_size=5):
        sample("y", dist.Normal(z), obs=np.zeros(5))


def moving_bound():
    sample("x", dist.Uniform(0.0, 1.0 + sample("z", dist.Bernoulli(0.5))))


def moving_range():
    sample("z", dist.Binomial(sample("n", dist.DiscreteUniform(1, 4)), 0.5))


@pytest.mark.parametrize(
    ("model", "refused", "words"),
    [
        (rows(), set(), ""),
        (rows(prior=dist.Poisson(2.0)), {"gibbs", "nuts", "svi"}, "site 'z' cannot be listed"),
        (moving_range, {"gibbs", "nuts", "svi"}, "site 'z' cannot be listed"),
        (rows(subsample_size=5), {"gibbs", "nuts"}, "subsampled plate 'row'"),
        (without_subsampling(rows(subsample_size=5)), set(), ""),
        (rows(lambda z: z[::-1], subsample_size=5), {"gibbs", "nuts", "svi"}, "plate 'row'"),
        (global_above_subsample, {"gibbs", "nuts", "svi"}, "plate 'row'"),
        (rows(lambda z: jnp.where(z.sum() > 40, z, 0)), {"nuts", "svi"}, "'z' along plate 'row', which gives 2^50"),
        (rows(lambda z: z.sum(1), dist.Bernoulli(np.full(13, 0.5)).to_event(1)), {"nuts", "svi"}, "limit of 4,096"),
        (crossed, {"nuts", "svi"}, "crossed"),
        (moving_bound, {"gibbs", "nuts", "svi"}, "bounds of site 'x'"),
    ],
)
def test_refusals(model, refused, words):
    reasons = {engine: reason for engine, reason in inspect_model(model).refusals.items() if reason}
    assert reasons.keys() == refused
    assert all(words in reason for reason in reasons.values())
