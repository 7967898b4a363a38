"""Collapsed and blocked Gibbs samplers, with split-merge moves."""
