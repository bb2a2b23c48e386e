"""The commit that a run builds on, and its delivery to the user's branch."""
