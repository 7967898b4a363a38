import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

from npbayes.inference import mixing
from npbayes.inference.diagnostics import Report, check_divergences, check_mixing

NOISE = np.random.default_rng(0).normal(size=(4, 1000))


def report(trace):
    return Report(tuple(check_mixing({"count": np.asarray(trace)}, "Advice.")))


def test_a_count_that_never_moves():
    assert report(np.full((4, 100), 3)).ok
    assert "constant at 3" in repr(report(np.full((4, 100), 3)))
    assert "each chain is stuck at its own value (3, 3, 4, 3)" in report(np.tile([[3], [3], [4], [3]], 100)).warning
    assert [check.status for check in report(np.full((1, 100), 3)).checks] == ["notice", "notice"]


def test_independent_draws_pass():
    assert report(NOISE).ok


@pytest.mark.parametrize(
    "trace",
    [
        NOISE + np.array([[0], [0], [0], [0.5]]),
        NOISE * np.array([[1], [1], [1], [3]]),
        NOISE + np.linspace(0, 1, 1000),
        lfilter([1], [1, -0.95], NOISE),
        np.where(NOISE > 3, np.nan, NOISE),
        NOISE[:, :3],
    ],
    ids=["one apart", "one wider", "drifting", "slow", "not finite", "too short"],
)
def test_poor_chains_fail(trace):
    assert not report(trace).ok


def test_one_divergence_fails():
    assert check_divergences({"diverging": np.arange(100) == 7}, "nuts").status == "failure"
    assert check_divergences({"diverging": np.zeros(100, bool)}, "nuts").status == "ok"


@pytest.mark.arviz
@pytest.mark.parametrize("memory", [-0.9, 0, 0.5, 0.9])
@pytest.mark.parametrize("shape", [np.exp, np.round])
def test_our_figures_are_arviz_s(memory, shape):
    import arviz as az

    trace = shape(lfilter([1], [1, -memory], NOISE))
    draws = xr.Dataset({"x": (("chain", "draw"), trace)})
    assert mixing.r_hat(trace) == pytest.approx(float(az.rhat(draws)["x"]), abs=1e-6)
    assert mixing.bulk_ess(trace) == pytest.approx(float(az.ess(draws)["x"]), rel=0.03)
