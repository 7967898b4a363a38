"""A mass matrix for the NUTS block of Gibbs that follows the number of rows in each component.

An empty component is as wide as its prior and a full one is narrow, and they keep changing places, so one fixed matrix
needs hundreds of leapfrog steps. The block is conditioned on the discrete sites, so its matrix may depend on them and
stay exact. A precision is a sum of positive terms in the counts, fitted to the squared gradients during warm-up.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from numpyro.infer.hmc import HMCState

from npbayes.inference.discrete.terms import Values
from npbayes.inference.generic.layout import Layout, Piece
from npbayes.inference.generic.quantities import occupancy

ACCEPT_PROB = 0.95
"""The posterior's shape changes with the discrete sites, so steps tuned to its average must leave a margin."""

_NUM_TERMS = 3
_MAX_RATIO = 20.0
_MIN_COEFFICIENT = 1e-20


@dataclass(frozen=True)
class Metric:
    """`sites` gives the piece and the component axis of each continuous site that has one."""

    layout: Layout
    sites: Mapping[str, tuple[Piece, int]]

    @classmethod
    def of(cls, layout: Layout, continuous: tuple[str, ...]) -> "Metric":
        counted = [piece for piece in layout.pieces if piece.labels or layout.indicators(piece)]
        return cls(layout, {n: (piece, piece.axes[n][0]) for piece in counted for n in piece.axes if n in continuous})

    def start(self, position: Values) -> dict[str, Array]:
        """Return the coefficients, with a first axis for the terms. A site whose transform changes shape has none."""
        return {
            name: jnp.ones((_NUM_TERMS, *shape[:axis], 1, *shape[axis + 1 :]))
            for name, (piece, axis) in self.sites.items()
            if (shape := position[name].shape)[axis : axis + 1] in ((piece.size,), (piece.size - 1,))
        }

    def learn(self, coefficients: Values, point: Values, gradients: Values, rate: Array) -> dict[str, Array]:
        """Scale each term towards the squared gradients of the components in which it matters. A rate of 0 keeps it."""
        learned = {}
        for name, old in coefficients.items():
            terms, axis = self._terms(name, old, point), self.sites[name][1] + 1
            ratios = jnp.fmin(jnp.square(gradients[name]) / terms.sum(0), _MAX_RATIO)
            shares = terms / terms.sum(0)
            excess = (shares * (ratios - 1)).sum(axis, keepdims=True) / (shares.sum(axis, keepdims=True) + 1e-3)
            learned[name] = jnp.maximum(old * (1 + rate * excess), _MIN_COEFFICIENT)
        return learned

    def applied(self, coefficients: Values, point: Values, state: HMCState) -> HMCState:
        """Return the state with these sites' part of its diagonal matrix replaced. NumPyro adapts the rest."""
        ((names, variances),) = state.adapt_state.inverse_mass_matrix.items()
        offset = 0
        for name in names:
            if name in coefficients:
                precisions = self._terms(name, coefficients[name], point).sum(0).ravel()
                variances = variances.at[offset : offset + len(precisions)].set(1 / precisions)
            offset += point[name].size
        root = jnp.sqrt(variances)
        adapted = state.adapt_state._replace(
            inverse_mass_matrix={names: variances},
            mass_matrix_sqrt={names: 1 / root},
            mass_matrix_sqrt_inv={names: root},
        )
        return state._replace(adapt_state=adapted)

    def _terms(self, name: str, coefficients: Array, point: Values) -> Array:
        piece, axis = self.sites[name]
        of_prior = name in self.layout.weight_sites()
        counts = occupancy(self.layout, piece, point, of_prior=of_prior)[: point[name].shape[axis]]
        features = jnp.stack([jnp.ones(len(counts)), counts > 0, counts])
        return coefficients * jnp.expand_dims(features, [i + 1 for i in range(point[name].ndim) if i != axis])


def with_tuned_step(state: HMCState, rate: Array, target: float) -> HMCState:
    """Move the step size towards a `target` rate. Dual averaging would cut it tenfold for one sweep in a tight spot."""
    excess = jnp.maximum((state.accept_prob - target) / (1 - target), -5.0)
    step_size = state.adapt_state.step_size * jnp.exp(rate * excess / 3)
    return state._replace(adapt_state=state.adapt_state._replace(step_size=step_size))
