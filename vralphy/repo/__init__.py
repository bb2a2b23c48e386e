"""Git: status, commits, saved work. Paths here are relative to the top of the work tree."""
