"""Matching paths against globs, by the rules of `.gitignore`."""

from collections.abc import Callable


def matcher(globs: tuple[str, ...], prefix: str = "") -> Callable[[str], bool]:
    """Tests work-tree paths against gitignore-style globs that start at `prefix`."""
    if not globs:
        return lambda _: False
    import pathspec  # slow to import

    spec = pathspec.GitIgnoreSpec.from_lines(globs)
    return lambda path: path.startswith(prefix) and spec.match_file(path[len(prefix) :])
