import numpy as np
import pandas as pd
import pytest

import npbayes as npb
from npbayes.datasets.sequences import continued, read_sequences

LONG = pd.DataFrame({"who": list("babba"), "u": [1.0, 2, 3, 4, 5], "v": [6.0, 7, 8, 9, 0]})


@pytest.mark.parametrize(
    ("data", "sequences"),
    [
        (LONG, "who"),
        (LONG[["u", "v"]], LONG["who"]),
        ([LONG.loc[[0, 2, 3], ["u", "v"]], LONG.loc[[1, 4], ["v", "u"]]], None),
        ([[[1, 6], [3, 8], [4, 9]], [[2, 7], [5, 0]]], None),
    ],
)
def test_every_form_gives_the_same_steps(data, sequences):
    steps, starts, names = read_sequences(data, sequences)
    assert steps.to_numpy().tolist() == [[1, 6], [3, 8], [4, 9], [2, 7], [5, 0]]
    assert starts.tolist() == [True, False, False, True, False]
    assert len(names) == 2


@pytest.mark.parametrize(
    ("data", "sequences", "message"),
    [
        ([[1, 2, 3], [4, 5, 6]], None, "could be 2 sequences, or one sequence of 2 rows"),
        ([np.ones(3), np.ones(0)], None, "sequence 1 of data is empty"),
        ([np.ones((3, 2)), np.ones(4)], None, "sequence 1 of data has 1 columns"),
        (pd.Series([1, 2], pd.to_datetime(["2021", "2020"])), None, "times of data are not in order"),
        (LONG, "whom", "names the column 'whom'"),
        (LONG[["u"]], ["a", None, "a", "b", "b"], "no label for row 1"),
        (LONG[["u"]], LONG["who"].sort_values(), "another index than the rows"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(data, sequences, message):
    with pytest.raises(ValueError, match=message):
        read_sequences(data, sequences)


def test_a_space_among_characters_is_a_symbol():
    assert npb.HDPHMM().resolve(list("to be or not")).component.categories == (tuple(" benort"),)


@pytest.mark.parametrize(
    "whole",
    [
        pd.date_range("2020-01-31", periods=7, freq="ME", tz="Europe/Oslo", name="month"),
        pd.bdate_range("2024-01-03", periods=7),
        pd.period_range("2020Q3", periods=7, freq="Q"),
        pd.Index([1900, 1910, 1920, 1930, 1940, 1950, 1960], name="year"),
        pd.RangeIndex(7),
    ],
)
def test_an_even_index_is_continued(whole):
    assert continued(whole[:5], 2).equals(whole[5:])


def test_an_uneven_index_is_not():
    assert continued(pd.Index([1, 2, 5]), 2).name == "steps_ahead"
