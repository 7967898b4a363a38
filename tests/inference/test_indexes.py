import datetime
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import pytz
from dateutil import tz
from fitting import short_fit
from zoo import PAIR

import npbayes as npb
from npbayes.inference.indexes import decode_index, encode_index

SIZE = len(PAIR)
HOURS = pd.date_range("2020-10-24 12:00", periods=SIZE, freq="h", tz="UTC")  # Europe's clocks go back in these


def arrow(values, kind=None):
    return pd.Index(pd.arrays.ArrowExtensionArray(pa.array(values, kind)))


ROWS = {
    "zoneinfo": HOURS.tz_convert("Europe/Paris"),
    "dateutil": HOURS.tz_convert(tz.gettz("Europe/Paris")),
    "pytz": HOURS.tz_convert(pytz.timezone("Europe/Paris")),
    "offset": HOURS.tz_convert(datetime.timezone(datetime.timedelta(hours=5.5))),
    "old dates": pd.date_range("1659-01-01", periods=SIZE, freq="YS", unit="s"),
    "durations": pd.to_timedelta(np.arange(SIZE), "s"),
    "intervals": pd.interval_range(0, SIZE),
    "dates": pd.Index([datetime.date(1500 + i, 1, 1) for i in range(SIZE)]),
    "Arrow dictionary": arrow([f"row {i}" for i in range(SIZE)], pa.dictionary(pa.int8(), pa.string())),
    "Arrow decimals": arrow([Decimal(i) / 4 for i in range(SIZE)]),
    "Arrow durations": arrow(range(SIZE), pa.duration("ms")),
    "Arrow times": arrow(range(SIZE), pa.timestamp("s", "Asia/Tokyo")),
}
LABELS = ROWS | {
    "range": pd.RangeIndex(3, 9, 2, name="n"),
    "text": pd.Index(["a/b", "値", ""], name=("a", 1)),
    "repeats": pd.Index([5, 5, -1]),
    "NaN": pd.Index([0.1, np.nan, np.inf]),
    "NaT": pd.DatetimeIndex(["2020-01-01 00:00:00.000000001", None]),
    "nullable": pd.Index([1, None], "Int64"),
    "UTC": HOURS,
    "periods": pd.period_range("2020-01", periods=3, freq="M"),
    "cut": pd.Index(pd.cut([1, 5, 9], [0, 4, 6, 8])),
    "ordered": pd.CategoricalIndex(["low", "high"], ["low", "middle", "high"], ordered=True),
    "objects": pd.Index(["a", 1, ("b", 2), Decimal("1.10"), b"\xff", uuid.UUID(int=1), HOURS[0], datetime.time(9)]),
    "levels": pd.MultiIndex.from_arrays([ROWS["dateutil"], ROWS["Arrow decimals"]], names=["when", None]),
}


@pytest.mark.parametrize("name", LABELS)
def test_labels_survive_json(name):
    pd.testing.assert_index_equal(decode_index(encode_index(LABELS[name])), LABELS[name], exact=True)


@pytest.mark.parametrize("zone", [tz.tzutc(), tz.tzlocal(), tz.tzoffset("x", -7200), pytz.FixedOffset(90), pytz.utc])
def test_other_zones_keep_their_instants_and_their_clocks(zone):
    times = HOURS.tz_convert(zone)
    assert [time.isoformat() for time in decode_index(encode_index(times))] == [time.isoformat() for time in times]


@pytest.mark.parametrize("index", [HOURS.tz_convert("Europe/Paris"), LABELS["periods"], ROWS["durations"]], ids=str)
def test_labels_of_format_1_are_read(index):
    text = json.dumps({"levels": [{"dtype": str(index.dtype), "values": list(map(str, index))}], "names": [None]})
    assert decode_index(text).equals(index)


@pytest.mark.slow
@pytest.mark.arviz
@pytest.mark.parametrize("name", ROWS)
def test_a_fit_keeps_its_index_through_a_file(name, tmp_path):
    import arviz as az

    fit = short_fit(npb.DPMixture(), PAIR.set_axis(ROWS[name]))
    fit.save(tmp_path / "fit.nc")
    for result in (fit, npb.load(tmp_path / "fit.nc")):
        pd.testing.assert_index_equal(result.labels().index, ROWS[name], exact=True)
    assert az.from_netcdf(tmp_path / "fit.nc")["observed_data"].sizes["row"] == SIZE
