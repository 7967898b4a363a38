"""`Fit`: what every engine returns for every model."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.inference import arviz_bridge, audit, display, serialization, storage
from npbayes.inference.diagnostics import (
    Check,
    Mixing,
    Report,
    advice_on_mixing,
    check_divergences,
    check_mixing,
    summarise,
)
from npbayes.inference.groups import Groups, pooled
from npbayes.inference.memory import FILE_BUDGET, STORAGE_BUDGET
from npbayes.inference.runtime import mark_entry_points
from npbayes.inference.serialization import JsonObject
from npbayes.priors.checks import check_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OPTIONAL_GROUPS = ("log_likelihood", "posterior_predictive", "prior", "prior_predictive")
Findings = tuple[str, dict[str, str], pd.DataFrame]
"""A report's title, its lines about what was found, and its table."""

DENSITY, PROBABILITY, INTERVAL = range(3)
_KEYS_IN_FILES = {"converged": "settled", "elbos": "bounds"}


@dataclass(frozen=True)
class Run:
    """How a fit was made. `converged`, `steps`, `elbos` and `audit` belong to SVI.

    `options` are the engine's. One that a file cannot hold is just True.
    """

    method: str
    algorithm: str
    reason: str
    seed: int
    num_chains: int
    num_warmup: int
    num_draws: int
    thinning: int
    interrupted: bool
    converged: bool | None
    steps: list[int]
    elbos: list[float]
    audit: Check | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def as_keywords(self) -> dict[str, Any]:
        """Return those that ask `fit` for this run, with the engine's default options."""
        return {
            "method": self.method,
            "num_chains": self.num_chains,
            "num_warmup": self.num_warmup,
            "num_samples": self.num_draws * self.thinning,
            "thinning": self.thinning,
            "seed": self.seed,
        }

    def as_header(self) -> dict[str, object]:
        return {_KEYS_IN_FILES.get(name, name): value for name, value in asdict(self).items()}

    @classmethod
    def from_header(cls, header: JsonObject) -> "Run":
        names = {key: name for name, key in _KEYS_IN_FILES.items()}
        found = {names.get(key, key): value for key, value in header.items()}
        found["audit"] = found.get("audit") and Check(**found["audit"])
        return cls(**found)


@dataclass(frozen=True)
class SeparableData:
    """The `arguments` and `keywords` that both `fit` and ``log_density`` take, with a row for every `unit` to hold out.

    Those whose length is not `num_rows`, if that is given, are passed whole.
    """

    arguments: tuple[Any, ...]
    unit: str = "row"
    keywords: Mapping[str, Any] = field(default_factory=dict)
    num_rows: int | None = None

    @property
    def size(self) -> int:
        return self.num_rows or int(self.arguments[0].shape[0])

    def only(self, chosen: np.ndarray) -> "SeparableData":
        def rows(given: Any) -> object:
            if self.num_rows and np.shape(given)[:1] != (self.num_rows,):
                return given
            table = np.asarray(given) if isinstance(given, list | tuple) else getattr(given, "iloc", given)
            return table[np.flatnonzero(chosen)]

        keywords = {name: rows(given) for name, given in self.keywords.items()}
        return SeparableData(tuple(map(rows, self.arguments)), self.unit, keywords)


