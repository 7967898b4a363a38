"""Pictures of a fitted mixture, from its summaries."""
