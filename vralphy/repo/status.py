"""One scan of the work tree."""

from dataclasses import dataclass, field

from vralphy.repo.git import ABSENT, Git, entry

_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


@dataclass
class Change:
    head: str = ABSENT
    index: str = ABSENT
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


def scan(git: Git) -> Status:
    status = Status()
    status.unfinished = next((name for marker, name in _OPERATIONS.items() if (git.dir / marker).exists()), None)
    records = git.paths(
        *("--no-optional-locks", "status", "--porcelain=v2", "-z", "--branch", "--no-renames"),
        *("--no-ahead-behind", "--untracked-files=all", "--ignored=matching"),
        "--ignore-submodules=untracked",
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
            status.changes.setdefault(rest, Change()).dirty = True
        elif kind == "!":
            status.ignored.append(rest)
    return status
