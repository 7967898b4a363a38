"""Draws from a Dirichlet, Pitman-Yor or hierarchical process, as one line of a NumPyro model."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Categorical, Distribution

from npbayes.priors.checks import check_count, check_numbers
from npbayes.priors.counts import truncation_for
from npbayes.priors.dependent import hdp_weights
from npbayes.priors.roles import Process, part_of
from npbayes.priors.sticks import check_pitman_yor, stick_breaking

Bases = Mapping[str, Distribution | Callable[[dict[str, Array]], Distribution]]
Concentration = ArrayLike | tuple[ArrayLike, ArrayLike]

USUAL_TRUNCATION = 32
_MAX_TRUNCATION = 1024
_MASS_LEFT_OUT = 1e-3


@dataclass(frozen=True)
class Sizes:
    """What an engine sets in a model's processes: their `truncation`, and each hierarchy's first `groups`."""

    truncation: int = USUAL_TRUNCATION
    groups: list[pd.Index] = field(default_factory=list)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _in_force.set((self, iter(list(self.groups))))
        try:
            yield
        finally:
            _in_force.reset(token)


_in_force: ContextVar[tuple[Sizes, Iterator[pd.Index]] | None] = ContextVar("sizes", default=None)


@overload
def dirichlet_process(
    name: str,
    concentration: Concentration,
    base: Distribution,
    *,
    size: int,
    discount: ArrayLike = 0.0,
    groups: object = None,
    truncation: int | None = None,
) -> Array: ...
@overload
def dirichlet_process(
    name: str,
    concentration: Concentration,
    base: Bases,
    *,
    size: int,
    discount: ArrayLike = 0.0,
    groups: object = None,
    truncation: int | None = None,
) -> dict[str, Array]: ...
def dirichlet_process(
    name: str,
    concentration: Concentration,
    base: Distribution | Bases,
    *,
    size: int,
    discount: ArrayLike = 0.0,
    groups: object = None,
    truncation: int | None = None,
) -> Array | dict[str, Array]:
    """Draw `size` values from one random measure, inside a NumPyro model and outside any plate.

    G ~ DP(concentration, base) (Ferguson 1973), or with a discount a Pitman-Yor process. G is discrete, so the values
    fall into clusters of equal ones. With `groups`, group j draws from its own G_j ~ DP(concentration, G), and the
    groups share clusters (Teh, Jordan, Beal and Blei 2006).

    Parameters
    ----------
    name
        Name of the deterministic site that holds the values. ``{name}_labels`` has each value's component,
        ``{name}_atoms`` the components' values and ``{name}_weights`` their weights. For each key of a dict of bases
        there are ``{name}_{key}`` and ``{name}_{key}_atoms``.
    concentration, discount
        Numbers, or other sites. With `groups`, `concentration` may be a pair: that of G, and that of every G_j.
    base
        The distribution of one atom, of any shape, or a dict of them. An entry may instead be a function that takes a
        dict of the entries before it and returns a distribution. Those entries have the components on a first axis.
    size
        The number of values.
    groups
        Each value's group, as numbers or labels.
    truncation
        The number of components. `npbayes.fit` finds it. In plain NumPyro it is 32, or more if `concentration` and
        `discount` are Python numbers that would leave out over 0.1% of the mass, up to 1,024.

    Returns
    -------
    Array of shape ``(size, *atom)``, or a dict of them
    """
    check_count("size", size, 1)
    is_pair = isinstance(concentration, tuple | list) and len(concentration) == 2 and groups is not None
    overall, within = concentration if isinstance(concentration, tuple | list) and is_pair else (concentration,) * 2
    check_numbers(concentration=overall, discount=discount)  # type: ignore[arg-type]
    check_pitman_yor(overall, discount)  # type: ignore[arg-type]
    sites = _value_sites(name, base)
    bases = base if isinstance(base, Mapping) else {name: base}
    num_components = _truncation(overall, discount) if truncation is None else truncation
    with part_of(Process(name, tuple(sites.items()), is_automatic=truncation is None)):
        log_weights = stick_breaking(f"{name}_weights", overall, num_components, discount)  # type: ignore[arg-type]
    if log_weights.ndim > 1:
        raise ValueError(f"{name!r} is in a plate, which would give each element a measure of its own; move it outside")
    if groups is not None:
        codes, num_groups = _coded(groups, size)
        with numpyro.plate(f"{name}_group", num_groups):
            log_weights = hdp_weights(f"{name}_group_weights", within, log_weights)[codes]  # type: ignore[arg-type]
    atoms: dict[str, Array] = {}
    with numpyro.plate(f"{name}_component", num_components):
        for key, each in bases.items():
            atoms[key] = jnp.asarray(numpyro.sample(f"{sites[key]}_atoms", _of_atoms(each, atoms, num_components)))
    with numpyro.plate(f"{name}_draw", size):
        labels = numpyro.sample(f"{name}_labels", Categorical(logits=log_weights))
    values = {key: jnp.asarray(numpyro.deterministic(site, atoms[key][labels])) for key, site in sites.items()}
    return values if isinstance(base, Mapping) else values[name]


def _value_sites(name: str, base: object) -> dict[str, str]:
    if isinstance(base, Distribution):
        return {name: name}
    if not (isinstance(base, Mapping) and base and all(map(callable, base.values()))):
        raise TypeError(f"base must be a NumPyro distribution or a dict of them, not {base!r}")
    if taken := base.keys() & {"labels", "weights", "group_weights", "group", "component", "draw"}:
        raise ValueError(f"base has the key {taken.pop()!r}, which names a part of the process; rename it")
    return {key: f"{name}_{key}" for key in base}


def _of_atoms(base: Any, earlier: dict[str, Array], num_components: int) -> Distribution:
    if isinstance(base, Distribution):
        return base.to_event()
    made = base(dict(earlier))
    if not isinstance(made, Distribution) or made.batch_shape[:1] != (num_components,):
        raise TypeError("a function in base must return a distribution that has the components on its first axis")
    return made.to_event(len(made.batch_shape) - 1)


def _truncation(concentration: object, discount: object) -> int:
    """A site's value is a number in some runs of a model and traced in others, so only Python's may set a shape."""
    if in_force := _in_force.get():
        return in_force[0].truncation
    if not (isinstance(concentration, Real) and isinstance(discount, Real)):
        return USUAL_TRUNCATION
    needed = truncation_for(_MASS_LEFT_OUT, float(concentration), float(discount)) + 1
    return int(np.clip(needed, USUAL_TRUNCATION, _MAX_TRUNCATION))


def _coded(groups: Any, size: int) -> tuple[np.ndarray, int]:
    """Number the groups. New rows of a fitted model get the numbers that their groups had in the fit."""
    if isinstance(groups, jax.core.Tracer):
        raise TypeError("groups must be data, and not traced or latent, since their number sets a shape")
    if np.shape(groups) != (size,):
        raise ValueError(f"groups must have a label for each of the {size:,} values, not the shape {np.shape(groups)}")
    given = pd.Categorical(np.asarray(groups) if isinstance(groups, Array) else groups)
    if given.isna().any():
        raise ValueError(f"groups has no label at position {given.isna().argmax()}")
    labels = given.categories
    if in_force := _in_force.get():
        if (known := next(in_force[1], None)) is None:
            in_force[0].groups.append(labels)
        labels = labels if known is None else known
    if ((codes := labels.get_indexer(given)) < 0).any():
        raise ValueError(
            f"the fit had no group {given[codes.argmin()]!r}. To predict a new group, fit with groups as a pandas "
            "Categorical that has a spare category"
        )
    return codes, len(labels)
