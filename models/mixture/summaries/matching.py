"""The parameters of the several atoms that make up a reported cluster, taken together."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from npbayes.arrays import Floats
from npbayes.inference.intervals import blocks
from npbayes.models.mixture.slots import picked
from npbayes.priors.components.linear_units import LinearUnits
from npbayes.priors.components.product import Product
from npbayes.priors.components.units import Units
from npbayes.priors.components.whitening import Whitening


@dataclass(frozen=True)
class Pools:
    """`shares` has each atom's part in each cluster, as (draws, atoms, clusters). A cluster's parts add up to 1."""

    shares: Floats

    def parameters(self, units: Units, atoms: dict[str, Floats]) -> dict[str, Floats]:
        """Return each draw's parameters of each cluster. An sd takes in the spread between the atoms' means."""
        if isinstance(units, Product):
            parts = [self.parameters(part, units.atoms_for(i, atoms)) for i, (_, part) in enumerate(units.parts)]
            names = dict.fromkeys(name for part in parts for name in part)
            return {name: np.dstack([part[name] for part in parts if name in part]) for name in names}
        draw, atom, cluster = np.nonzero(self.shares)
        shape, size = (len(self.shares), self.shares.shape[2], -1), len(self.shares) * self.shares.shape[2]
        pool = draw * shape[1] + cluster
        average = sparse.csr_array((self.shares[draw, atom, cluster], (pool, np.arange(len(pool)))), (size, len(pool)))
        found = [
            units.parameters({name: values[draw[block], atom[block]] for name, values in atoms.items()})
            for block in blocks(len(pool), sum(values[0, 0].size for values in atoms.values()))
        ]
        own = {name: np.concatenate([block[name] for block in found]) for name in found[0]}
        pooled = {name: average @ values for name, values in own.items()}
        if isinstance(units, Whitening):
            pooled["sd"] = np.sqrt(average @ (own["sd"] ** 2 + (own["mean"] - pooled["mean"][pool]) ** 2))
        if isinstance(units, LinearUnits):
            between = units.mean_squares(own["coefficient"] - pooled["coefficient"][pool])
            pooled["residual_sd"] = np.sqrt(average @ (own["residual_sd"] ** 2 + between))
        return {name: values.reshape(shape) for name, values in pooled.items()}

    def covariances(self, parts: list[tuple[Whitening, dict[str, Floats]]]) -> Floats:
        """Return each cluster's posterior mean covariance, within and between its atoms, of the parts side by side."""
        ends = np.cumsum([units.dimension for units, _ in parts])
        means, used = np.zeros((*self.shares.shape[:2], ends[-1])), np.nonzero(self.shares.any(2))
        for block in blocks(len(used[0]), int(2 * ends[-1] ** 2)):
            where = used[0][block], used[1][block]
            means[where] = np.hstack([units.parameters(picked(atoms, where))["mean"] for units, atoms in parts])
        centres, totals = self.shares.mT @ means, np.zeros((self.shares.shape[2], ends[-1], ends[-1]))
        for cluster, total in enumerate(totals):
            draw, atom = np.nonzero(self.shares[..., cluster])
            shares, offsets = self.shares[draw, atom, cluster], means[draw, atom] - centres[draw, cluster]
            total += (shares * offsets.T) @ offsets
            for (units, atoms), end in zip(parts, ends, strict=True):
                own = slice(end - units.dimension, end)
                for block in blocks(len(draw), 2 * units.dimension**2):
                    within = units.covariances(picked(atoms, (draw[block], atom[block])))
                    total[own, own] += np.tensordot(shares[block], within, 1)
        return np.asarray(totals / len(self.shares))
