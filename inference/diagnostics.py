"""Whether to trust a fit: the checks that all models share, and the report that holds them."""

import textwrap
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from html import escape
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Floats
from npbayes.inference import mixing

MAX_R_HAT = 1.01
MIN_ESS = 400
MIN_DRAWS = 8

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


def check_mixing(traces: Mapping[str, np.ndarray], advice: str) -> Iterator[Check]:
    """Judge label-free traces of shape (chain, draw, ...). `advice` says what to do if the chains mix poorly."""
    num_chains, num_draws = next(iter(traces.values())).shape[:2]
    if num_draws < MIN_DRAWS:
        yield Check("chains", "failure", f"{num_draws} draws a chain are too few to judge. Raise num_samples.")
        return
    if num_chains == 1:
        yield Check("chains", "notice", "one chain cannot show that it is stuck. Use num_chains=4.")
    for name, trace in traces.items():
        yield _check_trace(name, trace.reshape(num_chains, num_draws, -1), advice)


def _check_trace(name: str, trace: np.ndarray, advice: str) -> Check:
    if not np.isfinite(trace).all():
        return Check(name, "failure", "some draws are not finite. Check that the priors suit the data's scale.")
    varies = (trace != trace[:1, :1]).any((0, 1))
    if not varies.any():
        if len(trace) == 1:
            return Check(name, "notice", f"constant at {trace.flat[0]:g}, with no second chain to confirm it.")
        return Check(name, "ok", f"constant at {trace.flat[0]:g} in all chains.")
    if (stuck := varies & (trace == trace[:, :1]).all((0, 1))).any():
        values = ", ".join(f"{value:g}" for value in trace[:, 0, stuck.argmax()])
        return Check(name, "failure", f"each chain is stuck at its own value ({values}). {advice}")
    r_hat, ess = mixing.r_hat(trace[..., varies]).max(), mixing.bulk_ess(trace[..., varies]).min()
    found = f"R-hat {r_hat:.3f}, bulk ESS {ess:.0f}" + (f" (worst of {varies.sum()})" if varies.sum() > 1 else "")
    if r_hat < MAX_R_HAT and ess > MIN_ESS:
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
    labels = [label for name in posterior for label in _element_labels(posterior[name].isel(chain=0, draw=0))]
    table = {title: np.concatenate([np.ravel(found[name]) for name in posterior]) for title, found in columns.items()}
    return pd.DataFrame(table, labels)


def _element_labels(array: xr.DataArray) -> list[str]:
    if not array.dims:
        return [str(array.name)]
    elements = pd.MultiIndex.from_product([array.get_index(dim) for dim in array.dims])
    return [f"{array.name}[{', '.join(map(str, element))}]" for element in elements]
