"""Running `git status`, and reading its output."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from vralphy.repo.entry import ABSENT, Entry
from vralphy.repo.git import Git

_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


@dataclass(frozen=True)
class Change:
    head: Entry = ABSENT
    index: Entry = ABSENT
    dirty: bool = True  # the file differs from the index
    deleted: bool = False
    submodule: bool = False

    @property
    def untracked(self) -> bool:
        return not self.head and not self.index


@dataclass
class Status:
    branch: str | None = None
    head: str | None = None
    changes: dict[str, Change] = field(default_factory=dict)  # a nested repository ends in "/"
    ignored: list[str] = field(default_factory=list)  # so does an ignored folder
    unfinished: str | None = None  # the git command that is half done


def unfinished_command(git_folder: Path) -> str | None:
    """The git command that is half done in the checkout that this `.git` belongs to."""
    return next((name for marker, name in _OPERATIONS.items() if (git_folder / marker).exists()), None)


def scan(git: Git) -> Status:
    """Compare a checkout with its HEAD. Its index is only read."""
    status = _status(git, "--ignore-submodules=untracked", env={"GIT_OPTIONAL_LOCKS": "0"})
    status.unfinished = unfinished_command(git.dir) or status.unfinished
    return status


def scan_private(git: Git, *, index: Mapping[str, str] | None = None, within: Iterable[str] = ()) -> Status:
    """Compare the files of a private checkout with an index. HEAD is ignored, since git sees the user's HEAD there."""
    pathspecs = (f":(literal){path}" for path in within)
    status = _status(git, "--ignore-submodules=dirty", "--", *pathspecs, env=index)
    changes = {path: replace(change, head=change.index) for path, change in status.changes.items() if change.dirty}
    return Status(changes=changes, ignored=status.ignored)


def _status(git: Git, *options: str, env: Mapping[str, str] | None) -> Status:
    status = Status()
    untracked = Change()
    records = git.paths(
        *("status", "--porcelain=v2", "-z", "--branch", "--no-renames"),
        *("--no-ahead-behind", "--untracked-files=all", "--ignored=matching"),
        *options,
        env=env,
    )
    # The first character of a record is its kind: # header, 1 changed, u unmerged, ? untracked, ! ignored.
    for record in records:
        kind = record[0]
        rest = record[2:]
        if kind == "#":
            name, _, value = rest.partition(" ")
            if name == "branch.oid" and value != "(initial)":
                status.head = value
            elif name == "branch.head" and value != "(detached)":
                status.branch = value
        elif kind == "1":
            states, sub, head_mode, index_mode, _, head, index, path = rest.split(" ", 7)
            status.changes[path] = Change(
                head=Entry.of(head_mode, head),
                index=Entry.of(index_mode, index),
                dirty=states[1] != ".",
                deleted=states[1] == "D",
                submodule=sub[0] == "S",
            )
        elif kind == "u":
            status.unfinished = "merge"
            status.changes[rest.split(" ", 9)[9]] = Change()
        elif kind == "?" and rest in status.changes:  # removed from the index, but still on disk
            status.changes[rest] = replace(status.changes[rest], dirty=True)
        elif kind == "?":
            status.changes[rest] = untracked
        elif kind == "!":
            status.ignored.append(rest)
    return status


def stashes(git: Git) -> set[str]:
    return set(git.run("stash", "list", "--format=%H").split())


def stashed_paths(git: Git, stash: str) -> list[str]:
    return git.paths("stash", "show", "--include-untracked", "--name-only", "--no-renames", "-z", stash)
