"""Enumerated Gibbs as a NumPyro kernel, alone or as a block of `numpyro.infer.Gibbs`."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.infer.gibbs import GIBBS_SITES_KWARG, conditioned, prototype_trace
from numpyro.infer.mcmc import MCMCKernel

from npbayes.arrays import Key
from npbayes.inference.discrete.structure import ModelStructure, inspect_model, subsampling_reasons
from npbayes.inference.discrete.sweep import sweep
from npbayes.inference.discrete.tables import checked_terms
from npbayes.inference.discrete.terms import BoundModel, Model, Values, bind, run
from npbayes.priors.compiling import jit

_MAX_STARTING_SWEEPS = 100

S = TypeVar("S")


class EnumeratedGibbsState(NamedTuple):
    """The discrete values, the next key, and how many draws so far met a NaN density or had no possible value."""

    z: dict[str, Array]
    num_faults: Array
    rng_key: Array


class EnumeratedGibbs(MCMCKernel):
    """Gibbs updates of finite discrete sites, a whole plate at a time wherever that is exact.

    Along axes where a site's elements are proved conditionally independent, they are drawn together from one run of
    the model for each value. Along other axes they are drawn in turn, in random order, at one such step each. Like any
    sampler that changes one variable at a time, it cannot cross between states that hard constraints keep apart.

    A value whose density is NaN is never drawn, and is counted in the state's `num_faults`.

    Parameters
    ----------
    model
        A NumPyro model. Its other latent sites, if any, must belong to other blocks of `numpyro.infer.Gibbs`.
    structure
        The result of `inspect_model`, if already known. Otherwise `init` inspects the model.
    warn
        Whether to warn at the first fault. This puts a Python callback in the compiled step.

    Examples
    --------
    ``MCMC(Gibbs([(EnumeratedGibbs(model), ["z"]), (NUTS(model), None)]), num_warmup=500, num_samples=500)``
    """

    sample_field = "z"

    def __init__(self, model: Model, structure: ModelStructure | None = None, *, warn: bool = True) -> None:
        self.model = model
        self._given_structure = self._structure = structure
        self._warn = warn

    @property
    def structure(self) -> ModelStructure:
        """The description of the model that the updates rely on."""
        if self._structure is None:
            raise RuntimeError("call `init` first, or pass `structure`")
        return self._structure

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Any,
        model_args: tuple[object, ...],
        model_kwargs: dict[str, object] | None,
    ) -> EnumeratedGibbsState:
        """Start from `init_params` or the prior, and sweep until the model allows the values."""
        if jax.random.key_data(rng_key).ndim > 1:
            raise ValueError('EnumeratedGibbs takes one key; use `chain_method=jax.vmap` in place of "vectorized"')
        kwargs, fixed = _split_kwargs(model_kwargs)
        # The other blocks' sites stay unknown here, so that nothing is concluded from their present values.
        self._structure = self._given_structure or inspect_model(self.model, model_args, kwargs)
        names = _owned_sites(self.structure, fixed, init_params if GIBBS_SITES_KWARG in (model_kwargs or {}) else None)
        rng_key, prior_key, start_key = jax.random.split(rng_key, 3)

        def start() -> dict[str, Array]:
            prior = prototype_trace(conditioned(self.model), prior_key, model_args, model_kwargs)
            z = {name: jnp.asarray((init_params or {}).get(name, prior[name]["value"]), int) for name in names}
            return find_possible(start_key, bind(self.model, model_args, kwargs), self.structure, z, fixed)

        return EnumeratedGibbsState(jit(start)(), jnp.zeros((), jnp.int32), rng_key)

    def sample(
        self, state: EnumeratedGibbsState, model_args: tuple[object, ...], model_kwargs: dict[str, object] | None
    ) -> EnumeratedGibbsState:
        """Draw every element of every site once."""
        kwargs, fixed = _split_kwargs(model_kwargs)
        rng_key, key = jax.random.split(state.rng_key)
        sites = self.structure.sites
        names = [name for name in sites if name in state.z]
        z, faults = sweep(key, bind(self.model, model_args, kwargs), sites, names, {**fixed, **state.z})
        if self._warn:
            _warn_if((faults > 0) & (state.num_faults == 0))
        # Saturating keeps a long faulty run from wrapping round to zero.
        return EnumeratedGibbsState(z, jnp.minimum(state.num_faults + faults, 2**30), rng_key)

    def refresh(self, state: S, model_args: object, model_kwargs: object) -> S:
        """Return the state, which caches nothing."""
        return state

    def wrap_model(self, wrapper: Callable[[Model], Model]) -> "EnumeratedGibbs":
        """Return this kernel for `wrapper(model)`. Any wrapper but Gibbs's own has the model inspected afresh."""
        structure = self._given_structure if wrapper is conditioned else None
        return type(self)(wrapper(self.model), structure, warn=self._warn)

    def get_constrain_fn(self, model_args: object, model_kwargs: object) -> Callable[[Values], Values]:
        """Return the identity, since discrete values need no transform."""
        return lambda z: z

    def postprocess_fn(
        self, model_args: tuple[object, ...], model_kwargs: dict[str, object] | None
    ) -> Callable[[Values], Values]:
        """Return a function that adds the deterministic sites to a draw."""

        def with_deterministic(z: Values) -> dict[str, Array]:
            trace = run(bind(conditioned(self.model), model_args, model_kwargs), z)
            return {**z, **{name: site["value"] for name, site in trace.items() if site["type"] == "deterministic"}}

        return with_deterministic


