"""Every zoo model with small data, and what its documentation says of its fit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import npbayes as npb
from npbayes import priors

NAMES = ["<script>alert(1)</script>", r"$\oops$ a/b", "длина"]
NUM_ROWS = 40
_rng = np.random.default_rng(0)
_SIDES = np.arange(NUM_ROWS) // 10 % 2
TABLE = pd.DataFrame(_rng.normal(np.outer(_SIDES, [6, 5, -4]) + 1), [f"row {i}" for i in range(NUM_ROWS)], NAMES)
PAIR, X, Y = TABLE.iloc[:, :2], TABLE.iloc[:, :1], TABLE.iloc[:, 1]
GROUPS = np.resize(NAMES, NUM_ROWS)
CLASSES = pd.Series(np.take(NAMES, _SIDES), TABLE.index, name="class")
WORDS = pd.DataFrame(_rng.poisson(np.where(_SIDES[::2, None] == np.arange(6) % 2, 4, 0.2)), None, [*NAMES, *"abc"])
KINDS = pd.Series([9, 4, 2, 1, 1, 1], [*NAMES, *"abc"])


def locations(y):
    """A user's own model."""
    log_weights = priors.stick_breaking("weights", 1.0, truncation=8)
    sigma = numpyro.sample("sigma", dist.HalfNormal(3))
    with numpyro.plate("component", 8):
        loc = numpyro.sample("loc", dist.Normal(3, 5))
    with numpyro.plate("row", len(y)):
        z = numpyro.sample("z", dist.Categorical(logits=log_weights))
        numpyro.sample("y", dist.Normal(loc[z], sigma), obs=y)


class Case(NamedTuple):
    """`data` takes a function that changes units. `cells` of a scored row change with them, and `terms` are LOO's."""

    model: Any
    data: Callable[[Callable], tuple]
    posterior: str
    terms: int | None = NUM_ROWS
    cells: int | None = 2
    centres: bool = True
    engines: tuple[str, ...] = ("gibbs", "nuts", "svi")


def _mixture(model, scalars):
    return Case(model, lambda unit: (unit(PAIR),), f"num_clusters weight mean sd {scalars}")


def _matrix(model, posterior, terms=TABLE.size, centres=False):
    return Case(model, lambda unit: (unit(TABLE),), f"noise_scale {posterior}", terms, 3, centres)


def _topics(model, scalars):
    return Case(model, lambda unit: (WORDS,), f"num_topics concentration word_concentration {scalars}", None, None)


_SHAPES = "rank first_shape later_shape"
_MIXED = "num_clusters weight mean sd concentration"
_CASES = [
    _mixture(npb.DPMixture(), "concentration"),
    _mixture(npb.PitmanYorMixture(), "concentration discount"),
    _mixture(npb.FiniteMixture(3), "concentration"),
    _mixture(npb.MixtureOfFiniteMixtures(), "num_components"),
    Case(npb.HDPMixture(), lambda unit: (unit(PAIR), GROUPS), f"{_MIXED} top_concentration group_weight"),
    Case(npb.DPRegression(), lambda unit: (unit(X), unit(Y)), _MIXED, cells=1),
    Case(npb.PitmanYorSpecies(), lambda unit: (KINDS,), "concentration discount unseen_mass", None, None),
    _topics(npb.HDPLDA(), "top_concentration"),
    _topics(npb.LDA(2), ""),
    _matrix(npb.IBPFeatures(), "num_features concentration feature_scale"),
    _matrix(npb.IBPFactorAnalysis(), "num_features concentration feature_scale"),
    _matrix(npb.ShrinkageSVD(), _SHAPES),
    _matrix(npb.InfiniteFactorAnalysis(), f"{_SHAPES} relative_noise", NUM_ROWS, centres=True),
    Case(
        npb.HDPHMM(),
        lambda unit: (unit(Y),),
        "num_states transition mean sd concentration top_concentration stickiness",
        cells=NUM_ROWS,
    ),
    Case(npb.PolyaTree(), lambda unit: (unit(Y),), "precision median", cells=1),
    Case(
        npb.GPRegression(),
        lambda unit: (unit(X), unit(Y)),
        "amplitude length_scale trend_amplitude noise_scale",
        cells=1,
        engines=("nuts", "svi"),
    ),
    Case(
        npb.GPClassification(),
        lambda unit: (unit(X), CLASSES),
        "amplitude length_scale",
        cells=0,
        engines=("nuts", "svi"),
    ),
]
CASES = {type(case.model).__name__: case for case in _CASES}
ENGINES = {"gibbs": npb.Gibbs(), "nuts": npb.NUTS(max_tree_depth=5), "svi": npb.SVI()}
