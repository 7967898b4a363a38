"""The variational search on many rows, from memory and from batches."""

import jax
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from fitting import quiet_fit
from sklearn.metrics import adjusted_rand_score

import npbayes as npb
from npbayes.models.mixture import declaration_in_passes
from npbayes.models.mixture.gibbs import blocked_in_passes as gibbs

pytestmark = pytest.mark.slow
RNG = np.random.default_rng(0)
CENTRES = np.array([[0, 0], [2.5, 0], [12, 0], [0, 12], [40, 40]])  # two overlap, and the last is rare
TRUTH = np.repeat(range(5), [30_000, 30_000, 15_000, 4_994, 6])
TABLE = pd.DataFrame(RNG.normal(CENTRES[TRUTH]), columns=["u", "v"])


@pytest.fixture(autouse=True)
def _small_sample(monkeypatch):
    monkeypatch.setattr(declaration_in_passes, "SAMPLE_ROWS", 2000)


def assert_found(fit):
    assert len(fit.clusters()) == 5
    overlapping = fit._draws.units.decode(fit.pooled("atom_mean")[:, :2].reshape(-1, 2))[:, 0]
    np.testing.assert_allclose(np.sort(overlapping.reshape(-1, 2)).mean(0), [0, 2.5], atol=0.04)
    assert adjusted_rand_score(np.maximum(TRUTH, 1), np.maximum(fit.labels(), 1)) > 0.999
    assert fit.labels().iloc[-6:].tolist() == [4] * 6


def test_sorted_rows_with_overlapping_clusters_and_a_rare_one():
    fit = quiet_fit(npb.DPMixture(), TABLE, method="svi")
    assert [check.name for check in fit.diagnose().checks if check.status == "failure"] == ["approximation"]
    assert_found(fit)
    truth = np.log(np.exp(-np.square(TABLE.to_numpy()[::80, None] - CENTRES).sum(2) / 2) @ np.bincount(TRUTH) / 80_000)
    assert fit.log_density(TABLE[::80]).mean() == pytest.approx(truth.mean() - np.log(2 * np.pi), abs=0.005)


@pytest.mark.parametrize(("count", "covariance"), [(1, "full"), (6, "full"), (6, "tied")])
def test_no_cluster_is_tiled_and_no_even_row_of_them_is_joined(count, covariance, monkeypatch):
    monkeypatch.undo()
    rng = np.random.default_rng(0)
    x = rng.normal(np.outer(rng.integers(count, size=100_000), [3, 0]))
    fit = quiet_fit(npb.DPMixture(npb.Gaussian(covariance)), x, method="svi")
    np.testing.assert_allclose(
        np.sort(fit.posterior["mean"].mean(("chain", "draw"))[:, 0]), 3 * np.arange(count), atol=0.1
    )
    assert (fit.posterior["num_clusters"] == count).all()


def test_a_parquet_file(tmp_path):
    TABLE.to_parquet(tmp_path / "rows.parquet", row_group_size=7000)
    fit = quiet_fit(npb.DPMixture(), pq.ParquetFile(tmp_path / "rows.parquet"))
    assert_found(fit)
    assert "80,000 rows" in repr(fit)
    fit.save(tmp_path / "fit.nc")
    loaded = npb.load(tmp_path / "fit.nc")
    assert loaded.predict(TABLE[-9:]).equals(fit.predict(TABLE[-9:]))
    with pytest.raises(ValueError, match="call predict on each"):
        loaded.labels()


def test_a_memory_mapped_array(tmp_path):
    np.save(tmp_path / "rows.npy", TABLE.to_numpy())
    fit = quiet_fit(npb.DPMixture(), np.load(tmp_path / "rows.npy", mmap_mode="r"))
    assert len(fit.clusters()) == 5
    assert len(fit._draws.table.values) < 4000


def test_batches_with_missing_values_and_a_label_that_comes_once():
    table = TABLE[59_000:62_000].assign(kind=np.where(np.arange(3000) < 1000, "a", "b")).reset_index(drop=True)
    table.loc[2990, "kind"], table.loc[5, "u"] = "once", np.nan
    fit = quiet_fit(npb.DPMixture(), [table[:2000], table[2000:2000], table[2000:][["kind", "v", "u"]]])
    assert fit.clusters()["size"].tolist() == pytest.approx([2000, 1000], abs=10)
    assert "once" in repr(fit.model)


@pytest.mark.parametrize(
    "model", [npb.FiniteMixture(num_components=3), npb.MixtureOfFiniteMixtures()], ids=["3", "any"]
)
@pytest.mark.parametrize("method", ["svi", "gibbs"])
def test_finite_mixtures(model, method):
    fit = quiet_fit(model, TABLE[29_000:79_994], method=method, num_chains=1, num_warmup=5, num_samples=20)
    assert len(fit.clusters()) == (3 if isinstance(model, npb.FiniteMixture) else 4)


@pytest.mark.parametrize("start", ["joined", "halved"])
def test_split_merge_works_among_many_rows(start):
    """Moves of single rows would take thousands of sweeps to undo either start."""
    truth = TRUTH[30_000:75_000] - 1
    labels = 0 * truth if start == "joined" else truth + 2 * (truth == 0) * RNG.integers(2, size=len(truth))
    with jax.enable_x64(True):
        prepared = npb.DPMixture().declare(TABLE[30_000:75_000]).under(npb.Gibbs(sharded=True))
        target, rows = declaration_in_passes.target_of(prepared, None), prepared.data.rows
        statistics = target.family.summarise(rows.on_host.astype(float), labels, 64)
        state = gibbs.State(labels.astype(np.int16), jax.device_get(statistics), np.zeros(1), 8, 0.0)
        rng = np.random.default_rng(0)
        for _ in range(60):
            state = gibbs.split_or_merge(rng, target, rows, state)
    assert adjusted_rand_score(truth, state.labels) > 0.999


@pytest.mark.parametrize(
    ("data", "method", "message"),
    [
        (iter([TABLE]), "auto", "can be read only once"),
        ([TABLE, TABLE], "gibbs", "only SVI reads batches"),
        ([TABLE, TABLE.rename(columns={"v": "w"})], "auto", "batch 1 of data lacks the fitted column 'v'"),
        (lambda once=iter([TABLE]): once, "auto", "80,000 rows at first and 0 later"),  # noqa: B008
        (TABLE.mask(TABLE > 39), npb.Gibbs(sharded=True), "takes no missing numbers"),
    ],
)
def test_what_cannot_work_is_named(data, method, message):
    with pytest.raises((TypeError, ValueError), match=message):
        quiet_fit(npb.DPMixture(), data, method=method)
