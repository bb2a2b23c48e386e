"""The user's uncommitted changes. A run leaves them alone, unless it is told to adopt them into its own work."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from vralphy.checkouts.content import content_guard
from vralphy.errors import Stop
from vralphy.project.layout import Project
from vralphy.repo import kinds
from vralphy.repo.entry import ABSENT, Entry
from vralphy.repo.git import is_file
from vralphy.repo.saves import Saves
from vralphy.repo.status import Change, Status
from vralphy.settings.config import GateConfig
from vralphy.text import listing

_MAX_SHOWN = 5000
_MAX_SHOWN_BYTES = 1_000_000


def changes_of(project: Project, status: Status) -> dict[str, Change]:
    """The changed and untracked files, apart from caches and vralphy's own files, such as the plan and the specs."""
    top = project.git.top
    return {
        path: change
        for path, change in status.changes.items()
        if not (project.is_input(path) or _is_own_output(top / path))
        if change.head or not kinds.is_by_product(top, path)
    }


def adopt(
    project: Project, config: GateConfig, status: Status, paths: Iterable[str]
) -> tuple[dict[str, Entry], list[str]]:
    """Store the files as git objects. Returns their entries by path, and the reasons why any were refused."""
    git = project.git
    guard = content_guard(project, config)
    included = set()
    problems = []
    for path in (path for path in paths if not path.endswith("/")):
        if problem := guard(path, status.changes[path].head):
            problems.append(problem)
        else:
            included.add(path)
    if inside := [path for path in included if status.changes[path].submodule]:
        raise Stop(f"vralphy cannot adopt changes in a submodule: {listing(inside)}; commit them")
    gone = {path: ABSENT for path in included if not is_file(git.top, path)}
    tree = git.make_tree(status.head, gone, included - gone.keys())
    return {path: change.new for path, change in git.diff(status.head, tree).items()}, problems


def save(project: Project, status: Status, adopted: Iterable[str]) -> dict[str, int]:
    """Save the adopted files, and versions of them that only the user's index holds. Returns save numbers by reason."""
    saves = Saves(project.git)
    changes = {path: status.changes[path] for path in adopted if path in status.changes}
    saved = {}
    if changes:
        reason = "your uncommitted changes, as adopted"
        saved[reason] = saves.save_files(status.head, changes, reason)
    staged = {
        path: change.index
        for path, change in changes.items()
        if change.dirty and change.index not in (change.head, ABSENT)
    }
    if staged:
        reason = "staged versions that differ from the files"
        saved[reason] = saves.save_entries(status.head, staged, reason)
    return saved


def small_ones(project: Project, paths: Iterable[str]) -> list[str]:
    """Those of the untracked `paths` that are small enough to copy for an engine to read."""
    top = project.git.top
    files = [path for path in sorted(paths) if is_file(top, path) and (top / path).lstat().st_size <= _MAX_SHOWN_BYTES]
    return files[:_MAX_SHOWN]


def _is_own_output(file: Path) -> bool:
    """Whether vralphy itself prints to this file, as with `vralphy build > night.log`."""
    for stream in (1, 2):
        with suppress(OSError):
            if os.path.samestat(file.stat(), os.fstat(stream)):
                return True
    return False
