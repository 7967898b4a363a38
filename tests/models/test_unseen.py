"""What a fit has not seen scores below what it has."""

import numpy as np
import pandas as pd
import pytest
from fitting import short_fit

import npbayes as npb

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*which the fit has not seen")]
RNG = np.random.default_rng(0)
KINDS = np.array(["a"] * 30 + ["b"] * 29 + ["c"])
TABLE = pd.DataFrame({"x": RNG.normal(6.0 * (KINDS == "b")), "kind": KINDS})
NEW = pd.DataFrame({"x": 6.0, "kind": ["a", "b", "c", "z"]})


def assert_last_is_lowest(scores):
    assert -np.inf < scores.iloc[-1] < scores.iloc[:-1].min()


def test_unseen_symbols_score_below_the_least_likely_sequence():
    fit = short_fit(npb.HDPHMM(), list("abc" * 40), num_samples=50)
    for seen, unseen in ("abcabc", "xyzxyz"), ("cbacba", "xyzxyz"), ("abbabc", "abzabc"):
        assert_last_is_lowest(fit.log_density([np.array(list(seen)), np.array(list(unseen))]))
    with pytest.warns(UserWarning, match="'x', which the fit has not seen"):
        fit.log_density(list("x"))


def test_an_unseen_label_scores_below_a_rare_one_in_a_mixture():
    fit = short_fit(npb.DPMixture(), TABLE, num_samples=50)
    assert_last_is_lowest(fit.log_density(NEW))
    assert_last_is_lowest(np.log(fit.density(NEW, 0.9)[0]))


def test_an_unseen_class_scores_below_a_rare_one():
    fit = short_fit(npb.DPRegression(), TABLE[["x"]], TABLE["kind"], num_samples=50)
    assert_last_is_lowest(fit.log_density(NEW))


def test_an_unseen_species_scores_below_one_seen_once():
    fit = short_fit(npb.PitmanYorSpecies(), dict.fromkeys("abcdefghij", 1) | {"k": 3})
    assert_last_is_lowest(fit.log_density(["k", "a", "z"]))


@pytest.mark.parametrize("bounds", [None, (0, 1)])
def test_a_value_far_from_a_trees_data_scores_below_them(bounds):
    values = np.random.default_rng(0).beta(2, 8, 100)
    fit = short_fit(npb.PolyaTree(bounds=bounds), values)
    assert (fit.log_density([-1e30, -1, 0.99, 2, 1e30]) < fit.log_density(values).min()).all()
