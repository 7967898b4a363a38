"""Which sites depend on labels, and what our priors add. Every axis has length 4, so lengths tell nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers, plate, sample

import npbayes as npb
from npbayes import priors
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.quantities import check_truncation, label_free
from npbayes.inference.generic.target import Target

X = np.arange(16.0).reshape(4, 4)


def normal(name, *shape):
    return sample(name, dist.Normal().expand(shape).to_event(len(shape)))


def observe(mean):
    """Add a regression, which has nothing to do with labels."""
    sample("y", dist.Normal(mean + X @ normal("coefficients", 4)), obs=X[0])


def assign(log_weights):
    with plate("row", 4):
        return sample("z", dist.Categorical(logits=log_weights))


def indexed():
    observe(normal("loc", 4)[assign(priors.stick_breaking("w", 1.0, 4))])


def one_hot():
    observe(jax.nn.one_hot(assign(priors.stick_breaking("w", 1.0, 4)), 4) @ normal("loc", 4))


def summed_by_hand():
    weights = dist.Categorical(logits=priors.stick_breaking("w", 1.0, 4))
    loc = normal("loc", 4) + (X @ normal("coefficients", 4))[:, None]
    sample("y", dist.MixtureSameFamily(weights, dist.Normal(loc)), obs=X[0])


def hierarchical():
    top, group = priors.stick_breaking("top", 1.0, 4), np.array([0, 1, 1, 3])
    with plate("group", 4):
        log_weights, effect = priors.hdp_weights("w", 2.0, top), sample("effect", dist.Normal())
    observe(normal("loc", 4, 4)[group, assign(log_weights[group])] + effect[group])


def dependent():
    observe(normal("loc", 4)[assign(priors.dependent_sticks("w", X @ normal("slopes", 4, 3)))])


def features():
    with plate("row", 4):
        z = sample("z", dist.Bernoulli(logits=priors.log_odds(priors.ibp_sticks("p", 1.0, 4))).to_event(1))
    observe(z @ normal("effects", 4))


def gamma_factors():
    observe((normal("loadings", 4, 4) * jnp.exp(priors.multiplicative_gamma_scales("s", 4))) @ normal("factors", 4))


def spiked_factors():
    observe(priors.cumulative_shrinkage_loadings("l", 2.0, 4, size=4) @ normal("factors", 4))


def gaussian(covariance):
    def model():
        atoms = npb.Gaussian(covariance).resolve(X + np.eye(4)).base_measure("c", 4)
        sample("x", atoms[assign(priors.stick_breaking("w", 1.0, 4))], obs=X)
        observe(0.0)

    return model


def scoped():
    with handlers.scope(prefix="a"):
        z = assign(priors.stick_breaking("w", 1.0, 4))
    observe(normal("loc", 4)[z])


def target_of(model, *args):
    return Target.of(model, Arguments(args, {}))


CLUSTERS = {"w_num_clusters", "w_last_mass"}


@pytest.mark.parametrize(
    ("model", "also_free", "quantities"),
    [
        (indexed, [], CLUSTERS),
        (one_hot, [], CLUSTERS),
        (summed_by_hand, [], {"w_last_mass"}),
        (hierarchical, ["effect"], {"top_num_clusters", "top_last_mass", "w_last_mass"}),
        (dependent, [], CLUSTERS),
        (features, [], {"p_num_features", "p_least_probability"}),
        (gamma_factors, [], {"s_last_share"}),
        (spiked_factors, [], {"l_active_rank", "l_active_last"}),
        (gaussian("full"), [], CLUSTERS),
        (gaussian("tied"), ["c_precision_root"], CLUSTERS),
        (scoped, [], {"a/w_num_clusters", "a/w_last_mass"}),
    ],
)
def test_only_sites_tied_to_components_depend_on_labels(model, also_free, quantities):
    target = target_of(model)
    assert set(target.inputs) - target.layout.labelled() == {"coefficients", *also_free}
    assert set(jax.eval_shape(lambda sites: label_free(target.layout, sites), target.layout.shapes)) == quantities


def test_dimensions_take_the_names_of_the_plates_that_they_line_up_with(robust_mixture):
    layout = target_of(robust_mixture, np.zeros(20)).layout
    dims = {name: layout.dims(name) for name in ("weights", "weights_breaks", "loc", "z", "y")}
    assert list(dims.values()) == [("component",), ("weights_breaks_dim_0",), ("component",), ("row",), ("row",)]
    assert layout.row_axes() == {"z": 0}


def test_features_in_use_are_counted_along_their_own_axis():
    values = {"z": jnp.array([[1, 1, 0, 1]] + 3 * [[0, 0, 0, 0]]), "p": jnp.array([[0.5, 0.4, 0.3, 0.2]])}
    assert label_free(target_of(features).layout, values) == {"p_num_features": 3, "p_least_probability": 0.2}


def test_a_truncation_is_judged_by_the_rows_in_its_last_stick():
    (piece,) = target_of(indexed).layout.pieces
    assert check_truncation(piece, 50, np.array([0.001])).status == "ok"
    assert check_truncation(piece, 500, np.array([0.001])).status == "failure"


@pytest.mark.parametrize("truncation", [1, 2])
def test_the_shortest_truncations_still_give_their_quantities(truncation):
    target = target_of(lambda: observe(normal("loc", truncation)[assign(priors.stick_breaking("w", 1.0, truncation))]))
    assert "w_breaks" in target.layout.labelled()
    found = jax.eval_shape(lambda sites: label_free(target.layout, sites), target.layout.shapes)
    assert set(found) == (CLUSTERS if truncation > 1 else {"w_last_mass"})
