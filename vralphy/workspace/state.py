"""What a run knows about its work tree, and saving files from it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from vralphy.journal.events import Saved
from vralphy.journal.recorder import Recorder
from vralphy.project.config import matcher
from vralphy.project.layout import CONFIG, Project
from vralphy.repo import kinds
from vralphy.repo.git import Git
from vralphy.repo.private import Copy
from vralphy.repo.saves import Saves
from vralphy.repo.status import Change
from vralphy.workspace.user_files import Backups, UserFiles


class TreeState(Struct):
    """Plain data, stored in the journal so that another process can take over after a crash."""

    prefix: str
    branch: str
    base: str | None  # the commit that the next one goes on
    floor: str  # the tree of base plus riders: what a parked task falls back to
    code: str  # names the floor's code; stays the same while only plan and guide change
    riders: dict[str, str]  # uncommitted entries that go with the next green commit
    belongings: UserFiles
    store: str  # the folder with their copies
    config: str | None  # config.toml, or None if there is none
    protect: tuple[str, ...]
    excludes: str  # .git/info/exclude


def read_raw(file: Path) -> str | None:
    return file.read_bytes().decode(errors="surrogateescape") if file.is_file() else None


def tree_folder(git: Git) -> Path:
    return git.state / "trees" / git.tree_name


@dataclass
class Tree:
    """Says whose each path is, and saves files on request."""

    git: Git
    state: TreeState
    recorder: Recorder

    def __post_init__(self) -> None:
        self.project = Project(self.git, self.git.top / self.state.prefix)
        self.config_path = self.state.prefix + CONFIG
        self.saves = Saves(self.git)
        self.freezes_specs = True
        self.protects_specs = False  # in a thread, where a change could not stay in place
        self.reported: set[str] = set()  # belongings whose change the user has heard of
        self.safe = Backups(self.git.top, tree_folder(self.git) / self.state.store, self.state.belongings)
        self._protected = matcher(self.state.protect, self.state.prefix)

    def is_foreign(self, path: str, tracked: bool) -> bool:
        """The user's, a by-product or a nested repository: never staged, never removed."""
        if self.state.belongings.includes(path, tracked):
            return True
        if tracked or path in self.state.riders:
            return False
        top = self.git.top
        if os.path.exists(top / path / ".git") or kinds.is_by_product(top, path):
            return True
        return self.state.belongings.follow_move(top, path)

    def is_protected(self, path: str) -> bool:
        if self.protects_specs and self.project.is_frozen(path):
            return True
        return self._protected(path) and not self.project.is_input(path)

    def is_work(self, path: str, change: Change) -> bool:
        """Whether a change here is the engine's to make."""
        if self.project.is_frozen(path) or path == self.config_path or self.is_protected(path):
            return False
        return not self.is_foreign(path, bool(change.head))

    def save(self, paths: Iterable[str], reason: str, private: Iterable[str] = ()) -> int:
        paths, belongings = list(paths), self.state.belongings
        private = [*private, *(p for p in paths if p in belongings.paths or p in belongings.copies)]
        base, task = self.state.base, self.recorder.task
        return self.announce(self.saves.save_files(base, paths, reason, task, private_paths=private), reason)

    def save_version(self, path: str, reason: str) -> int:
        """Save one file so that it comes back as it is, not merged with later commits."""
        private = [path] if path in self.state.belongings.copies else []
        task = self.recorder.task
        return self.announce(self.saves.save_files(None, [path], reason, task, private_paths=private), reason)

    def save_entries(self, base: str | None, entries: Mapping[str, str], reason: str) -> int:
        number = self.saves.save_entries(base, entries, reason, self.recorder.task)
        return self.announce(number, reason)

    def save_copies(self, copies: Mapping[str, Copy], reason: str) -> int:
        base, task = self.state.base, self.recorder.task
        number = self.saves.save_copies(base, self.safe.store, copies, reason, task)
        return self.announce(number, reason)

    def announce(self, number: int, reason: str) -> int:
        self.recorder.emit(Saved(number, reason))
        return number
