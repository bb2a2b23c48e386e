"""Matching paths against globs, by the rules of `.gitignore`."""

from collections.abc import Callable


def matcher(globs: tuple[str, ...], prefix: str = "") -> Callable[[str], bool]:
    """Return a test for work-tree paths. The gitignore-style `globs` are relative to the folder `prefix`."""
    if not globs:
        return lambda _: False
    import pathspec  # slow to import

    spec = pathspec.GitIgnoreSpec.from_lines(globs)
    return lambda path: path.startswith(prefix) and spec.match_file(path[len(prefix) :])