def _split_kwargs(model_kwargs: Mapping[str, Any] | None) -> tuple[dict[str, object], Values]:
    """Separate the model's own keywords from the values of the other blocks' sites."""
    kwargs = dict(model_kwargs or {})
    return kwargs, kwargs.pop(GIBBS_SITES_KWARG, {})


def _owned_sites(structure: ModelStructure, fixed: Values, assigned: Values | None) -> list[str]:
    if reason := next(subsampling_reasons(structure.sites), None):
        raise ValueError(reason)
    names = [name for name, site in structure.sites.items() if site.kind != "observed" and name not in fixed]
    for name in names:
        if (kind := structure.sites[name].kind) != "finite discrete":
            raise ValueError(f"EnumeratedGibbs cannot draw the {kind} site {name!r}; give it another block of Gibbs")
        if assigned is not None and name not in assigned:
            raise ValueError(f"site {name!r} belongs to no block; remove its `enumerate` mark and assign it to one")
    if not names:
        raise ValueError("the model has no discrete latent site for EnumeratedGibbs to draw")
    return names


def find_possible(
    key: Key, model: BoundModel, structure: ModelStructure, z: dict[str, Array], fixed: Values, min_sweeps: int = 0
) -> dict[str, Array]:
    """Sweep while the data rule the values out, since a NUTS block cannot start from there."""

    def impossible(carry: tuple[Array, dict[str, Array]]) -> Array:
        terms = checked_terms(model, structure.sites, {**fixed, **carry[1]})
        finite = [jnp.isfinite(term).all() for name, term in terms.items() if z.keys() & structure.sites[name].reads]
        return (carry[0] < min_sweeps) | ((carry[0] < _MAX_STARTING_SWEEPS) & ~jnp.array(finite).all())

    def retry(carry: tuple[Array, dict[str, Array]]) -> tuple[Array, dict[str, Array]]:
        attempt, current = carry
        values = {**fixed, **current}
        return attempt + 1, sweep(jax.random.fold_in(key, attempt), model, structure.sites, list(z), values)[0]

    return jax.lax.while_loop(impossible, retry, (jnp.array(0), z))[1]


def _warn_if(faulty: Array) -> None:
    def warn() -> None:
        warnings.warn(
            "EnumeratedGibbs met a log density that is NaN or +inf, or a discrete variable with no possible value. "
            "The draws may not follow the posterior; check the model and the data.",
            RuntimeWarning,
            stacklevel=1,
        )

    def call_back(pending: Array) -> Array:
        jax.debug.callback(warn)
        return jnp.zeros_like(pending)

    # With chains under `jax.vmap`, a `cond` would call Python at every step. A loop does so only on a fault.
    jax.lax.while_loop(lambda pending: pending, call_back, faulty)
