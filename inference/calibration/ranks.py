"""Simulation-based calibration of a whole fit."""

import warnings
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np
from numpy.typing import ArrayLike
from numpyro import handlers

from npbayes.arrays import Key
from npbayes.inference.calibration.simulator import Simulator, Sites, Statistics
from npbayes.inference.calibration.verdict import Verdict, judge, moments, rank_among
from npbayes.inference.diagnostics import DiagnosticWarning
from npbayes.inference.fitting import fit
from npbayes.inference.options import Engine
from npbayes.inference.runtime import entry_point
from npbayes.priors.checks import check_count
from npbayes.priors.logspace import new_key

_MAX_RANKED_DRAWS = 50

Sampler = Callable[[Key, Sites], Mapping[str, ArrayLike]]


@entry_point
def simulation_based_calibration(
    model: Callable[..., object],
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    *,
    method: str | Engine | Sampler = "auto",
    statistics: Statistics | None = None,
    num_simulations: int = 200,
    seed: int = 0,
) -> Verdict:
    """Check that the truth behind simulated data ranks uniformly among the posterior draws (Talts and others 2018).

    Chains that mix too slowly fail as a wrong posterior does, and so may a variational fit, which is too narrow.

    Parameters
    ----------
    model, args, kwargs
        A NumPyro model and its arguments. The data give only the shapes, so the model must use them only as ``obs``.
    method
        An engine of `npbayes.fit`, which runs one chain of 300 + 500 steps. Or your own ``sampler(key, observed)``,
        which returns a dict of every latent site's draws along the first axis. Up to 50 evenly spaced draws are ranked.
    statistics
        ``statistics(latent, observed)`` returns a dict of numbers to rank. By default these are the first five elements
        of each latent site, and the log-likelihood. For a mixture, give some that are free of its labels.
    num_simulations
        The number of data sets, each of which is fitted.
    seed
        For the simulations and the fits.
    """
    check_count("num_simulations", num_simulations, 20)
    simulator, rng = Simulator(model, args, kwargs), np.random.default_rng(seed)

    def given(observed: Sites) -> object:
        return handlers.condition(model, observed)(*args, **(kwargs or {}))

    def our_sampler(key: Key, observed: Sites) -> Sites:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DiagnosticWarning)  # one short chain is never ok
            assert not callable(method)
            result = fit(
                given,
                observed,
                method=method,
                num_chains=1,
                num_warmup=300,
                num_samples=500,
                seed=int(key[0]),
                progress_bar=False,
            )
        return {name: result.idata.posterior[name].values[0] for name in simulator.latent}

    sampler = method if callable(method) else our_sampler
    ranks: dict[str, list[float]] = {}
    for data_key, fit_key in new_key(rng, num_simulations, 2):
        truth, observed = jax.device_get(simulator.draw(data_key, {}))
        draws = _spread_out(sampler(fit_key, observed), simulator.latent)
        for name, values in simulator.tabulate(statistics, [(one, observed) for one in (truth, *draws)]).items():
            ranks.setdefault(name, []).append(float(rank_among(rng, values[1:], values[0])))
    arrays = {name: np.array(values) for name, values in ranks.items()}
    # A sampler that lies above the truth gives it low ranks, and one that is too wide gives it central ranks.
    return judge({name: -moments(v).mean(1) * np.sqrt(num_simulations) for name, v in arrays.items()}, arrays)


def _spread_out(draws: Mapping[str, ArrayLike], names: list[str]) -> list[Sites]:
    if absent := [name for name in names if name not in draws]:
        raise ValueError(f"the sampler returned no draws of site {absent[0]!r}")
    arrays, num_draws = {name: np.asarray(draws[name]) for name in names}, np.shape(draws[names[0]])[0]
    places = np.linspace(0, num_draws - 1, min(num_draws, _MAX_RANKED_DRAWS)).astype(int)
    return [{name: values[place] for name, values in arrays.items()} for place in places]
