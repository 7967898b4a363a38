"""An `Ascent` as a variational kernel, and a `protocol.Problem` as a declaration."""

from dataclasses import dataclass
from typing import Any

from npbayes.inference.declaration import Declaration, Problem
from npbayes.inference.options import Engine, Schedule
from npbayes.inference.variational import Iterate, Search, VariationalKernel


@dataclass
class _Kernel(VariationalKernel[Any]):
    ascent: Any

    @property
    def max_steps(self) -> int:
        return int(self.ascent.most_steps)

    def init(self, search: Search[Any], start: int) -> Iterate[Any]:
        self.footholds, self.done = self.ascent.climb(search.key, search.max_steps), False
        return Iterate(None)

    def step(self, search: Search[Any], current: Iterate[Any]) -> Iterate[Any]:
        if (foothold := next(self.footholds, None)) is None:
            self.done = True
            return current
        search.num_steps = foothold.num_steps
        return Iterate(foothold.state, foothold.bound)

    def has_converged(self, before: Iterate[Any], after: Iterate[Any]) -> bool:
        return self.done

    def draws(self, state: Any, schedule: Schedule) -> Any:
        return self.ascent.sampler(state, schedule)


class _Problem(Problem):
    def enlarged(self, draws: Any) -> Any:
        larger = self.data.enlarged(draws)
        return larger and _under(larger, self.engine)


class Undeclared:
    def __init__(self, problem: Any) -> None:
        self.problem, self.choose_method = problem, problem.choose_method

    def under(self, engine: Engine) -> Problem:
        if getattr(engine, "target_accept_prob", None) and engine.name == "gibbs":
            raise ValueError("this model's Gibbs sampler has no NUTS step; leave out target_accept_prob")
        prepared = self.problem.prepare(engine)
        if engine.sharded and not prepared.can_shard:
            raise ValueError("this model cannot be sharded under this engine; leave out sharded=True")
        return _under(prepared, engine)


def _under(old: Any, engine: Engine) -> Problem:
    declared: Declaration = Declaration(
        model=old.model,
        data=old,
        gibbs=lambda _, *args: old.gibbs(*args),
        nuts=lambda _, *args: old.nuts(*args),
        svi=lambda _, options: _Kernel(old.svi(options)),
        result=lambda _, *args: old.result(*args),
        identity=lambda _: old.identity(),
        choose_method=old.choose_method,
        lengths={engine.name: old.default_length(engine)},
        in_64_bits=(engine.name,) if old.needs_64_bits else (),
    )
    return _Problem(declared, old.model, engine, None)
