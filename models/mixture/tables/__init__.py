"""Reading a table, in memory or in batches, for a component."""
