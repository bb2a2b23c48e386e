"""The list of a run's thread worktrees. It is the proof that vralphy made them, even after a crash."""

import filecmp
import math
from pathlib import Path

from vralphy.journal.recorder import Recorder
from vralphy.project.layout import Project
from vralphy.repo import history, kinds, worktree
from vralphy.repo.saves import Saves
from vralphy.repo.status import scan
from vralphy.text import listing
from vralphy.workspace import resume
from vralphy.workspace.checkpoint import Checkpoints
from vralphy.workspace.state import Tree
from vralphy.workspace.user_files import ALL_COPIES, LARGEST_COPY, MOST_COPIES


def branch_of(path: Path) -> str:
    return f"vralphy-thread/{path.name}"


def own_ignored_files(project: Project, source: Project) -> tuple[set[str], set[str]]:
    """What was made in a worktree and would go with it: what fits the limits on private copies, and the rest."""
    top, original = project.git.top, source.git.top
    found = [path for ignored in scan(project.git).ignored for path in kinds.handmade(top, ignored)]
    own, beyond, room = set[str](), set[str](), ALL_COPIES
    for number, (size, path) in enumerate(sorted(((top / path).stat().st_size, path) for path in found)):
        if project.is_input(path) or ((original / path).is_file() and filecmp.cmp(top / path, original / path)):
            continue
        if number < MOST_COPIES and size <= min(room, LARGEST_COPY):
            own.add(path)
            room -= size
        else:
            beyond.add(path)
    return own, beyond


def mention_unsaved(recorder: Recorder, paths: set[str]) -> None:
    if paths:
        text = f"ignored files past the limits on saved copies are removed with the worktree: {listing(paths)}"
        recorder.notice("left_out", text)


class Worktrees:
    def __init__(self, project: Project, checkpoints: Checkpoints, recorder: Recorder) -> None:
        self._project, self._git, self._checkpoints, self._recorder = project, project.git, checkpoints, recorder
        self._key = f"worktrees:{project.git.tree_name}"
        self._paths = recorder.journal.get(self._key, list[str]) or []

    def _store(self) -> None:
        self._recorder.journal.put(self._key, self._paths or None)

    def add(self, name: str, commit: str) -> Project:
        path = worktree.place(self._git, name)
        self._paths.append(str(path))
        self._store()
        history.move_branch(self._git, branch_of(path), commit, None, "start a thread")
        worktree.add(self._git, path, branch_of(path))
        return self._project.in_worktree(path)

    def clear(self) -> None:
        """Save what a step has left in each, for when its task comes up again, and remove them."""
        for path in map(Path, self._paths.copy()):
            if worktree.exists(path):
                self._salvage(self._project.in_worktree(path))
            worktree.remove(self._git, path)
            self._git.run("update-ref", "-d", f"refs/heads/{branch_of(path)}")
            self._paths.remove(str(path))
            self._store()

    def _salvage(self, project: Project) -> None:
        checkpoints = self._checkpoints.for_worktree(project.git)
        if point := checkpoints.load():
            (project.git.dir / "index.lock").unlink(missing_ok=True)  # only this run's processes came here
            point.ended = math.inf  # and no person
            resume.take_over(project.git, point, checkpoints, self._recorder, include_dirty=True)
            if notes := list(filter(project.is_note, scan(project.git).changes)):
                Tree(project.git, point.tree, self._recorder).save(notes, "a thread's changes to the plan or the guide")
        ignored, beyond = own_ignored_files(project, self._project)
        mention_unsaved(self._recorder, beyond)
        if ignored:
            reason = f"ignored files that were made in a thread: {listing(ignored)}"
            saved = Saves(project.git).save_files(None, ignored, reason, private_paths=ignored)
            self._recorder.notice("left_out", f"{reason}; `vralphy restore {saved}` brings them here")
