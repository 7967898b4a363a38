"""Gibbs's moves on `dirichlet_process` and on our sticks, together and alone, against enumeration."""

import itertools
from functools import cache, partial
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from fitting import STANDARD_ERRORS, assert_means, quiet_fit, worst_score
from numpyro import factor, handlers, plate, sample
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

import npbayes as npb
from npbayes import priors
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.gibbs import split_merge
from npbayes.inference.generic.gibbs.atoms import move_atoms, proposals_for
from npbayes.inference.generic.gibbs.density import Density
from npbayes.inference.generic.gibbs.sweep import Sweeps
from npbayes.inference.generic.target import Target
from npbayes.priors.compiling import jit
from npbayes.priors.dirichlet_process import Sizes

pytestmark = pytest.mark.optimised
slow = pytest.mark.slow
fit = partial(quiet_fit, num_chains=2, num_warmup=200)
Y, GROUPS = np.array([-1.6, -1.1, 0.2, 1.5, 0.9]), np.array(list("aabba"))
PAIRS = [(0, 1), (0, 3), (2, 4)]
LOCS, LOG_SCALES = np.linspace(-9, 9, 361)[:, None], np.linspace(-3.5, 2.5, 121)


def heavy_tails(y, concentration=1.0, **options):
    base = {"loc": dist.Normal(0.0, 2.0), "scale": dist.LogNormal(-0.5, 0.5)}
    concentration = sample("alpha", dist.LogNormal(0.0, 0.5)) if concentration is None else concentration
    atom = priors.dirichlet_process("g", concentration, base, size=len(y), **options)
    with plate("row", len(y)):
        sample("y", dist.StudentT(4.0, atom["loc"], atom["scale"]), obs=y)


def partitions(size):
    return [
        z
        for z in itertools.product(range(size), repeat=size)
        if all(z[i] <= max(z[:i], default=-1) + 1 for i in range(size))
    ]


@cache
def log_evidence(rows):
    prior = np.log(np.outer(softmax(stats.norm.logpdf(LOCS, 0, 2)), softmax(stats.norm.logpdf(LOG_SCALES, -0.5, 0.5))))
    return logsumexp(prior + sum(stats.t.logpdf(Y[row], 4, LOCS, np.exp(LOG_SCALES)) for row in rows))


def log_urn(z, alpha, discount=0.0):
    sizes = np.unique(z, return_counts=True)[1]
    openings = sum(np.log(alpha + discount * k) for k in range(1, len(sizes)))
    return (
        openings
        + np.sum(gammaln(sizes - discount) - gammaln(1 - discount))
        + gammaln(alpha + 1)
        - gammaln(alpha + len(z))
    )


def log_franchise(z, overall, within, discount):
    """Sum over the seatings of each group whose tables serve one cluster each."""
    terms = []
    for tables in partitions(len(z)):
        own = [{(z[i], GROUPS[i]) for i in range(len(z)) if tables[i] == table} for table in set(tables)]
        if all(len(each) == 1 for each in own):
            seated = sum(log_urn(np.array(tables)[group == GROUPS], within) for group in "ab")
            terms.append(seated + log_urn([each.pop()[0] for each in own], overall, discount))
    return logsumexp(terms, 0)


def summaries(z):
    z = np.asarray(z)
    counts = 1 + (np.diff(np.sort(z), axis=-1) > 0).sum(-1)
    return np.stack([counts, *(z[..., i] == z[..., j] for i, j in PAIRS)], -1)


def exact(log_prior):
    every = partitions(len(Y))
    likelihoods = [sum(log_evidence(tuple(np.flatnonzero(np.equal(z, k)))) for k in set(z)) for z in every]
    return softmax(np.add(likelihoods, [log_prior(z) for z in every])) @ summaries(every)


def sweeps_of(model, *args, truncation=32, **kwargs):
    """Return them with a point whose continuous sites are all 0."""
    target = Target.of(model, Arguments(args, kwargs), Sizes(truncation))
    point = {name: np.zeros(like.shape, like.dtype) for name, like in target.abstract_inputs().items()}
    return Sweeps(Density(target, point), 0.9), point


