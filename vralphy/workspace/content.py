"""The guards on what a file holds. They run before it enters git."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from vralphy.files import normalise
from vralphy.project.config import GateConfig, matcher
from vralphy.project.layout import Project
from vralphy.repo import kinds
from vralphy.repo.git import Git

_CONFLICT = re.compile(rb"(?m)^(?:<{7}|>{7})(?: |\r?$)")


def content_guard(project: Project, config: GateConfig) -> Callable[[str, str], str | None]:
    """A function from a changed path and its old entry to why it may not be committed."""
    exempt, git, largest = matcher(config.exempt, project.prefix), project.git, config.max_file_size
    return lambda path, old: None if exempt(path) else _inspect(git, path, old, largest)


def _inspect(git: Git, path: str, old_entry: str, largest: int) -> str | None:
    """What the old version already had is no reason."""
    file = git.top / path
    if file.is_symlink() or not file.is_file():
        return None
    if not old_entry and kinds.has_secret_name(path):
        return f"{path} is a secrets file; delete it, or list it in .gitignore"
    if (size := file.stat().st_size) > largest:
        if old_entry and int(git.run("cat-file", "-s", old_entry[7:])) > largest:
            return None
        return f"{path} has {size:,} bytes, over the limit of {largest:,} (gate.max_file_size)"
    data = file.read_bytes()
    secrets = kinds.secrets_in(data)
    markers = len(_CONFLICT.findall(data)) if b"<<<<<<<" in data or b">>>>>>>" in data else 0
    if not secrets and not markers:
        return None
    [old] = git.read([old_entry])
    if added := [kind for secret, kind in secrets.items() if secret not in old]:
        return f"{path} holds what looks like {added[0]}; read it from the environment instead"
    return f"{path} holds conflict markers" if markers > len(_CONFLICT.findall(old)) else None


def hidden_sources(git: Git, ignored: Iterable[str], floor: str, old_excludes: str) -> tuple[list[str], list[str]]:
    """The source files among newly ignored paths: those under a new rule, and under an old one."""
    sources = {}
    for path in ignored:
        if files := list(filter(kinds.is_source, kinds.handmade(git.top, path))):
            sources[f"./{path}"] = files
    if not sources:
        return [], []
    names = os.fsencode("".join(f"{path}\0" for path in sources))
    answer = git.raw("check-ignore", "-v", "-z", "--stdin", stdin=names, allow=(1, 128)).stdout
    fields = iter(os.fsdecode(answer).split("\0"))
    by_new_rule: list[str] = []
    by_old_rule: list[str] = []
    for source, _, rule, path in zip(fields, fields, fields, fields, strict=False):
        if source.endswith("info/exclude"):
            old_rules = old_excludes
        elif Path(source).is_absolute():  # the user's global file
            old_rules = rule
        else:
            old_rules = git.ask("cat-file", "blob", f"{floor}:{source}") or ""
        is_old = rule.strip() in map(str.strip, normalise(old_rules).split("\n"))
        (by_old_rule if is_old else by_new_rule).extend(sources[path])
    return by_new_rule, by_old_rule
