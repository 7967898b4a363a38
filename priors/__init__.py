"""Random measures, their closed forms, and component families, for the zoo and for users' own models."""

from npbayes.priors.buffet import IndianBuffetProcess
from npbayes.priors.counts import (
    concentration_for_clusters,
    concentration_for_features,
    expected_num_clusters,
    expected_num_features,
    num_clusters_pmf,
    num_features_pmf,
    truncation_for,
)
from npbayes.priors.dependent import dependent_sticks, hdp_weights
from npbayes.priors.dirichlet_process import dirichlet_process
from npbayes.priors.features import beta_bernoulli, ibp_sticks, log_odds
from npbayes.priors.gaussian_process import gaussian_process
from npbayes.priors.kernels import Linear, Matern, Periodic, SquaredExponential, Trend
from npbayes.priors.markov import HiddenMarkovModel, sticky_transitions
from npbayes.priors.polya import polya_tree
from npbayes.priors.random_measure import DirichletProcess
from npbayes.priors.restaurant import ChineseRestaurantProcess
from npbayes.priors.shrinkage import cumulative_shrinkage_loadings, multiplicative_gamma_scales
from npbayes.priors.sticks import stick_breaking

__all__ = [
    "ChineseRestaurantProcess",
    "DirichletProcess",
    "HiddenMarkovModel",
    "IndianBuffetProcess",
    "Linear",
    "Matern",
    "Periodic",
    "SquaredExponential",
    "Trend",
    "beta_bernoulli",
    "concentration_for_clusters",
    "concentration_for_features",
    "cumulative_shrinkage_loadings",
    "dependent_sticks",
    "dirichlet_process",
    "expected_num_clusters",
    "expected_num_features",
    "gaussian_process",
    "hdp_weights",
    "ibp_sticks",
    "log_odds",
    "multiplicative_gamma_scales",
    "num_clusters_pmf",
    "num_features_pmf",
    "polya_tree",
    "stick_breaking",
    "sticky_transitions",
    "truncation_for",
]
