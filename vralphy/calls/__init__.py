"""Calling engines: fallback, waits, budgets, prompts and the sandbox."""