def by_splits_and_merges_alone(**options):
    sweeps, point = sweeps_of(heavy_tails, Y, truncation=6, **options)

    (urn,) = sweeps.urns

    def step(point, key):
        """Only splits and merges change the partition. Atoms move too, as one far in its tail holds them up."""
        atom_key, key = jax.random.split(key)
        point, _ = move_atoms(atom_key, urn.measure, proposals_for(urn.measure), point)
        point = split_merge.split_or_merge(key, urn, point)
        return point, point["g_labels"]

    return summaries(jit(lambda: jax.lax.scan(step, point, jax.random.split(jax.random.key(0), 20_000))[1])())[None]


def test_splits_and_merges_alone_match_enumeration():
    assert_means(by_splits_and_merges_alone(discount=0.3), exact(lambda z: log_urn(z, 1.0, 0.3)))


@slow
def test_a_wrong_chance_of_a_blind_split_is_caught(monkeypatch):
    monkeypatch.setattr(split_merge, "betaln", lambda a, b: 0.0 * a)
    assert (
        worst_score(by_splits_and_merges_alone(discount=0.3), exact(lambda z: log_urn(z, 1.0, 0.3))) > STANDARD_ERRORS
    )


@slow
def test_splits_and_merges_alone_match_enumeration_with_groups():
    """The shared weights stay where breaks of 0 put them."""
    top = np.append((1 - np.exp(-1)) * np.exp(-np.arange(5)), np.exp(-5))
    z = np.array(list(itertools.product(range(6), repeat=len(Y))))
    counts = np.stack([(z[:, group == GROUPS, None] == np.arange(6)).sum(1) for group in "ab"], 1)
    prior = (gammaln(2 * top + counts) - gammaln(2 * top)).sum((1, 2))
    likelihoods = [sum(log_evidence(tuple(np.flatnonzero(each == k))) for k in set(each)) for each in z]
    found = by_splits_and_merges_alone(concentration=2.0, groups=GROUPS)
    assert_means(found, softmax(prior + likelihoods) @ summaries(z))


def test_a_pitman_yor_process_is_the_infinite_one():
    """No truncation would do at this discount."""
    result = fit(heavy_tails, Y, discount=0.7, num_samples=1500)
    assert_means(summaries(result.draws("g_labels")), exact(lambda z: log_urn(z, 1.0, 0.7)))
    assert result.diagnose().ok
    new = result.predictive(np.zeros(1))["g_labels"].values
    is_new = (new != result.draws("g_labels").values).all(-1)
    assert_means(is_new, (1 + 0.7 * exact(lambda z: log_urn(z, 1.0, 0.7))[0]) / 6)


@slow
@pytest.mark.parametrize("discount", [0.0, 0.2])
def test_groups_match_enumeration(discount):
    result = fit(heavy_tails, Y, (1.5, 0.7), groups=GROUPS, discount=discount, num_samples=2500)
    assert_means(summaries(result.draws("g_labels")), exact(lambda z: log_franchise(z, 1.5, 0.7, discount)))
    with pytest.raises(ValueError, match="the fit had no group 'c'"):
        result.log_density(Y[:1], (1.5, 0.7), groups=["c"], discount=discount)
    alone, both = (result.log_density(Y[:n], (1.5, 0.7), groups=["b", "a"][:n], discount=discount) for n in (1, 2))
    assert alone[0] == pytest.approx(both[0], abs=1e-4)


@slow
def test_a_loaded_fit_knows_its_groups_even_without_its_arguments(tmp_path):
    def model(y, groups, link):
        heavy_tails(link(y), groups=groups, truncation=3)

    result = fit(model, Y, pd.Categorical(GROUPS, ["b", "a"]), jnp.asarray, num_warmup=10, num_samples=10)
    result.save(tmp_path / "fit.nc")
    loaded = npb.load(tmp_path / "fit.nc", model=model)
    for groups in (["a", "b"], ["b", "b"]):
        np.testing.assert_allclose(*(each.log_density(Y[:2], groups, jnp.asarray) for each in (loaded, result)))


