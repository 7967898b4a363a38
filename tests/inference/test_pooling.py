"""Rubin's rules."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from npbayes.inference.pooling import pool


def test_it_agrees_with_statsmodels():
    import statsmodels.api as sm
    from statsmodels.imputation import mice

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(80, 3)) @ rng.normal(size=(3, 3)), columns=["y", "a", "b"])
    peer = mice.MICE("y ~ a + b", sm.OLS, mice.MICEData(table.mask(rng.random(table.shape) < 0.2)), n_skip=0)
    theirs, fits = peer.fit(n_burnin=1, n_imputations=5), peer.results_list
    squares = [own.bse[::-1] ** 2 for own in fits]
    for variances in (squares, pd.DataFrame(squares), [own.cov_params() for own in fits]):
        ours = pool([own.params for own in fits], variances)
        assert ours.index.tolist() == ["Intercept", "a", "b"]
        np.testing.assert_allclose(ours["estimate"], theirs.params)
        np.testing.assert_allclose(ours["standard_error"], theirs.bse)
        np.testing.assert_allclose(ours["missing_information"], theirs.frac_miss_info)


def test_by_hand():
    """Within 1 and between 1, so the total is 7/3, of which 4/7 is due to the missing cells."""
    (found,) = pool([1, 2, 3], [0.5, 1, 1.5], 0.9).to_frame().to_numpy()
    freedom, error = 2 * (7 / 4) ** 2, (7 / 3) ** 0.5
    ends, p_value = stats.t.interval(0.9, freedom, 2, error), 2 * stats.t.sf(2 / error, freedom)
    np.testing.assert_allclose(found, [2, error, *ends, freedom, p_value, 4 / 7])
    small = pool([1, 2, 3], [1, 1, 1], degrees_of_freedom=10)["degrees_of_freedom"].item()
    assert small == pytest.approx(1 / (1 / freedom + 1 / (11 / 13 * 10 * 3 / 7)))


def test_tables_that_agree_give_the_usual_interval():
    found = pool(np.full((4, 2), 3.0), np.full((4, 2), 4.0))
    np.testing.assert_allclose(found[["lower", "upper"]], [stats.norm.interval(0.95, 3, 2)] * 2)
    assert found["missing_information"].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1.0], [1.0]), "at least 2 tables"),
        (([], []), "at least 2 tables"),
        ((1.0, 1.0), "a list with an entry for each"),
        (([1, 2, 3], [1, 1]), "estimates has 3 tables of 1, and variances has 2 tables of 1"),
        (([1, 2], [1, -1]), "variances holds -1"),
        (([1, np.nan], [1, 1]), "entry 1 of estimates holds nan"),
        ((["a", "b"], [1, 1]), "estimates must hold numbers"),
        (([[1, 2], [1]], [1, 1]), "entry 1 of estimates is for"),
        (([pd.Series({"a": 1})] * 2, [pd.Series({"b": 1})] * 2), r"variances is for \['b'\]"),
        (([np.eye(2)] * 2, [1, 1]), "a number or a vector"),
        (([1, 2], [1, 1], 95), "probability"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pool(*arguments)
