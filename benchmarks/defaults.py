"""Default fits, and whether their reports can be trusted."""

import json
import os
import runpy
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro import handlers

import npbayes as npb
from benchmarks import panel as cases
from benchmarks.figures import Figure, at_least, at_most, judged, verdict
from benchmarks.harness import Inputs, peer, timed_fit
from npbayes.priors import Matern, Periodic, SquaredExponential

HERE, LIMIT, SEEDS = Path(__file__).parents[1], 200, range(3)
make = SimpleNamespace(**runpy.run_path(str(HERE / "tests/matrices.py")))


def under(checkout: Path, inputs: Inputs, name: str, seed: int) -> cases.Outcome:
    """Its `ended` counts from the start of the process."""
    command, began = [sys.executable, "-P", cases.__file__, inputs.folder, name, str(seed)], time.time()
    try:
        text = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout / "src")}, timeout=LIMIT)
    except subprocess.TimeoutExpired:
        return cases.Outcome(LIMIT)
    found = cases.Outcome(*json.loads(text))
    return found._replace(ended=found.ended - began)


def described(runs: list[cases.Outcome]) -> str:
    if all(run.ended == LIMIT for run in runs):
        return f"No answer in {LIMIT} s"
    text = f"{sum(run.is_sound for run in runs)} of {len(runs)} sound, {np.mean([run.ended for run in runs]):.0f} s"
    r_hat, ess = np.max([run.r_hat for run in runs]), np.min([run.ess for run in runs])
    return text if np.isnan(ess) else f"{text}; R-hat {r_hat:.3f}, ESS {ess:,.0f}"


def panel(inputs: Inputs) -> Iterator[Figure]:
    """The fits in `benchmarks/panel.py` on three seeds, beside release 0.1.0 on one, whose checkout `--release` names.
    Times are means, from the start of the process. A fit is *sound* if its report is ok, and ArviZ finds R-hat below
    1.01 and bulk ESS above 400 for every scalar and the log-likelihood. Those shown are the worst of the seeds.
    The last rows give the first seed's effective draws for each CPU second, of the posterior's worst element or the
    log-likelihood. An ESS of under 50 is itself rough. `exam_schools.csv` is `Exam` of the R package mlmRev, and
    `earthquakes.csv` is from Zucchini and MacDonald."""
    release, ours, theirs = inputs.released(), [], []
    for name in cases.CASES:
        ours.append(runs := [under(HERE, inputs, name, seed) for seed in SEEDS])
        theirs.append(old := under(release, inputs, name, 0))
        yield Figure(name, described(runs), described([old]))
    counts = [sum(run.is_sound for run in runs) for runs in zip(*ours, strict=True)]
    result = judged("", "18 on each seed", min(counts) >= 18)
    yield Figure("Sound", ", ".join(map(str, counts)), str(sum(run.is_sound for run in theirs)), result)
    num_wrong = sum(run.is_ok and not run.is_sound for runs in ours for run in runs)
    yield Figure("Ok where ArviZ disagrees", str(num_wrong), "", judged("", "none", not num_wrong))
    times = sum(run.ended for runs in ours for run in runs) / len(SEEDS), sum(run.ended for run in theirs)
    yield Figure("Time in all", *(f"{own:,.0f} s" for own in times), at_most(times[0] / times[1], 0.333))
    for name, (new, *_), old in zip(cases.CASES, ours, theirs, strict=True):
        if name in cases.SLOW_TO_MIX:
            shown = (f"{run.least_ess:,.0f} in {run.cpu_seconds:.0f} s" for run in (new, old))
            gain = new.least_ess / new.cpu_seconds * old.cpu_seconds / old.least_ess
            yield Figure(f"Mixing on {name}", *shown, at_least(gain, 10))


def coverage(_: Inputs) -> Iterator[Figure]:
    """The 90% intervals of fits whose reports are ok, on 50 data sets drawn from each model's prior: for the
    hyperparameters, and for a tenth of the cells, which are hidden. Standard errors are over the data sets. The priors
    are the defaults, but for two of the factor model's. Those often give almost no noise, and such a fit takes minutes.
    """
    numbers = np.random.default_rng(0).normal(size=(100, 8))
    narrower = {"relative_noise": dist.LogNormal(-0.7, 0.5), "first_shape": dist.Gamma(12.0, 4.0)}
    for model, size in [
        (npb.DPMixture(npb.Gaussian()).resolve(numbers[:, :2]), {"num_rows": 60}),
        (npb.HDPHMM(npb.Gaussian()).resolve(numbers[:, 0]), {"lengths": 100}),
        (npb.InfiniteFactorAnalysis(**narrower).resolve(numbers), {"shape": (40, 8)}),
    ]:
        shares, given = [], model if "shape" in size else type(model)(model.component)
        for seed in range(50):
            sites = handlers.trace(handlers.seed(model, seed)).get_trace(**size)
            x = np.array(sites["x"]["value"], float)
            seen, is_hidden = make.hidden(x := x.reshape(len(x), -1), seed)
            if not (fit := timed_fit(given, seen, seed=seed).value).diagnose().ok:
                continue
            (_, lower, upper), table = fit.impute(0.9), fit.summary().loc[list(model.hyperparameters.priors)]
            truth = pd.Series({name: float(sites[name]["value"]) for name in table.index})
            inside = ((lower <= x) & (x <= upper)).to_numpy()[is_hidden]
            shares.append([truth.between(table["5%"], table["95%"]).mean(), inside.mean()])
        means, errors = np.mean(shares, 0), np.std(shares, 0, ddof=1) / np.sqrt(len(shares))
        found = " and ".join(f"{mean:.1%} ± {error:.1%}" for mean, error in zip(means, errors, strict=True))
        result = judged(found, "90% within two errors", all(abs(means - 0.9) < 2 * errors))
        yield Figure(f"`{type(model).__name__}`", f"{len(shares)} reports ok", "", result)


