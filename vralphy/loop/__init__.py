"""The step, and the loops made of it. Nothing here prints: it emits events."""
