"""Functions of drawn partitions and atoms. They know no sampler and no result."""