@slow
@pytest.mark.parametrize("groups", [None, GROUPS], ids=["one", "groups"])
def test_a_learned_concentration_matches_enumeration(groups):
    grid = np.linspace(-2, 2, 41)
    alphas, weights = np.exp(grid), stats.norm.logpdf(grid, 0, 0.5)

    def log_prior(z):
        return logsumexp(weights + (log_urn(z, alphas) if groups is None else log_franchise(z, alphas, alphas, 0.0)))

    result = fit(heavy_tails, Y, None, groups=groups, num_samples=2500)
    assert_means(summaries(result.draws("g_labels")), exact(log_prior))
    assert not result.stored["sample_stats"]["diverging"].any()


def studies(study, y):
    mean = sample("mean", dist.Normal(0.0, 1.0))
    baseline = priors.dirichlet_process("baseline", 0.5, dist.Normal(mean, 2.0), size=3, truncation=8)
    effect = sample("effect", dist.Normal(0.0, 2.0))
    with plate("arm", len(study)):
        sample("y", dist.Normal(baseline[study] + effect * (np.arange(len(study)) % 2), 0.5), obs=y)


@slow
@pytest.mark.parametrize("method", ["gibbs", "nuts", "svi"])
def test_the_engines_agree_with_the_closed_form_on_nested_indexes(method):
    study, treated = np.repeat([0, 1, 2], [4, 6, 6]), np.arange(16) % 2
    y = np.array([0.0, 0.3, 3.0])[study] + treated + np.random.default_rng(0).normal(0, 0.5, 16)
    every = np.array(partitions(3))
    covariances = [
        1 + 4 * (z[study] == z[study, None]) + 4 * np.outer(treated, treated) + np.eye(16) / 4 for z in every
    ]
    posterior = softmax(
        [log_urn(z, 0.5) + stats.multivariate_normal.logpdf(y, cov=c) for z, c in zip(every, covariances, strict=True)]
    )
    effect = posterior @ [4 * treated @ np.linalg.solve(c, y) for c in covariances]
    result = fit(studies, study, y, method=method, **{} if method == "svi" else {"num_samples": 1500})
    z = result.draws("baseline_labels").values
    assert result.labels().tolist() == [0, 0, 1]
    if method == "svi":
        assert result.draws("effect").mean() == pytest.approx(effect, abs=0.1)
    else:
        assert_means(result.draws("effect"), effect)
        assert_means(z[..., 0] == z[..., 1], posterior @ (every[:, 0] == every[:, 1]))


COUNTS = np.array([0, 2, 1, 2, 2, 0, 1, 2])
CONJUGATE = {
    "normal": (
        dist.Normal(np.zeros(2), 100.0),
        lambda atom: dist.Normal(atom[:, 0] + atom[:, 1] * np.arange(8)),
        COUNTS,
    ),
    "gamma": (dist.Gamma(2.0, 1.0), dist.Poisson, COUNTS),
    "inverse gamma": (dist.InverseGamma(2.0, 1.0), lambda atom: dist.Normal(0, jnp.sqrt(atom)), COUNTS),
    "beta": (dist.Beta(1.0, 2.0), lambda atom: dist.Binomial(2, atom), COUNTS),
    "dirichlet": (dist.Dirichlet(np.ones(3)), dist.Categorical, COUNTS),
}


@pytest.mark.parametrize("name", [name if name == "gamma" else pytest.param(name, marks=slow) for name in CONJUGATE])
def test_a_conjugate_atom_is_drawn_from_its_conditional(name):
    base, likelihood, y = CONJUGATE[name]

    def model():
        sample("y", likelihood(priors.dirichlet_process("g", 1.0, base, size=len(y))), obs=y)

    target = Target.of(model, Arguments((), {}), Sizes(2))
    point = {
        "g_atoms": np.zeros((2, 2) if base.shape() else 2, np.float32),
        "g_weights_breaks": np.zeros(1, np.float32),
    }
    point |= {"g_labels": np.zeros(len(y), np.int32)}
    (measure,) = Sweeps(density := Density(target, point), 0.9).measures

    def draw(key):
        moved, accepted = move_atoms(key, measure, proposals_for(measure)[:1], point)
        return density.values(moved)["g_atoms"][0], accepted[0, 0]

    atoms, accepted = jit(lambda: jax.lax.map(draw, jax.random.split(jax.random.key(0), 3000)))()
    inputs = np.c_[np.ones(8), np.arange(8)]
    means = {
        "normal": np.linalg.solve(inputs.T @ inputs + np.eye(2) / 1e4, inputs.T @ y),
        "gamma": (2 + y.sum()) / 9,
        "inverse gamma": (1 + y @ y / 2) / 5,
        "beta": (1 + y.sum()) / 19,
        "dirichlet": (1 + np.bincount(y)) / 11,
    }
    assert np.mean(accepted) > 0.998
    assert_means(np.asarray(atoms)[None], means[name])


