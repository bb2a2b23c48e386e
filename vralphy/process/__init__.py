"""Supervised subprocesses: bounded in time and memory, with nothing left behind."""
