"""The bases of the zoo's models: a NumPyro definition, and the declaration that `fit` reads."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic, Self

from typing_extensions import TypeVar

from npbayes.inference import generic
from npbayes.inference.declaration import Declaration
from npbayes.inference.generic.declaration import make_result
from npbayes.inference.generic.result import GenericFit
from npbayes.inference.hyperparameters import checked_hyperparameter
from npbayes.inference.kernels import MarkovKernel
from npbayes.inference.result import Fit
from npbayes.inference.serialization import encode, has_own_code, name_of, spell
from npbayes.priors.checks import check_finite
from npbayes.priors.sticks import check_truncation

Result = TypeVar("Result", bound=Fit, default=GenericFit, covariant=True)

_FIRST_TRUNCATION = 10


class Definition:
    """A frozen dataclass whose call is a NumPyro model: how it prints, compares and checks its fields."""

    def __call__(self, *args: Any, **kwargs: Any) -> object:
        raise NotImplementedError(f"{type(self).__name__} has no __call__, which is its NumPyro definition")

    def __post_init__(self) -> None:
        self._check_truncation()

    def __repr__(self) -> str:
        return spell(encode(self))

    def __eq__(self, other: object) -> bool:
        return self is other or (type(self) is type(other) and _key(self) == _key(other))

    def __hash__(self) -> int:
        return hash(_key(self))

    def _refuse_surplus(self, takes: str, extra: tuple[object, ...], unknown: Mapping[str, object]) -> None:
        """Refuse arguments that the model has no use for, such as a misspelt keyword."""
        if extra or unknown:
            surplus = f"the keyword {next(iter(unknown))!r}" if unknown else "a second argument"
            raise TypeError(f"{type(self).__name__} is fitted to {takes}, and does not take {surplus}")

    def _set(self, **fields: object) -> None:
        """Put fields in their plain form, while the frozen model is being made."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def _check_positive(self, *names: str) -> None:
        """Each of these hyperparameters must be a positive number, or a prior on one."""
        for name in names:
            self._set(**{name: (value := checked_hyperparameter(name, getattr(self, name), 0))})
            if isinstance(value, float):
                check_finite(**{name: value}, positive=True)

    def _check_truncation(self) -> None:
        size = vars(self).get("truncation", "auto")
        if not (isinstance(size, str) and size == "auto"):
            check_truncation(size)
            self._set(truncation=int(size))


class ZooModel(Definition, Generic[Result]):
    """The base of a ready model. Make the subclass a frozen dataclass, mark it `registered`, and write ``__call__``.

    That NumPyro definition is enough for all three engines. A field ``truncation="auto"`` starts at 10, and doubles
    while the report finds it too small. Write ``ZooModel[YourFit]`` to tell type checkers what `npbayes.fit` returns.

    Attributes
    ----------
    result_type
        The class of its fits: `GenericFit`, or a `registered` subclass with the model's own methods.
    """

    result_type: ClassVar[type[GenericFit]] = GenericFit

    def resolve(self, *args: Any, **kwargs: Any) -> Self:
        """Return a copy with an integer truncation. Override it to set defaults from the data too."""
        is_automatic = vars(self).get("truncation") == "auto"
        return replace(self, truncation=_FIRST_TRUNCATION) if is_automatic else self  # type: ignore[type-var]

    def gibbs_kernel(self, *args: Any, **kwargs: Any) -> MarkovKernel | None:
        """Override it to give Gibbs a `MarkovKernel` for these data, whose records hold all the latent sites."""
        return None

    def declare(self, *args: Any, **kwargs: Any) -> Declaration:
        """Check the arguments that `fit` passes on, and return what the engines need.

        :meta private:
        """
        for cls in (type(self), self.result_type):
            if name_of(cls) is None:
                raise TypeError(
                    f"mark {cls.__name__} with @npbayes.zoo.registered(name), so that its fits can be saved"
                )
        return generic.declare(
            self.resolve(*args, **kwargs),
            args,
            kwargs,
            result=partial(make_result, self.result_type),
            automatic=vars(self).get("truncation") == "auto",
            kernel=lambda model: model.gibbs_kernel(*args, **kwargs),
        )


def _key(model: object) -> str | int:
    return id(model) if has_own_code(model) else json.dumps(encode(model))
