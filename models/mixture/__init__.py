"""Mixtures: any weights, with any component, under any algorithm."""
