"""Tasks that come from GitHub issues and from the files of other tools."""
