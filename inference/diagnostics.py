"""Whether to trust a fit: the checks that all models share, and the report that holds them."""

import textwrap
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from html import escape
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Floats
from npbayes.inference import mixing

MAX_R_HAT = 1.01
MIN_ESS = 400
MIN_DRAWS = 8
GOAL_ESS = 1200  # at a true ESS of 400, R-hat would pass 1.01 by chance a third of the time
MAX_R_HAT_WHEN_WARM = 1.05
_R_HAT_OF_MODES, _ESS_WITHIN_A_MODE = 1.2, 50

_MARKS = {"ok": ("ok", "#2e8540"), "notice": ("note", "#b07800"), "failure": ("FAIL", "#d03030")}


class DiagnosticWarning(UserWarning):
    """A fit's diagnostics are not ok."""


@dataclass(frozen=True)
class Check:
    """One finding. Only a failure makes the report not ok."""

    name: str
    status: Literal["ok", "notice", "failure"]
    message: str


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `Fit.diagnose`. Its text says what to do about each failure."""

    checks: tuple[Check, ...]

    @property
    def ok(self) -> bool:
        """Whether no check failed."""
        return all(check.status != "failure" for check in self.checks)

    @property
    def warning(self) -> str:
        """The failures, as `fit` warns of them."""
        failures = (f"{check.name}: {check.message}" for check in self.checks if check.status == "failure")
        return "\n  ".join(["this fit is not ok; see .diagnose().", *failures])

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"Diagnostics: {'ok' if self.ok else 'NOT OK'}"]
        for check in self.checks:
            lead = f"  {_MARKS[check.status][0]:<5}"
            text = f"{check.name}: {check.message}"
            lines.append(textwrap.fill(text, 110, initial_indent=lead, subsequent_indent=" " * len(lead)))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        items = "".join(
            f'<li><b style="color:{_MARKS[check.status][1]}">{_MARKS[check.status][0]}</b> '
            f"{escape(check.name)}: {escape(check.message)}</li>"
            for check in self.checks
        )
        verdict = "ok" if self.ok else "NOT OK"
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>Diagnostics: {verdict}</b><ul>{items}</ul></div>'


class Mixing(NamedTuple):
    """The worst of a trace's elements, or of several traces. `has_modes` if chains mix well alone, and yet disagree."""

    r_hat: float = 1.0
    ess: float = np.inf
    has_modes: bool = False

    @classmethod
    def of(cls, trace: np.ndarray) -> "Mixing":
        """Take draws of shape (chain, draw, ...). The figures are NaN if they cannot be judged."""
        trace = trace.reshape(*trace.shape[:2], -1)
        if trace.shape[1] < MIN_DRAWS or not np.isfinite(trace).all():
            return cls(np.nan, np.nan)
        if not (trace := trace[..., _varies(trace)]).size:
            return cls()
        if _is_stuck(trace).any():
            return cls(np.inf, len(trace), True)
        r_hat = mixing.r_hat(trace)
        alone = (mixing.bulk_ess(chain[None]) for chain in trace[..., r_hat.argmax()])
        has_modes = r_hat.max() > _R_HAT_OF_MODES and not any(ess < _ESS_WITHIN_A_MODE for ess in alone)
        return cls(float(r_hat.max()), float(mixing.bulk_ess(trace).min()), bool(has_modes))

    @classmethod
    def worst(cls, found: Iterable["Mixing"]) -> "Mixing":
        r_hats, sizes, modes = zip(cls(), *found, strict=True)
        return cls(float(np.max(r_hats)), float(np.min(sizes)), any(modes))


def check_mixing(
    traces: Mapping[str, np.ndarray], advice: str, found: Mapping[str, Mixing] | None = None
) -> Iterator[Check]:
    """Judge label-free traces of shape (chain, draw, ...). `advice` says what to do if the chains mix poorly."""
    num_chains, num_draws = next(iter(traces.values())).shape[:2]
    if num_draws < MIN_DRAWS:
        yield Check("chains", "failure", f"{num_draws} draws a chain are too few to judge. Raise num_samples.")
        return
    if num_chains == 1:
        yield Check("chains", "notice", "one chain cannot show that it is stuck. Use num_chains=4.")
    for name, trace in traces.items():
        own = found[name] if found else Mixing.of(trace)
        yield _check_trace(name, trace.reshape(num_chains, num_draws, -1), own, advice)


