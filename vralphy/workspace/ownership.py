"""Whose each path is, and restoring the files that are not the engine's to change."""

import os
from collections.abc import Iterable

from vralphy.files import read_raw, write_raw
from vralphy.journal.recorder import Recorder
from vralphy.project.config import matcher
from vralphy.project.layout import CONFIG, DECISIONS, KNOWN_FAILURES, Project
from vralphy.repo import kinds
from vralphy.repo.git import remove
from vralphy.repo.status import Change
from vralphy.text import listing
from vralphy.workspace.saving import Saver
from vralphy.workspace.state import TreeState
from vralphy.workspace.user_files import Backups, is_own_output


def protected_note(paths: Iterable[str]) -> str:
    return f"These files are protected, and your changes to them were put back: {listing(paths)}"


class Ownership:
    def __init__(self, project: Project, state: TreeState, saver: Saver, recorder: Recorder) -> None:
        self._project, self._top, self._state = project, project.git.top, state
        self._saver, self._recorder = saver, recorder
        self._protected = matcher(state.protect, state.prefix)
        self._reported: set[str] = set()  # the user's files whose change they have heard of
        self.config_path = state.prefix + CONFIG
        self._absent = [path for path in (KNOWN_FAILURES, DECISIONS) if not os.path.lexists(project.root / path)]
        self.backups = Backups(self._top, project.git.tree_state / state.store, state.user_files)
        self.written: set[str] = set()  # the user's files that the engine wrote to during this task
        self.freezes_specs = True
        self.protects_specs = False  # in a thread, where a change to a spec could not stay in place

    def is_foreign(self, path: str, tracked: bool) -> bool:
        """Whether this is the user's file, a by-product or a nested repository: never staged, never removed."""
        if self._state.user_files.includes(path, tracked):
            return True
        if tracked:
            return False
        if os.path.exists(self._top / path / ".git") or kinds.is_by_product(self._top, path):
            return True
        return self._state.user_files.follow_move(self._top, path)

    def _is_users_record(self, path: str) -> bool:
        return path == self._state.prefix + KNOWN_FAILURES or self._project.is_users_word(path)

    def is_protected(self, path: str) -> bool:
        if self._is_users_record(path) or (self.protects_specs and self._project.is_frozen(path)):
            return True
        return self._protected(path) and not self._project.is_input(path)

    def is_work(self, path: str, change: Change) -> bool:
        """Whether a change here is the engine's to make."""
        if self._project.is_frozen(path) or path == self.config_path or self.is_protected(path):
            return False
        return not (self.is_foreign(path, not change.untracked) or is_own_output(self._top / path))

    def restore_config(self) -> bool:
        """Compare by content and not through git, since `.vralphy/` may be ignored. True if it had changed."""
        path, wanted = self.config_path, self._state.config
        file = self._top / path
        if read_raw(file) == wanted:
            return False
        if file.exists():
            self._saver.version(path, f"changes to {path}")
        if wanted is None or not file.is_file():
            remove(self._top, path)
        if wanted is not None:
            write_raw(file, wanted)
        self._recorder.notice("protected", f"{path} was changed during the run, and has been put back")
        self._recorder.tell_engine(protected_note([path]))
        return True

    def remove_new_records(self) -> None:
        """Where git ignores the known failures or the decisions, nothing else would see an engine begin them."""
        for path in (self._state.prefix + name for name in self._absent):
            is_new = os.path.lexists(self._top / path) and path not in self._state.user_files.paths
            if is_new and self._project.git.ask("check-ignore", "--", f"./{path}"):
                self._saver.version(path, f"a new {path}")
                remove(self._top, path)
                self._recorder.tell_engine(protected_note([path]))

    def restore_user_files(self, *, by_engine: bool) -> bool:
        """Deleted files come back; changed ones stay, since the user may be editing. True if any came back."""
        backups, recorder = self.backups, self._recorder
        gone, written, changed = backups.inspect()
        protected = [path for path in changed if self.is_protected(path)]
        if protected:
            self._saver.files(protected, f"changes to protected files: {listing(protected)}")
            recorder.tell_engine(protected_note(protected))
        blocked = {}
        for path in (*gone, *protected):
            try:
                backups.put_back(path, changed.get(path))
            except (FileExistsError, NotADirectoryError, IsADirectoryError):
                blocked[path] = backups.copy_of(path)
        if blocked:
            self._saver.copies(backups.store, blocked, f"your files, whose place is taken: {listing(blocked)}")
            self._state.user_files.release(blocked)
        if gone:
            recorder.notice("user_files", f"your untracked files were deleted, and are back: {listing(gone)}")
        self.warn_left_in_place(changed)
        known = {*protected, *self._reported, self.config_path}
        if first := {p: copy for p, copy in changed.items() if p not in known and not self._project.is_note(p)}:
            self._reported.update(first)
            self._saver.copies(backups.store, first, f"your files, before they changed: {listing(first)}")
            recorder.notice("user_files", f"changed during the run, and never committed: {listing(first)}")
            recorder.tell_engine(f"These files are the user's and are never committed: {listing(first)}")
        if by_engine:
            self.written |= {path for path in written if not (path in protected or self._project.is_input(path))}
        backups.drop_unused(changed.values())
        return bool(gone or protected)

    def warn_left_in_place(self, paths: Iterable[str]) -> None:
        for path in sorted(p for p in paths if p.endswith("/") or self._project.is_input(p)):
            if self._project.is_frozen(path) and self.freezes_specs and not self.is_protected(path):
                text = f"{path} was changed and stays uncommitted; this run keeps the old text"
                self._recorder.notice("spec_changed", text)
            elif path.endswith("/") and not self._state.user_files.includes(path, tracked=False):
                self._recorder.notice("left_out", f"not committed: {path} is a repository of its own")
