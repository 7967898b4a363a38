"""Random measures, their closed forms, and component families, for the zoo and for users' own models."""

from npbayes.priors.counts import expected_num_clusters, num_clusters_pmf, truncation_for
from npbayes.priors.sticks import stick_breaking

__all__ = ["expected_num_clusters", "num_clusters_pmf", "stick_breaking", "truncation_for"]
