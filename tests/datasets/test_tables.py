import io

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npbayes as npb
from npbayes.datasets.matrices import read_matrix
from npbayes.datasets.tables import read_like, read_table

CLEAN = pd.DataFrame({"a": [1.0, 2.0, 4.0], "b": [0.0, 1.0, 1.0]})


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.to_numpy().tolist(),
        CLEAN.to_dict("list"),
        CLEAN.to_dict("records"),
        CLEAN.to_records(index=False),
        jnp.array(CLEAN.to_numpy()),
        CLEAN.astype({"a": int, "b": bool}),
        CLEAN.astype({"a": "Int64", "b": "boolean"}),
        CLEAN.astype("double[pyarrow]"),
        CLEAN.astype(str),
        CLEAN.map(lambda value: f" {value} "),
        pl.from_pandas(CLEAN),
        pa.table(CLEAN),
    ],
    ids=lambda data: type(data).__name__,
)
def test_every_form_gives_the_clean_table(data):
    np.testing.assert_array_equal(read_table(data).values, CLEAN)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["1,5", "2", "3"], "holds '1,5' in row 0.*decimal="),
        (["1", "n/a", "3"], "holds 'n/a' in row 1.*na_values="),
        (["mm", "2", "3"], "holds 'mm' in row 0.*second header"),
        (["x1", "x2", "x3"], "only number columns"),
        ([1, np.inf, 2], "holds inf in row 1"),
        ([1, None, 2], "missing values .1 in all, the first in row 1"),
        (pd.array([1, 2, None], "Int64"), "missing values"),
        (pd.date_range("2020", periods=3), "datetime"),
        (pd.Categorical([1, 2, 1]), "categorical"),
    ],
)
def test_a_column_that_cannot_be_used_is_named(column, message):
    with pytest.raises((TypeError, ValueError), match=f"column 'c' of data .*{message}"):
        read_table(CLEAN.assign(c=column))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "is empty"),
        ([[1, 2], [3]], "differ in length"),
        (np.zeros((2, 2, 2)), "one or two dimensions"),
        (pd.read_csv(io.StringIO("a;b\n1;2\n")), "read the file with sep=';'"),
        (pd.read_csv(io.StringIO("a;b\n1,5;2,5\n3,5;4,5\n")), "sep=';' and.*decimal=','"),
        (pd.read_csv(io.StringIO("a;b\n1;2,5\n3;4,5\n")), "sep=';' and.*decimal=','"),
        (pd.read_csv(io.StringIO(",a\n3,1.5\n7,2.5\n")), "saved index; read the file with index_col=0"),
        (pd.read_csv(io.StringIO("a,\n1,\n2,\n")), "'Unnamed: 1' of data has no values; drop it"),
        ("penguins.csv", "read a file with pandas"),
        (np.ma.masked_equal([1.0, -99.0], -99), "missing values"),
        (pd.read_csv(io.StringIO("a,b\n1,2\n,\n")), "missing values"),
        (CLEAN.set_axis(["a", "a"], axis=1), "more than one column named 'a'"),
    ],
)
def test_a_table_that_cannot_be_used_says_why(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read_table(data)


def test_a_separator_at_the_end_of_each_line_adds_no_column_to_a_matrix():
    with pytest.raises(ValueError, match="'Unnamed: 2' of data has no name and no values"):
        read_matrix(pd.read_csv(io.StringIO("a,b,\n1,2,\n3,5,\n")))


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.permutations(["a", "b", "extra"]))
def test_new_rows_are_matched_by_name(order):
    np.testing.assert_array_equal(read_like(CLEAN.assign(extra="text")[order], read_table(CLEAN), "x").values, CLEAN)


@pytest.mark.parametrize(
    ("name", "shape"),
    list(
        {
            "galaxies": (82, 1),
            "faithful": (272, 2),
            "penguins": (344, 8),
            "geyser": (299, 2),
            "nile": (100, 2),
            "mcycle": (133, 2),
            "co2_weekly": (2284, 2),
            "sotu_paragraphs": (2035, 5),
        }.items()
    ),
)
def test_the_examples_ship_whole(name, shape):
    assert getattr(npb.datasets, name)().shape == shape
