"""The variational loop and the truncation rule, on toys whose answers are plain."""

from dataclasses import dataclass

import numpy as np
import pytest
from tqdm import tqdm

from npbayes.inference.truncation import Truncation
from npbayes.inference.variational import Iterate, VariationalKernel, optimize

KEY = np.zeros(2, np.uint32)
HEIGHTS = {0: 1.0, 10: 3.0, 20: 2.0, 30: 5.0, 40: 4.0}


@dataclass
class Hills(VariationalKernel):
    """A step halves the way to the nearest top."""

    starts: tuple = (2.0, 12.0, 22.0)
    jumps: tuple = ()
    max_steps = 1000

    @property
    def num_starts(self):
        return len(self.starts)

    def at(self, x):
        return Iterate(x, HEIGHTS[round(x, -1)] - (x - round(x, -1)) ** 2)

    def init(self, search, start):
        return self.at(self.starts[start])

    def step(self, search, current):
        return self.at((current.state + round(current.state, -1)) / 2)

    def tolerance(self, current):
        return 1e-6

    def proposals(self, search):
        return iter(self.jumps)

    def draws(self, state, schedule):
        raise NotImplementedError


@pytest.mark.parametrize(("jumps", "top"), [((), 10), ((21.0, 1.0), 10), ((44.0, 21.0), 40), ((44.0, 34.0), 30)])
def test_the_best_start_is_taken_and_only_proposals_that_overtake_it_are_kept(jumps, top):
    optimum = optimize(Hills(jumps=jumps), KEY)
    assert (optimum.state, optimum.converged) == (pytest.approx(top, abs=0.01), True)
    assert (np.diff(optimum.elbos) >= 0).all()


@pytest.mark.parametrize("limit", [1, 5, 14])
def test_the_limit_on_steps_holds_in_trials_too(limit):
    optimum = optimize(Hills(jumps=(44.0, 34.0)), KEY, limit)
    assert (optimum.steps[-1], optimum.converged) == (limit, False)


def test_ctrl_c_keeps_the_best_state_except_in_a_search_within_another():
    class Interrupted(Hills):
        def proposals(self, search):
            raise KeyboardInterrupt

    optimum = optimize(Interrupted(), KEY, bar=tqdm(disable=True))
    assert (round(optimum.state), optimum.interrupted, optimum.converged) == (10, True, False)
    with pytest.raises(KeyboardInterrupt):
        optimize(Interrupted(), KEY)


@pytest.mark.parametrize(
    ("automatic", "engine", "sizes"),
    [(True, "svi", [8, 16, 32]), (True, "nuts", [5, 10, 12]), (True, "gibbs", [None]), (False, "svi", [5])],
)
def test_a_truncation_grows_until_it_is_enough_or_at_its_cap(automatic, engine, sizes):
    rule = Truncation(
        size=5,
        automatic=automatic,
        first={"svi": 8},
        caps={"svi": 100, "nuts": 12},
        infinite=("gibbs",),
        is_too_small=lambda size, draws: size < 30,
    )
    tried = [rule.start(engine)]
    while larger := rule.raised(engine, tried[-1], {}):
        tried.append(larger)
    assert tried == sizes
