"""Tables as people type them, and as other libraries hold them, through every model's reader."""

import io
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import npbayes as npb
from npbayes.datasets.counts import read_counts
from npbayes.datasets.leftovers import refuse_totals
from npbayes.datasets.sequences import read_sequences
from npbayes.models.mixture.tables.reading import read
from npbayes.sklearn import DPMeans

RNG = np.random.default_rng(0)
N = 60
TABLE = pd.DataFrame({"a": RNG.gamma(5, size=N).round(2), "b": RNG.normal(50, 9, N).round(1)})
SEX = np.resize(["Male", "female", "male", "MALE"], N)
BATCHED = "batches"

# Each takes a table of the columns a and b.
DOORS = {
    "mixture": lambda table: npb.DPMixture().declare(table),
    "own component": lambda table: npb.DPMixture(lambda: None).read(table),
    BATCHED: lambda table: npb.DPMixture().declare(lambda: (table[start : start + 20] for start in range(0, 99, 20))),
    "grouped": lambda table: npb.HDPMixture().declare(table, np.arange(len(table)) % 2),
    "regression": lambda table: npb.DPRegression().declare(table[["a"]], table["b"]),
    "hmm": lambda table: npb.HDPHMM().declare(table),
    "sequences": lambda table: npb.HDPHMM().declare([table, table]),
    "polya": lambda table: npb.PolyaTree().resolve(table["b"]),
    "gp": lambda table: npb.GPRegression().declare(table[["a"]], table["b"]),
    "svd": lambda table: npb.ShrinkageSVD().resolve(table),
    "factors": lambda table: npb.InfiniteFactorAnalysis().resolve(table),
    "features": lambda table: npb.IBPFeatures().resolve(table),
}


def with_row(table, row):
    return pd.concat([table, pd.DataFrame([row])], ignore_index=True)


def with_empty_rows(table):
    return pd.read_csv(io.StringIO(table.to_csv(index=False) + ("," * (table.shape[1] - 1) + "\n") * 7))


def assert_same_reading(found, expected):
    assert found[0] == expected[0]
    np.testing.assert_array_equal(found[1].values, expected[1].values)


@pytest.mark.parametrize("num_distinct", [3, N])
@pytest.mark.parametrize(
    "form",
    ["${}", "{}%", "{} kg", "{}kg", "€ {},50", "-£{}.5", "USD {}", "{}\xa0m²", "{} mg/dL", "({} €)", "{}k", "{}円"],
)
def test_numbers_with_units_are_called_numbers(form, num_distinct):
    column = [form.format(1300 + 7 * (row % num_distinct)) for row in range(N)]
    with pytest.raises(TypeError, match=r"column 'c' .* numbers held as text"):
        read(TABLE.assign(c=column), None)
    component, table = read(TABLE.assign(c=pd.Categorical(column)), None)
    assert len(component.column_categories(table.columns)["c"]) == num_distinct


@pytest.mark.parametrize("door", DOORS)
def test_every_model_tells_of_units(door):
    with pytest.raises(TypeError, match="numbers held as text"):
        DOORS[door](TABLE.assign(b=TABLE["b"].map("{} kg".format)))


@pytest.mark.parametrize(
    "labels",
    [
        ["1st", "2nd", "3rd", "4th", "5th", "6th"],
        ["Q1", "Q2", "Q3"],
        ["group 1", "group 2"],
        ["1A", "1B", "2A", "3B"],
        ["1 poor", "2 fair", "3 good"],
        ["<=50K", ">50K"],
        ["18-24", "25-64", "65+"],
        ["$0-$10", "$10-$20", "$20+"],
    ],
    ids=lambda labels: labels[0],
)
def test_labels_with_digits_stay_labels(labels):
    component, table = read(TABLE.assign(c=np.resize(labels, N)), None)
    assert set(component.column_categories(table.columns)["c"]) == set(labels)


@pytest.mark.parametrize(
    "bind",
    [
        lambda sex: npb.DPMixture().declare(TABLE.assign(sex=sex)),
        lambda sex: npb.DPMixture(npb.Columns({"sex": npb.Categorical()})).declare(TABLE.assign(sex=sex)),
        lambda sex: npb.DPRegression().declare(TABLE, sex),
        lambda sex: npb.HDPMixture().declare(TABLE, sex),
        lambda sex: npb.HDPHMM().declare(sex),
        lambda sex: npb.HDPHMM().declare(TABLE, sex),
    ],
    ids=["column", "family", "outcome", "groups", "symbols", "sequences"],
)
def test_labels_that_differ_in_case_are_named_unless_declared(bind):
    with pytest.raises(ValueError, match="letter case: 'MALE' and 'Male' and 'male'"):
        bind(SEX)
    bind(pd.Categorical(SEX))


