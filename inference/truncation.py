"""The one rule for an automatic truncation: fit, and while the draws show that it is too small, raise it and refit."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from npbayes.inference.kernels import Draws


def twice(size: int | None, draws: Draws) -> int:
    return 2 * (size or 1)


@dataclass(frozen=True, kw_only=True)
class Truncation:
    """What a model declares of its truncation. The engines are named as ``method=`` names them.

    Attributes
    ----------
    size, automatic
        The resolved model's truncation, and whether the user left it to us. The rest matter only if so.
    caps
        The largest size under each engine.
    is_too_small
        Judges a size by the draws that were made at it.
    sufficient
        Returns a size that those draws show to be enough. It is given None after an engine that is `infinite`.
    first
        Where an engine starts, if not at `size`.
    infinite
        The engines that need no truncation. The result's NumPyro model still gets a sufficient one.
    """

    size: int
    automatic: bool
    caps: Mapping[str, int]
    is_too_small: Callable[[int, Draws], bool]
    sufficient: Callable[[int | None, Draws], int] = twice
    first: Mapping[str, int] = field(default_factory=dict)
    infinite: Collection[str] = ()

    def start(self, engine: str, num_given: int = 0) -> int | None:
        """Return the size of the first run, which has room for the clusters given, or None if the engine needs none."""
        if not self.automatic:
            return self.size
        size = max(self.first.get(engine, self.size), num_given + num_given // 4)
        return None if engine in self.infinite else min(size, self.caps[engine])

    def raised(self, engine: str, size: int | None, draws: Draws) -> int | None:
        """Return the size of the next run, or None if this one stands."""
        if not self.automatic or size is None or size >= self.caps[engine] or not self.is_too_small(size, draws):
            return None
        return min(max(self.sufficient(size, draws), size + 1), self.caps[engine])

    def final(self, engine: str, size: int | None, draws: Draws) -> int:
        return min(self.sufficient(None, draws), self.caps[engine]) if size is None else size

    def mode(self, engine: str) -> str:
        """Say whether the size was "given", was picked by the engine ("automatic"), or played no part ("infinite")."""
        if not self.automatic:
            return "given"
        return "infinite" if engine == "gibbs" and engine in self.infinite else "automatic"
