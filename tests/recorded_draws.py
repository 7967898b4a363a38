"""Seeded chains of every model under every engine, summarised so that a change to a posterior shows.

``python tests/recorded_draws.py [ID ...]`` says which runs still repeat the record draw for draw, as they should on one
machine when code has only moved. ``--write`` records them anew, after a deliberate change to a model or a sampler.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu
from zoo import CASES, ENGINES, Case, Y, locations

import npbayes as npb

RECORD = Path(__file__).with_name("released") / "draws.json"
MODELS = CASES | {"locations": Case(locations, lambda unit: (Y.to_numpy(),), "")}
RUNS = {f"{name}-{engine}": (case, engine) for name, case in MODELS.items() for engine in case.engines}
NUM_CHAINS = 24
LEVEL = 1e-5


def chain_means(run, num_chains):
    """Return each chain's late mean of the log-likelihood and of every scalar. Chains are independent replicates."""
    case, engine = RUNS[run]
    lengths = {"num_chains": num_chains, "num_warmup": 30, "num_samples": 70, "progress_bar": False}
    with warnings.catch_warnings(action="ignore", category=npb.DiagnosticWarning):
        idata = npb.fit(case.model, *case.data(lambda values: values), method=ENGINES[engine], **lengths).idata
    statistics = idata["sample_stats"].data_vars if "sample_stats" in idata else {}
    traces = dict(idata["posterior"].data_vars)
    for name in {"total_log_likelihood", "token_log_likelihood"} & set(statistics):
        traces["log_likelihood"] = statistics[name]
    means = {name: trace.values[:, 30:].mean(1) for name, trace in traces.items() if trace.ndim == 2}
    return {name: [float(f"{mean:.5g}") for mean in chains] for name, chains in means.items()}


def least_p_value(run, **factors):
    """Compare new chains with the record, as samples, since rounding parts them on another processor."""
    now, then = chain_means(run, 8), read()[run]
    samples = ((factors.get(name, 1) * np.array(now[name]), then[name]) for name in then)
    return min(mannwhitneyu(*pair, method="exact").pvalue for pair in samples)


def read():
    return json.loads(RECORD.read_text(encoding="utf-8"))


def write(record):
    lines = (f"{json.dumps(run)}: {json.dumps(record[run])}" for run in RUNS if run in record)
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    for chosen in [argument for argument in sys.argv[1:] if argument != "--write"] or RUNS:
        if "--write" in sys.argv:
            means = chain_means(chosen, NUM_CHAINS)
            write(read() | {chosen: means})
        else:
            then, now = read()[chosen], chain_means(chosen, 2)
            is_same = all(name in now and np.allclose(now[name], then[name][:2], rtol=1e-4) for name in then)
            print(chosen, "repeats" if is_same else "differs", flush=True)
