"""A hidden Markov model's draws and data as ArviZ groups."""

from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from numpyro.infer import Predictive

from npbayes.datasets.tables import Table
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.indexes import encode_index
from npbayes.inference.memory import check_request
from npbayes.inference.protocol import Draws
from npbayes.models.mixture.summaries.groups import atom_variables, common_groups, replicates_group

_NUMBERS = ("num_states", "num_atoms", "num_tables", "concentration", "top_concentration", "stickiness")
_ARRAYS = {"weight": ("atom",), "log_transition": ("atom", "next_atom"), "assignment": ("tracked_row",)}
_NUM_PRIOR_DRAWS = 500


def engine_groups(
    draws: Draws,
    table: Table,
    starts: NDArray[np.bool_],
    names: pd.Index | None,
    tracked: NDArray[np.intp],
    truncation: str,
    log_jacobian: float,
) -> Groups:
    raw: dict[str, Any] = {name: draws[name] for name in _NUMBERS}
    raw |= {name: (dims, draws[name]) for name, dims in _ARRAYS.items()} | atom_variables(draws)
    attrs = {} if names is None else {"sequences": encode_index(names)}
    return common_groups(draws, table, log_jacobian) | {
        "raw": draws_dataset(raw, tracked_row=tracked).assign_attrs(truncation=truncation),
        "constant_data": xr.Dataset({"length": ("sequence", np.diff(np.flatnonzero([*starts, True])))}, attrs=attrs),
    }


def prior_groups(model: Any, table: Table, starts: NDArray[np.bool_], seed: int) -> Groups:
    """Run the resolved NumPyro model forwards, for the ``prior`` and ``prior_predictive`` groups."""
    from npbayes.models.hmm.finite import Markov

    check_request("the prior predictive", float(_NUM_PRIOR_DRAWS * table.values.nbytes), "use numpyro.infer.Predictive")
    forwards, rng = Predictive(model, num_samples=_NUM_PRIOR_DRAWS), np.random.default_rng(seed)
    draws = jax.device_get(forwards(jax.random.key(seed), lengths=np.diff(np.flatnonzero([*starts, True]))))
    chains = map(Markov, np.hstack([draws["transitions"], draws["weights"][:, None]], dtype=float))
    prior = {name: draws[name][None] for name in sorted(model.hyperparameters.priors)}
    prior["num_states"] = np.array([[len(np.unique(chain.walk(rng, starts))) for chain in chains]])
    return {"prior": draws_dataset(prior), "prior_predictive": replicates_group(draws["x"][None], table)}
