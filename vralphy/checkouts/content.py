"""Checks that keep secrets, conflict markers, huge files and links out of the repository from being committed."""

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
    """Return a function that takes a changed path and its old entry, and says why it may not be committed, or None."""
    exempt = matcher(config.exempt, project.prefix)
    git = project.git
    largest = config.max_file_size

    def guard(path: str, old_entry: Entry) -> str | None:
        if not old_entry and not exempt(path):
            kind = _new_secret(os.fsencode(path))
            if kind:
                return f"the name of {path} holds {kind}; use another name"
        if (git.top / path).is_symlink():
            return _inspect_link(git.top, path)
        if exempt(path) or not (git.top / path).is_file():
            return None
        return _inspect_file(git, path, old_entry, largest)

    return guard


def links_turned_outward(git: Git, changed: Iterable[str]) -> list[str]:
    """Report each unchanged symlink that passes through a changed one, and now leads out of the repository."""
    changed = set(changed)
    if not any((git.top / path).is_symlink() for path in changed):
        return []
    problems = []
    unchanged_links = (path for path, item in git.staged().items() if item.is_link and path not in changed)
    for path in unchanged_links:
        if (git.top / path).is_symlink() and not changed.isdisjoint(_links_passed(git.top, path)):
            problems.append(_inspect_link(git.top, path))
    return list(filter(None, problems))


def _links_passed(top: Path, path: str) -> set[str]:
    """The other symlinks that are passed on the way when the symlink at `path` is followed."""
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
    """Why a symlink may not be committed, or None.

    It must lead to the same file in every clone, so it may not leave the work tree even on the way.
    """
    target = os.readlink(top / path)
    as_written = Path(os.path.normpath(Path(path).parent / target))
    as_followed = Path(os.path.relpath(os.path.realpath(top / path), top))
    first_parts = {*as_written.parts[:1], *as_followed.parts[:1]}
    if as_written.is_absolute() or first_parts & {"..", ".git"}:
        return f"{path} is a link that points out of the repository, to {target}; use a relative one that stays inside"
    if kind := _new_secret(os.fsencode(target)):
        return f"{path} is a link whose target holds {kind}; delete it"
    return None


def _new_secret(data: bytes, *, old: bytes = b"") -> str | None:
    """Describe the first secret in `data` that is neither in `old` nor in the repository already."""
    for secret, kind in masking.secrets_in(data).items():
        if not (secret in old or masking.is_public(secret)):
            return kind
    return None


def _inspect_file(git: Git, path: str, old_entry: Entry, largest: int) -> str | None:
    """Why a regular file may not be committed, or None. A problem that its old version had too does not count."""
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
        if size <= largest:
            return None
        was_too_large = old_entry and int(git.run("cat-file", "-s", old_entry.oid)) > largest
        if was_too_large:
            return None
        return f"{path} has {size:,} bytes, over the limit of {largest:,} (gate.max_file_size)"
    data = file.read_bytes()
    may_have_markers = b"<<<<<<<" in data or b">>>>>>>" in data  # much faster than the regular expression
    markers = len(_CONFLICT.findall(data)) if may_have_markers else 0
    if not markers and not masking.secrets_in(data):
        return None
    old = git.as_checked_out(path, old_entry)
    if kind := _new_secret(data, old=old):
        return f"{path} holds {kind}; leave it out, or read it from the environment"
    if markers > len(_CONFLICT.findall(old)):
        return f"{path} holds conflict markers"
    return None


def hidden_sources(git: Git, ignored: Iterable[str], start_tree: str) -> tuple[list[str], list[str]]:
    """Split the source files at the `ignored` paths by their ignore rule: added since `start_tree`, or older."""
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
        is_users_file = Path(source).is_absolute()  # no engine can edit the user's own ignore files
        old_rules = rule if is_users_file else git.ask("cat-file", "blob", f"{start_tree}:{source}")
        is_old = rule.strip() in map(str.strip, normalise(old_rules or "").split("\n"))
        if is_old:
            by_old_rule.extend(sources[path])
        else:
            by_new_rule.extend(sources[path])
    return by_new_rule, by_old_rule
