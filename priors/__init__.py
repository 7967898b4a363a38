"""Random measures, their closed forms, and component families, for the zoo and for users' own models."""

from npbayes.priors.sticks import stick_breaking

__all__ = ["stick_breaking"]