def advice_on_mixing(found: Mixing, num_chains: int, num_warmup: int, num_draws: int, thinning: int) -> str:
    if found.has_modes:
        return (
            "Each chain mixes well by itself, so they are in separate modes, which more draws are unlikely to join. "
            "Give priors that choose between the modes, or report only what all chains agree on."
        )
    factor, num_samples = int(max(np.ceil(np.nan_to_num(GOAL_ESS / found.ess)), 2)), num_draws * thinning
    is_warm = found.r_hat < MAX_R_HAT_WHEN_WARM
    if is_warm and factor <= 10:
        return f"Run longer: about {factor} times, with .extend({(factor - 1) * num_samples})."
    # Thinning saves memory, but the draws that are kept must still be able to be worth the goal.
    thinning *= max(min(factor, factor * num_draws * num_chains // (2 * GOAL_ESS)), 1)
    lengths = f"num_warmup={num_warmup + num_samples}, num_samples={factor * num_samples}, thinning={thinning}"
    return f"Run longer: {'about' if is_warm else 'at least'} {factor} times, by fitting with {lengths}."


def _varies(trace: np.ndarray) -> np.ndarray:
    return np.asarray((trace != trace[:1, :1]).any((0, 1)))


def _is_stuck(trace: np.ndarray) -> np.ndarray:
    return np.asarray(_varies(trace) & (trace == trace[:, :1]).all((0, 1)))


def _check_trace(name: str, trace: np.ndarray, own: Mixing, advice: str) -> Check:
    if not np.isfinite(trace).all():
        return Check(name, "failure", "some draws are not finite. Check that the priors suit the data's scale.")
    if not (count := _varies(trace).sum()):
        if len(trace) == 1:
            return Check(name, "notice", f"constant at {trace.flat[0]:g}, with no second chain to confirm it.")
        return Check(name, "ok", f"constant at {trace.flat[0]:g} in all chains.")
    if (stuck := _is_stuck(trace)).any():
        values = ", ".join(f"{value:g}" for value in trace[:, 0, stuck.argmax()])
        return Check(name, "failure", f"each chain is stuck at its own value ({values}). {advice}")
    found = f"R-hat {own.r_hat:.3f}, bulk ESS {own.ess:.0f}" + (f" (worst of {count})" if count > 1 else "")
    if own.r_hat < MAX_R_HAT and own.ess > MIN_ESS:
        return Check(name, "ok", f"{found}.")
    return Check(name, "failure", f"{found}; wanted below {MAX_R_HAT} and above {MIN_ESS}. {advice}")


def check_divergences(statistics: xr.Dataset, method: str) -> Check:
    """Judge a run's ``sample_stats``. The advice is a rate well above the one at which it already accepted."""
    diverging = np.asarray(statistics["diverging"])
    if not diverging.any():
        return Check("divergences", "ok", "none.")
    engine, rates = ("Gibbs", (0.99, 0.999)) if method == "gibbs" else ("NUTS", (0.95, 0.99, 0.999))
    accepted = np.nanmean(statistics.get("acceptance_rate", 0.0))
    higher = next((rate for rate in rates if 1 - rate < (1 - accepted) / 2), None)
    advice = f"Use method={engine}(target_accept_prob={higher}), or another engine."
    if higher is None:
        advice = "A higher target_accept_prob cannot help much; reparameterise the model, or use another engine."
    return Check("divergences", "failure", f"{diverging.sum()} of {diverging.size} draws diverged. {advice}")


def summarise(posterior: xr.Dataset, *, with_mixing: bool) -> pd.DataFrame:
    """Tabulate every element of every variable, with the same columns under any ArviZ."""
    over = ("chain", "draw")
    posterior = posterior.astype(float)
    columns: dict[str, xr.Dataset | Mapping[Hashable, Floats]] = {
        "mean": posterior.mean(over),
        "sd": posterior.std(over),
    }
    columns |= {f"{level:.0%}": posterior.quantile(level, over) for level in (0.05, 0.95)}
    if with_mixing and posterior.sizes["draw"] >= MIN_DRAWS:
        for title, statistic in (("r_hat", mixing.r_hat), ("ess_bulk", mixing.bulk_ess)):
            columns[title] = {name: statistic(draws.values) for name, draws in posterior.items()}
    labels = [label for name in posterior for label in element_labels(posterior[name].isel(chain=0, draw=0))]
    table = {title: np.concatenate([np.ravel(found[name]) for name in posterior]) for title, found in columns.items()}
    return pd.DataFrame(table, labels)


def element_labels(array: xr.DataArray) -> list[str]:
    if not array.dims:
        return [str(array.name)]
    elements = pd.MultiIndex.from_product([array.get_index(dim) for dim in array.dims])
    return [f"{array.name}[{', '.join(map(str, element))}]" for element in elements]
