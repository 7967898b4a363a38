"""Component families with their base measures."""
