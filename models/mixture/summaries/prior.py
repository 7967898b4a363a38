"""Draws from a mixture's prior, to set beside its posterior."""

import jax
import numpy as np
from numpyro import handlers, infer

from npbayes.arrays import Floats, Ints
from npbayes.datasets.tables import Table
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.memory import check_request
from npbayes.models.mixture.definition import Mixture
from npbayes.models.mixture.draws import ATOM_PREFIX
from npbayes.models.mixture.summaries.groups import replicates_group
from npbayes.models.mixture.summaries.predictive import Predictive
from npbayes.models.mixture.summaries.responses import regressions
from npbayes.priors.components.family import Atoms
from npbayes.priors.components.units import Units

_NUM_DRAWS = 500


def prior_groups(model: Mixture, table: Table, seed: int, **arguments: object) -> Groups:
    """Run the resolved NumPyro model forwards on `arguments`, for the ``prior`` and ``prior_predictive`` groups."""
    check_request("the prior predictive", float(_NUM_DRAWS * table.values.nbytes), "use numpyro.infer.Predictive")
    learned = sorted(model.hyperparameters.priors)
    forwards = infer.Predictive(model, num_samples=_NUM_DRAWS, return_sites=[*learned, "z", "x"])
    draws = {name: np.asarray(v)[None] for name, v in forwards(jax.random.key(seed), **arguments).items()}
    if regressions(units := model.conjugate.make_units()):
        draws["x"] = prior_rows(units, int(model.truncation), draws["z"][0], table.values, seed)[None]
    num_clusters = 1 + np.count_nonzero(np.diff(np.sort(draws["z"])), axis=-1)
    return {
        "prior": draws_dataset({"num_clusters": num_clusters} | {name: draws[name] for name in learned}),
        "prior_predictive": replicates_group(draws["x"], table),
    }


def prior_atoms(units: Units, size: int, num_draws: int, seed: int) -> Predictive:
    """Return draws of `size` atoms, which have no weights."""

    def draw(key: jax.Array) -> Atoms:
        with handlers.seed(rng_seed=key):
            return units.family.sample_atoms("component", size)

    with jax.enable_x64(True):
        atoms = jax.device_get(jax.vmap(draw)(jax.random.split(jax.random.key(seed), num_draws)))
    return Predictive(units, {f"{ATOM_PREFIX}{name}": values for name, values in atoms.items()})


def prior_rows(units: Units, size: int, labels: Ints, inputs: Floats, seed: int) -> Floats:
    """Draw tables at the given `inputs`, which a NumPyro model that is run forwards does not have."""
    atoms, which = prior_atoms(units, size, len(labels), seed), np.repeat(np.arange(len(labels)), labels.shape[1])
    return atoms.rows_from(np.random.default_rng(seed), which, labels.ravel(), inputs).reshape(*labels.shape, -1)


def prior_counts(model: Mixture, sizes: Ints, max_count: int, *, infinite: bool, num_draws: int = 40_000) -> Ints:
    """Draw the prior number of clusters, stick by stick, for groups of these `sizes`. It stops past `max_count`."""
    rng = np.random.default_rng(0)
    values = model.hyperparameters.prior_draws(0, num_draws)
    concentration, discount, num_rows = model.draw_restaurants(
        rng, values, sizes, None if infinite else int(model.truncation)
    )
    infinite = infinite or not model.has_ordered_sticks
    waiting, counts = np.full(num_draws, num_rows), np.zeros(num_draws, np.int64)
    for stick in range(1, max_count + 2 if infinite else int(model.truncation)):
        if not waiting[counts <= max_count].any():
            break
        share = rng.beta(
            np.maximum(1 - discount, 1e-30), np.maximum(concentration + stick * discount, 1e-30), num_draws
        )
        # In order of first appearance, each stick of the infinite process holds the first row that is still waiting.
        first = np.minimum(waiting, int(infinite))
        seated = first + rng.binomial(waiting - first, share)
        waiting, counts = waiting - seated, counts + (seated > 0)
    return counts + (waiting > 0)
