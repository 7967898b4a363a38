"""The Hamiltonian move alone: partitions drawn from the exact posterior must still have it afterwards."""

import numpy as np
import pytest
from fitting import STANDARD_ERRORS, short_fit
from scipy.special import gammaln, softmax

import npbayes as npb
from npbayes.inference.options import Schedule
from npbayes.models.mixture.gibbs import hamiltonian

from . import exact

slow = pytest.mark.slow
GROUPS, TOP = np.array([1, 0, 1, 0, 0, 1]), np.array([0.5, 0.02, 0.3])


def move_and_chances(case, dimension):
    """Return the move, and every state with three clusters, with its log posterior. With groups, β is held."""
    gaussian, x = exact.component("full", dimension), exact.ROWS[:6, :dimension]
    model, arguments, shapes = {
        "Pitman-Yor": (npb.PitmanYorMixture(gaussian, 0.7, discount=0.4), {}, -0.4),
        "finite": (npb.FiniteMixture(4, gaussian, concentration=2.0), {}, 2.0),
        "groups": (npb.HDPMixture(gaussian, 1.2, 1.5), {"groups": GROUPS}, 1.2 * TOP),
    }[case]
    problem = model.declare(x, **arguments).under(npb.Gibbs())
    kernel, order = problem.markov_kernel(Schedule(1, 0, 1, 1)), problem.data.order
    x, groups = x[order], GROUPS[order] * bool(arguments)
    labels = np.array([z for z in np.ndindex(*[3] * len(x)) if len(set(z)) == 3])
    sizes = np.array([[np.bincount(z[groups == group], minlength=3) for group in set(groups)] for z in labels])
    log_joint = gammaln(shapes + sizes).sum((1, 2)) + [exact.log_evidence(gaussian, x, z) for z in labels]
    state = kernel.state_at(labels[0], kernel.first_values(np.random.default_rng(0)))._replace(top=TOP)
    assert hamiltonian.applies(kernel.target)
    return hamiltonian.Hamiltonian(kernel.target), state, labels, softmax(log_joint)


def worst_score(move, state, labels, chances, size=4000):
    def events(z):
        sizes = (z[..., None] == np.arange(3)).sum(1)
        return np.hstack(
            [(z[:, :, None] == z[:, None])[:, *np.triu_indices(6, 1)], sizes, (sizes == 1).sum(1)[:, None]]
        )

    rng = np.random.default_rng(0)
    before = labels[rng.choice(len(labels), size, p=chances)]
    after = np.array([move(rng, move(rng, state._replace(labels=z))).labels for z in before])
    assert (after != before).any(1).mean() > 0.3
    mean = chances @ events(labels)
    return np.max(np.abs(events(after).mean(0) - mean) / np.sqrt(chances @ (events(labels) - mean) ** 2 / size))


@pytest.fixture(autouse=True)
def _long_trajectories(monkeypatch):
    monkeypatch.setattr(hamiltonian, "_STEPS_FOR_A_ROOT", 12.0)
    monkeypatch.setattr(hamiltonian, "_STEP_SIZE", 1.0)


@pytest.mark.parametrize("dimension", [pytest.param(1, marks=slow), 2])
@pytest.mark.parametrize("case", ["Pitman-Yor", "groups", pytest.param("finite", marks=slow)])
def test_the_move_keeps_the_posterior(case, dimension):
    assert worst_score(*move_and_chances(case, dimension)) < STANDARD_ERRORS


@slow
def test_a_wrong_base_measure_for_the_frames_is_caught():
    move, *rest = move_and_chances("Pitman-Yor", 2)
    move._powers = move._powers - (3 - np.arange(2))  # Lebesgue's, in place of Haar's
    assert worst_score(move, *rest) > STANDARD_ERRORS


@slow
def test_a_long_table_takes_the_move():
    x = np.random.default_rng(0).normal(3.0 * (np.arange(1500) % 2))
    fit = short_fit(npb.DPMixture(), x)
    assert "Hamiltonian" in fit.run.algorithm
    np.testing.assert_allclose(sorted(fit.clusters().filter(like="mean").iloc[:2, 0]), [0, 3], atol=0.2)
