"""Research, reviews, and lessons from failed attempts. A model only answers; this code writes the files."""
