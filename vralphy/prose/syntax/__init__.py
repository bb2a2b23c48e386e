"""Reading a workflow's text, and checking it before it runs."""
