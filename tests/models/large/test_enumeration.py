"""The sampler for many rows, on few enough to list every partition: in one process, and in two of two devices."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fitting import STANDARD_ERRORS, quiet_fit, worst_score

import npbayes as npb
from npbayes.models.mixture.gibbs import blocked_in_passes as gibbs
from npbayes.models.mixture.rows import tiles

from ..mixture import exact
from ..topics import corpora

slow = pytest.mark.slow
ROOT = Path(__file__).parents[3]
GAUSSIAN, X = exact.component("diagonal", 2), exact.ROWS


def score(assignments, discount=0.0, truncation=None):
    return worst_score(*exact.events_and_chances(assignments, exact.log_joints(GAUSSIAN, X, 1.3, discount, truncation)))


def sampled(discount=0.0, truncation=None, num_samples=1200):
    model = npb.PitmanYorMixture(GAUSSIAN, concentration=1.3, discount=discount, truncation=truncation or "auto")
    fit = quiet_fit(model, X, method=npb.Gibbs(sharded=True), num_chains=1, num_warmup=20, num_samples=num_samples)
    return score(fit.assignments().values, discount, truncation)


def test_the_whole_sweep():
    assert sampled(0.3) < STANDARD_ERRORS


@slow
def test_the_rows_move_alone_even_when_some_clusters_are_closed(monkeypatch):
    monkeypatch.setattr(gibbs, "SWEEP", (gibbs.redraw_all,) * 2)
    monkeypatch.setattr(gibbs, "_columns_for", lambda num_clusters: 3)
    assert sampled(0.3, num_samples=1500) < STANDARD_ERRORS


@slow
@pytest.mark.parametrize("is_faulty", [False, True])
def test_split_merge_alone_and_a_fault_in_it(monkeypatch, is_faulty):
    monkeypatch.setattr(gibbs, "SWEEP", (gibbs.split_or_merge,) * 3)
    if is_faulty:
        right = gibbs._allocate
        monkeypatch.setattr(gibbs, "_allocate", lambda *given: (*right(*given)[:2], 0.0))
    assert (sampled(0.3) > STANDARD_ERRORS) == is_faulty


@slow
def test_a_fault_in_the_rows_draws(monkeypatch):
    right = tiles.draw
    monkeypatch.setattr(tiles, "draw", lambda *given: right(*given[:3], given[3] ** 2, given[4]))
    assert sampled(0.3) > STANDARD_ERRORS


@slow
def test_a_truncation_that_is_too_small():
    assert sampled(truncation=3, num_samples=2500) < STANDARD_ERRORS


@slow
def test_two_processes_give_the_posterior_of_one(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    np.save(tmp_path / "few.npy", X)
    rng = np.random.default_rng(0)
    many = rng.normal(np.repeat([0.0, 6, 12], [900, 600, 300])[:, None], size=(1800, 2))  # the first lacks two clusters
    np.save(tmp_path / "many.npy", many)
    np.save(tmp_path / "counts.npy", counts := corpora.disjoint()[0])
    script = [sys.executable, Path(__file__).with_name("worker.py"), address, tmp_path]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    workers = [subprocess.Popen([*script, str(rank)], env=environment) for rank in range(2)]
    try:
        assert [worker.wait(400) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    first, second = (npb.load(tmp_path / f"gibbs-{rank}.nc") for rank in range(2))
    assert first.raw["weight"].equals(second.raw["weight"])
    assert score(first.raw["anchor_assignment"].values) < STANDARD_ERRORS

    first, second = (npb.load(tmp_path / f"svi-{rank}.nc") for rank in range(2))
    alone = quiet_fit(first.model, many, method="svi", num_chains=1)
    assert first.clusters().equals(second.clusters())
    assert first.run.elbos[-1] == pytest.approx(alone.run.elbos[-1], abs=0.1)
    assert np.array_equal(np.concatenate([first.labels(), second.labels()]), alone.labels())
    first.plot().canvas.draw()

    first, second = (npb.load(tmp_path / f"lda-{rank}.nc") for rank in range(2))
    assert first.topics().equals(second.topics())
    assert sorted(corpora.true_topics(first)) == [0, 1, 2]
    np.testing.assert_allclose(first._estimate.counts.sum(0), counts.sum(0), rtol=0.01)  # each token counts once


@slow
def test_the_example_runs():
    printed = subprocess.run([sys.executable, ROOT / "examples/distributed.py"], capture_output=True, check=True).stdout
    assert b"200,000 rows" in printed
    assert b"4 in labels()" in printed
    assert printed.count(b"has 100,000 rows") == 2
