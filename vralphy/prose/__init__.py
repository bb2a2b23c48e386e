"""Workflows: reading, checking and running `.prose` programs."""
