"""Acceptance scenarios: scripts that use the product, kept outside git and run by vralphy."""
