"""What the feature and factor models share. Each explains a matrix as leftᵀ·right plus noise."""