class Fit(ABC):
    """A fitted model. `npbayes.fit` and `npbayes.load` make one, with further methods for the model's family.

    Attributes
    ----------
    model
        The model, with its data-derived defaults and its truncation fixed.
    method
        ``"gibbs"``, ``"nuts"`` or ``"svi"``.
    """

    _gibbs_mixes_better: ClassVar[bool] = False

    def __init__(self, model: Any, groups: Groups, run: Run) -> None:
        self.model = model
        self.method = run.method
        self.stored = groups
        self.run = run
        self.continuation: Callable[[int, bool], Fit] | None = None
        self._derived: xr.Dataset | None = None  # the log-likelihood, as `idata` worked it out unasked

    def __init_subclass__(cls) -> None:
        mark_entry_points(cls)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"continuation": None}  # the chains hold compiled code

    @cached_property
    def idata(self) -> Any:
        """The draws for ArviZ: an ``InferenceData`` under ArviZ 0.x, and an ``xarray.DataTree`` under 1.x."""
        groups = {"posterior": self.posterior} | self.stored
        is_small = "log_likelihood" not in groups and self._log_likelihood_bytes() <= STORAGE_BUDGET
        if is_small and not self._log_likelihood_is_slow():
            groups |= self._make_groups("log_likelihood", 0)
            self._derived = groups["log_likelihood"].copy()
        return arviz_bridge.to_idata(groups)

    def add_groups(self, *names: str, seed: int = 0) -> Any:
        """Add groups to `idata`, and return it.

        Parameters
        ----------
        *names
            Among ``"posterior_predictive"``, ``"prior"``, ``"prior_predictive"``, and ``"log_likelihood"`` if that
            was too large or too slow to be there from the start, or to be saved unasked. The two prior groups come
            together.
        seed
            For the new draws.
        """
        check_count("seed", seed, 0)
        if not names or not set(names) <= set(OPTIONAL_GROUPS):
            raise ValueError(f"names must be among {OPTIONAL_GROUPS}, not {names}")
        for name in dict.fromkeys(name.replace("prior_predictive", "prior") for name in names):
            for made, group in self._make_groups(name, seed).items():
                arviz_bridge.add_group(self.idata, made, group)
        if "log_likelihood" in names:
            self._derived = None
        return self.idata

    def summary(self) -> pd.DataFrame:
        """Return the posterior's means, standard deviations and 90% intervals, with R-hat and ESS unless from SVI."""
        return summarise(self.posterior, with_mixing=self.method != "svi")

    def diagnose(self) -> Report:
        """Say whether to trust the fit, and what to do if not. Only quantities free of labels are judged."""
        return self._report

    @abstractmethod
    def plot(self) -> "Figure":
        """Draw what was found."""

    def aic(self) -> float:
        """Return 2·parameters − 2·log L for a finite mixture, at the best optimum that EM finds. Lower is better.

        L has no maximum unless variances have a floor. So each component's variance in a column gets a millionth of the
        column's own added, or the variance of its rounding error if that is more. Other models say why they have none.
        """
        return float(self._maximum.aic)

    def bic(self) -> float:
        """Return parameters·log(rows) − 2·log L, with L as for `aic`. Lower is better."""
        return float(self._maximum.bic)

    def extend(self, num_samples: int, *, progress_bar: bool = True) -> Self:
        """Return a new fit whose chains have taken `num_samples` more steps, as if they had never stopped.

        A file does not hold the chains, so a loaded fit runs them again from its seed, to the greater length. A
        ``checkpoint`` spares that time.
        """
        check_count("num_samples", num_samples, self.run.thinning)
        if self.continuation is None:
            raise ValueError(
                "an unpickled fit has no chains; use save and npbayes.load, or fit with checkpoint= and make the same "
                "call again with a larger num_samples"
            )
        return cast(Self, self.continuation(int(num_samples), progress_bar))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, which `npbayes.load` and ArviZ open. An earlier file stays whole if this fails."""
        header = {
            "result": serialization.name_of(type(self)),
            "model": serialization.encode(self.model),
            "run": self.run.as_header(),
        }
        storage.write(path, header, self._groups_to_save())

    def _groups_to_save(self) -> Groups:
        """Return `idata`'s groups, without a large log-likelihood that loading will work out again."""
        is_large = self._log_likelihood_bytes() > FILE_BUDGET
        if is_large and "idata" not in vars(self):
            return {"posterior": self.posterior} | self.stored
        groups = arviz_bridge.groups_of(self.idata)
        if is_large and self._derived is not None and self._derived.equals(groups.get("log_likelihood", xr.Dataset())):
            del groups["log_likelihood"]
        return groups

    def __repr__(self) -> str:
        return display.as_text(*self._contents())

    def _repr_html_(self) -> str:
        return display.as_html(*self._contents())

    def _contents(self) -> tuple[str, dict[str, str], pd.DataFrame, Report]:
        run = self.run
        method = run.algorithm + (f". Chosen because {run.reason}." if run.reason else ".")
        if self.method == "svi":
            length = f"{run.num_chains * run.num_draws:,} from the approximation, after {run.steps[-1]:,} steps."
        else:
            length = f"{run.num_chains} × {run.num_draws:,}, after {run.num_warmup:,} warm-up steps"
            length += f", keeping one step in {run.thinning:,}." if run.thinning > 1 else "."
        # `model` has a truncation even if the sampler used none.
        shown = self.model_as_given() if self.truncation_mode == "infinite" else self.model
        model = serialization.spell(serialization.encode(shown))
        title, findings, table = self._findings()
        return title, {"Model": model, "Method": method, "Draws": length} | findings, table, self.diagnose()

    @cached_property
    def posterior(self) -> xr.Dataset:
        return self.stored["posterior"] if "posterior" in self.stored else self._make_posterior()

    @property
    def raw(self) -> xr.Dataset:
        # The draws that have labels to switch, which the posterior leaves out.
        return self.stored["raw"]

    def pooled(self, name: str) -> np.ndarray:
        return pooled(self.raw[name].values)

    @cached_property
    def _report(self) -> Report:
        return Report((*self._engine_checks(), *self._model_checks()))

    def _engine_checks(self) -> Iterator[Check]:
        run = self.run
        if run.interrupted:
            yield Check("run", "notice", f"interrupted; it keeps {run.num_draws:,} draws a chain.")
        if self.method != "svi":
            yield from self._chain_checks()
        elif run.converged:
            yield Check("ELBO", "ok", f"converged at {run.elbos[-1]:,.1f} after {run.steps[-1]:,} steps.")
        else:
            yield Check("ELBO", "failure", f"not converged after {run.steps[-1]:,} steps. Raise SVI(num_steps=).")
        if self.method == "svi":
            yield run.audit or audit.UNCHECKED
        if "diverging" in self.stored.get("sample_stats", ()):
            yield check_divergences(self.stored["sample_stats"], self.method)

    def _chain_checks(self) -> Iterator[Check]:
        return check_mixing(self._judged(), self._mixing_advice(), self._mixing)

    @cached_property
    def _mixing(self) -> dict[str, Mixing]:
        return {name: Mixing.of(trace) for name, trace in self._judged().items()}

    def worst_mixing(self) -> Mixing:
        return Mixing.worst(self._mixing.values() if "sample_stats" in self.stored else ())

    def is_still_rising(self) -> bool | None:
        # For a model that is judged by a level likelihood. It is None for one that is judged by its mixing.
        return None

    def fails_for_good(self) -> bool:
        # Whether a check fails that more draws would not mend.
        return any(check.status == "failure" and check.name not in self._mixing for check in self.diagnose().checks)

    def _judged(self) -> Mapping[str, np.ndarray]:
        """Return the label-free traces whose mixing decides the report."""
        traces = {str(name): draws.values for name, draws in self._label_free().items()}
        return traces | {"log-likelihood": self.stored["sample_stats"]["total_log_likelihood"].values}

    def audited(self) -> dict[str, np.ndarray]:
        # The label-free traces whose variational intervals are held to Gibbs, in a family that `audits_by_gibbs`.
        raise NotImplementedError

    def _label_free(self) -> Mapping[Hashable, xr.DataArray]:
        return self.posterior

    def _mixing_advice(self) -> str:
        run = self.run
        advice = advice_on_mixing(self.worst_mixing(), run.num_chains, run.num_warmup, run.num_draws, run.thinning)
        if self.method == "nuts" and self._gibbs_mixes_better:
            return f"{advice} Or use method='gibbs', which mixes better."
        return advice

    @cached_property
    def _maximum(self) -> Any:
        raise ValueError(
            "this model has no AIC or BIC. They charge a maximum likelihood for a fixed number of parameters, and a "
            "nonparametric model has neither: it takes up more parameters as data arrive, and with enough of them its "
            "likelihood has no bound. They are offered only for a finite mixture of a given size with a conjugate "
            "component. Rank other fits with npbayes.compare"
        )

    def scored_values(self, in_folds: bool = False) -> np.ndarray:
        # Return the numbers that are scored, in order, by which `compare` knows the data.
        arrays = [np.ravel(site) for site in self.stored.get("observed_data", xr.Dataset()).values()]
        values = np.concatenate(arrays) if arrays else np.zeros(0)
        return np.asarray(values[pd.notna(values)])

    def scored_measure(self, in_folds: bool = False) -> np.ndarray | None:
        # Say whether each of those has a DENSITY, a discrete family's PROBABILITY, or that of an INTERVAL or a point
        # mass. None is for a family that takes its numbers as they stand.
        return None

    def pointwise_log_likelihood(self) -> xr.Dataset:
        group = arviz_bridge.groups_of(self.idata).get("log_likelihood")
        return group or self._make_groups("log_likelihood", 0)["log_likelihood"]

    def loo_unit(self, log_likelihood: xr.Dataset) -> str | None:
        # Name what LOO leaves out, if that is known. Fits compare only if their terms' dimensions have one name.
        return " and ".join(str(dim) for dim in log_likelihood.dims if dim not in ("chain", "draw"))

    def separable_data(self) -> SeparableData:
        # Return the data for K-fold scores, in a family whose rows can be held out and given to ``log_density``.
        raise ValueError("its model has no way to hold out some rows, refit, and score them")

    def fitted_arguments(self) -> tuple[object, ...]:
        # Return the data as `fit` takes them, with every row in its place and under its own label.
        return self.separable_data().arguments

    def fitted_keywords(self) -> Mapping[str, Any]:
        return {}

    @property
    def truncation_mode(self) -> str:
        # Whether the truncation was "given", was picked by the engine ("automatic"), or played no part ("infinite").
        return str(self.stored.get("raw", xr.Dataset()).attrs.get("truncation", "given"))

    def model_as_given(self) -> Any:
        # Return `model` with its truncation automatic again, if it was.
        is_automatic = self.truncation_mode != "given" and "truncation" in vars(self.model)
        return replace(self.model, truncation="auto") if is_automatic else self.model

    def _log_likelihood_is_slow(self) -> bool:
        return False

    def _make_posterior(self) -> xr.Dataset:
        """Derive the posterior group, for a family that leaves this until it is needed."""
        raise KeyError("posterior")

    @abstractmethod
    def _findings(self) -> Findings: ...

    @abstractmethod
    def _model_checks(self) -> Iterator[Check]: ...

    @abstractmethod
    def _log_likelihood_bytes(self) -> float:
        """Return the size of the pointwise log-likelihood, which is infinite if the model has none."""

    @abstractmethod
    def _make_groups(self, name: str, seed: int) -> Groups:
        """Compute an optional group. ``"prior"`` stands for the prior predictive too."""


mark_entry_points(Fit)
