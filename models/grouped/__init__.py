"""The hierarchical Dirichlet process mixture, for rows in groups."""
