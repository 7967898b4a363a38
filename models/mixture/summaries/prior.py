"""Draws from a mixture's prior, to set beside its posterior."""

import jax
import numpy as np
from numpyro.infer import Predictive

from npbayes.arrays import Ints
from npbayes.datasets.tables import Table
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.memory import check_request
from npbayes.models.mixture.definition import Mixture
from npbayes.models.mixture.summaries.groups import replicates_group

_NUM_DRAWS = 500


def prior_groups(model: Mixture, table: Table, seed: int, **arguments: object) -> Groups:
    """Run the resolved NumPyro model forwards on `arguments`, for the ``prior`` and ``prior_predictive`` groups."""
    check_request("the prior predictive", float(_NUM_DRAWS * table.values.nbytes), "use numpyro.infer.Predictive")
    learned = sorted(model.hyperparameters.priors)
    forwards = Predictive(model, num_samples=_NUM_DRAWS, return_sites=[*learned, "z", "x"])
    draws = {name: np.asarray(v)[None] for name, v in forwards(jax.random.key(seed), **arguments).items()}
    num_clusters = 1 + np.count_nonzero(np.diff(np.sort(draws["z"])), axis=-1)
    return {
        "prior": draws_dataset({"num_clusters": num_clusters} | {name: draws[name] for name in learned}),
        "prior_predictive": replicates_group(draws["x"], table),
    }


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
