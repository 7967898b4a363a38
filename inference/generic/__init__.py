"""The three engines for a user's own NumPyro function, working from its trace alone."""

from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.problem import GenericProblem
from npbayes.inference.generic.target import Target

__all__ = ["Arguments", "GenericProblem", "Target"]
