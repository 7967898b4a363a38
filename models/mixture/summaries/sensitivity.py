"""Other reasonable priors for a model of partitions, and how much of a partition survives them."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import xarray as xr

from npbayes.arrays import Ints
from npbayes.inference.serialization import has_own_code
from npbayes.models.mixture.summaries.partitions import adjusted_rand_index, best_jaccard
from npbayes.priors.components.columns import Columns
from npbayes.priors.components.component import Component
from npbayes.priors.components.discrete import Bernoulli, Categorical, Multinomial, Poisson

AS_FITTED = "as fitted"
_FACTORS = {"÷ 4": 0.25, "× 4": 4.0}
_PRIOR_COUNTS: dict[type, tuple[str, ...]] = {
    Poisson: ("shape", "rate"),
    Bernoulli: ("concentration1", "concentration0"),
    Multinomial: ("concentration",),
}
_MIN_CONCENTRATION = 0.1  # a Pitman-Yor process may have one of 0 or less, which no factor would move far


class Outcome(NamedTuple):
    """A fit's point partition of the rows that were fitted, its mean count of clusters, and its report's verdict."""

    labels: Ints
    mean_count: float
    ok: bool


def other_priors(model: Any, raw: xr.Dataset) -> Iterator[tuple[str, Any]]:
    """Yield models that each differ in one way. A learned hyperparameter is fixed, away from its posterior median."""
    fields = vars(model)
    if isinstance(prior := fields.get("num_components"), dist.Distribution):
        median = float(np.median(raw["num_components"]))
        for change, factor in _FACTORS.items():
            mean = factor * (1 / np.asarray(prior.probs).item() if isinstance(prior, dist.GeometricProbs) else median)
            yield f"num_components {change}", replace(model, num_components=dist.Geometric(min(1 / mean, 0.9)))
    else:
        for name in ("top_concentration" if "top_concentration" in fields else "concentration", "stickiness"):
            if name in fields and (name != "stickiness" or fields[name] != 0):
                value = float(np.median(raw[name])) if isinstance(fields[name], dist.Distribution) else fields[name]
                for change, factor in _FACTORS.items():
                    yield f"{name} {change}", replace(model, **{name: factor * max(value, _MIN_CONCENTRATION)})
    for change, factor in _FACTORS.items():
        if (component := _rescaled(model.component, factor)) is not model.component:
            yield f"component {change}", replace(model, component=component)


def _rescaled(component: Any, factor: float) -> Component:
    """Return a resolved component under which clusters are wider, or more alike. One with no such prior comes back."""
    changes: dict[str, object] = {}
    if isinstance(component, Columns):
        families = {key: _rescaled(family, factor) for key, family in component.families.items()}
        changes = {"families": families} if any(families[k] is not own for k, own in component.families.items()) else {}
    elif isinstance(component, Categorical):
        size = round(float(np.mean([len(labels) for labels in component.categories])))
        changes = {"concentration": factor * component.concentration_for(size)}
    elif not has_own_code(component):
        for name in _PRIOR_COUNTS.get(type(component), ("scale",)):
            if (value := getattr(component, name, None)) is not None:
                changes[name] = factor * np.asarray(value)[()]
    rescaled: Component = replace(component, **changes) if changes else component
    return rescaled


def compared(outcomes: Mapping[Hashable, Outcome], clusters: pd.Index) -> pd.DataFrame:
    """Return a row for each outcome, set against the one `AS_FITTED`."""
    labels, rows = outcomes[AS_FITTED].labels, []
    for found in outcomes.values():
        row: dict[Hashable, object] = {
            f"{clusters.name}s": len(np.unique(found.labels)),
            "mean count": found.mean_count,
        }
        row |= {"agreement": adjusted_rand_index(labels, found.labels), "ok": found.ok}
        likeness = best_jaccard(labels, found.labels, len(clusters))
        rows.append(row | {f"{clusters.name} {k}": own for k, own in zip(clusters, likeness, strict=True)})
    return pd.DataFrame(rows, pd.Index(list(outcomes), name="prior", tupleize_cols=False))
