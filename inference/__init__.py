"""`fit`, its three engines, and the result that they share. Nothing here knows a model by name."""
