"""`predictive` never clamps an index or forgets a past in silence."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from fitting import short_fit
from numpyro import handlers, plate, sample

import npbayes as npb
from npbayes import priors
from npbayes.inference import generic
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.prediction import local_sites, sites_to_redraw
from npbayes.inference.generic.target import Target

X = np.linspace(0, 3, 8)
GROUPS = np.arange(8) % 3
KERNEL = priors.Matern(amplitude=1.0)


@cache
def fitted(model):
    return Target.of(model, Arguments((GROUPS if model.__name__.startswith("by_") else X,), {}))


def redrawn(model, new, redraw=None):
    return sites_to_redraw(fitted(model), Target.of(model, Arguments((new,), {})), local_sites(fitted(model)), redraw)


def observe(mean):
    with plate("row", len(mean)):
        sample("y", dist.Normal(mean, 0.1), obs=jnp.ones(len(mean)))


def effects():
    return sample("effect", dist.Normal().expand([3]).to_event(1))


def by_index(group):
    observe(effects()[group])


def by_take(group):
    observe(jnp.take(effects(), jnp.asarray(group) + 0))


def by_column(group):
    observe((np.ones((len(group), 1)) * effects())[np.arange(len(group)), group])


def by_step(group):
    effect = effects()
    observe(jax.lax.scan(lambda _, each: (None, effect[each]), None, group)[1])


def by_one_hot(group):
    observe(jax.nn.one_hot(group, 3) @ effects())


@pytest.mark.parametrize("model", [by_index, by_take, by_column, by_step, by_one_hot])
def test_an_index_out_of_range_is_refused_in_prediction(model):
    assert redrawn(model, np.array([2, 0])) == set()
    with pytest.raises(ValueError, match="the index 3 in an array whose 3 elements"):
        redrawn(model, np.array([0, 3]))


def test_the_code_that_pandas_gives_an_unseen_category_is_refused():
    with pytest.raises(ValueError, match="a negative index"):
        redrawn(by_index, np.array([0, -1]))


def test_an_index_out_of_range_is_refused_in_a_fit_unless_it_is_masked_or_meant():
    with pytest.raises(ValueError, match=r"the index 3 .* Number groups from 0"):
        npb.fit(by_index, GROUPS + 1)
    group = np.array([0, 1, 99])
    masked, clipped = handlers.mask(by_index, group < 3), lambda group: observe(effects().at[group].get(mode="clip"))
    assert [generic.declare(model, (group,), {}).data.target(model).inputs for model in (masked, clipped)] == [
        ["effect"]
    ] * 2


def independent(x):
    with plate("row", len(x)):
        step = sample("step", dist.Normal())
    observe(step * sample("scale", dist.LogNormal()))


def walk(x):
    with plate("row", len(x)):
        step = sample("step", dist.Normal())
    observe(jnp.cumsum(step))


def whitened(x):
    observe(np.linalg.cholesky(np.exp(-np.abs(x - x[:, None]))) @ sample("step", dist.Normal().expand([len(x)])))


def states(x):
    log_top = priors.stick_breaking("top", 1.0, 3)
    log_rows = priors.sticky_transitions("moves", 1.0, log_top)
    sample("y", priors.HiddenMarkovModel(log_top, log_rows, dist.Normal(effects()), len(x)), obs=x)


def process(x):
    observe(priors.gaussian_process("f", KERNEL, x))


def on_a_basis(x):
    observe(priors.gaussian_process("f", KERNEL, x, basis=np.linspace(0, 4, 8)))


def centred_on_its_rows(x):
    observe(priors.gaussian_process("f", KERNEL + priors.Linear(), x, basis=np.linspace(0, 4, 4)))


def on_a_moving_basis(x):
    observe(priors.gaussian_process("f", KERNEL, x, basis=np.linspace(x.min(), x.max(), 4)))


@pytest.mark.parametrize("new", [X + 1, X[:1] + 1], ids=["as many", "one"])
@pytest.mark.parametrize(("model", "site"), [(walk, "step"), (whitened, "step"), (states, "y")])
def test_a_past_is_forgotten_only_on_request(model, site, new):
    with pytest.raises(ValueError, match=f"'{site}' .* new rows may depend on the old ones"):
        redrawn(model, new)
    assert redrawn(model, new, [site]) == {site}
    assert redrawn(independent, new) == {"step"}


@pytest.mark.parametrize("model", [process, on_a_moving_basis, centred_on_its_rows])
def test_a_gaussian_process_is_kept_only_at_its_own_points(model):
    assert redrawn(model, X) == set()
    for redraw in (None, []):
        with pytest.raises(ValueError, match=r"'f' was drawn at other points.*redraw=\['f'\]"):
            redrawn(model, X + 1, redraw)
    assert redrawn(model, X + 1, ["f"]) == {"f_weights"}


def test_a_basis_carries_a_gaussian_process_to_any_points():
    assert redrawn(on_a_basis, X + 1) == redrawn(on_a_basis, X[:1]) == set()


def test_redraw_takes_a_priors_name():
    assert redrawn(states, X, ["top", "moves"]) == {"top_breaks", "moves_gammas"}


@pytest.mark.slow
def test_a_gaussian_process_on_a_basis_predicts_between_its_rows():
    result = short_fit(on_a_basis, X, method="nuts")
    np.testing.assert_allclose(result.predictive(X[:2] + 0.2)["f"].mean(("chain", "draw")), 1.0, atol=0.15)
    np.testing.assert_allclose(result.predictive(X[:2], redraw=["f"])["f"].std(("chain", "draw")), 1.0, atol=0.25)
