"""Many rows, in blocks on devices and processes, and passes over them. No step holds rows × clusters."""
