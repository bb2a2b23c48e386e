"""Saving files from a work tree, with an event for each save."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from vralphy.journal.events import Saved
from vralphy.journal.recorder import Recorder
from vralphy.repo.git import Git, files_under
from vralphy.repo.private import Copy
from vralphy.repo.saves import Saves
from vralphy.repo.status import Change
from vralphy.workspace.state import TreeState


def submodules(git: Git, changes: Mapping[str, Change]) -> dict[str, tuple[Git, str]]:
    """The checked-out submodules among the changes, each with the commit that it should be at."""
    return {
        path: (Git(git.top / path), change.head[7:])
        for path, change in changes.items()
        if change.submodule and change.head and (git.top / path / ".git").exists()
    }


class Saver:
    """Each method gives the number for `vralphy restore`."""

    def __init__(self, git: Git, state: TreeState, recorder: Recorder) -> None:
        self._git, self._state, self._recorder = git, state, recorder
        self.saves = Saves(git, state.prefix)

    def files(self, paths: Iterable[str], reason: str, private: Iterable[str] = ()) -> int:
        paths, own = list(paths), self._state.user_files
        private = [*private, *(path for path in paths if path in own.paths or path in own.copies)]
        number = self.saves.save_files(self._state.base, paths, reason, self._recorder.task, private_paths=private)
        return self.announce(number, reason)

    def changes(self, changes: Mapping[str, Change], reason: str) -> int | None:
        """For a submodule, or a folder that stands in a file's place, this saves the files inside."""
        files, inside = set(changes), set()
        for path, (module, commit) in submodules(self._git, changes).items():
            files.remove(path)
            inside |= {f"{path}/{name}" for name in module.paths("diff", "--name-only", "-z", commit)}
        inside |= {found for path in files for found in files_under(self._git.top, path)} - files
        return self.files(files | inside, reason, inside) if files or inside else None

    def version(self, path: str, reason: str) -> int:
        """Save one file so that it comes back as it is, not merged with later commits."""
        private = [path] if path in self._state.user_files.copies else []
        number = self.saves.save_files(None, [path], reason, self._recorder.task, private_paths=private)
        return self.announce(number, reason)

    def entries(self, base: str | None, entries: Mapping[str, str], reason: str) -> int:
        return self.announce(self.saves.save_entries(base, entries, reason, self._recorder.task), reason)

    def copies(self, store: Path, copies: Mapping[str, Copy], reason: str) -> int:
        number = self.saves.save_copies(self._state.base, store, copies, reason, self._recorder.task)
        return self.announce(number, reason)

    def announce(self, number: int, reason: str) -> int:
        self._recorder.emit(Saved(number, reason))
        return number
