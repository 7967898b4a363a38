"""The joint-distribution test of a Markov chain's step."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from npbayes.inference.calibration.simulator import Simulator, Sites, Statistics
from npbayes.inference.calibration.verdict import Verdict, judge, moments, rank_among
from npbayes.inference.runtime import entry_point
from npbayes.priors.checks import check_count
from npbayes.priors.logspace import new_key


@entry_point
def joint_distribution_test(
    model: Callable[..., object],
    step: Callable[[object, Sites, Sites], Mapping[str, object]],
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    *,
    statistics: Statistics | None = None,
    num_chains: int = 200,
    num_steps: int = 20,
    seed: int = 0,
) -> Verdict:
    """Check that a step leaves a model's posterior as it is (Geweke 2004).

    Each chain starts at a draw from the prior, then takes turns to simulate the data and to take a step. If the step is
    right, every state is still a draw from the prior. The chains are independent, so the spread of their means gives
    the effective sample size, however slowly they mix. The test does not show that a step can reach every state.

    Parameters
    ----------
    model, args, kwargs
        A NumPyro model and its arguments. The data give only the shapes, and a few rows test best.
    step
        ``step(key, latent, observed)`` takes a JAX key and two dicts of sites' values, and returns new values for some
        or all of the latent sites.
    statistics
        ``statistics(latent, observed)`` returns a dict of numbers to compare. By default these are the first five
        elements of each latent site, and the log-likelihood.
    num_chains, num_steps
        More chains find smaller faults, and more steps let a fault build up.
    seed
        For the simulation and the steps' keys.
    """
    check_count("num_chains", num_chains, 20)
    check_count("num_steps", num_steps, 1)
    simulator, rng = Simulator(model, args, kwargs), np.random.default_rng(seed)
    forwards = simulator.draw_many(new_key(rng, num_chains * (num_steps + 1)))
    keys = np.stack([new_key(rng, num_steps, 2) for _ in range(num_chains)], 2)
    latents, data = map(list, zip(*forwards[:num_chains], strict=True))
    chains: list[list[tuple[Sites, Sites]]] = [[] for _ in range(num_chains)]
    moved = False
    for step_keys, data_keys in keys:
        for index, (key, latent, observed) in enumerate(zip(step_keys, latents, data, strict=True)):
            updated = {name: np.asarray(value) for name, value in step(key, dict(latent), observed).items()}
            if unknown := updated.keys() - latent.keys():
                raise ValueError(f"step returned {min(unknown)!r}, and the latent sites are {simulator.latent}")
            moved = moved or any(not np.array_equal(value, latent[name]) for name, value in updated.items())
            latents[index] = latent | updated
            chains[index].append((latents[index], observed))
        data = simulator.observe_many(data_keys, latents)
    if not moved:
        raise ValueError("step never changed a value, so there is nothing to test")

    prior, scores, ranks = simulator.tabulate(statistics, forwards[num_chains:]), {}, {}
    for name, values in simulator.tabulate(statistics, [pair for chain in chains for pair in chain]).items():
        by_chain = rank_among(rng, prior[name], values).reshape(num_chains, num_steps)
        means = moments(by_chain).mean(-1)
        scores[name] = means.mean(1) / np.sqrt(means.var(1, ddof=1) / num_chains + 1 / len(prior[name]))
        ranks[name] = by_chain[:, -1]
    return judge(scores, ranks)
