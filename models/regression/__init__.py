"""Regression and classification by a Dirichlet process mixture of the inputs and the outcome together."""
