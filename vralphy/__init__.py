"""Runs a coding-agent CLI over a plan, one task at a time, and commits only on green."""

__version__ = "0.1.0"
