"""What `fit` returns for a mixture."""
