"""Saving files from a private checkout, with an event for each save."""

import filecmp
from collections.abc import Iterable, Mapping

from vralphy.checkouts.checkout import Checkout, is_within
from vralphy.journal.events import Saved
from vralphy.journal.recorder import Recorder
from vralphy.repo import kinds
from vralphy.repo.git import files_under
from vralphy.repo.saves import Content, Saves
from vralphy.repo.status import Change
from vralphy.repo.submodules import submodules
from vralphy.text import listing

MAX_FILE_BYTES = 20_000_000
MAX_TOTAL_BYTES = 500_000_000
MAX_FILES = 10_000


class Saver:
    """Saves files before they are overwritten or deleted. The numbers returned are for `vralphy restore`.

    `base` is the commit that the files were made from.
    """

    def __init__(self, checkout: Checkout, recorder: Recorder) -> None:
        self._checkout = checkout
        self._recorder = recorder
        self.saves = Saves(checkout.git, checkout.project.prefix)
        self.base: str | None = None

    def files(self, paths: Iterable[str], reason: str, *, private: Iterable[str] = ()) -> int:
        number = self.saves.save_files(self.base, paths, reason, self._recorder.task, private_paths=private)
        return self.announce(number, reason)

    def changes(self, changes: Mapping[str, Change], reason: str) -> int | None:
        """Save changed paths. For a submodule, or a folder that has replaced a file, this saves the files inside."""
        top = self._checkout.top
        files = {path for path, change in changes.items() if not change.submodule}
        modules = (module for module in submodules(self._checkout.git) if module.path in changes.keys() - files)
        inside = {path for module in modules for path in module.changed_files()}
        inside |= {found for path in files for found in files_under(top, path)} - files
        if not (files or inside):
            return None
        return self.files(files | inside, reason, private=inside)

    def version(self, paths: Iterable[str], reason: str, *, is_private: bool = False) -> int:
        """Save files so that they come back as they are, not merged with later commits."""
        paths = list(paths)
        number = self.saves.save_files(
            None, paths, reason, self._recorder.task, private_paths=paths if is_private else ()
        )
        return self.announce(number, reason)

    def tree(self, base: str, tree: str, reason: str, *, only: Iterable[str]) -> int | None:
        """Save how `tree` differs from `base` at the paths `only`, for work that is staged or committed already."""
        changes = self._checkout.git.diff(base, tree)
        if not (entries := {path: changes[path].new for path in only if path in changes}):
            return None
        return self.announce(self.saves.save_entries(base, entries, reason, self._recorder.task), reason)

    def contents(self, files: Mapping[str, Content | None], reason: str) -> int:
        return self.announce(self.saves.save_contents(self.base, files, reason, self._recorder.task), reason)

    def outside_git(self) -> None:
        """Save what an engine has made and no commit can hold: nested repositories, and ignored files."""
        checkout = self._checkout
        top = self._checkout.top
        status = checkout.scan()
        repositories = (path for path in status.changes if path.endswith("/"))
        nested = {file for path in repositories for file in files_under(top, path, skip=kinds.in_dependency_folder)}
        places = {*status.ignored, *(path for path in checkout.copied if not path.startswith("../"))}
        ignored = {path for place in places for path in kinds.handmade(top, place) if self._is_made_by_engine(path)}
        kept = set(filter(self._is_made_by_engine, nested))
        too_large = set()
        room = MAX_TOTAL_BYTES
        smallest_first = sorted(((top / path).lstat().st_size, path) for path in ignored)
        for number, (size, path) in enumerate(smallest_first):
            if number < MAX_FILES and size <= min(room, MAX_FILE_BYTES):
                kept.add(path)
                room -= size
            else:
                too_large.add(path)
        if too_large:
            text = f"ignored files past the limits on saved copies stay only until the next run, in {top}"
            self._recorder.notice("left_out", f"{text}: {listing(too_large)}")
        if kept:
            names = {path.partition("/.git/")[0] for path in kept}
            reason = f"files outside git that were made during the run: {listing(names)}"
            saved = self.saves.save_files(None, kept, reason, private_paths=kept)
            self._recorder.notice("left_out", f"{reason}; `vralphy restore {saved}` brings them here")

    def _is_made_by_engine(self, path: str) -> bool:
        """Whether a file is neither vralphy's, nor installed by the set-up, nor the same as the user's copy."""
        checkout = self._checkout
        file = checkout.top / path
        original = checkout.home.git.top / path
        if checkout.project.is_input(path) or is_within(path, checkout.installed):
            return False
        if file.is_symlink() and original.is_symlink():
            return file.readlink() != original.readlink()
        return not (file.is_file() and original.is_file() and filecmp.cmp(file, original))

    def announce(self, number: int, reason: str) -> int:
        self._recorder.emit(Saved(number, reason))
        return number
