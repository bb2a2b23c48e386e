"""The commands that are more than a view and less than a loop."""