def test_listed_categories_and_the_characters_of_a_text_keep_their_case():
    genes = pd.DataFrame({"gene": np.resize(["AA", "Aa", "aa"], N)})
    assert read(genes, npb.Categorical(categories=["AA", "Aa", "aa"]))[1].values[:3, 0].tolist() == [0, 1, 2]
    assert npb.HDPHMM().resolve(list("Anna ran")).component.categories == ((" ", "A", "a", "n", "r"),)
    with pytest.raises(ValueError, match="'Yes' and 'yes'"):
        npb.GPClassification().declare(TABLE, np.resize(["yes", "Yes"], N))


@pytest.mark.parametrize("door", DOORS)
def test_every_model_names_a_row_of_totals(door):
    with pytest.raises(ValueError, match=r"row \(?(0, )?60\)? of .* totals"):
        DOORS[door](with_row(TABLE, TABLE.sum()))


NOISE = pd.DataFrame(RNG.normal(size=(N, 2)))
NAMED = TABLE.assign(kind=np.resize(["x", "y"], N))


@pytest.mark.parametrize(
    ("table", "row"),
    [
        (with_empty_rows(with_row(TABLE, TABLE.sum())), 60),
        (with_row(with_row(TABLE, TABLE.sum()), TABLE.mean()), 60),
        (with_row(TABLE, TABLE.sum().round()), 60),
        (with_row(TABLE, {"a": TABLE["a"].sum()}), 60),
        (with_row(TABLE, {"a": TABLE["a"].sum(), "b": TABLE["b"].mean()}), 60),
        (with_row(TABLE, TABLE.sum()).astype(str), 60),
        (with_row(TABLE, TABLE.sum()).convert_dtypes(), 60),
        (with_row(TABLE, TABLE.sum())[::-1], 60),
        (with_row(TABLE, TABLE.sum()).to_numpy(np.float32), 60),
        (with_row(NOISE, NOISE.sum())[0], 60),
        (with_row(NAMED, {"kind": "Grand Total", **(2 * TABLE.sum())}), 60),
        (with_row(NAMED, {"kind": "Average", **TABLE.mean()}), 60),
        (pd.concat([with_row(NAMED[:9], {"kind": "Subtotal", **TABLE[:9].sum()}), NAMED[10:]]), 9),
        (pd.concat([TABLE[:3], TABLE[:3].sum().to_frame("Total").T]), "'Total'"),
    ],
)
def test_totals_in_any_form_are_named(table, row):
    with pytest.raises(ValueError, match=f"row {row} of data looks like the totals"):
        read(table, None)


def test_a_title_that_hides_all_columns_but_the_last_is_named():
    with pytest.raises(ValueError, match=r"one column 'Survey'.*skiprows="):
        read(pd.read_csv(io.StringIO("Survey\n" + NAMED.to_csv(index=False))), None)


def test_counts_and_point_estimates_name_their_totals():
    with pytest.raises(ValueError, match="row 'Total' of counts"):
        read_counts({"oak": 90, "ash": 4, "elm": 1, "Total": 95})
    with pytest.raises(ValueError, match="row 60 of X"):
        DPMeans().fit(with_row(TABLE, TABLE.sum()))
    with pytest.raises(ValueError, match="row 60 of the corpus"):
        npb.HDPLDA().declare(with_row(TABLE.round(), TABLE.round().sum()))
    assert len(read_counts({"the": 16, "all": 8, "total": 4, "sum": 2, "mean": 1, "average": 1})) == 6


def test_ordinary_rows_do_not_pass_for_totals():
    rng, refused = np.random.default_rng(1), 0
    draws = [rng.normal, rng.standard_cauchy, lambda size: rng.poisson(0.3, size), lambda size: rng.zipf(1.8, size)]
    for number in range(1000):
        values = draws[number % 4](size=(rng.integers(3, 100), rng.integers(1, 4))).round(1)
        try:
            refuse_totals(pd.DataFrame(values if number % 3 else np.sort(values, 0)[::-1]), "data")
        except ValueError:
            refused += 1
    assert refused == 0


