"""Keeping the branch where it belongs, whatever the engine or a person does with git."""

from vralphy.errors import Stop
from vralphy.gate.cases import may_hold_tests
from vralphy.project.layout import PLAN
from vralphy.repo import history
from vralphy.repo.status import Status, scan
from vralphy.workspace.state import Tree


class Displaced(Stop):
    """A person has taken the work tree to another branch."""


class Branch:
    def __init__(self, tree: Tree) -> None:
        self._tree, self._git, self._state = tree, tree.git, tree.state
        self._reflog_size = -1
        self.fault: str | None = None  # git misuse that fails the attempt; the reader clears it
        self.tests_moved = False  # a person's commit has outdated the known test counts
        self.committed_plan: str | None = None  # from a person's commit; the reader clears it

    def mark_settled(self) -> None:
        self._reflog_size = history.reflog_size(self._git, self._state.branch)

    def status(self) -> Status:
        """Scan the tree, with HEAD on the run's branch and at the run's base."""
        state, status = self._state, scan(self._git)
        quiet = self._reflog_size == history.reflog_size(self._git, state.branch)
        in_place = (status.branch, status.head) == (state.branch, state.base)
        if quiet and in_place and not status.unfinished:
            return status
        self._settle(status)
        self.mark_settled()
        return scan(self._git)

    def _settle(self, status: Status) -> None:
        git, state = self._git, self._state
        elsewhere = status.branch != state.branch
        # Before the first commit there is no reflog to ask, and no history to harm.
        unborn = not state.base and (not status.head or history.engine_commits(git, None, status.head))
        if elsewhere and not unborn and not history.engine_left_branch(git):
            where = f"the branch {status.branch}" if status.branch else "a detached HEAD"
            raise Displaced(f"someone switched from {state.branch} to {where} during the run")
        tip = git.resolve(f"refs/heads/{state.branch}") if elsewhere else status.head
        rightful = history.rightful_tip(git, state.branch, tip, state.base)
        for commit in {tip, status.head} - {rightful}:
            if commit and history.engine_commits(git, rightful, commit):
                self._save_commits(rightful, commit)
        if status.unfinished:
            git.raw(status.unfinished, "--quit", allow=(1, 128))
            self.fault = f"the engine left a {status.unfinished} half done"
        elif not git.contains(status.head, rightful):
            self.fault = "the engine rewound or rewrote history"
        if tip != rightful:
            history.move_branch(git, state.branch, rightful, tip, "undo the engine's move")
        if elsewhere:
            git.run("symbolic-ref", "HEAD", f"refs/heads/{state.branch}")
            left = status.branch or "a detached HEAD"
            text = f"the engine switched to {left}; its work was brought back to {state.branch}"
            self._tree.recorder.notice("git", text)
        if self.fault:
            git.run("read-tree", "--reset", rightful or git.empty_tree)
        if rightful != state.base:
            self._follow(rightful)

    def _save_commits(self, base: str | None, tip: str) -> None:
        entries = {
            path: change.new
            for path, change in self._git.diff(base, tip).items()
            if not self._tree.is_foreign(path, bool(change.old))
        }
        self._tree.save_entries(base, entries, "the engine's own commits, taken off the branch")
        self._tree.recorder.tell_engine("Do not commit. Your commits were undone; the files stayed.")

    def _follow(self, commit: str | None) -> None:
        """A person's commit becomes the base."""
        git, state, recorder = self._git, self._state, self._tree.recorder
        changes = git.diff(state.base, commit)
        recorder.notice("git", f"someone moved {state.branch} to {commit!s:.8}; going on from there")
        if commit and history.engine_commits(git, state.base, commit):
            recorder.notice("ungated", f"{commit:.8} sits on a commit of the engine's own, which no gate saw")
        self.tests_moved |= any(map(may_hold_tests, changes))
        state.belongings.release(changes)
        state.riders = {path: item for path, item in state.riders.items() if path not in changes}
        state.base = commit
        state.code = state.floor = git.make_tree(commit, state.riders)

        def text(path: str) -> str | None:
            [data] = git.read([changes[path].new])
            return data.decode(errors="surrogateescape") if changes[path].new else None

        if self._tree.config_path in changes:
            state.config = text(self._tree.config_path)
        if state.prefix + PLAN in changes:
            self.committed_plan = text(state.prefix + PLAN)
