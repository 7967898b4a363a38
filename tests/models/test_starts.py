"""``init=`` in the zoo."""

import numpy as np
import pytest
from fitting import quiet_fit

import npbayes as npb

CORNERS = np.array([[-5.0, -5.0], [-5.0, 5.0], [5.0, -5.0], [5.0, 5.0]])
TABLE = np.vstack([np.full((1, 2), np.nan), np.random.default_rng(0).normal(np.repeat(CORNERS, 50, 0), 0.3)])
TWO = npb.FiniteMixture(2, npb.Gaussian())
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("model", "engine", "options"),
    [
        (TWO, npb.Gibbs, {"sweeps_per_draw": 1}),
        (TWO, npb.Gibbs, {"sweeps_per_draw": 1, "collapsed": False}),
        (npb.HDPHMM(npb.Gaussian(), truncation=2), npb.Gibbs, {}),
        pytest.param(TWO, npb.NUTS, {}, marks=slow),
        pytest.param(npb.FiniteMixture(2, npb.Gaussian()), npb.SVI, {}, marks=slow),
    ],
    ids=["collapsed", "blocked", "hmm", "nuts", "svi"],
)
def test_labels_choose_between_equal_modes(model, engine, options):
    """Two clusters can take four corners by rows or by columns. An empty row needs no label."""
    table = TABLE[1:] if isinstance(model, npb.HDPHMM) else TABLE
    for column in table.T:
        labels = np.where(np.isnan(column), None, np.where(column > 0, "high", "low"))
        lengths = {} if engine is npb.SVI else {"num_warmup": 5, "num_samples": 10}
        fit = quiet_fit(model, table, method=engine(init=labels, **options), num_chains=2, **lengths)
        found = (fit.states() if isinstance(model, npb.HDPHMM) else fit.labels()).to_numpy()[-200:]
        np.testing.assert_array_equal(found == found[-1], column[-200:] > 0)


@pytest.mark.parametrize(
    ("model", "init", "message"),
    [
        (npb.DPMixture(), np.zeros(200), r"a label for each row, in the shape \(201,\)"),
        (npb.DPMixture(), {"concentration": 1.0}, "has no sites to set"),
        (TWO, np.arange(201) % 3, "3 clusters, and the model only 2"),
        (npb.ShrinkageSVD(), np.zeros(201), "ShrinkageSVD finds its own starts"),
    ],
)
def test_a_start_that_cannot_be_used_is_refused(model, init, message):
    with pytest.raises(ValueError, match=message):
        npb.fit(model, TABLE, method=npb.Gibbs(init=init))
