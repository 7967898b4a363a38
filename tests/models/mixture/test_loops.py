"""The Numba loops' families against the JAX ones, which are the NumPyro models' own."""

from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import npbayes as npb
from npbayes.models.mixture import draws
from npbayes.models.mixture.loops import cells
from npbayes.models.mixture.loops.rows import loop_rows
from npbayes.models.mixture.loops.shares import log_shares_on_host
from npbayes.priors.components.conjugate import units_of
from npbayes.priors.components.units import Encoded

RNG = np.random.default_rng(0)
SCALE = np.array([[2.0, 0.7, 0.2], [0.7, 1.0, -0.3], [0.2, -0.3, 0.5]])
NUMBERS = pd.DataFrame(RNG.multivariate_normal([1, -2, 5], SCALE, 12), columns=[*"xyz"])
TABLE = NUMBERS.assign(n=RNG.poisson(3, 12), b=RNG.integers(2, size=12), c=[*"uvw"] * 4, p=range(12), q=3)
HOLES = RNG.random(TABLE.shape) < 0.25
HOLES[:, -2:], HOLES[0, :3] = False, True
LABELS = np.arange(12) % 3 // 2
STRUCTURES = ["full", "tied", "diagonal", "spherical", "known"]


def columns_for(structure):
    """The other families know nothing of the Gaussian's structure, so one of them serves beside most structures."""
    return slice(None if structure == "full" else 4)


def units_for(structure):
    gaussian = npb.Gaussian(covariance=SCALE if structure == "known" else structure)
    families = {"n": npb.Poisson(), "b": npb.Bernoulli(), "c": npb.Categorical(), ("p", "q"): npb.Multinomial()}
    parts = {("x", "y", "z"): gaussian} | (families if structure == "full" else {"n": families["n"]})
    return npb.Columns(parts).resolve(TABLE.iloc[:, columns_for(structure)]).make_units()


def encoded(structure, missing):
    units = units_for(structure)
    values = TABLE.assign(c=np.arange(12) % 3).to_numpy(float)
    family, x, _ = units.encode(np.where(HOLES & missing, np.nan, values)[:, columns_for(structure)], fitted=True)
    return family, x, loop_rows(units, family, x)


@pytest.fixture(autouse=True)
def _in_64_bits():
    with jax.enable_x64(True):
        yield


