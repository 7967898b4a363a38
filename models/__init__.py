"""The zoo. Each family has a folder with its NumPyro model, its conditionals, its result and its pictures."""

from npbayes.models.mixture.definitions import DPMixture, PitmanYorMixture

__all__ = ["DPMixture", "PitmanYorMixture"]
