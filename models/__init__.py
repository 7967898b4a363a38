"""The zoo. Each family has a folder with its NumPyro model, its conditionals, its result and its pictures."""

from npbayes.models.mixture.definitions import DPMixture, PitmanYorMixture
from npbayes.models.species.definition import PitmanYorSpecies
from npbayes.models.topics.definitions import HDPLDA, LDA

__all__ = ["HDPLDA", "LDA", "DPMixture", "PitmanYorMixture", "PitmanYorSpecies"]
