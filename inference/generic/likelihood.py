"""Which terms of a model's density score data: the unmasked ones of its observed sites, and some of its factors."""

from dataclasses import dataclass

import numpy as np

from npbayes.inference.discrete import ModelStructure, Site
from npbayes.inference.generic.layout import Layout


@dataclass(frozen=True)
class Likelihood:
    """The sites of the pointwise log-likelihood.

    Attributes
    ----------
    factors
        For each factor that scores rows, the site whose rows those are: an observed one, an earlier factor, or itself.
    masks
        For each site of the pointwise log-likelihood, which elements of its batch shape are data.
    """

    factors: dict[str, str]
    masks: dict[str, np.ndarray]

    @classmethod
    def of(cls, layout: Layout, structure: ModelStructure) -> "Likelihood":
        owners, factors = layout.observed(), {}
        masks = {site.name: _row_mask(layout, site, site) for site in owners}
        for factor in (site for site in structure.sites.values() if site.is_factor):
            if (owner := _owner(layout, structure, factor, owners)) is None:
                continue
            owners += [factor] if owner is factor else []
            factors[factor.name] = owner.name
            masks[owner.name] = masks.get(owner.name, False) | _row_mask(layout, factor, owner)
        return cls(factors, masks)

    def data(self, layout: Layout, site: Site, values: np.ndarray) -> np.ndarray:
        """Return an observed site's values, with NaN for those that nothing scores."""
        scored = layout.unmasked(site.name)
        by_factors = self.masks[site.name] & ~_row_mask(layout, site, site)
        scored = _against(scored, values) | _against(by_factors, values)
        return values if scored.all() else np.where(scored, values, np.nan)


def _against(mask: np.ndarray, values: np.ndarray) -> np.ndarray:
    return mask.reshape(mask.shape + (1,) * (values.ndim - mask.ndim))


def _row_mask(layout: Layout, site: Site, owner: Site) -> np.ndarray:
    mask = layout.unmasked(site.name)
    return np.asarray(mask.reshape(*owner.batch_shape, -1).any(-1) if mask.size else np.ones(owner.batch_shape, bool))


def _owner(layout: Layout, structure: ModelStructure, factor: Site, owners: list[Site]) -> Site | None:
    """Return the site whose rows a factor scores, or None if it may be a prior."""
    continuous = set(factor.inputs) & set(structure.names("continuous"))
    rows = [
        plate
        for axis, plate in enumerate(factor.plates)
        if plate and not any(layout.runs_along(name, factor.name, axis) for name in continuous)
    ]
    weighs_labels = factor.reads and (not continuous or continuous & layout.weight_sites())
    if not rows or weighs_labels:
        return None
    if beside := [site for site in owners if set(rows) & set(site.plates)]:
        return next((site for site in beside if _has_rows_of(factor, site)), None)
    # Alone in its plate it may be a prior on pairs, say, unless it has the very parameters of the observed rows.
    alike = (continuous == set(site.inputs) & set(structure.names("continuous")) for site in layout.observed())
    return factor if not layout.observed() or any(alike) else None


def _has_rows_of(factor: Site, site: Site) -> bool:
    own, wanted = ([(each.plates[i], n) for i, n in enumerate(each.batch_shape) if n > 1] for each in (factor, site))
    return own[: len(wanted)] == wanted
