"""Dirichlet process and Pitman-Yor mixtures."""
