"""The packages that a change adds to a project's manifests."""

import json
import posixpath
import re
import tomllib
from collections.abc import Iterator, Mapping

from vralphy.files import normalise
from vralphy.repo.git import Difference, Git
from vralphy.utf8 import to_text

_MANIFEST = re.compile(r"(^|/)(package\.json|composer\.json|pyproject\.toml|Cargo\.toml|go\.mod|Gemfile)$")
_REQUIREMENTS = re.compile(r"(^|/)(requirements/[^/]+|[^/]*requirements[^/]*)\.(txt|in)$")
# The keys under which JSON and TOML manifests list packages, such as `devDependencies` or `require-dev`.
_TABLE = re.compile(r"dependencies$|^dependency-groups$|^requires?(-dev)?$", re.IGNORECASE)
_REQUIREMENT = r"(?m)^\s*([A-Za-z0-9][\w.-]*)"
_IN_TEXT = {
    "go.mod": r"(?m)^(?:require)?\s+(\S+\.\S+) v\S+(?!.*indirect)(?:\s|$)",
    "Gemfile": r"(?m)^\s*gem\s+['\"]([^'\"]+)",
}


def added(git: Git, changes: Mapping[str, Difference]) -> list[str]:
    before = set[str]()
    after = set[str]()
    for path, change in changes.items():
        if _MANIFEST.search(path) or _REQUIREMENTS.search(path):
            old, new = (normalise(to_text(data)) for data in git.read([change.old, change.new]))
            before.update(_names(posixpath.basename(path), old))
            after.update(_names(posixpath.basename(path), new))
    return sorted(after - before)[:100]


def _names(name: str, text: str) -> list[str]:
    if not name.endswith((".json", ".toml")):
        return re.findall(_IN_TEXT.get(name, _REQUIREMENT), text)
    try:
        load = json.loads if name.endswith(".json") else tomllib.loads
        return list(_in_tables(load(text), ""))
    except (ValueError, RecursionError):
        return []


def _in_tables(data: object, key: str) -> Iterator[str]:
    """The package names in parsed JSON or TOML.

    Dependencies are a table with names for keys, a list of requirements, or a table of such lists by group.
    """
    is_wanted = bool(_TABLE.search(key))
    if isinstance(data, list) and is_wanted:
        for item in data:
            if isinstance(item, str):
                yield from re.findall(_REQUIREMENT, item)[:1]
    elif isinstance(data, dict):
        for name, value in data.items():
            if is_wanted and not isinstance(value, list):
                yield name
            else:
                yield from _in_tables(value, key if is_wanted else name)
