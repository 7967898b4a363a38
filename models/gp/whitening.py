"""A Gaussian process's definition in coordinates where its posterior is nearly standard normal, for NUTS and SVI."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import solve_triangular
from numpyro import handlers

from npbayes.arrays import Floats, Key
from npbayes.models.gp.definition import process_model
from npbayes.models.gp.modes import Mode, spread_at
from npbayes.models.gp.target import Target

_START_SPREAD = 1.5


class Whitening(NamedTuple):
    """The position is ``mean + root @ whitened``. The target's sites do the same for a classifier's `deviations`."""

    target: Target
    mean: Floats
    root: Floats

    @classmethod
    def at(cls, target: Target, mode: Mode) -> "Whitening":
        """Return the Laplace approximation."""
        target = target._replace(sites=mode.sites)
        return cls(target, mode.position, spread_at(target, mode.position))

    @property
    def sizes(self) -> dict[str, int]:
        return {"whitened": len(self.mean)} | (
            {"deviations": self.target.width} if self.target.process.classifies else {}
        )

    def noise(self, rng: np.random.Generator) -> dict[str, Floats]:
        return {name: rng.normal(size=size) for name, size in self.sizes.items()}

    def start(self, modes: list[Mode], key: Key) -> dict[str, Floats]:
        """Start around any of the modes, so that R-hat shows it if the chains cannot pass between them."""
        rng = np.random.default_rng(key)
        noise, mode = self.noise(rng), modes[rng.integers(len(modes))]
        offset = np.linalg.solve(self.root, mode.position - self.mean)
        return noise | {"whitened": offset + _START_SPREAD * noise["whitened"]}


def whitened_model(whitening: Whitening) -> dict[str, Array]:
    """Run the definition with its latent sites set from the whitened ones, and add the Jacobian."""
    (target, mean, root), real = whitening, dist.constraints.real_vector
    flat = {
        name: numpyro.sample(name, dist.ImproperUniform(real, (), (size,))) for name, size in whitening.sizes.items()
    }
    values, log_jacobian = target.process.unpack(mean + root @ jnp.asarray(flat["whitened"]))

    def value_of(site: dict[str, Any]) -> Array | None:
        nonlocal log_jacobian
        if site["name"] != "f_weights":
            return values.get(site["name"])
        centre, spread = target.at(values).weights_given(site["infer"]["features"])
        log_jacobian -= jnp.log(jnp.diag(spread)).sum()
        return centre + solve_triangular(spread, flat["deviations"], lower=True, trans=1)

    with handlers.condition(condition_fn=value_of):
        draw = process_model(target.process, target.x, target.y, target.centres)
    numpyro.factor("log_jacobian", log_jacobian)
    return draw
