"""A Gaussian process's draws as ArviZ groups."""

from collections.abc import Mapping

import jax
import numpy as np
import pandas as pd
import xarray as xr
from numpyro.infer import Predictive

from npbayes.arrays import Floats
from npbayes.inference.blas import one_blas_thread
from npbayes.inference.groups import Groups, draws_dataset, pooled
from npbayes.inference.indexes import coordinate
from npbayes.inference.kernels import Draws
from npbayes.inference.nuts import STATISTICS
from npbayes.models.gp.definition import ProcessDefinition
from npbayes.models.gp.modes import Mode, unpack
from npbayes.models.gp.process import Process
from npbayes.models.gp.reading import Data
from npbayes.models.gp.report import missed_mode


def engine_groups(process: Process, data: Data, draws: Draws, modes: list[Mode]) -> Groups:
    """The posterior holds the learned hyperparameters, or the fixed ones if none is learned."""
    num_chains, num_draws = next(iter(draws.values())).shape[:2]
    learned = process.relabelled({name: pooled(draws[name]) for name in process.priors})
    shown = learned or {
        name: np.repeat(np.asarray(value)[None], num_chains * num_draws, 0)
        for name, value in process.parameters.items()
    }
    posterior = _hyperparameters(process, shown, num_chains, data.x.columns)
    with jax.enable_x64(True):
        named = [(mode.log_density, jax.device_get(unpack(process, mode.position)[0])) for mode in modes]
    posterior.attrs["missed_peak"] = missed_mode(process, learned, named)
    groups = data.groups() | {"posterior": posterior}
    if statistics := {name: draws[name] for name in (*STATISTICS, "total_log_likelihood") if name in draws}:
        groups["sample_stats"] = draws_dataset(statistics)
    if process.classifies:
        groups["latent"] = draws_dataset({"weights": (("basis_function",), draws["weights"])})
    return groups


def prior_groups(model: ProcessDefinition, data: Data, num_draws: int, seed: int) -> Groups:
    with jax.enable_x64(True), one_blas_thread():
        predictive = Predictive(model, num_samples=num_draws, return_sites=[*model.process.priors, "y"])
        drawn = jax.device_get(predictive(jax.random.PRNGKey(seed), data.x.values))
    groups = {"prior_predictive": by_row(data, drawn.pop("y").astype(float), 1)}
    return groups | ({"prior": _hyperparameters(model.process, drawn, 1, data.x.columns)} if drawn else {})


def by_row(data: Data, values: Floats, num_chains: int) -> xr.Dataset:
    shaped = values.reshape(num_chains, -1, len(data.y))
    return draws_dataset({"y": (("row",), shaped)}, row=coordinate(data.x.rows))


def _hyperparameters(process: Process, values: Mapping[str, Floats], num_chains: int, columns: pd.Index) -> xr.Dataset:
    """Make a group from pooled draws. Length scales for several inputs carry those inputs' names."""
    used = {f"{prefix}length_scale": list(term.columns) for prefix, term in process.kernel.named_terms()}
    variables, coords = {}, {}
    for name, draws in values.items():
        dims = []
        if draws.ndim > 1:
            dims = ["input" if used[name] == list(range(len(columns))) else f"{name}_input"]
            coords[dims[0]] = coordinate(columns[used[name]])
        variables[name] = (dims, np.array(draws).reshape(num_chains, -1, *draws.shape[1:]))
    return draws_dataset(variables, **coords)
