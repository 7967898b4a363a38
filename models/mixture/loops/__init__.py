"""Conjugate components as Numba loops take them, for the mixtures and the hidden Markov model."""
