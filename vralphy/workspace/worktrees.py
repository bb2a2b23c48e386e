"""The worktrees that a run makes. Their list in the journal proves that they are vralphy's, even after a crash."""

import filecmp
import itertools
import math
import re
from pathlib import Path
from typing import BinaryIO

from vralphy.journal.events import Saved
from vralphy.journal.lock import take_slot
from vralphy.journal.recorder import Recorder
from vralphy.journal.store import Journal
from vralphy.project.layout import Project
from vralphy.repo import history, kinds, worktree
from vralphy.repo.git import files_under
from vralphy.repo.saves import Saves
from vralphy.repo.status import scan
from vralphy.text import listing
from vralphy.workspace import checkpoint, resume
from vralphy.workspace.user_files import MAX_COPIES, MAX_COPY_BYTES, MAX_TOTAL_BYTES

_GATE_FOLDER = re.compile(r"[0-9a-f]{4}-gate\d{1,4}")


def _branch_of(path: Path) -> str:
    return f"vralphy-thread/{path.name}"


def files_outside_git(project: Project, source: Project) -> tuple[set[str], set[str]]:
    """What would go with a worktree: nested repositories and ignored files; and the ignored ones past the limits."""
    top, status = project.git.top, scan(project.git)

    def is_own(path: str) -> bool:
        file, original = top / path, source.git.top / path
        if file.is_symlink() and original.is_symlink():
            return file.readlink() != original.readlink()
        return not (project.is_input(path) or (file.is_file() and original.is_file() and filecmp.cmp(file, original)))

    nested = (files_under(top, p, skip=kinds.in_dependency_folder) for p in status.changes if p.endswith("/"))
    own, beyond, room = set(filter(is_own, itertools.chain(*nested))), set[str](), MAX_TOTAL_BYTES
    ignored = [path for found in status.ignored for path in kinds.handmade(top, found) if is_own(path)]
    for number, (size, path) in enumerate(sorted(((top / path).lstat().st_size, path) for path in ignored)):
        if number < MAX_COPIES and size <= min(room, MAX_COPY_BYTES):
            own.add(path)
            room -= size
        else:
            beyond.add(path)
    return own, beyond


def warn_unsaved(recorder: Recorder, paths: set[str]) -> None:
    if paths:
        text = f"ignored files past the limits on saved copies are removed with the worktree: {listing(paths)}"
        recorder.notice("left_out", text)


class Worktrees:
    def __init__(self, project: Project, journal: Journal, run: str) -> None:
        self._project, self._git, self._journal, self._run = project, project.git, journal, run
        self._key = f"worktrees:{project.git.tree_name}"
        self.paths = journal.get(self._key, list[str]) or []
        self._threads, self._gates = itertools.count(1), itertools.count(1)
        self._slots: dict[Path, BinaryIO] = {}  # by checkout
        self._with_slot(project)

    def _with_slot(self, project: Project) -> Project:
        """All that runs in a checkout gets its number, so that what `setup` makes for it fits the tests."""
        try:
            number, self._slots[project.git.top] = take_slot(worktree.home().with_name("slots"))
        except OSError:  # a run can do without the data folder, by gating in place
            number, self._slots[project.git.top] = take_slot(self._git.state / "slots")
        project.git.user_env["VRALPHY_SLOT"] = str(number)
        return project

    def _register(self, name: str) -> Path:
        path = worktree.place(self._git, name)
        worktree.home().mkdir(mode=0o700, parents=True, exist_ok=True)  # fails before anything is noted
        self.paths.append(str(path))
        self._journal.put(self._key, self.paths)
        return path

    def add_for_thread(self, commit: str) -> Project:
        path = self._register(f"{self._run}-tree{next(self._threads)}")
        history.move_branch(self._git, _branch_of(path), commit, None, "start a thread")
        worktree.add(self._git, path, _branch_of(path))
        return self._with_slot(self._project.in_worktree(path))

    def add_for_gate(self, commit: str) -> Project:
        """A detached worktree, named as the user's checkout is, and alone in its folder."""
        name = (self._project.home or self._project).git.top.name
        path = self._register(f"{self._run}-gate{next(self._gates)}/{name}")
        worktree.add(self._git, path, commit, "--detach")
        return self._with_slot(self._project.in_worktree(path))

    def remove(self, path: Path) -> None:
        worktree.remove(self._git, path)
        if _GATE_FOLDER.fullmatch(path.parent.name):
            worktree.remove(self._git, path.parent)
        else:
            self._git.run("update-ref", "-d", f"refs/heads/{_branch_of(path)}")
        if path in self._slots:
            self._slots.pop(path).close()
        self.paths.remove(str(path))
        self._journal.put(self._key, self.paths or None)

    def clear(self, recorder: Recorder) -> None:
        """Save what threads have left, for when their tasks come up again, and remove all the worktrees."""
        for path in map(Path, self.paths.copy()):
            if worktree.exists(path) and not _GATE_FOLDER.fullmatch(path.parent.name):
                self._salvage(self._project.in_worktree(path), recorder)
            self.remove(path)

    def _salvage(self, project: Project, recorder: Recorder) -> None:
        git, saves = project.git, Saves(project.git)
        if point := checkpoint.load(self._journal, git):
            (git.dir / "index.lock").unlink(missing_ok=True)  # only the run's own processes came here
            point.ended = math.inf  # and no person
            checkpoint.store(self._journal, git, point)
            resume.recover(git, self._git, recorder, include_dirty=True)
            owner = point.project(git)
            if notes := list(filter(owner.is_note, scan(git).changes)):
                reason = "a thread's changes to the plan or the guide"
                recorder.emit(Saved(saves.save_files(git.resolve("HEAD"), notes, reason), reason))
        outside, beyond = files_outside_git(project, self._project)
        warn_unsaved(recorder, beyond)
        if outside:
            names = {path.partition("/.git/")[0] for path in outside}
            reason = f"files outside git that were made in a thread: {listing(names)}"
            saved = saves.save_files(None, outside, reason, private_paths=outside)
            recorder.notice("left_out", f"{reason}; `vralphy restore {saved}` brings them here")
