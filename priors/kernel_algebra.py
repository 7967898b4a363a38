"""What all kernels share: sums, products, and their parameters by name."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from npbayes.arrays import Floats
from npbayes.priors.checks import check_finite
from npbayes.priors.supports import ends_of

_SETTINGS = ("columns", "smoothness")

Points = Array | Floats
Parameter = ArrayLike | Distribution
_Layout = tuple[tuple[str, ...], tuple[tuple[str, Hashable], ...]]


@dataclass(frozen=True, eq=False)
class Kernel(ABC):
    """A covariance function. ``+`` and ``*`` make further ones. It is a pytree of its parameters."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other)

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Product(self, other)

    @abstractmethod
    def between(self, a: Points, b: Points) -> Array:
        """Return the covariance of points along the last axis, whose other axes broadcast."""

    @abstractmethod
    def map_terms(self, change: Callable[["Term"], "Term"]) -> "Kernel":
        """Change each term, from left to right."""

    @abstractmethod
    def terms(self) -> list["Term"]: ...

    @abstractmethod
    def resolved(self, x: Points, names: list[Hashable], scale: float, pinned: bool = False) -> "Kernel":
        """Set what was left out, for inputs `x` and a function of about this `scale`.

        Only the product of amplitudes is identified, so the first one of each later factor is `pinned` at 1.
        """

    def gram(self, a: Points, b: Points) -> Array:
        return self.between(a[:, None], b[None])

    def named_terms(self) -> Iterator[tuple[str, "Term"]]:
        """Give each term the prefix of its parameters' names, which a lone term does not need."""
        terms, seen = self.terms(), Counter[str]()
        is_alone = sum(term.renames_others for term in terms) == 1
        for term in terms:
            seen[term.label] += 1
            number = seen[term.label] if sum(other.label == term.label for other in terms) > 1 else ""
            yield "" if is_alone and term.renames_others else f"{term.label}{number}_", term

    def parameters(self) -> dict[str, Parameter]:
        return {
            prefix + name: value for prefix, term in self.named_terms() for name, value in term.own_parameters().items()
        }

    def at(self, values: Mapping[str, Parameter]) -> "Kernel":
        """Replace the parameters that `values` names."""
        prefixes = (prefix for prefix, _ in self.named_terms())

        def filled(term: Term) -> Term:
            prefix = next(prefixes)
            return term.replaced(
                **{name: values[prefix + name] for name in term.own_parameters() if prefix + name in values}
            )

        return self.map_terms(filled)

    def replaced(self, **changes: object) -> Self:
        return self._assembled(vars(self) | changes)

    @classmethod
    def _assembled(cls, attributes: Mapping[str, object]) -> Self:
        """Make one without the checks, which what JAX puts in a pytree would not pass."""
        kernel = object.__new__(cls)
        vars(kernel).update(attributes)
        return kernel

    def _flatten(self) -> tuple[list[object], _Layout]:
        names = tuple(field.name for field in fields(self) if field.name not in _SETTINGS)
        settings = tuple((name, getattr(self, name)) for name in _SETTINGS if hasattr(self, name))
        return [getattr(self, name) for name in names], (names, settings)

    @classmethod
    def _unflatten(cls, layout: _Layout, children: Iterable[object]) -> Self:
        return cls._assembled(dict(zip(layout[0], children, strict=True)) | dict(layout[1]))


@dataclass(frozen=True, eq=False, kw_only=True)
class Term(Kernel):
    """A kernel that is not made of others."""

    label: ClassVar[str]
    renames_others: ClassVar[bool] = True
    # Each is a number, a prior, or None until it is resolved, and a tracer inside JAX.
    amplitude: Any = None
    length_scale: Any = None
    columns: Any = None

    def __post_init__(self) -> None:
        if self.columns is not None:
            columns = [self.columns] if np.isscalar(self.columns) else list(self.columns)
            columns = [int(column) if isinstance(column, np.integer) else column for column in columns]
            if not columns or len(set(columns)) < len(columns):
                raise ValueError(f"columns must name one or more different inputs, not {self.columns!r}")
            object.__setattr__(self, "columns", tuple(columns))
        for name in self._positive:
            object.__setattr__(self, name, checked_positive(name, getattr(self, name), name == "length_scale"))

    @property
    def _positive(self) -> tuple[str, ...]:
        return "amplitude", "length_scale"

    def own_parameters(self) -> dict[str, Parameter]:
        """Return the parameters, with a length scale's prior repeated for each of several inputs."""
        own = {name: getattr(self, name) for name in self._positive}
        if isinstance(self.length_scale, Distribution) and len(self.columns) > 1:
            own["length_scale"] = self.length_scale.expand((len(self.columns),))
        return own

    def map_terms(self, change: Callable[["Term"], "Term"]) -> Kernel:
        return change(self)

    def terms(self) -> list["Term"]:
        return [self]


def checked_positive(name: str, value: Parameter | None, several: bool = False) -> Parameter | None:
    """Refuse all but None, a positive number, or a prior on one. With `several`, a list or a batch of them passes."""
    if value is None:
        return None
    if isinstance(value, Distribution):
        low = ends_of(value)[0]
        if value.is_discrete or value.event_shape or (not isinstance(low, jax.core.Tracer) and np.min(low) < 0):
            raise ValueError(f"the prior on {name} must be a continuous distribution of positive numbers")
        shape = value.batch_shape
    elif isinstance(value, jax.core.Tracer):
        shape = value.shape
    else:
        if np.asarray(value).dtype.kind not in "iuf":
            raise TypeError(f"{name} must be a number or a NumPyro distribution, not {value!r}")
        check_finite(positive=True, **{name: value})
        shape, value = np.shape(value), np.array(value, float) if np.ndim(value) else float(np.asarray(value))
    if len(shape) > several:
        raise ValueError(f"{name} must be one number{' or one for each input' * several}, not of shape {shape}")
    return value


@dataclass(frozen=True, eq=False)
class _Pair(Kernel):
    left: Kernel
    right: Kernel

    def __post_init__(self) -> None:
        for part in (self.left, self.right):
            if not isinstance(part, Kernel):
                raise TypeError(f"a kernel combines only with a kernel, not with {part!r}; to scale it, set amplitude=")

    def map_terms(self, change: Callable[[Term], Term]) -> Kernel:
        return self.replaced(left=self.left.map_terms(change), right=self.right.map_terms(change))

    def terms(self) -> list[Term]:
        return self.left.terms() + self.right.terms()


@dataclass(frozen=True, eq=False)
class Sum(_Pair):
    """The covariance of the sum of two independent functions."""

    def between(self, a: Points, b: Points) -> Array:
        return self.left.between(a, b) + self.right.between(a, b)

    def resolved(self, x: Points, names: list[Hashable], scale: float, pinned: bool = False) -> Kernel:
        return Sum(self.left.resolved(x, names, scale, pinned), self.right.resolved(x, names, scale))


@dataclass(frozen=True, eq=False)
class Product(_Pair):
    """The product of two covariances: points are alike only if both say so."""

    def between(self, a: Points, b: Points) -> Array:
        return self.left.between(a, b) * self.right.between(a, b)

    def resolved(self, x: Points, names: list[Hashable], scale: float, pinned: bool = False) -> Kernel:
        if all(term.amplitude is None for term in self.left.terms()) and self.right.terms()[0].amplitude is not None:
            return Product(self.left.resolved(x, names, 1.0, True), self.right.resolved(x, names, scale))
        return Product(self.left.resolved(x, names, scale, pinned), self.right.resolved(x, names, 1.0, True))
