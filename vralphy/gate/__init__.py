"""The gate: running the project's build, lint and test commands on a commit, to decide whether it is green."""
