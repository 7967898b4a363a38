import numpy as np
import pytest
from scipy.special import logsumexp

from npbayes.inference.discrete import pointwise_log_likelihood, summed_per_row
from npbayes.priors.compiling import jit


def brute_force(toy, state, summed):
    """Return log p(y_row | all else), summing over the states that differ from `state` only in that row's variables."""
    rows = toy.log_probs["y"]
    result = np.empty(rows.shape[1:])
    for row in np.ndindex(result.shape):
        same = np.isfinite(toy.log_joint)
        for name, states in toy.states.items():
            agrees = states == states[state]
            if name in summed:
                agrees[(slice(None), *row)] = True
            same &= agrees.reshape(len(agrees), -1).all(1)
        result[row] = logsumexp(toy.log_joint[same]) - logsumexp(toy.log_joint[same] - rows[(same, *row)])
    return result


@pytest.mark.parametrize(
    ("toy", "summed"),
    [
        ("mixture", ("z",)),
        ("features", ("z",)),
        ("two_sites", ("a", "b")),
        ("change_point", ("outlier",)),
        ("coupled", ()),
        pytest.param("groups", ("z",), marks=pytest.mark.slow),
        pytest.param("ragged", ("z",), marks=pytest.mark.slow),
        pytest.param("local_continuous", ("z",), marks=pytest.mark.slow),
        pytest.param("counted", ("z",), marks=pytest.mark.slow),
    ],
    indirect=["toy"],
)
def test_rows_match_brute_force(toy, summed):
    assert summed_per_row(toy.structure)["y"] == summed
    state = np.argsort(toy.log_joint)[-3]
    values = {**toy.continuous, **{name: states[state] for name, states in toy.states.items()}}
    rows = jit(lambda values, y: pointwise_log_likelihood(toy.model, toy.structure, values, (y,)))(values, toy.y)
    assert "crowding" not in rows
    np.testing.assert_allclose(rows["y"], brute_force(toy, state, summed), rtol=1e-5, atol=1e-5)
