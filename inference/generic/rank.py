"""How many directions of a normal model with a shrinkage prior stand above the noise, whatever their rotation."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from npbayes.inference.discrete.terms import Values, bare, run
from npbayes.inference.generic.layout import Piece
from npbayes.inference.generic.target import Target

_MAX_WORK = 1e8  # of one draw's decomposition
_WITH_A_COVARIANCE = (dist.LowRankMultivariateNormal, dist.MultivariateNormal)


def rank_rules(target: Target) -> dict[str, Callable[[Values], Array]]:
    """Return a function of a draw for each `multiplicative_gamma_scales` that one normal table of data reads."""
    rules: dict[str, Callable[[Values], Array]] = {}

    def visit(values: Values) -> None:
        trace = run(target.full.model, values)
        for piece in pieces:
            tables = [site for site in target.layout.observed() if f"{piece.name}_gammas" in site.inputs]
            if len(tables) != 1 or len(shape := tables[0].shape) != 2 or np.prod(shape) * min(shape) > _MAX_WORK:
                continue
            own, name = bare(trace[tables[0].name]["fn"]), f"{piece.name}_rank"
            if name in target.layout.shapes:
                continue
            if isinstance(own, dist.Normal):
                rules[name] = _of_means(target, piece, tables[0].name)
            elif isinstance(own, _WITH_A_COVARIANCE) and own.covariance_matrix.size == shape[1] ** 2:
                rules[name] = _of_covariance(target, tables[0].name)

    if pieces := [piece for piece in target.layout.pieces if piece.role == "scales"]:
        jax.eval_shape(visit, target.abstract_inputs())
    return rules


def _of_means(target: Target, piece: Piece, name: str) -> Callable[[Values], Array]:
    """Set the singular values of the columns' part of the mean against the largest of the noise, √n + √p."""
    shape, share = target.layout.shapes[name].shape, target.layout.unmasked(name).mean()

    def rank(values: Values) -> Array:
        trace = run(target.full.model, values)
        nothing = {own: jnp.zeros_like(values[own]) for own in piece.axes if own in target.layout.real}
        normal, without = bare(trace[name]["fn"]), bare(run(target.full.model, {**values, **nothing})[name]["fn"])
        signal = jnp.broadcast_to((normal.loc - without.loc) / normal.scale, shape)
        squares = jnp.linalg.eigvalsh(signal.T @ signal if shape[0] > shape[1] else signal @ signal.T)
        return jnp.sum(squares * share > np.sqrt(shape).sum() ** 2)

    return rank


def _of_covariance(target: Target, name: str) -> Callable[[Values], Array]:
    """Count the eigenvalues over (1 + √(p/n))², with each column in units of its spread given all the others."""
    size, num_rows = target.layout.shapes[name].shape[1], target.layout.unmasked(name).sum()

    def rank(values: Values) -> Array:
        covariance = bare(run(target.full.model, values)[name]["fn"]).covariance_matrix.reshape(size, size)
        roots = jnp.sqrt(jnp.diag(jnp.linalg.inv(covariance)))
        return jnp.sum(jnp.linalg.eigvalsh(covariance * roots * roots[:, None]) > (1 + np.sqrt(size / num_rows)) ** 2)

    return rank
