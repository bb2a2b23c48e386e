"""Finding out from a project's files how it is set up, linted and tested."""
