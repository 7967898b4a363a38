"""The base of the zoo's models: how they print, compare, check their fields and take their data."""

import json
from collections.abc import Mapping
from typing import Any

from npbayes.inference.hyperparameters import checked_hyperparameter
from npbayes.inference.protocol import Problem
from npbayes.inference.serialization import encode, has_own_code, spell
from npbayes.priors.checks import check_finite
from npbayes.priors.sticks import check_truncation


class ZooModel:
    """A frozen dataclass whose call is a NumPyro model, and which has fast paths of its own."""

    def __repr__(self) -> str:
        return spell(encode(self))

    def __eq__(self, other: object) -> bool:
        return self is other or (type(self) is type(other) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> str | int:
        return id(self) if has_own_code(self) else json.dumps(encode(self))

    def _bind(self, *args: Any, **kwargs: Any) -> Problem:
        """Check the arguments that `fit` passes on, and return the model with its data."""
        raise NotImplementedError

    def _refuse_surplus(self, takes: str, extra: tuple[Any, ...], unknown: Mapping[str, Any]) -> None:
        """Refuse arguments that the model has no use for, such as a misspelt keyword."""
        if extra or unknown:
            surplus = f"the keyword {next(iter(unknown))!r}" if unknown else "a second argument"
            raise TypeError(f"{type(self).__name__} is fitted to {takes}, and does not take {surplus}")

    def _set(self, **fields: Any) -> None:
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
        level = vars(self).get("truncation", "auto")
        if not (isinstance(level, str) and level == "auto"):
            check_truncation(level)
            self._set(truncation=int(level))
