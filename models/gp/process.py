"""A Gaussian process's hyperparameters: by name, as NumPyro sites, and as one unconstrained vector."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro.distributions import Distribution, biject_to

from npbayes.arrays import Floats
from npbayes.inference.serialization import encode
from npbayes.priors.kernel_algebra import Kernel, Parameter, Points, Sum


class Process(NamedTuple):
    """A kernel, a constant mean that is Normal(`mean`, `mean_scale`), and for regression the noise's scale.

    The mean is integrated out, by adding its variance to the kernel's.
    """

    kernel: Kernel
    mean: float
    mean_scale: float
    noise_scale: Parameter | None

    @property
    def classifies(self) -> bool:
        return self.noise_scale is None

    @property
    def noise(self) -> Array:
        """The noise's scale, in a regression whose hyperparameters have values."""
        return jnp.asarray(self.noise_scale)

    @property
    def parameters(self) -> dict[str, Parameter]:
        return self.kernel.parameters() | ({} if self.noise_scale is None else {"noise_scale": self.noise_scale})

    @property
    def priors(self) -> dict[str, Distribution]:
        return {name: value for name, value in self.parameters.items() if isinstance(value, Distribution)}

    def at(self, values: Mapping[str, Parameter]) -> "Process":
        return self._replace(kernel=self.kernel.at(values), noise_scale=values.get("noise_scale", self.noise_scale))

    def sample(self) -> dict[str, Array]:
        return {name: jnp.asarray(numpyro.sample(name, prior.to_event())) for name, prior in self.priors.items()}

    def covariance(self, a: Points, b: Points) -> Array:
        return self.kernel.gram(a, b) + jnp.square(self.mean_scale)

    def variance(self, x: Points) -> Array:
        return self.kernel.between(x, x) + jnp.square(self.mean_scale)

    @property
    def coordinates(self) -> list[str]:
        """The hyperparameter to which each element of a position belongs."""
        return [name for name, prior in self.priors.items() for _ in range(int(np.prod(prior.shape())))]

    def unpack(self, position: Points) -> tuple[dict[str, Array], Array]:
        """Return the learned values, and the log Jacobian of the way to them."""
        values, log_jacobian, names = {}, jnp.zeros(()), self.coordinates
        for name, prior in self.priors.items():
            first, transform = names.index(name), biject_to(prior.support)
            own = position[first : first + names.count(name)].reshape(prior.shape())
            values[name] = transform(own)
            log_jacobian += jnp.sum(transform.log_abs_det_jacobian(own, values[name]))
        return values, log_jacobian

    def log_prior(self, values: Mapping[str, Array]) -> Array:
        return sum((jnp.sum(prior.log_prob(values[name])) for name, prior in self.priors.items()), jnp.zeros(()))

    def pack(self, values: Mapping[str, Array]) -> Array:
        parts = [biject_to(prior.support).inv(values[name]).ravel() for name, prior in self.priors.items()]
        return jnp.concatenate([jnp.zeros(0), *parts])

    def relabelled(self, draws: Mapping[str, Floats]) -> dict[str, Floats]:
        """Put the longest length scale first among summands with the same prior, which nothing else tells apart.

        The arrays have the draws along their first axis.
        """
        ordered, twins = dict(draws), dict[str, list[str]]()
        for prefix, term in self.kernel.named_terms():
            if any(term is part for part in _summands(self.kernel)) and f"{prefix}length_scale" in draws:
                twins.setdefault(str(encode(term)), []).append(prefix)
        for prefixes in (prefixes for prefixes in twins.values() if len(prefixes) > 1):
            lengths = np.stack([draws[f"{prefix}length_scale"] for prefix in prefixes])
            order = np.argsort(-np.log(lengths).reshape(*lengths.shape[:2], -1).sum(-1), 0)
            for name in (name.removeprefix(prefixes[0]) for name in draws if name.startswith(prefixes[0])):
                stacked = np.stack([draws[prefix + name] for prefix in prefixes])[order, np.arange(order.shape[1])]
                ordered |= {prefix + name: own for prefix, own in zip(prefixes, stacked, strict=True)}
        return ordered


def _summands(kernel: Kernel) -> list[Kernel]:
    return _summands(kernel.left) + _summands(kernel.right) if isinstance(kernel, Sum) else [kernel]
