"""The way between a table's values and the rows that a family works on."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from npbayes.arrays import Floats
from npbayes.priors.components.family import FamilyOf


class BaseMeasure(Protocol):
    """Atoms drawn in a NumPyro model. ``atoms[z]`` is the distribution of rows assigned to clusters `z`."""

    def __getitem__(self, assignments: ArrayLike) -> Distribution: ...


class Encoded(NamedTuple):
    """Rows as `family` takes them, and what each one's log density gains on the way back to the data's units."""

    family: FamilyOf[Any]
    x: Floats
    log_jacobian: Floats


class Units(Protocol):
    """Values have shape (rows, columns). A category is its position among the categories, and a missing one NaN."""

    @property
    def dimension(self) -> int: ...

    @property
    def family(self) -> FamilyOf[Any]:
        """The family of complete rows."""

    def encode(self, values: Floats, *, fitted: bool = False) -> Encoded:
        """`fitted` lets the family be specialised to just these rows."""

    def decode(self, rows: Floats) -> Floats:
        """Return the values of rows that the family has drawn or filled."""

    def parameters(self, atoms: dict[str, Floats]) -> dict[str, Floats]:
        """Return atoms' parameters in the data's units, each with shape (atoms, labels)."""

    def labels(self, columns: Sequence[Hashable]) -> dict[str, list[Hashable]]:
        """Return what each parameter's entries stand for."""

    def base_measure(self, name: str, size: int) -> BaseMeasure:
        """Register the atoms' sites in a NumPyro model."""
