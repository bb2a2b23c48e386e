"""The guards on a file's content. They run before it enters git."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from vralphy import masking
from vralphy.files import normalise
from vralphy.globs import matcher
from vralphy.project.layout import Project
from vralphy.repo import kinds
from vralphy.repo.entry import Entry
from vralphy.repo.git import Git, GitError
from vralphy.settings.config import GateConfig

_CONFLICT = re.compile(rb"(?m)^(?:<{7}|>{7})(?: |\r?$)")


def content_guard(project: Project, config: GateConfig) -> Callable[[str, Entry], str | None]:
    """A function from a changed path and its old entry to why it may not be committed."""
    exempt = matcher(config.exempt, project.prefix)
    git = project.git
    largest = config.max_file_size

    def guard(path: str, old_entry: Entry) -> str | None:
        if not old_entry and not exempt(path) and (kind := _new_secret(os.fsencode(path))):
            return f"the name of {path} holds {kind}; use another name"
        if (git.top / path).is_symlink():
            return _inspect_link(git.top, path)
        return None if exempt(path) or not (git.top / path).is_file() else _inspect(git, path, old_entry, largest)

    return guard


def links_turned_outward(git: Git, changed: Iterable[str]) -> list[str]:
    """The problems of unchanged links that lead through a changed path, and now out of the repository."""
    changed = set(changed)
    if not any((git.top / path).is_symlink() for path in changed):
        return []
    problems = []
    for path in (path for path, item in git.staged().items() if item.is_link and path not in changed):
        if (git.top / path).is_symlink() and not changed.isdisjoint(_way_of(git.top, path)):
            problems.append(_inspect_link(git.top, path))
    return list(filter(None, problems))


def _way_of(top: Path, path: str) -> set[str]:
    """The links that are passed in following a link."""
    passed = set[str]()
    pending = [path]
    while pending:
        link = top / pending.pop()
        place = link.parent
        for part in Path(os.readlink(link)).parts:
            step = os.path.relpath(place / part, top)
            if (place / part).is_symlink() and step not in passed:
                passed.add(step)
                pending.append(step)
            place = Path(os.path.realpath(place / part))
    return passed


def _inspect_link(top: Path, path: str) -> str | None:
    """A link must lead to the same file in every clone, so it may not leave the work tree even on the way."""
    target = os.readlink(top / path)
    as_written = Path(os.path.normpath(Path(path).parent / target))
    as_followed = Path(os.path.relpath(os.path.realpath(top / path), top))
    if as_written.is_absolute() or {*as_written.parts[:1], *as_followed.parts[:1]} & {"..", ".git"}:
        return f"{path} is a link that points out of the repository, to {target}; use a relative one that stays inside"
    if kind := _new_secret(os.fsencode(target)):
        return f"{path} is a link whose target holds {kind}; delete it"
    return None


def _new_secret(data: bytes, *, old: bytes = b"") -> str | None:
    """Words for the first secret in the data that neither its old version nor the repository holds."""
    secrets = masking.secrets_in(data)
    return next((kind for secret, kind in secrets.items() if not (secret in old or masking.is_public(secret))), None)


def _inspect(git: Git, path: str, old_entry: Entry, largest: int) -> str | None:
    """A problem that the old version had already does not count."""
    file = git.top / path
    if not os.access(file, os.R_OK):
        return f"{path} cannot be read; correct its permissions"
    if not old_entry and kinds.has_secret_name(path):
        return f"{path} is a secrets file; delete it, or list it in .gitignore"
    if file.stat().st_size > largest:
        try:
            size = git.stored_size(path)
        except GitError as error:
            return f"git will not stage {path}: {error}"
        if size <= largest or (old_entry and int(git.run("cat-file", "-s", old_entry.oid)) > largest):
            return None
        return f"{path} has {size:,} bytes, over the limit of {largest:,} (gate.max_file_size)"
    data = file.read_bytes()
    markers = len(_CONFLICT.findall(data)) if b"<<<<<<<" in data or b">>>>>>>" in data else 0
    if not markers and not masking.secrets_in(data):
        return None
    old = git.as_checked_out(path, old_entry)
    if kind := _new_secret(data, old=old):
        return f"{path} holds {kind}; leave it out, or read it from the environment"
    return f"{path} holds conflict markers" if markers > len(_CONFLICT.findall(old)) else None


def hidden_sources(git: Git, ignored: Iterable[str], start_tree: str) -> tuple[list[str], list[str]]:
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
        is_users = Path(source).is_absolute()  # no engine can reach their own files
        old_rules = rule if is_users else git.ask("cat-file", "blob", f"{start_tree}:{source}") or ""
        is_old = rule.strip() in map(str.strip, normalise(old_rules).split("\n"))
        (by_old_rule if is_old else by_new_rule).extend(sources[path])
    return by_new_rule, by_old_rule
