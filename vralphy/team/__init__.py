"""Finishing a pull request: its failed checks, its comments, and conflicts with its base."""
