"""Bringing saved work back into the work tree."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from vralphy.errors import Stop
from vralphy.files import write_file
from vralphy.repo import private
from vralphy.repo.git import Difference, Git, files_under, is_file, remove
from vralphy.repo.saves import Save, Saves
from vralphy.repo.status import scan


@dataclass(frozen=True)
class Restored:
    files: list[str]
    conflicts: list[str]
    backup: int | None  # the save that holds what this overwrote


def restore(saves: Saves, save: Save) -> Restored:
    """Apply a save to the files, merging with what was committed since. The index stays as it is.

    Uncommitted versions of the same files are saved, then replaced. A save with no base holds
    whole versions of files, and is not merged.
    """
    git, status = saves.git, scan(saves.git)
    changes, copies = git.diff(save.base, save.commit), saves.copies(save.id)
    paths = sorted({*changes, *copies})
    check_room(git, paths, {path for path, change in changes.items() if not change.new})
    since = git.diff(save.base, status.head)
    committed = {path: since[path].new if path in since else c.old for path, c in changes.items()}
    present = [path for path in paths if is_file(git.top, path)]
    outside_git = [path for path in present if not committed.get(path)]
    at_risk = {path for path in present if path in status.changes}.union(outside_git, git.filtered_out(committed))
    backup = None
    if at_risk:
        reason = f"files as they were before restoring {save.id}"
        backup = saves.save_files(status.head, at_risk, reason, private_paths=outside_git)
    entries, conflicts = {}, []
    for path in sorted(changes.keys() - copies.keys()):
        entries[path], clean = merge_file(git, changes[path], committed[path] if save.base else changes[path].old)
        conflicts += [] if clean else [path]
    for path in (path for path, item in entries.items() if not item):
        remove(git.top, path)
    if wanted := {path: item for path, item in entries.items() if item}:
        with git.scratch_index(None) as env:
            git.stage(wanted, env=env)
            git.run("checkout-index", "--force", "--all", env=env)
    for path, copy in copies.items():
        private.put(saves.store(save.id), copy, git.top / path)
        change = changes.get(path)
        if save.base and change and committed[path] not in (change.old, change.new):
            conflicts += [] if _merge_copy(git, path, change.old, committed[path]) else [path]
    return Restored(paths, conflicts, backup)


def _merge_copy(git: Git, path: str, old: str, current: str) -> bool:
    """Merge later commits into a restored copy, in the form that files have on disk. True if that was clean."""
    file = git.top / path
    if file.is_symlink() or not current.startswith("100"):
        return False
    versions = [git.as_checked_out(path, current), git.as_checked_out(path, old), file.read_bytes()]
    merged, clean = merge_text(git, versions)
    write_file(file, merged)
    return clean


def check_room(git: Git, paths: list[str], deleted: set[str]) -> None:
    """Git would clear a folder that stands where a file goes, or the reverse, without a word."""
    for path in set(paths) - deleted:
        for other in in_the_way(git, path) - deleted:
            raise Stop(f"{other} is in the way of {path}; move it and try again")


def in_the_way(git: Git, path: str) -> set[str]:
    """The files inside a folder at this path, or in the place of one of its own folders."""
    others = [*files_under(git.top, path), *map(str, Path(path).parents[:-1])]
    return {other for other in others if other != path and is_file(git.top, other)}


def merge_file(git: Git, change: Difference, current: str, *options: str) -> tuple[str, bool]:
    """The entry to write, and whether it came about without a conflict."""
    if current in (change.old, change.new):
        return change.new, True
    if not (current.startswith("100") and change.new.startswith("100")):
        return change.new, False
    merged, clean = merge_text(git, git.read([current, change.old, change.new]), *options)
    return f"{change.new[:6]} {git.store(merged)}", clean


def merge_text(git: Git, versions: list[bytes], *options: str) -> tuple[bytes, bool]:
    """From the current, the base and the saved version. Of a binary file the saved one wins, as a conflict."""
    with tempfile.TemporaryDirectory(prefix="vralphy-") as folder:
        files = [Path(folder, name) for name in ("current", "base", "saved")]
        for file, data in zip(files, versions, strict=True):
            file.write_bytes(data)
        labels = [word for file in files for word in ("-L", file.name)]
        merged = git.raw("merge-file", "-p", *options, *labels, *map(str, files), allow=range(256))
    return versions[2] if merged.returncode > 127 else merged.stdout, merged.returncode == 0
