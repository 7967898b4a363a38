"""What a fitted species model offers."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, overload

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from npbayes.arrays import Ints
from npbayes.inference.diagnostics import Check
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.indexes import decode_index
from npbayes.inference.intervals import Interval, central_interval
from npbayes.inference.memory import check_request
from npbayes.inference.result import Findings, Fit
from npbayes.inference.serialization import registered
from npbayes.models.species.definition import SpeciesDefinition
from npbayes.models.species.urn import MAX_SIMULATED_DRAWS, Urn
from npbayes.priors.checks import check_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NUM_PRIOR_DRAWS = 500
_MAX_SINGLETON_ERRORS = 4


@registered("SpeciesFit")
class SpeciesFit(Fit):
    """A fitted species model.

    ``idata.posterior`` holds the learned parameters, and ``unseen_mass``: the share of the population in kinds not yet
    seen, which is the chance that the next draw is new. In place of ``az.loo``, use `log_density` on new draws.
    """

    model: SpeciesDefinition

    @overload
    def coverage(self, interval: None = None) -> float: ...
    @overload
    def coverage(self, interval: float) -> Interval[float]: ...
    def coverage(self, interval: float | None = None) -> float | Interval[float]:
        """Return the chance that the next draw is of a kind already seen.

        An `interval` such as 0.9 gives the triple (mean, lower, upper) of that share of the population.
        """
        mean = 1 - float(np.mean(self._urn.unseen_weight / (self._urn.concentration + self._urn.total)))
        if interval is None:
            return mean
        ends = np.quantile(1 - self.posterior["unseen_mass"], central_interval(interval))
        return Interval(mean, *map(float, ends))

    @overload
    def new_species(self, m: ArrayLike, interval: None = None) -> float | pd.Series: ...
    @overload
    def new_species(self, m: ArrayLike, interval: float) -> Interval[float | pd.Series]: ...
    def new_species(
        self, m: ArrayLike, interval: float | None = None
    ) -> float | pd.Series | Interval[float | pd.Series]:
        """Return the expected number of unseen kinds among `m` more draws.

        Parameters
        ----------
        m
            A number of draws, or a list of them to get a result for each.
        interval
            A probability such as 0.9, to get the triple (mean, lower, upper) of the number that will be found.
        """
        sizes = np.atleast_1d(m)
        if (
            sizes.dtype.kind not in "iuf"
            or sizes.ndim > 1
            or not sizes.size
            or not np.all((sizes >= 0) & (sizes % 1 == 0))
        ):
            raise ValueError(f"m must be a whole number from 0, or a list of them, not {m!r}")
        columns = [[self._urn.expected_new_kinds(size).mean() for size in sizes]]
        columns += [] if interval is None else self._new_kinds_within(sizes, central_interval(interval))
        index = pd.Index(sizes, name="m")
        found = [
            pd.Series(values, index, float, "new_species") if np.ndim(m) else float(values[0]) for values in columns
        ]
        return found[0] if interval is None else Interval(*found)

    def log_density(self, new: object) -> pd.Series:
        """Return the log probability that the next draw is each of the kinds in `new`.

        Kinds are the labels of the fitted counts, or their positions if they had none. An unseen kind gets the expected
        share of the next kind to be found, which is less than any seen kind's. All of them together have
        ``1 - coverage()``.
        """
        kinds = pd.Index(new if pd.api.types.is_list_like(new) else [new], tupleize_cols=False)
        scale = 1 / (self._urn.concentration + self._urn.total)
        seen = self._counts.reindex(kinds) * scale.mean() - np.mean(self._urn.discount * scale)
        first_stick = (1 - self._urn.discount) / (1 + self._urn.unseen_weight)
        return np.log(seen.fillna(np.mean(self._urn.unseen_weight * scale * first_stick))).rename("log_density")

    def sample(self, n: int, seed: int = 0) -> pd.Series:
        """Draw the kinds of `n` further individuals, together. Unseen kinds are called ``"new 0"``, ``"new 1"``, ..."""
        check_count("n", n)
        check_request(f"{n:,} draws", 100.0 * n, "use new_species(m)")
        rng = np.random.default_rng(seed)
        one = rng.integers(self._urn.discount.size)
        discount, weight = self._urn.discount.flat[one], self._urn.unseen_weight.flat[one]
        shares = rng.dirichlet(np.append(self._counts - discount, weight))
        places = rng.choice(len(shares), n, p=shares)
        waiting, names = np.flatnonzero(places == len(self._counts)), self._counts.index.tolist()
        sizes: list[int] = []
        left = len(waiting)
        while left:  # each new kind takes the first draw still waiting, and its stick's share of the others
            sizes.append(1 + rng.binomial(left - 1, rng.beta(1 - discount, weight + (len(sizes) + 1) * discount)))
            left -= sizes[-1]
        places[waiting] += pd.factorize(rng.permutation(np.repeat(np.arange(len(sizes)), sizes)))[0]
        names += [f"new {number}" for number in range(len(sizes))]
        return pd.Series(names, dtype=object, name="kind").iloc[places].reset_index(drop=True)

    def fitted_arguments(self) -> tuple[object, ...]:
        return (self._counts,)

    def plot(self) -> "Figure":
        """Draw the counts beside what the model expects of them, and the new kinds to come."""
        from npbayes.models.species.plots import plot  # Matplotlib loads slowly

        unseen = float(self.posterior["unseen_mass"].max())
        reach = min(2 * self._urn.total, MAX_SIMULATED_DRAWS / 50 / max(unseen, 1e-9))
        forecast = self.new_species(np.unique(np.linspace(0, reach, 40).round()), interval=0.9)
        return plot(self._counts, self._urn, forecast.to_frame().reset_index())

    def _new_kinds_within(self, sizes: Ints, levels: list[float]) -> list[list[float]]:
        urn, rng, ends = self._urn, np.random.default_rng(self.run.seed), {}
        for size in np.unique(sizes):  # each size goes on from the last
            more = int(size - (urn.total - self._urn.total))
            urn = urn._replace(total=urn.total + more, kinds=urn.kinds + urn.draw_new_kinds(rng, more))
            ends[size] = np.quantile(urn.kinds - len(self._counts), levels, method="inverted_cdf")
        return [[ends[size][end] for size in sizes] for end in range(2)]

    @cached_property
    def _counts(self) -> pd.Series:
        observed = self.stored["observed_data"]
        return pd.Series(observed["count"].values, decode_index(observed.attrs["kinds"]))

    @cached_property
    def _urn(self) -> Urn:
        shape, given = self.posterior["unseen_mass"].shape, self.model.hyperparameters.fixed
        values = {name: np.full(shape, value) for name, value in given.items()}
        values |= {name: self.posterior[name].values for name in self.model.hyperparameters.priors}
        return Urn(values["concentration"], values["discount"], int(self._counts.sum()), len(self._counts))

    def _label_free(self) -> Mapping[Hashable, xr.DataArray]:
        return self.posterior[sorted(self.model.hyperparameters.priors)]

    def _model_checks(self) -> Iterator[Check]:
        """Compare with Good and Turing's estimate, which needs no model: the share of draws that are singletons."""
        found, expected = int((self._counts == 1).sum()), self._urn.total * float(self.posterior["unseen_mass"].mean())
        text = f"{found:,} kinds were seen once, and the model implies about {expected:,.0f}."
        if abs(found - expected) > _MAX_SINGLETON_ERRORS * np.sqrt(expected + 1):
            more = "too high" if expected > found else "too low"
            yield Check("singletons", "notice", f"{text} Its forecasts of new kinds are likely to be {more}.")
        else:
            yield Check("singletons", "ok", text)

    def _findings(self) -> Findings:
        total, (low, high) = self._urn.total, np.quantile(self.posterior["unseen_mass"], [0.05, 0.95])
        unseen = self.posterior["unseen_mass"].values.mean()
        findings = {
            "Next draw": f"new with probability {unseen:.3g} (90% interval {low:.3g} to {high:.3g}).",
            "New kinds": f"about {self._urn.expected_new_kinds(total).mean():,.0f} in another {total:,} draws.",
        }
        return f"PitmanYorSpecies fitted to {total:,} draws of {len(self._counts):,} kinds", findings, self.summary()

    def _log_likelihood_bytes(self) -> float:
        return np.inf

    def _make_groups(self, name: str, seed: int) -> Groups:
        if name == "log_likelihood":
            raise ValueError(
                "the species model has no pointwise log-likelihood; score held-out draws with log_density()"
            )
        values, groups = {"concentration": self._urn.concentration, "discount": self._urn.discount}, {}
        if name == "prior":
            drawn = self.model.hyperparameters.prior_draws(seed, _NUM_PRIOR_DRAWS)
            values = {key: value[None] for key, value in drawn.items()}
            groups, name = {"prior": draws_dataset(values)}, "prior_predictive"
        urn = Urn(values["concentration"], values["discount"])
        num_kinds = urn.draw_new_kinds(np.random.default_rng(seed), int(self._urn.total))
        return groups | {name: draws_dataset({"num_kinds": (("sample",), num_kinds[..., None])})}
