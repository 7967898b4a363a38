"""The Pólya tree: the density of one variable."""
