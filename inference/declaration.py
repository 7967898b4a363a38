"""What a model declares to the engines, and the problem that one engine makes of it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, Generic, Self

from typing_extensions import TypeVar

from npbayes.inference.kernels import Draws, MarkovKernel
from npbayes.inference.options import NUTS, SVI, Engine, Gibbs, Schedule, refuse_options
from npbayes.inference.partitions.given import num_clusters
from npbayes.inference.result import Fit, Run
from npbayes.inference.truncation import Truncation
from npbayes.inference.variational import VariationalKernel

Model = TypeVar("Model", default=Any)
Data = TypeVar("Data", default=Any)

Choice = tuple[str, str]
"""An engine, and why it suits."""


@dataclass(frozen=True, kw_only=True)
class Declaration(Generic[Model, Data]):
    """A resolved model with its checked data, and all that the engines need to know of them.

    Attributes
    ----------
    gibbs, nuts, svi
        Each makes the engine's kernel. An engine with none is refused.
    result
        Makes the fit. Its problem has the final model.
    identity
        Returns a pytree that differs whenever the model or the data do, to tell checkpoints apart.
    choose_method
        For ``method="auto"``.
    lengths
        The default warm-up steps and draws of a chain, by engine.
    options
        Those that the kernels honour, such as ``"svi.batch_size"``, beyond the ones that all do.
    in_64_bits
        The engines that run with JAX's 64 bits on.
    check
        Refuses what an engine cannot do, before anything compiles.
    variant
        Returns another declaration for an engine's options, where they change more than the kernel.
    audits_by_gibbs
        Whether a short run of Gibbs is cheap enough to check SVI by.
    affords_nuts
        Whether NUTS is quick enough to follow an automatic SVI that fails its audit, where Gibbs cannot.
    advice_on_svi
        What to do if SVI fails its audit.
    """

    model: Model
    data: Data
    gibbs: Callable[["Problem[Model, Data]", Gibbs, Schedule], MarkovKernel] | None = None
    nuts: Callable[["Problem[Model, Data]", NUTS, Schedule], MarkovKernel] | None = None
    svi: Callable[["Problem[Model, Data]", SVI], VariationalKernel] | None = None
    result: Callable[["Problem[Model, Data]", Draws, Run], Fit]
    identity: Callable[["Problem[Model, Data]"], object]
    choose_method: Callable[[], Choice]
    lengths: Mapping[str, tuple[int, int]]
    truncation: Truncation | None = None
    options: Collection[str] = ()
    in_64_bits: Collection[str] = ()
    check: Callable[["Problem[Model, Data]"], None] | None = None
    variant: Callable[[Engine], "Declaration | None"] | None = None
    audits_by_gibbs: bool = False
    affords_nuts: Callable[["Problem[Model, Data]"], bool] = lambda _: False
    advice_on_svi: str = "Use method='gibbs'."

    def under(self, engine: Engine) -> "Problem[Model, Data]":
        """Return the problem that this engine will fit first, or refuse it."""
        declared = (self.variant and self.variant(engine)) or self
        size = declared.truncation.start(engine.name, num_clusters(engine.init)) if declared.truncation else None
        problem = Problem(declared, declared.model, engine, None).at(size)
        if declared.check:
            declared.check(problem)
        name = getattr(self.model, "__name__", type(self.model).__name__)
        if getattr(declared, engine.name) is None:
            raise ValueError(f"method={engine.name!r} cannot fit {name}")
        refuse_options(engine, declared.options, name)
        return problem


@dataclass(frozen=True)
class Problem(Generic[Model, Data]):
    """A declaration under one engine, at one `truncation`, which is None if the engine needs none.

    Chains that follow SVI are told its `optimum`, and may start there.
    """

    declaration: Declaration[Model, Data]
    model: Model
    engine: Engine
    truncation: int | None
    optimum: object = None

    @property
    def data(self) -> Data:
        return self.declaration.data

    @property
    def automatic(self) -> bool:
        return bool(self.declaration.truncation and self.declaration.truncation.automatic)

    @property
    def truncation_mode(self) -> str:
        return self.declaration.truncation.mode(self.engine.name) if self.declaration.truncation else "given"

    @property
    def needs_64_bits(self) -> bool:
        return self.engine.name in self.declaration.in_64_bits

    def at(self, size: int | None) -> Self:
        """Return the problem at another truncation, which its model takes too if it has such a field."""
        model = self.model
        if size is not None and is_dataclass(model) and vars(model).get("truncation", size) != size:
            model = replace(model, truncation=size)  # type: ignore[type-var]
        return replace(self, model=model, truncation=size)

    def exact(self, optimum: object, declaration: Declaration | None = None) -> "Problem | None":
        """Return this variational problem under Gibbs, unless that is refused."""
        if not self.declaration.audits_by_gibbs:
            return None
        try:
            problem = (declaration or self.declaration).under(Gibbs(sharded=self.engine.sharded))
        except ValueError:
            return None
        if problem.truncation and self.truncation and (rule := problem.declaration.truncation) and rule.automatic:
            problem = problem.at(min(self.truncation, rule.caps["gibbs"]))
        return replace(problem, optimum=optimum)

    def markov_kernel(self, schedule: Schedule) -> MarkovKernel:
        declared, engine = self.declaration, self.engine
        if isinstance(engine, NUTS):
            assert declared.nuts
            return declared.nuts(self, engine, schedule)
        assert declared.gibbs
        assert isinstance(engine, Gibbs)
        return declared.gibbs(self, engine, schedule)

    def work(self, draws: Draws) -> float:
        """Return that of a step of a chain, given draws from any engine."""
        return self.markov_kernel(Schedule(1, 0, 1, 1)).work(draws)

    def variational_kernel(self) -> VariationalKernel:
        assert self.declaration.svi
        assert isinstance(self.engine, SVI)
        return self.declaration.svi(self, self.engine)

    def enlarged(self, draws: Draws) -> Self | None:
        """Return a problem to fit in place of this one, if the draws show that its truncation is too small."""
        rule = self.declaration.truncation
        size = rule and rule.raised(self.engine.name, self.truncation, draws)
        return self.at(size) if size else None

    def result(self, draws: Draws, run: Run) -> Fit:
        rule = self.declaration.truncation
        final = self.at(rule.final(self.engine.name, self.truncation, draws)) if rule else self
        return self.declaration.result(final, draws, run)

    def identity(self) -> object:
        return self.declaration.identity(self)


def gibbs_up_to(size: int, limit: int, unit: str) -> Callable[[], Choice]:
    """Return the usual choice of engine, for data that have this many of some unit, such as "rows"."""
    if size > limit:
        return lambda: ("svi", f"Gibbs is slow beyond {limit:,} {unit}")
    return lambda: ("gibbs", "it is exact, and fast at this size")
