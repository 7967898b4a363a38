"""The density of new rows, with the latent sites that are theirs alone integrated out."""

from collections.abc import Collection

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from numpyro import handlers
from scipy.special import logsumexp

from npbayes.inference.discrete import paths
from npbayes.inference.discrete.pointwise import row_log_likelihood, summed_by_row
from npbayes.inference.discrete.terms import Values, bare, run
from npbayes.inference.display import some
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.refusals import check_observed
from npbayes.inference.generic.replay import for_each_draw
from npbayes.inference.generic.stored import Stored
from npbayes.inference.generic.target import Target
from npbayes.inference.groups import pooled
from npbayes.inference.runtime import warn

NUM_SIMULATIONS = 32
"""For each posterior draw, of the latent sites that cannot be summed out."""

_MIN_EFFECTIVE = 20


def log_density(stored: Stored, arguments: Arguments, redraw: Collection[str] | None, seed: int) -> pd.Series:
    chains = [site for parts in stored.parts.values() if parts.is_sequence for site in parts.sites]
    target, redrawn = stored.on_new_rows(
        arguments, [*stored.notes["local"], *chains] if redraw is None and chains else redraw
    )
    check_observed(target)
    scorer = Scorer(target, redrawn)
    shape = stored.shape(stride := stored.stride(scorer.num_rows * (NUM_SIMULATIONS if scorer.simulated else 1)))
    found = for_each_draw(scorer, stored.kept(target, redrawn, stride), shape, seed, "the scores")
    totals = {name: logsumexp(pooled(logs).astype(float), 0) for name, logs in found.items()}
    if scorer.simulated:
        effective = NUM_SIMULATIONS * np.exp(2 * totals["mean"] - totals["square"])
        if num_rough := int(np.sum(effective < _MIN_EFFECTIVE)):
            warn(
                f"the scores of {some(num_rough, 'row')} are rough, and likely too low: few simulations of "
                f"{', '.join(scorer.simulated)} came near them. Integrate those out in the model, if you can"
            )
    scores = np.where(scorer.has_data, totals["mean"] - np.log(np.prod(shape)), 0)
    return pd.Series(scores, arguments.rows_index(scorer.num_rows), name="log_density")


class Scorer:
    """Discrete sites are summed out, and the other `redrawn` ones are simulated from their priors."""

    def __init__(self, target: Target, redrawn: Collection[str]) -> None:
        self._target, sites = target, target.full.structure.sites
        scored = [*(site.name for site in target.layout.observed()), *target.likelihood.factors]
        self._sequences = [name for name in target.layout.sequences if not sites[name].term_shape]
        shapes = {
            name: (sites[name].shape if name in self._sequences else sites[name].term_shape)[:1] for name in scored
        }
        if len(set(shapes.values())) != 1 or () in shapes.values():
            found = ", ".join(f"{name} has {shape[0] if shape else 'none'}" for name, shape in shapes.items())
            raise ValueError(
                f"the observed sites need a term for each of the same rows, but {found or 'there is none'}"
            )
        (self.num_rows,) = shapes[scored[0]]
        self._chains = [sites[name] for name in sorted(redrawn) if sites[name].is_chain]
        in_chains = [reader.name for site in self._chains for reader in site.readers(sites) if reader is not site]
        if len(set(in_chains)) < len(in_chains) or set(in_chains) - set(scored):
            raise ValueError(f"site {self._chains[0].name!r} cannot be summed out, since a term reads another with it")
        self._plain = [name for name in scored if name not in (*in_chains, *self._sequences)]
        self._summed = summed_by_row(sites, self._plain, redrawn)
        self.simulated = [n for n in target.inputs if n in redrawn and n not in self._summed and not sites[n].is_chain]
        masks = [target.layout.unmasked(name) for name in scored if name not in self._sequences]
        self.has_data = np.any([mask.reshape(self.num_rows, -1).any(1) for mask in masks] or [np.ones(1, bool)], 0)

    def __call__(self, key: Array, kept: Values) -> dict[str, Array]:
        """Return the log of each row's mean density over the simulations, and that of its mean square."""
        logs = jax.lax.map(
            lambda key: self._rows(key, kept), jax.random.split(key, NUM_SIMULATIONS if self.simulated else 1)
        )
        means = {
            name: jax.nn.logsumexp(power * logs, 0) - np.log(len(logs)) for name, power in (("mean", 1), ("square", 2))
        }
        return means if self.simulated else {"mean": means["mean"]}

    def _rows(self, key: Array, kept: Values) -> Array:
        model, structure = self._target.full.model, self._target.full.structure
        with handlers.block():
            trace = handlers.trace(handlers.seed(handlers.substitute(model, dict(kept)), key)).get_trace()
        values = {name: trace[name]["value"] for name in self._target.inputs}
        total = jnp.zeros(self.num_rows) + row_log_likelihood(model, structure.sites, values, self._plain, self._summed)
        for site in self._chains:
            total += paths.log_steps(paths.potentials(model, structure.sites, site, values)).sum(0)
        for name in self._sequences:
            own = run(model, values)[name]
            total += bare(own["fn"]).log_steps(jnp.asarray(own["value"]))
        return total
