"""Mixtures on many rows: in memory, in batches, or spread over devices and processes. No step holds rows × clusters."""
