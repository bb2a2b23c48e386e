"""Three-way merges of trees and of texts. Neither touches a checkout."""

import tempfile
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path

from vralphy.repo.entry import Entry
from vralphy.repo.git import Git, GitError
from vralphy.repo.saves import scratch_commit
from vralphy.utf8 import to_text

_FOLLOW_MOVES = {
    "GIT_CONFIG_PARAMETERS": "'merge.renames=true' 'merge.directoryRenames=conflict' 'merge.conflictStyle=merge'"
}


@dataclass(frozen=True, kw_only=True)
class Merged:
    tree: str  # with markers where text conflicts
    conflicts: set[str]
    unmarked: dict[str, str]  # by path, a message for each conflict that has no markers in a file


def merge_trees(git: Git, *, base: str, kept: str, other: str, names: tuple[str, str]) -> Merged:
    """Merge two trees, following renames and keeping modes. Where a binary file conflicts, `kept` wins.

    `names` stand for `kept` and `other` in the messages. The markers call them "current" and "saved".
    """
    # Before git 2.40, `merge-tree` has no option for the base, so each side becomes a commit with that as its parent.
    root = scratch_commit(git, None, f"{base}^{{tree}}", "Base")
    sides = [scratch_commit(git, root, f"{tree}^{{tree}}", "Side") for tree in (kept, other)]
    done = git.raw("merge-tree", "--write-tree", "--name-only", "-z", *sides, env=_FOLLOW_MOVES, allow=(1,))
    # The output has the tree, the conflicted paths, an empty field, and then for each message:
    # a number of paths, those paths, the kind of message and its text.
    fields = iter(to_text(done.stdout, exact=True).split("\0"))
    if not (tree := next(fields)):
        raise GitError(f"`git merge-tree` failed: {to_text(done.stderr).strip()}")
    conflicts = set(takewhile(bool, fields))
    unmarked = {}
    for number in takewhile(bool, fields):
        paths = list(islice(fields, int(number)))
        kind = next(fields)
        message = next(fields).strip()
        if kind.startswith("CONFLICT") and kind != "CONFLICT (contents)":
            conflicts.add(paths[0])
            message = message.replace(f" {sides[0]}", f" {names[0]}")
            message = message.replace(f" {sides[1]}", f" {names[1]}")
            unmarked[paths[0]] = message
    marked = _name_the_sides(git, tree, paths=conflicts, sides=sides)
    # Git reports two different targets of a link as a conflict of contents, but cannot put markers in a link.
    for path in conflicts - unmarked.keys() - marked.keys():
        unmarked[path] = f"Both sides have changed {path}, and the version of {names[0]} was left in place."
    return Merged(tree=git.make_tree(tree, marked) if marked else tree, conflicts=conflicts, unmarked=unmarked)


def _name_the_sides(git: Git, tree: str, *, paths: set[str], sides: list[str]) -> dict[str, Entry]:
    """New entries for the files with conflict markers, with "current" and "saved" in place of git's commit ids."""
    if not paths:
        return {}
    kept, other = (f" {side}".encode() for side in sides)
    with git.scratch_index(tree) as index:
        files = {path: item for path, item in git.staged(index).items() if path in paths and item.is_file}
    renamed = {}
    for (path, item), data in zip(files.items(), git.read(files.values()), strict=True):
        if kept in data:
            with_names = data.replace(kept, b" current").replace(other, b" saved")
            renamed[path] = Entry(mode=item.mode, oid=git.store(with_names))
    return renamed


def merge_text(git: Git, *, current: bytes, base: bytes, saved: bytes, union: bool = False) -> tuple[bytes, bool]:
    """Return the merged text, and whether it has no conflict. A binary file counts as a conflict, and `saved` wins."""
    versions = {"current": current, "base": base, "saved": saved}
    options = [word for name in versions for word in ("-L", name)]
    if union:
        options.append("--union")
    with tempfile.TemporaryDirectory(prefix="vralphy-") as folder:
        for name, data in versions.items():
            Path(folder, name).write_bytes(data)
        merged = git.raw("merge-file", "-p", *options, *(f"{folder}/{name}" for name in versions), allow=range(256))
    if merged.returncode > 127:  # an error; lower codes count the conflicts
        return saved, False
    return merged.stdout, merged.returncode == 0
