"""The priors on a mixture's weights."""