def sticks(y, form="plain"):
    log_weights = priors.stick_breaking("weights", 1.0 + (form == "coin" and sample("coin", dist.Bernoulli(0.5))), 4)
    with plate("component", 4):
        loc = sample("loc", dist.Normal(np.zeros(2), 2.0).to_event(1))
    if form == "repulsive":
        factor("apart", jnp.log(jnp.abs(loc[0, 0] - loc[1, 0])))
    logits = {"tempered": log_weights / 2, "reversed": log_weights[::-1]}.get(form, log_weights)
    with plate("row", len(y)), handlers.mask(mask=np.arange(len(y)) > (0 if form == "masked" else -1)):
        z = sample(
            "z", dist.Categorical(jnp.exp(logits)) if form == "probabilities" else dist.Categorical(logits=logits)
        )
        mean = {
            "centred": (loc - loc.mean(0))[z, 0],
            "shifted": loc[z - 1, 0],
            "by row": (loc @ np.c_[y, y].T)[z, np.arange(len(y))],
            "weighted": loc[z, 0] + log_weights[z],
        }.get(form, jnp.exp(loc)[z, 0])
        sample("y", dist.Normal(mean), obs=y)


@pytest.mark.parametrize(
    ("form", "found"),
    {
        **dict.fromkeys(["plain", "probabilities", "masked", "by row"], (1, 1)),
        **dict.fromkeys(["tempered", "reversed", "weighted", "coin"], (1, 0)),
        **dict.fromkeys(["centred", "shifted", "repulsive"], (0, 0)),
    }.items(),
)
def test_a_model_gets_only_the_moves_that_are_proved_to_hold(form, found):
    sweeps, _ = sweeps_of(sticks, Y, form)
    assert (len(sweeps.measures), len(sweeps.urns)) == found


@slow
def test_the_truncation_grows_and_the_result_knows_it(tmp_path):
    def many(y):
        loc = priors.dirichlet_process("loc", 10.0, dist.Normal(0.0, 200.0), size=len(y))
        sample("y", dist.Normal(loc, 0.5), obs=y)

    y = np.repeat(10.0 * np.arange(-20, 20), 3)
    fit(many, y, method=npb.Gibbs(sweeps_per_draw=3), num_samples=50).save(tmp_path / "fit.nc")
    result = npb.load(tmp_path / "fit.nc", model=many)
    assert result.draws("loc_atoms").shape[-1] == 64
    assert result.clusters()["size"].tolist() == [3] * 40
    assert prod(result.predictive(np.zeros(2))["y"].shape) == 200


def test_it_is_plain_numpyro():
    def model():
        return priors.dirichlet_process("g", 2.0, dist.Normal(np.zeros(3)), size=6, discount=0.2)

    draws = jit(lambda keys: jax.vmap(lambda key: handlers.seed(model, key)())(keys))(
        jax.random.split(jax.random.key(0), 2000)
    )
    assert draws.shape == (2000, 6, 3)
    assert_means(summaries(draws[None, :, :, 0])[..., 0], priors.expected_num_clusters(6, 2.0, 0.2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base": 1.0}, "base must be a NumPyro distribution"),
        ({"base": {"labels": dist.Normal()}}, "names a part of the process"),
        ({"groups": [0, 1]}, "a label for each of the 3 values"),
        ({"groups": ["a", None, "b"]}, "no label at position 1"),
        ({"concentration": np.ones(3)}, "must be a single number"),
        ({"concentration": -1.0}, "must be finite and positive"),
        ({"in_a_plate": True}, "is in a plate"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    def model(in_a_plate=False, **options):
        with plate("row", 3) if in_a_plate else handlers.scope(prefix="a"):
            priors.dirichlet_process("g", **{"concentration": 1.0, "base": dist.Normal(), "size": 3} | options)

    with pytest.raises((TypeError, ValueError), match=message):
        npb.fit(partial(model, **options))
