"""The three engines for a user's own NumPyro function, working from its trace alone."""

from npbayes.inference.generic.problem import GenericProblem

__all__ = ["GenericProblem"]
