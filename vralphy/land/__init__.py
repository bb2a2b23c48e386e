"""Putting green candidates on the user's branch, in order."""
