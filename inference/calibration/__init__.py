"""Tests that hold a sampler to its model by simulation. `npbayes.testing` offers them."""
