"""Where an engine begins: a random point with a finite density, moved to the clusters if there are any."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import init_to_sample, init_to_uniform
from numpyro.infer.util import constrain_fn

from npbayes.arrays import Key, Tensor
from npbayes.inference.discrete.terms import Message, log_terms, run
from npbayes.inference.generic.clustering import ClusterSearch
from npbayes.inference.generic.compiling import Program, traced_once
from npbayes.inference.generic.initial import Given
from npbayes.inference.generic.refusals import position
from npbayes.inference.generic.scales import Scales
from npbayes.inference.generic.target import Target
from npbayes.inference.options import Init

EXAMPLE_KEY = np.zeros(2, np.uint32)
_MAX_CANDIDATES = 32


class Start(NamedTuple):
    """The latent values, the continuous ones unconstrained, and the terms that were not finite at any candidate."""

    values: dict[str, Array]
    unconstrained: dict[str, Array]
    hopeless: dict[str, Array]


_Scored = tuple[Start, Array, Array]
"""A start, how many of its terms are not finite, and the sum of the others."""


class Starts:
    """Makes starts without tracing, so that any thread may. `shapes` are those of one, and `given` is from `init`."""

    def __init__(self, target: Target, init: Init = None, is_rescaled: bool = False) -> None:
        self.target, (self.given, self._labels) = target, Given.of(target, init)
        self.random = Program(lambda key: find_start(key, target, self.given), EXAMPLE_KEY, seldom_run=True)
        self.shapes: Start = self.random.shapes
        searches = ClusterSearch.all_for(target, self.shapes.unconstrained, self.shapes.values)
        self._searches = [search for search in searches if self.given.keys().isdisjoint(search.components.names)]

        def placed(start: Start) -> Start:
            model = handlers.substitute(target.full.model, {name: start.values[name] for name in target.discrete})
            return start._replace(values=start.values | constrain_fn(model, (), {}, start.unconstrained))

        is_whole = target.full is target.written and target.is_summable and not target.layout.params
        self.is_rescaled = bool(target.layout.real) and is_whole and (is_rescaled or target.given.has_odd_scale())
        self._scales = Scales(target, self.shapes.unconstrained) if self.is_rescaled else None
        self._placed = Program(placed, self.shapes, seldom_run=True) if self._searches or self._scales else None

    def clustered(self, key: Key) -> tuple[Start, dict[str, Tensor]]:
        """Return a start whose components are on the clusters that a search finds, and units like `plain_units`."""
        start, units = self.random(key), self.plain_units()
        rng, discrete = np.random.default_rng(np.asarray(key)), {n: start.values[n] for n in self.target.discrete}
        held = {name: value for name, value in start.unconstrained.items() if name in self.given}
        for search in self._searches:
            point, found = search(rng, start.unconstrained, discrete, self._labels.get(search.components.piece.name))
            start, units = start._replace(unconstrained=dict(point) | held), units | dict(found)
        return self._placed(start) if self._placed and self._searches else start, units

    def scaled(self, key: Key) -> tuple[Start, dict[str, Tensor], dict[str, Tensor]]:
        """Return the same, and then each unconstrained site's scale there, which is 1 unless the starts are rescaled.

        A rescaled start with no clusters to find is near a mode, since steps of the wrong size would never get there.
        """
        (start, units), rng = self.clustered(key), np.random.default_rng(np.asarray(key))
        if not (self._scales and self._placed):
            return start, units, {name: np.ones(each.shape, each.dtype) for name, each in start.unconstrained.items()}
        if not (units or self.given):
            start = self._placed(start._replace(unconstrained=self._scales.near_a_mode(rng, start.unconstrained)))
        return start, units, self._scales.at(rng, start.unconstrained)

    def plain_units(self) -> dict[str, Tensor]:
        """Return a 1 for each unconstrained parameter of a component."""
        like = {name: self.shapes.unconstrained[name] for search in self._searches for name in search.components.names}
        return {name: np.ones(array.shape, array.dtype) for name, array in like.items()}


def find_start(key: Array, target: Target, given: Mapping[str, np.ndarray]) -> Start:
    """Take the likelier of a draw from the prior, which has the model's scale, and a point near zero, for vague priors.

    More are tried only while none has a finite density. The best of many would put every chain in the tallest mode.
    """

    def candidate(number: Array) -> _Scored:
        return _candidate(jax.random.fold_in(key, number), target, given, from_prior=number % 2 == 0)

    attempt = traced_once(candidate, jnp.int32(0))

    def unfinished(carry: tuple[Array, _Scored]) -> Array:
        number, (_, faults, _) = carry
        return (number < 2) | ((faults > 0) & (number < _MAX_CANDIDATES))

    def keep_better(carry: tuple[Array, _Scored]) -> tuple[Array, _Scored]:
        number, best = carry
        (old, old_faults, old_score), (new, faults, score) = best, attempt(number)
        better = (number == 0) | (faults < old_faults) | ((faults == old_faults) & (score > old_score))
        start, faults, score = jax.tree.map(lambda a, b: jnp.where(better, a, b), (new, faults, score), best)
        hopeless = jax.tree.map(jnp.logical_and, old.hopeless, new.hopeless)
        return number + 1, (start._replace(hopeless=hopeless), faults, score)

    nothing = jax.tree.map(jnp.ones_like, jax.eval_shape(attempt, jnp.int32(0)))
    start: Start = jax.lax.while_loop(unfinished, keep_better, (jnp.int32(0), nothing))[1][0]
    return start


def _candidate(key: Array, target: Target, given: Mapping[str, np.ndarray], from_prior: Array) -> _Scored:
    def choose(site: Message) -> Array | None:
        drawn, own = init_to_sample(site), given.get(site["name"])
        if drawn is None:
            return None if own is None or site["type"] != "sample" else jnp.asarray(own, int)
        drawn = jnp.where(from_prior, drawn, init_to_uniform(site))
        return drawn if own is None else jnp.where(np.isnan(own), drawn, np.nan_to_num(own).astype(drawn.dtype))

    with handlers.block():
        trace = handlers.trace(handlers.substitute(handlers.seed(target.full.model, key), substitute_fn=choose))
        sites = trace.get_trace()
    values = {name: sites[name]["value"] for name in (*target.continuous, *target.discrete)}
    terms = log_terms(sites)
    hopeless = {name: ~jnp.isfinite(term) for name, term in terms.items()}
    if target.discrete and target.is_summable:
        terms = log_terms(run(target.full.summed, {name: values[name] for name in target.continuous}))
    unconstrained, scores = {}, list(terms.values())
    for name in target.continuous:
        transform = biject_to(sites[name]["fn"].support)
        unconstrained[name] = transform.inv(values[name])
        scores.append(transform.log_abs_det_jacobian(unconstrained[name], values[name]))
    flat = jnp.concatenate([jnp.ravel(score) for score in scores])
    finite = jnp.isfinite(flat)
    return Start(values, unconstrained, hopeless), (~finite).sum(), jnp.where(finite, flat, 0).sum()


def no_start(hopeless: Mapping[str, Array], gradients: Mapping[str, Array]) -> ValueError:
    """Explain why a start has no finite density or gradient."""
    for name, wrong in hopeless.items():
        if np.any(wrong):
            return ValueError(
                f"site {name!r} has no finite density{position(tuple(np.argwhere(wrong)[0]))} at any of "
                f"{_MAX_CANDIDATES} starting points; look for NaN, infinite or impossible values in what it reads"
            )
    names = [name for name, gradient in gradients.items() if not np.isfinite(gradient).all()]
    return ValueError(
        "found no starting point with a finite density and gradient"
        + (f" for the sites {names}" if names else "")
        + "; check that the priors allow the data, and that no branch of a jnp.where is NaN"
    )
