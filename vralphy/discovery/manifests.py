"""Reading the manifests and task files of a project, in its root and below."""

import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from vralphy.errors import BadFile
from vralphy.files import normalise

# A manifest or a test in such a folder is not one of the project's own.
_ASIDE = re.compile(
    r"(^|/)(\.[^/]+|_*(examples?|samples?|demos?|playgrounds?|templates?|fixtures?|test-?data|docs?|website|fuzz"
    r"|bench\w*|vendor|third[-_]party)_*)/",
    re.IGNORECASE,
)

_IN_TESTS = re.compile(r"(^|/)(tests?|__tests__)/")


class Manifests:
    """A project's files, without examples, docs and vendored code. Paths are relative to the root, which is "."."""

    def __init__(self, root: Path, files: list[str]) -> None:
        self.root = root
        self._matches = dict[str, list[str]]()
        self.files = [path for path in files if not _ASIDE.search(path)]

    def matching(self, pattern: str, folder: str = ".") -> list[str]:
        if pattern not in self._matches:
            self._matches[pattern] = list(filter(re.compile(pattern).search, self.files))
        return [path for path in self._matches[pattern] if is_under(path, [folder])]

    def folders(self, names: str) -> list[str]:
        """The folders that have a file whose name matches this regular expression. Parents come first."""
        found = {posixpath.dirname(path) or "." for path in self.matching(rf"(^|/)({names})$")}
        own = (folder for folder in found if not _IN_TESTS.search(folder))
        return sorted(own, key=lambda folder: Path(folder).parts)

    def has(self, folder: str, name: str) -> bool:
        return (self.root / folder / name).exists()

    def text(self, folder: str, name: str) -> str:
        file = self.root / folder / name
        return normalise(file.read_text("utf-8", errors="replace")) if file.is_file() else ""

    def data(self, folder: str, name: str) -> dict[str, Any]:
        """A JSON, YAML or TOML file. Only the root's must be valid: one below may be a template."""
        import yaml  # slow to import

        text = self.text(folder, name)
        load: Callable[[str], object]
        if name.endswith("json"):
            load = json.loads
        elif name.endswith("yaml"):
            load = yaml.safe_load
        else:
            load = tomllib.loads
        try:
            return table(load(text)) if text else {}
        except (ValueError, RecursionError, yaml.YAMLError) as error:
            if folder != ".":
                return {}
            line = re.search(r"line (\d+)", str(error))
            raise BadFile(self.root / name, int(line[1]) if line else None, f"is not valid: {error}") from None


def table(data: object, *keys: str) -> dict[str, Any]:
    """The table under these keys. Anything else there counts as empty."""
    for key in keys:
        data = table(data).get(key)
    return data if isinstance(data, dict) else {}


def join(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


def is_under(path: str, folders: Iterable[str]) -> bool:
    return any(folder in (".", path) or path.startswith(f"{folder}/") for folder in folders)


def is_member(folder: str, workspace: str, patterns: object) -> bool:
    """Whether a workspace's list of globs includes a folder. A glob that starts with `!` excludes it."""
    globs = map(str, patterns if isinstance(patterns, list) else [])
    fitting = [glob for glob in globs if re.fullmatch(_as_pattern(join(workspace, glob.lstrip("!"))), folder)]
    return folder != workspace and bool(fitting) and not any(glob.startswith("!") for glob in fitting)


def _as_pattern(glob: str) -> str:
    return re.escape(glob).replace(r"\*\*/", "(.*/)?").replace(r"\*\*", ".*").replace(r"\*", "[^/]*")