def traps(_: Inputs) -> Iterator[Figure]:
    """Data built to hold a chain in a wrong mode. A fit *solves* one if its adjusted Rand index is above 0.95, and it
    has the true count of clusters or states with three rows or more."""
    rng, score = np.random.default_rng(0), peer("sklearn.metrics").adjusted_rand_score
    grid, pair, rare = rng.integers(49, size=1000), rng.integers(2, size=1000), np.arange(2000) < 6
    cycle = np.cumsum(rng.random(10_000) < 0.05) % 3
    stretch = np.linalg.qr(rng.normal(size=(20, 20)))[0] * np.geomspace(1, 30, 20)
    beside = rng.normal(np.outer(pair, 12 * np.eye(20)[0])) @ stretch.T
    within = rng.normal(0, np.where(pair, 1, 20)[:, None], (1000, 4))
    for name, model, truth, x in [
        ("49 clusters on a grid", npb.DPMixture(), grid, rng.normal(10 * np.column_stack(divmod(grid, 7)))),
        ("Two long clusters side by side, in 20 columns", npb.DPMixture(), pair, beside),
        ("Six rows apart from 1,994", npb.DPMixture(), rare, rng.normal(8.0 * rare[:, None], size=(2000, 3))),
        ("A tight cluster within a wide one", npb.DPMixture(), pair, within),
        ("Three states in 10,000 steps", npb.HDPHMM(), cycle, rng.normal(4.0 * cycle)),
    ]:
        fit = timed_fit(model, x).value
        labels = fit.states() if isinstance(model, npb.HDPHMM) else fit.labels()
        index, count = score(truth, labels), np.sum(np.bincount(labels) >= 3)
        is_solved = index > 0.95 and count == len(set(truth))
        result = judged("solved" if is_solved else "not solved", "solved or not ok", is_solved or not fit.diagnose().ok)
        yield Figure(name, f"{index:.3f} with {count}, {verdict(fit)}", "", result)


def sipu(inputs: Inputs) -> Iterator[Figure]:
    """The adjusted Rand index of `DPMixture()` on the sets of `sipu.csv.gz`, collected by Fränti and Sieranoja (2018)
    and by Gagolewski. The peer is scikit-learn's `GaussianMixture`, told the true count, from the best of 10 starts."""
    score, rival = peer("sklearn.metrics").adjusted_rand_score, peer("sklearn.mixture").GaussianMixture
    for name, table in inputs.table("sipu.csv.gz").groupby("set", sort=False):
        fit = timed_fit(npb.DPMixture(), x := table[["x", "y"]]).value
        theirs = score(table["label"], rival(table["label"].nunique(), n_init=10, random_state=0).fit_predict(x))
        found = score(table["label"], fit.labels())
        shown = f"{found:.3f}, {verdict(fit)}"
        yield Figure(str(name), shown, f"{theirs:.3f}", at_least(found - theirs, -0.03, "{:+.3f}"))


def forecasts(_: Inputs) -> Iterator[Figure]:
    """Six years of monthly CO₂ within a Gaussian process's 90% band, from the 23 years up to 1983, 1989 and 1995."""
    co2 = npb.datasets.co2_weekly().set_index("date")["co2"].resample("MS").mean().dropna()
    years, decades = co2.index.year + (co2.index.month - 0.5) / 12, dist.LogNormal(np.log(50), 0.7)
    rest = Periodic(period=1.0) * SquaredExponential(length_scale=decades)
    rest += Matern(smoothness=1.5, length_scale=dist.LogNormal(np.log(0.7), 0.7))
    for name, kernel in {
        "Seasons, and a `Matern(smoothness=1.5)` trend": Matern(smoothness=1.5, length_scale=decades) + rest,
        "The same with a `SquaredExponential` trend": SquaredExponential(length_scale=decades) + rest,
        "The default kernel": None,
    }.items():
        shares = []
        for end in (1984, 1990, 1996):
            past, future = (years > end - 23) & (years < end), (years > end) & (years < end + 6)
            fit = timed_fit(npb.GPRegression(kernel), years[past], co2[past].values, method="svi", num_samples=25).value
            _, lower, upper = fit.predict(years[future], interval=0.9)
            shares.append(co2[future].between(lower.values, upper.values).mean())
        yield Figure(name, ", ".join(map("{:.0%}".format, shares)))


PARTS = [panel, coverage, traps, sipu, forecasts]
