"""One scan of the work tree."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from vralphy.repo.git import ABSENT, Git, entry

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
    head: str = ABSENT
    index: str = ABSENT
    dirty: bool = True  # the file differs from the index
    deleted: bool = False
    submodule: bool = False
    is_wanted: bool = False  # a new file that belongs in the commit, whatever it looks like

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


def scan(git: Git, private_index: Mapping[str, str] | None = None) -> Status:
    """`private_index` is the environment for one, which git may refresh. The user's is only read."""
    status, untracked = Status(), Change()
    status.unfinished = next((name for marker, name in _OPERATIONS.items() if (git.dir / marker).exists()), None)
    records = git.paths(
        *("status", "--porcelain=v2", "-z", "--branch", "--no-renames"),
        *("--no-ahead-behind", "--untracked-files=all", "--ignored=matching"),
        "--ignore-submodules=untracked",
        env=private_index or {"GIT_OPTIONAL_LOCKS": "0"},
    )
    for record in records:
        kind, rest = record[0], record[2:]
        if kind == "#":
            name, _, value = rest.partition(" ")
            if name == "branch.oid" and value != "(initial)":
                status.head = value
            elif name == "branch.head" and value != "(detached)":
                status.branch = value
        elif kind == "1":
            states, sub, head_mode, index_mode, _, head, index, path = rest.split(" ", 7)
            status.changes[path] = Change(
                entry(head_mode, head),
                entry(index_mode, index),
                dirty=states[1] != ".",
                deleted=states[1] == "D",
                submodule=sub[0] == "S",
            )
        elif kind == "u":
            status.unfinished = status.unfinished or "merge"
            status.changes[rest.split(" ", 9)[9]] = Change()
        elif kind == "?":
            status.changes[rest] = replace(status.changes[rest], dirty=True) if rest in status.changes else untracked
        elif kind == "!":
            status.ignored.append(rest)
    return status
