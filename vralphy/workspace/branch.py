"""Keeping HEAD on the run's branch, and the engine's commits off it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from vralphy.errors import Stop
from vralphy.journal.recorder import Recorder
from vralphy.repo import history
from vralphy.repo.git import Git
from vralphy.repo.status import Status, scan
from vralphy.workspace.ownership import Ownership
from vralphy.workspace.saving import Saver
from vralphy.workspace.state import TreeState


class BranchSwitched(Stop):
    """A person has taken the work tree to another branch."""


@dataclass
class Branch:
    git: Git
    state: TreeState
    ownership: Ownership
    saver: Saver
    recorder: Recorder
    follow: Callable[[str | None], None]  # takes a person's commit, which becomes the base
    _reflog_size: int = -1

    def mark_checked(self) -> None:
        self._reflog_size = history.reflog_size(self.git, self.state.branch)

    def status(self, index: Mapping[str, str]) -> tuple[Status, str]:
        """Scan the tree, with HEAD at the run's base. Also gives the misuse of git that fails an attempt, if any."""
        state, status = self.state, scan(self.git, index)
        is_unmoved = self._reflog_size == history.reflog_size(self.git, state.branch)
        if is_unmoved and (status.branch, status.head) == (state.branch, state.base) and not status.unfinished:
            return status, ""
        fault = self._undo_engine_moves(status)
        self.mark_checked()
        return scan(self.git, index), fault

    def _undo_engine_moves(self, status: Status) -> str:
        git, state, fault = self.git, self.state, ""
        elsewhere = status.branch != state.branch
        # Before the first commit there is no reflog to ask, and no history to harm.
        unborn = not state.base and (not status.head or history.engine_commits(git, None, status.head))
        if elsewhere and not unborn and not history.engine_left_branch(git):
            where = f"the branch {status.branch}" if status.branch else "a detached HEAD"
            raise BranchSwitched(f"someone switched from {state.branch} to {where} during the run")
        tip = git.resolve(f"refs/heads/{state.branch}") if elsewhere else status.head
        rightful = history.rightful_tip(git, state.branch, tip, state.base)
        for commit in {tip, status.head} - {rightful}:
            if commit and history.engine_commits(git, rightful, commit):
                self._save_commits(rightful, commit)
        if status.unfinished:
            git.raw(status.unfinished, "--quit", allow=(1, 128))
            fault = f"the engine left a {status.unfinished} half done"
        elif not git.contains(status.head, rightful):
            fault = "the engine rewound or rewrote history"
        if tip != rightful:
            history.move_branch(git, state.branch, rightful, tip, "undo the engine's move")
        if elsewhere:
            git.run("symbolic-ref", "HEAD", f"refs/heads/{state.branch}")
            left = status.branch or "a detached HEAD"
            self.recorder.notice("git", f"the engine switched to {left}; its work was brought back to {state.branch}")
        if rightful != state.base:
            self.recorder.notice("git", f"someone moved {state.branch} to {rightful!s:.8}; going on from there")
            if rightful and history.engine_commits(git, state.base, rightful):
                self.recorder.notice(
                    "ungated", f"{rightful:.8} sits on a commit of the engine's own, which no gate saw"
                )
            self.follow(rightful)
        return fault

    def _save_commits(self, base: str | None, tip: str) -> None:
        entries = {
            path: change.new
            for path, change in self.git.diff(base, tip).items()
            if not self.ownership.is_foreign(path, bool(change.old) or path in self.state.carried)
        }
        self.saver.entries(base, entries, "the engine's own commits, taken off the branch")
        self.recorder.tell_engine("Do not commit. Your commits were undone; the files stayed.")