def assert_alike(ours, theirs):
    """Compare two samples, element by element."""
    ours, theirs = (np.reshape(each, (len(each), -1)) for each in (ours, theirs))
    varies = ours.std(0) > 1e-9
    np.testing.assert_allclose(ours[0, ~varies], theirs[0, ~varies], atol=1e-9)
    assert stats.ks_2samp(ours[:, varies], theirs[:, varies], method="asymp").pvalue.min(initial=1) > 1e-5


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_the_likelihoods_agree(structure, missing):
    family, x, rows = encoded(structure, missing)
    named = rows.named(atoms := rows.family.draw_atoms(np.random.default_rng(0), rows.x, LABELS, 3))
    expected = jax.jit(type(family).log_likelihood)(family, named, x).T
    for each in (atoms, rows.unnamed(named)):
        np.testing.assert_allclose(rows.family.log_likelihoods(each, rows.x), expected, rtol=1e-7, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("structure", STRUCTURES)
def test_the_draws_of_atoms_and_of_missing_cells_agree(structure):
    (family, x, rows), rng, keys = (
        encoded(structure, True),
        np.random.default_rng(0),
        jax.random.split(jax.random.key(0), 3000),
    )
    theirs = jax.jit(jax.vmap(lambda key: family.draw(key, family.summarise(x, LABELS, 3))))(keys)
    ours = [rows.named(rows.family.draw_atoms(rng, rows.x, LABELS, 3)) for _ in keys]
    for name, values in theirs.items():
        assert_alike(np.array([each[name] for each in ours]), np.asarray(values))
    given = jax.device_put((ours[0], LABELS, x))
    filled = jax.jit(jax.vmap(lambda key: jax.device_put(family).augment(key, *given)))(keys)
    atoms = rows.unnamed(ours[0])
    assert_alike(
        np.array([rows.family.filled(rng, atoms, rows.x, LABELS)[:, :3] for _ in keys]), np.asarray(filled)[..., :3]
    )


@pytest.mark.slow
@pytest.mark.parametrize("structure", STRUCTURES)
def test_new_rows_and_completed_ones_agree(structure):
    units, (family, x, rows), rng = units_for(structure), encoded(structure, True), np.random.default_rng(0)
    atoms = rows.named(rows.family.draw_atoms(rng, rows.x, LABELS, 3))
    keys, own = jax.random.split(jax.random.key(0), 3000), {name: values[LABELS] for name, values in atoms.items()}
    is_new, many = np.arange(12) % 2 == 0, {name: np.concatenate([values] * 3000) for name, values in own.items()}
    theirs = jax.jit(jax.vmap(lambda key: units.family.draw_rows(key, jax.device_put(own), is_new)))(keys)
    assert_alike(cells.draw_rows(rng, units, many, np.tile(is_new, 3000)).reshape(3000, -1), np.asarray(theirs))

    values = np.where(HOLES, np.nan, TABLE.assign(c=np.arange(12) % 3).to_numpy(float))[:, columns_for(structure)]
    holes = np.isnan(values)
    ours = np.hstack(list(cells.filled(rng, units, atoms, values, np.tile(LABELS, (3000, 1)), 5)))
    theirs = jax.jit(jax.vmap(lambda key: jax.device_put(family).fill(key, *jax.device_put((own, x)))))(keys)
    ours, theirs = (units.decode(np.vstack(each)).reshape(ours.shape)[:, holes] for each in (ours, np.asarray(theirs)))
    assert_alike(ours, theirs)


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_draws_shares_agree_with_those_of_a_new_cluster_too(structure, missing):
    units, (family, x, rows) = units_for(structure), encoded(structure, missing)
    named = rows.named(rows.family.draw_atoms(np.random.default_rng(0), rows.x, LABELS, 3))
    draw = {f"atom_{name}": values for name, values in named.items()} | {
        "weight": np.array([0.5, 0, 0.2]),
        "rest": np.array(0.3),
    }
    ((_, found),) = log_shares_on_host(
        units, {name: values[None] for name, values in draw.items()}, Encoded(family, x, None), None
    )
    np.testing.assert_allclose(found[..., 0], jax.jit(draws.log_shares)(family, draw, x, None), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("structure", ["full", "diagonal", "spherical", "known"])
def test_the_odds_of_a_split_agree(structure):
    family, x, rows = encoded(structure, False)
    split = np.where(np.arange(12) % 3 == 1, 2, LABELS)
    evidence = jax.jit(lambda labels: family.log_marginal_terms(family.summarise(x, labels, 3)).sum())
    assert rows.family.log_split_odds(rows.x, rows.x, LABELS, split, 0) == pytest.approx(
        evidence(split) - evidence(LABELS)
    )


@pytest.mark.parametrize("kind", [npb.Poisson, npb.Bernoulli, npb.Multinomial])
def test_our_families_give_without_jax_what_a_subclass_gives_with_it(kind):
    @dataclass(frozen=True)
    class Subclass(kind):
        pass

    values = np.array([[1, 0], [0, 0], [np.nan, np.nan], [1, 1]]) * (1 if kind is npb.Bernoulli else 3)
    ours, theirs = (units_of(each().resolve(values), 2).parts[0][1] for each in (kind, Subclass))
    np.testing.assert_allclose(ours.encode(values).log_jacobian, theirs.encode(values).log_jacobian, atol=1e-12)
    for own, other in zip(ours.family.arguments(values)[1:], theirs.family.arguments(values)[1:], strict=True):
        np.testing.assert_allclose(own, other, atol=1e-12)
