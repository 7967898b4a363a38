"""Gibbs sampling for any NumPyro function, with moves that follow from what is proved of its structure."""
