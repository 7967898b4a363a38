"""The options of each engine, and the length of a run."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from npbayes.priors.checks import check_count

Init = Mapping[str, ArrayLike] | ArrayLike | None
STARTS = ("gibbs.init", "nuts.init", "svi.init")
"""The options of a model that takes ``init=`` under every engine."""


@dataclass(frozen=True, kw_only=True)
class Gibbs:
    """Gibbs sampling: discrete variables are drawn from their enumerated conditionals.

    Parameters
    ----------
    collapsed
        Whether a mixture integrates out weights and parameters and moves one row at a time, or draws them and moves
        all rows at once. Both have the same posterior. By default the faster is used.
    sweeps_per_draw
        Sweeps between draws. By default small data get more, since their sweeps cost little.
    target_accept_prob
        For your own model or component, whose continuous sites NUTS moves. Raise it from 0.95 for fewer divergences.
    sharded
        Spread the rows over all of JAX's devices. After ``jax.distributed.initialize``, every process makes the same
        call, each with its own rows.
    init
        Where to start: a label for each row in a model of clusters or states, or a dict of your own sites' values.
    """

    name: ClassVar[str] = "gibbs"
    collapsed: bool | None = None
    sweeps_per_draw: int | None = None
    target_accept_prob: float | None = None
    sharded: bool = False
    init: Init = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.collapsed not in (None, True, False):
            raise TypeError(f"collapsed must be True, False or None, not {self.collapsed!r}")
        check_count("sweeps_per_draw", self.sweeps_per_draw, 1, optional=True)
        if self.target_accept_prob is not None:
            _check_accept_prob(self.target_accept_prob)


@dataclass(frozen=True, kw_only=True)
class NUTS:
    """The No-U-Turn sampler. Discrete variables are summed out, and drawn afterwards.

    Parameters
    ----------
    target_accept_prob
        Raise it towards 1 for smaller steps and fewer divergences.
    max_tree_depth
        A draw takes at most 2 to this power gradients.
    dense_mass
        Whether to adapt a full mass matrix.
    init
        Where to start: a label for each row in a model of clusters or states, or a dict of your own sites' values.
    """

    name: ClassVar[str] = "nuts"
    sharded: ClassVar[bool] = False
    target_accept_prob: float = 0.8
    max_tree_depth: int = 10
    dense_mass: bool = False
    init: Init = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        _check_accept_prob(self.target_accept_prob)
        check_count("max_tree_depth", self.max_tree_depth, 1)


@dataclass(frozen=True, kw_only=True)
class SVI:
    """Variational inference: fast, approximate, and usually too sure of itself.

    Parameters
    ----------
    num_steps
        The most steps to take. The search stops sooner if the ELBO converges.
    batch_size
        Rows in a step of a zoo model. By default a step uses them all.
    guide
        For your own model: a NumPyro guide, or an autoguide class.
    sharded
        Spread the rows over all of JAX's devices. After ``jax.distributed.initialize``, every process makes the same
        call, each with its own rows.
    init
        Where to start: a label for each row in a model of clusters or states, or a dict of your own sites' values.
    """

    name: ClassVar[str] = "svi"
    num_steps: int | None = None
    batch_size: int | None = None
    guide: Callable[..., object] | None = None
    sharded: bool = False
    init: Init = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        check_count("num_steps", self.num_steps, 1, optional=True)
        check_count("batch_size", self.batch_size, 1, optional=True)
        if not (self.guide is None or callable(self.guide)):
            raise TypeError(f"guide must be a NumPyro guide or an autoguide class, not {self.guide!r}")


def _check_accept_prob(value: float) -> None:
    if not 0 < value < 1:
        raise ValueError(f"target_accept_prob must be between 0 and 1, not {value}")


Engine = Gibbs | NUTS | SVI
ENGINES: dict[str, type[Engine]] = {engine.name: engine for engine in (Gibbs, NUTS, SVI)}


_REFUSALS = {
    "gibbs.collapsed": "{} has no collapsed sampler; leave collapsed out",
    "gibbs.target_accept_prob": "this model's Gibbs sampler has no NUTS step; leave out target_accept_prob",
    "gibbs.sharded": "this model cannot be sharded under this engine; leave out sharded=True",
    "svi.sharded": "this model cannot be sharded under this engine; leave out sharded=True",
    **dict.fromkeys(STARTS, "{} finds its own starts for these data and this engine; leave out init="),
    "svi.guide": "{} has its own variational family and takes no guide; use SVI() without one",
    "svi.batch_size": "{} takes no batch_size; leave it out",
}


def saved_options(engine: Engine) -> dict[str, object]:
    """Return those that are set, as numbers. A guide or a start is just True."""
    given = {name: value for name, value in vars(engine).items() if value is not None}
    return {name: True if name in ("guide", "init") else np.asarray(value).item() for name, value in given.items()}


def refuse_options(engine: Engine, honoured: Collection[str], model_name: str) -> None:
    """Refuse an option that is set, and that the model's kernel would ignore."""
    if (
        isinstance(engine, SVI)
        and (engine.guide or engine.batch_size)
        and not {"svi.guide", "svi.batch_size"} & {*honoured}
    ):
        raise ValueError(f"{model_name} takes neither a guide nor a batch_size; use SVI() without them")
    for name, value in vars(engine).items():
        is_set = value is not None if name == "init" else value
        if is_set and (option := f"{engine.name}.{name}") in _REFUSALS and option not in honoured:
            raise ValueError(_REFUSALS[option].format(model_name))


@dataclass(frozen=True)
class Schedule:
    """Each chain takes `num_warmup` steps, then keeps every `thinning`-th until it has `num_draws`."""

    num_chains: int
    num_warmup: int
    num_draws: int
    thinning: int

    @property
    def num_steps(self) -> int:
        return self.num_warmup + self.num_draws * self.thinning

    def keeps(self, step: int) -> bool:
        """Say whether the state after this step, counted from 1, is a draw."""
        return step > self.num_warmup and (step - self.num_warmup) % self.thinning == 0
