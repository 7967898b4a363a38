"""The NUTS step of Gibbs, for the continuous sites that have no move of their own.

It is conditioned on the discrete sites, so its metric may depend on them and stay exact. An empty component is as wide
as its prior and a full one is narrow, and they keep changing places. So a precision is a sum of positive terms in the
counts, fitted to the squared gradients during warm-up.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro.infer.hmc_util import IntegratorState, build_tree, euclidean_kinetic_energy, velocity_verlet

from npbayes.inference.discrete.terms import Values
from npbayes.inference.generic.gibbs.density import Point

ACCEPT_PROB = 0.95
"""The posterior's shape changes with the discrete sites, so steps tuned to its average must leave a margin."""

AT_REST = 1e-15
"""The scale of an element that is not to move."""

_FIRST_STEP_SIZE = 0.1
_MAX_RATIO = 20.0
_MIN_COEFFICIENT = AT_REST**2


class Motion(NamedTuple):
    """How a site moves. Its precisions are a sum over the first axis of `features` times learned coefficients.

    Where `axis` runs over components, they share the coefficients. Only the elements that are `moving` do, and if they
    `move_as_one`, then by the same step. Elements whose features are all 0 stay too.
    """

    features: Array
    axis: int | None = None
    moving: Array | float = 1.0
    move_as_one: bool = False

    def shape(self, site: Array, pooled: bool) -> tuple[int, ...]:
        return tuple(1 if pooled and axis == self.axis else size for axis, size in enumerate(site.shape))


class Tuning(NamedTuple):
    coefficients: dict[str, Array]
    step_size: Array


@dataclass(frozen=True)
class Hamiltonian:
    """`motions` gives those of the sites to move, from a point's discrete sites."""

    motions: Callable[[Values], Mapping[str, Motion]]
    accept_prob: float

    def start(self, point: Values, scales: Values) -> Tuning:
        coefficients = {
            name: jnp.broadcast_to(
                (scales[name] if motion.axis is None else scales[name].min(motion.axis, keepdims=True)) ** -2,
                (len(motion.features), *motion.shape(point[name], pooled=True)),
            )
            for name, motion in self.motions(point).items()
        }
        return Tuning(coefficients, jnp.array(_FIRST_STEP_SIZE, float))

    def step(
        self, key: Array, log_density: Callable[[Point], Array], point: Point, tuning: Tuning, rate: Array
    ) -> tuple[Point, Tuning, dict[str, Array]]:
        """Return the next point, the tuning moved at a `rate` that is 0 after warm-up, and ArviZ's statistics."""
        motions = self.motions(point)
        terms = {name: tuning.coefficients[name] * motion.features for name, motion in motions.items()}
        precisions = {
            name: jnp.broadcast_to(terms[name].sum(0), motion.shape(point[name], motion.move_as_one))
            for name, motion in motions.items()
        }
        flat, unravel = ravel_pytree(precisions)
        scales = jnp.where(flat > 0, jax.lax.rsqrt(flat), 0.0)

        def moved(position: Array) -> Point:
            steps = unravel(position * scales)
            return point | {name: point[name] + motion.moving * steps[name] for name, motion in motions.items()}

        potential = lambda position: -log_density(moved(position))  # noqa: E731
        (momentum_key, key), origin = jax.random.split(key), jnp.zeros_like(flat)
        momentum = jax.random.normal(momentum_key, flat.shape) * (flat > 0)
        first = IntegratorState(origin, momentum, *jax.value_and_grad(potential)(origin))
        _, leapfrog = velocity_verlet(potential, euclidean_kinetic_energy)
        tree = build_tree(leapfrog, euclidean_kinetic_energy, first, jnp.ones_like(flat), tuning.step_size, key)
        accepted = tree.sum_accept_probs / tree.num_proposals
        statistics = {
            "diverging": tree.diverging,
            "energy": tree.z_proposal_energy,
            "n_steps": jnp.asarray(tree.num_proposals, jnp.int32),
            "acceptance_rate": accepted,
            "step_size": tuning.step_size,
        }
        # Nothing reads an element with no gradient at all, such as a masked row's. It stays at rest.
        ratios = unravel(jnp.fmin(jnp.where(tree.z_proposal_grad == 0, jnp.inf, tree.z_proposal_grad**2), _MAX_RATIO))
        coefficients = {
            name: _learned(old, terms[name], ratios[name], motions[name].axis, rate)
            for name, old in tuning.coefficients.items()
        }
        # Dual averaging would cut the step size tenfold for one sweep in a tight spot.
        excess = jnp.fmax((accepted - self.accept_prob) / (1 - self.accept_prob), -5.0)
        return moved(tree.z_proposal), Tuning(coefficients, tuning.step_size * jnp.exp(rate * excess / 3)), statistics


def _learned(old: Array, terms: Array, ratios: Array, axis: int | None, rate: Array) -> Array:
    """Scale each term towards the squared gradients of the elements in which it matters."""
    shares, over = jnp.nan_to_num(terms / terms.sum(0)), () if axis is None else axis + 1
    excess = (shares * (ratios - 1)).sum(over, keepdims=True) / (shares.sum(over, keepdims=True) + 1e-3)
    return jnp.clip(old * (1 + rate * excess), _MIN_COEFFICIENT, 1 / _MIN_COEFFICIENT)
