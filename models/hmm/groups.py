"""A hidden Markov model's draws and data as ArviZ groups."""

import jax
import numpy as np
import xarray as xr
from numpyro.infer import Predictive

from npbayes.arrays import Ints
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.indexes import decode_index, encode_index
from npbayes.inference.kernels import Draws
from npbayes.inference.memory import check_request
from npbayes.models.hmm.definition import HMMDefinition
from npbayes.models.hmm.draws import emitted
from npbayes.models.hmm.dynamics import Dynamics, autoregressions
from npbayes.models.hmm.finite import Markov
from npbayes.models.hmm.sequences import Series
from npbayes.models.mixture.draws import ATOM_PREFIX
from npbayes.models.mixture.summaries.groups import atom_variables, common_groups, replicates_group, table_of
from npbayes.models.mixture.summaries.prior import prior_atoms
from npbayes.models.mixture.tables.parts import linear_parts

_NUMBERS = ("num_states", "num_atoms", "num_tables", "concentration", "top_concentration", "stickiness")
_ARRAYS = {"weight": ("atom",), "log_transition": ("atom", "next_atom"), "assignment": ("tracked_row",)}
_NUM_PRIOR_DRAWS = 500


def engine_groups(draws: Draws, series: Series, tracked: Ints, truncation: str, log_jacobian: float) -> Groups:
    raw: dict[str, object] = {name: draws[name] for name in _NUMBERS}
    raw |= {name: (dims, draws[name]) for name, dims in _ARRAYS.items()} | atom_variables(draws)
    attrs = {} if series.names is None else {"sequences": encode_index(series.names)}
    return common_groups(draws, series.table, log_jacobian) | {
        "raw": draws_dataset(raw, tracked_row=tracked).assign_attrs(truncation=truncation),
        "constant_data": xr.Dataset({"length": ("sequence", series.lengths)}, attrs=attrs),
    }


def series_of(groups: Groups) -> Series:
    constants = groups["constant_data"]
    bounds, names = np.cumsum([0, *constants["length"].values]), constants.attrs.get("sequences")
    return Series(
        table_of(groups), np.isin(np.arange(bounds[-1]), bounds), None if names is None else decode_index(names)
    )


def prior_groups(model: HMMDefinition, series: Series, seed: int) -> Groups:
    """Run the resolved NumPyro model forwards, for the ``prior`` and ``prior_predictive`` groups."""

    table, starts = series.table, series.starts
    check_request("the prior predictive", float(_NUM_PRIOR_DRAWS * table.values.nbytes), "use numpyro.infer.Predictive")
    forwards, rng = Predictive(model, num_samples=_NUM_PRIOR_DRAWS), np.random.default_rng(seed)
    draws = jax.device_get(forwards(jax.random.key(seed), lengths=series.lengths))
    chains = map(Markov, np.hstack([draws["transitions"], draws["weights"][:, None]], dtype=float))
    prior = {name: draws[name][None] for name in sorted(model.hyperparameters.priors)}
    paths = np.array([chain.walk(rng, starts) for chain in chains])
    prior["num_states"] = np.array([[len(np.unique(path)) for path in paths]])
    if linear_parts(units := model.resolved[0].make_units()):  # at the data's inputs, and as `Dynamics` has it
        atoms = prior_atoms(units, size := model.resolved[1], len(paths), seed)
        unfitted = np.zeros((len(paths), size), int)
        dynamics = [Dynamics(own, atoms.draws[f"{ATOM_PREFIX}{own.name}"], unfitted) for own in autoregressions(units)]
        draws["x"] = emitted(rng, atoms, dynamics, np.arange(len(paths)), paths, starts, table.values)
    return {"prior": draws_dataset(prior), "prior_predictive": replicates_group(draws["x"][None], table)}
