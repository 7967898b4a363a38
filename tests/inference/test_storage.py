import json

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr

import npbayes as npb
from npbayes.inference import storage
from npbayes.inference.serialization import decode, decode_index, encode, encode_index

pytestmark = pytest.mark.arviz
GROUPS = {"posterior": xr.Dataset({"x": ("draw", np.arange(5000.0))})}


def test_a_failed_save_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    storage.write(path := tmp_path / "fit.nc", {"which": "first"}, GROUPS)

    def fill_the_disk(target, data):
        target.write_text("half")
        raise OSError("no space left")

    monkeypatch.setattr(type(path), "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        storage.write(path, {"which": "second"}, GROUPS)
    assert storage.read(path)[0]["which"] == "first"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "damaged"),
        (lambda path: path.write_text("a,b\n1,2\n"), "not a saved fit"),
        (lambda path: GROUPS["posterior"].to_netcdf(path, engine="h5netcdf"), "not written by Fit.save"),
        (lambda path: storage.write(path, {"format_version": 99}, GROUPS), "format version 99"),
        (lambda path: storage.write(path, {"result": "os.system"}, GROUPS), "has no 'os.system'"),
    ],
)
def test_files_that_cannot_be_opened_say_why(spoil, message, tmp_path):
    storage.write(path := tmp_path / "fit.nc", {}, GROUPS)
    spoil(path)
    with pytest.raises(ValueError, match=message):
        npb.load(path)


@pytest.mark.parametrize(
    "prior",
    [
        3.0,
        dist.LogNormal(0.5, 2.0),
        dist.Uniform(0.1, 9.0),
        dist.Exponential(2.0),
        dist.InverseGamma(3.0, 2.0),
        dist.HalfCauchy(2.0),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_a_model_survives_json(prior):
    model = npb.PitmanYorMixture(npb.Gaussian("tied", scale=[[2, 1], [1, 2]]), prior, 7, discount=0.2)
    again = decode(json.loads(json.dumps(encode(model))))
    assert again == model
    assert (
        again.concentration == 3.0
        if isinstance(prior, float)
        else again.concentration.log_prob(1.5) == prior.log_prob(1.5)
    )


def test_a_users_own_prior_must_be_given_again():
    class Mine(dist.Gamma):
        pass

    model = npb.DPMixture(concentration=Mine(1.0, 1.0))
    assert decode(encode(model), model).concentration is model.concentration
    with pytest.raises(ValueError, match=r"load\(path, model="):
        decode(encode(model))


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3, 9, 2, name="n"),
        pd.Index(["a/b", "値", ""]),
        pd.Index([5, 5, -1]),
        pd.Index([0.1, np.nan, 2.0]),
        pd.DatetimeIndex(["2020-01-01", "2020-07-01 12:00"], tz="Europe/Paris"),
        pd.period_range("2020-01", periods=3, freq="M"),
        pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["group", None]),
    ],
    ids=repr,
)
def test_labels_survive_json(index):
    pd.testing.assert_index_equal(decode_index(encode_index(index)), index)
