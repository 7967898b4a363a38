"""Low-rank models whose rank is learned: the shrinkage SVD and the infinite factor model."""
