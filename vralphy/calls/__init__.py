"""Calling engines: fallback, waits, budgets and prompts."""
