"""Bringing saved work back into a checkout, whole or not at all."""

from dataclasses import dataclass

from vralphy.errors import Stop
from vralphy.files import write_file
from vralphy.repo import private
from vralphy.repo.entry import ABSENT, Entry
from vralphy.repo.git import Git, in_the_way, is_file, make_room
from vralphy.repo.merge import merge_text, merge_trees
from vralphy.repo.saves import Save, Saves
from vralphy.repo.status import Status
from vralphy.repo.submodules import submodules


@dataclass(frozen=True)
class Restored:
    files: list[str]
    conflicts: list[str]
    backup: int | None  # the save that holds what this overwrote


def restore(saves: Saves, save: Save, status: Status) -> Restored:
    """Apply a save to the files, merging with what was committed since. The index stays as it is.

    Uncommitted versions of the same files are saved, then replaced. A save with no base holds
    whole versions of files, and is not merged.
    """
    git = saves.git
    changes = git.diff(save.base, save.commit)
    copies = saves.copies(save.id)
    entries = {path: change.new for path, change in changes.items()}
    conflicts: list[str] = []
    if save.base and status.head and save.base != status.head:
        merged = merge_trees(git, base=save.base, kept=status.head, other=save.commit, names=("current", "saved"))
        entries = {path: change.new for path, change in git.diff(status.head, merged.tree).items()}
        entries |= {path: changes[path].new for path in merged.unmarked if path in changes and changes[path].new}
        conflicts = sorted(merged.conflicts - copies.keys())
    paths = sorted({*entries, *copies})
    _check_room(git, paths, deleted={path for path, item in entries.items() if not item})
    with git.scratch_index(status.head) as index:
        committed = git.staged(index)
    # Merging can fail, so it comes before the first file is written.
    merged_copies = {
        path: _merge_copy(saves, save, path, git=git, old=changes[path].old, current=committed.get(path, ABSENT))
        for path in copies.keys() & changes.keys()
        if save.base and committed.get(path, ABSENT) not in (changes[path].old, changes[path].new)
    }
    merged_copies |= _merge_in_submodules(saves, save)
    backup = _back_up(saves, save, status, {path: committed.get(path, ABSENT) for path in paths})
    git.write_files({path: item for path, item in entries.items() if path not in copies})
    for path, copy in copies.items():
        make_room(git.top, path)
        private.put(saves.store(save.id), copy, git.top / path)
    for path, (data, is_clean) in merged_copies.items():
        if data is not None:
            write_file(git.top / path, data)
        if not is_clean:
            conflicts.append(path)
    return Restored(files=paths, conflicts=conflicts, backup=backup)


def _back_up(saves: Saves, save: Save, status: Status, committed: dict[str, Entry]) -> int | None:
    """Save the files that the restore will overwrite and that git could not bring back. Returns the save's number."""
    git = saves.git
    present = [path for path in committed if is_file(git.top, path)]
    outside_git = [path for path in present if not committed[path]]
    at_risk = {path for path in present if path in status.changes}.union(outside_git, git.filtered_out(committed))
    if not at_risk:
        return None
    reason = f"files as they were before restoring {save.id}"
    return saves.save_files(status.head, at_risk, reason, private_paths=outside_git)


def _merge_in_submodules(saves: Saves, save: Save) -> dict[str, tuple[bytes | None, bool]]:
    """Merge the saved files that have changed since the save in a submodule's own commits."""
    merged = {}
    copies = saves.copies(save.id)
    if not save.base:
        return {}
    for module in submodules(saves.git):
        if git := module.git:
            commit_at_save = saves.git.resolve(f"{save.base}:{module.path}")
            base = git.resolve(f"{commit_at_save}^{{commit}}")
            for name, change in git.diff(base, git.resolve("HEAD")).items():
                path = f"{module.path}/{name}"
                if path in copies:
                    merged[path] = _merge_copy(saves, save, path, git=git, old=change.old, current=change.new)
    return merged


def _merge_copy(
    saves: Saves, save: Save, path: str, *, git: Git, old: Entry, current: Entry
) -> tuple[bytes | None, bool]:
    """Merge later commits into a private copy. Returns the bytes to write, and whether there was no conflict.

    The bytes are None if the copy cannot be merged. `git` is the repository that tracks the file.
    """
    copy = saves.copies(save.id)[path]
    name = str((saves.git.top / path).relative_to(git.top))
    if copy.is_link or copy == private.DELETED or not current.is_file:
        return None, False
    return merge_text(
        git,
        current=git.as_checked_out(name, current),
        base=git.as_checked_out(name, old),
        saved=(saves.store(save.id) / copy.digest).read_bytes(),
    )


def _check_room(git: Git, paths: list[str], *, deleted: set[str]) -> None:
    """Raise Stop if a folder stands where a file goes, or the reverse, since writing would silently delete it."""
    for path in set(paths) - deleted:
        for other in in_the_way(git.top, path) - deleted:
            raise Stop(f"{other} is in the way of {path}; move it and try again")
