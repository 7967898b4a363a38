"""The infinite hidden Markov model, for sequences."""
