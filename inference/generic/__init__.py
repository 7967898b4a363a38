"""The three engines for any NumPyro function, working from its trace alone."""

from npbayes.inference.generic.declaration import declare

__all__ = ["declare"]