@pytest.mark.parametrize("door", ["mixture", BATCHED, "regression", "hmm", "sequences", "polya", "gp"])
def test_empty_rows_do_not_reach_the_engines(door):
    table = TABLE[:48].assign(a=np.arange(48) % 3 + 0.5)  # with the empty rows, enough to be taken as categories
    found, expected = DOORS[door](with_empty_rows(table)), DOORS[door](table)
    if door == "polya":
        assert repr(found) == repr(expected)
    elif door == BATCHED:
        assert (found.model.component, found.under(npb.SVI()).data.stream.num_rows) == (expected.model.component, 48)
    else:
        engine = npb.NUTS() if door == "gp" else npb.Gibbs()
        np.testing.assert_equal(*(each.under(engine).identity() for each in (found, expected)))


def test_an_empty_row_needs_no_group_sequence_time_or_kind():
    table = TABLE.assign(who=np.repeat(["x", "y"], N // 2))
    padded = with_empty_rows(table)
    for model in npb.HDPMixture(), npb.HDPHMM():
        np.testing.assert_equal(*(model.declare(each, "who").under(npb.Gibbs()).identity() for each in (padded, table)))
        with pytest.raises(ValueError, match="no label for row 3"):
            model.declare(table.assign(who=table["who"].mask(table.index == 3)), "who")
    dated = with_empty_rows(TABLE.assign(day=pd.date_range("2020", periods=N)))
    assert len(read_sequences(dated.set_index(pd.to_datetime(dated.pop("day")))).steps) == N
    counts = pd.read_csv(io.StringIO("kind,n\noak,3\nash,1\n,\n,\n"), index_col=0)
    assert read_counts(counts).to_dict() == {"oak": 3, "ash": 1}
    with pytest.raises(ValueError, match=r"missing values .* 'elm'"):
        read_counts({"oak": 3, "elm": np.nan})


MIXED = TABLE.assign(
    flag=pd.Series(np.arange(N) % 2 == 0).mask(np.arange(N) == 3),
    few=pd.Series(np.arange(N) % 3).mask(np.arange(N) == 4),
    text=np.resize(["p", "q", None], N),
    declared=pd.Categorical(np.resize(["z", "Z", "b"], N), ["z", "Z", "b", "unused"]),
    price=[Decimal(row**2) / 4 for row in range(N)],
)


def test_arrow_backed_columns_are_read_as_their_numpy_twins():
    table = MIXED.assign(ward=pd.Categorical(np.arange(N) % 9))
    arrow = pa.Table.from_pandas(table, preserve_index=False)
    backed = arrow.to_pandas(types_mapper=pd.ArrowDtype)
    for twin in arrow, backed, dict(backed.items()), table.convert_dtypes(dtype_backend="pyarrow"):
        assert_same_reading(read(twin, None), read(table, None))


def test_arrow_backed_sequences_keep_their_spaces_and_their_times():
    text = pd.Series(list("a cat sat"), dtype=pd.ArrowDtype(pa.string()))
    assert npb.HDPHMM().resolve(text).component.categories == ((" ", "a", "c", "s", "t"),)
    for kind in pa.timestamp("s"), pa.date32():
        days = pd.Index(pd.date_range("2020", periods=N)[::-1], dtype=pd.ArrowDtype(pa.timestamp("s")))
        with pytest.raises(ValueError, match="not in order"):
            read_sequences(TABLE.set_axis(days.astype(pd.ArrowDtype(kind))))


def test_polars_frames_are_read_as_pandas_ones():
    frame = pl.from_pandas(MIXED.drop(columns="declared"))
    declared = pl.Series("declared", MIXED["declared"].tolist(), pl.Enum(MIXED["declared"].cat.categories.tolist()))
    frame = frame.with_columns(declared).select(MIXED.columns.tolist())
    for twin in frame, frame.lazy(), frame.with_columns(pl.col("text").cast(pl.Categorical)):
        assert_same_reading(read(twin, None), read(MIXED, None))
    assert npb.DPMixture().declare(frame.lazy()).data.table.values.shape == MIXED.shape


@pytest.mark.slow
def test_polars_needs_no_pyarrow():
    program = """
import sys
sys.modules["pyarrow"] = None
import polars as pl, npbayes as npb
frame = pl.DataFrame({"x": [0.5, None, 2.0, 7.0], "s": ["a", "b", None, "a"], "on": [True, None, False, True]})
print(npb.DPMixture().declare(frame.with_columns(c=pl.col("s").cast(pl.Categorical)).lazy()).data.table.values[1].tolist())
print(npb.HDPLDA().declare(pl.Series(["red fox", "grey wolf"])) is not None, npb.PolyaTree().resolve(frame["x"]).depth)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert printed.stdout.splitlines() == ["[nan, 1.0, nan, 1.0]", "True 8"], printed.stderr
