"""What is kept of each draw, within the storage budget."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Key
from npbayes.inference import memory
from npbayes.inference.discrete.terms import Values
from npbayes.inference.generic.quantities import label_free
from npbayes.inference.generic.target import Target
from npbayes.inference.options import Schedule

_MAX_VALUES = 200  # of a `dirichlet_process`. They only repeat its atoms, and more would swamp ArviZ's summaries


@dataclass(frozen=True)
class Recorder:
    """Turns the values of a model's inputs into a draw, whose keys are ``"{group}/{name}"``."""

    target: Target
    stored: tuple[str, ...]
    stores_pointwise: bool
    infinite: tuple[str, ...] = ()

    @classmethod
    def within_budget(cls, target: Target, schedule: Schedule) -> "Recorder":
        """Leave out the discrete sites, the deterministic ones or the log-likelihood, each if it passes the budget."""
        shapes, structure = target.layout.shapes, target.full.structure
        num_draws = schedule.num_chains * schedule.num_draws

        def size(names: Iterable[str]) -> int:
            return num_draws * sum(prod(shapes[name].shape) * _stored_type(target, name).itemsize for name in names)

        stored = [*target.continuous, *target.layout.params]
        if size(target.discrete) <= memory.STORAGE_BUDGET or not target.is_summable:  # these could not be drawn later
            stored += target.discrete
        memory.check_request("the draws", size(stored), "keep fewer, with a smaller num_samples")
        derived = [name for name, reads in structure.deterministic.items() if name in shapes and {*reads} <= {*stored}]
        repeats = [site for piece in target.layout.pieces if piece.process for _, site in piece.process.sites]
        derived = [name for name in derived if name not in repeats or prod(shapes[name].shape) <= _MAX_VALUES]
        derived.sort(key=lambda name: size([name]))
        stored += [name for i, name in enumerate(derived) if size(derived[: i + 1]) <= memory.STORAGE_BUDGET]
        fits = _pointwise_bytes(target, num_draws) <= memory.STORAGE_BUDGET
        return cls(target, tuple(name for name in shapes if name in stored), fits)

    def __call__(self, key: Key, values: Values, statistics: Values) -> dict[str, Array]:
        target = self.target
        values, faults = target.with_discrete(key, values)
        sites, terms, pointwise = target.sites(values), target.terms(values), target.pointwise(values)
        unscored = target.full.structure.sites.keys() - target.likelihood.factors.keys()
        factors = [terms[name] for name in sorted(unscored) if target.full.structure.sites[name].is_factor]
        joint = sum((term.sum() for term in terms.values()), jnp.zeros(()))
        groups = {
            "posterior": {name: sites[name].astype(_stored_type(target, name)) for name in self.stored},
            "label_free": label_free(target.layout, sites, self.infinite),
            "log_likelihood": pointwise if self.stores_pointwise else {},
            "sample_stats": {
                "lp": joint,
                **statistics,
                "total_log_likelihood": sum((term.sum() for term in [*pointwise.values(), *factors]), jnp.zeros(())),
                "faults": statistics.get("faults", 0) + faults + ~jnp.isfinite(joint),
            },
        }
        return {f"{group}/{name}": value for group, arrays in groups.items() for name, value in arrays.items()}


def _pointwise_bytes(target: Target, num_draws: int) -> int:
    num_rows = sum(mask.size for mask in target.likelihood.masks.values())
    return num_draws * num_rows * jnp.result_type(float).itemsize


def _stored_type(target: Target, name: str) -> np.dtype[np.generic]:
    values = target.full.structure.sites[name].support if name in target.discrete else None
    is_small = values and max(-values.start, values.stop) < 2**15
    return np.dtype(np.int16 if is_small else target.layout.shapes[name].dtype)
