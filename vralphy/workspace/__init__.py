"""A work tree during a run: whose files are whose, saving before overwriting, and resuming."""
