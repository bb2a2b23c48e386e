"""Checking against the specs, research, and learning from trouble. The model proposes; this code applies."""
