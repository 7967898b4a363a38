import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr
from fitting import short_fit
from zoo import PAIR

import npbayes as npb
from npbayes.inference import result, storage
from npbayes.inference.arviz_bridge import groups_of
from npbayes.inference.files import replacing
from npbayes.inference.serialization import decode, encode

pytestmark = pytest.mark.arviz
GROUPS = {"posterior": xr.Dataset({"x": ("draw", np.arange(5000.0))})}


def test_a_failed_save_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    storage.write(path := tmp_path / "fit.nc", {"which": "first"}, GROUPS)

    def fill_the_disk(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        storage.write(path, {"which": "second"}, GROUPS)
    assert storage.read(path)[0]["which"] == "first"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]), "damaged"),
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


def with_each_block_zeroed(path):
    whole = path.read_bytes()
    for start in range(0, len(whole), 4096):
        path.write_bytes(whole[:start] + bytes(len(whole[start : start + 4096])) + whole[start + 4096 :])
        yield path.read_bytes() != whole


def test_a_fit_with_any_block_zeroed_is_identical_or_refused(tmp_path):
    (fit := short_fit(npb.DPMixture(), PAIR)).save(path := tmp_path / "fit.nc")
    assert path.stat().st_size > 10 * 4096
    for has_changed in with_each_block_zeroed(path):
        if has_changed:
            with pytest.raises(ValueError, match="is damaged"):
                npb.load(path)
        else:
            xr.testing.assert_identical(npb.load(path).raw, fit.raw)


def test_a_checkpoint_with_any_block_zeroed_is_refused(tmp_path):
    short_fit(npb.DPMixture(), PAIR, checkpoint=(path := tmp_path / "chains"))
    assert path.stat().st_size > 3 * 4096
    for _ in filter(None, with_each_block_zeroed(path)):
        with pytest.raises(ValueError, match="is damaged"):
            short_fit(npb.DPMixture(), PAIR, checkpoint=path)


def test_a_large_log_likelihood_is_saved_only_on_request(tmp_path, monkeypatch):
    def saved_groups():
        fit.save(path)
        return storage.read(path)[1]

    monkeypatch.setattr(result, "FILE_BUDGET", 1000)
    fit, path = short_fit(npb.DPMixture(), PAIR), tmp_path / "fit.nc"
    assert "log_likelihood" not in saved_groups()
    expected = groups_of(fit.idata)["log_likelihood"].copy()
    assert "log_likelihood" not in saved_groups()
    xr.testing.assert_allclose(groups_of(npb.load(path).idata)["log_likelihood"], expected)
    fit.idata["log_likelihood"]["total"] = expected["x"].sum("row")
    assert "total" in saved_groups()["log_likelihood"]
    fit = short_fit(npb.DPMixture(), PAIR)
    fit.add_groups("log_likelihood")
    assert "log_likelihood" in saved_groups()


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_saving_over_a_file_keeps_its_mode_and_never_widens_it(mode, tmp_path):
    (path := tmp_path / "fit.nc").touch()
    path.chmod(mode)
    with replacing(path) as temporary:
        assert not stat.S_IMODE(temporary.stat().st_mode) & ~mode
    storage.write(path, {}, GROUPS)
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_writers_at_once_all_finish_and_leave_one_whole_file(tmp_path):
    def write_and_read(number):
        storage.write(path, {"number": number}, {"posterior": GROUPS["posterior"] + number})
        header, groups = storage.read(path)
        xr.testing.assert_equal(groups["posterior"], GROUPS["posterior"] + header["number"])

    with replacing(path := tmp_path / "fit.nc") as slowest:
        slowest.write_text("last")
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(write_and_read, range(12)))
    assert (path.read_text(), list(tmp_path.iterdir())) == ("last", [path])


def test_old_dates_in_a_file_of_format_1_open(tmp_path):
    dated = xr.Dataset({"x": ("row", [1.0, 2.0])}, {"row": np.array(["1500-03-01", "1659-01-01"], "M8[s]")})
    tree = xr.DataTree.from_dict({"observed_data": dated})
    tree.attrs["npbayes"] = json.dumps({"format_version": 1})
    tree.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    xr.testing.assert_equal(storage.read(tmp_path / "fit.nc")[1]["observed_data"], dated)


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
