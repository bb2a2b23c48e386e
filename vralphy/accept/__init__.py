"""Checking the product against its specs: a review suggests faults, and scenarios decide."""
