"""A work tree that a run has taken over: its files, its plan and its checkpoint, kept in step."""

import hashlib
import time
from contextlib import suppress
from copy import copy

import anyio
from msgspec.structs import astuple

from vralphy.errors import BadFile
from vralphy.files import read_raw, write_file, write_raw
from vralphy.journal.events import Committed, TaskEnded
from vralphy.journal.recorder import Recorder
from vralphy.project.layout import GUIDE, Project
from vralphy.project.plan import DONE, OPEN, Plan, Task
from vralphy.repo import history
from vralphy.repo.git import ABSENT, Difference, is_file
from vralphy.repo.restore import merge_text
from vralphy.repo.status import Status, scan
from vralphy.text import listing
from vralphy.workspace import checkpoint
from vralphy.workspace.checkpoint import Checkpoint
from vralphy.workspace.index import UserIndex
from vralphy.workspace.plan import PlanFile
from vralphy.workspace.state import Patch, Tip
from vralphy.workspace.user_files import MAX_COPY_BYTES, signature
from vralphy.workspace.work_tree import Changes, WorkTree

# In the tree's state folder while a task is in hand: the project's prefix, a NUL, and the accepted plan.
# It shows that a run was cut short even if the journal is lost.
TASK_MARKER = "task-in-hand"


class Workspace:
    """Each method that changes where the task stands stores the checkpoint itself."""

    def __init__(self, project: Project, recorder: Recorder, *, is_resumable: bool) -> None:
        self.project, self.git, self.recorder = project, project.git, recorder
        self.lock = anyio.Lock()  # held by whoever changes the files while threads run
        self.is_open = False
        self.is_watched = True  # False where no call can write, so that every change is the user's
        self.idle_complaint: str | None = None  # what a hook said to a commit with no work in it
        self.provisional: set[str] = set()  # vralphy's own new files, which are removed unless a commit takes them
        self._is_resumable = is_resumable
        self._stored_files: tuple[object, ...] = ()  # the user's files, as the journal has them

    def load(self, point: Checkpoint, user_index: UserIndex) -> None:
        """Take the tree over in this state. `opening` and `resume` call it."""
        self.checkpoint, self.state = point, point.tree
        self.files = WorkTree(self.project, self.state, user_index, self.recorder, self._take_persons_inputs)
        self.save, self.ownership = self.files.save, self.files.ownership
        self.plan = PlanFile(self.project, self.save, self.recorder)
        if point.plan is not None:
            self.plan.accepted = Plan(point.plan)
            self.plan.own = next((task for task in self.plan.accepted.tasks if task.line == point.line), None)
        self.is_open, self._task_started = True, time.time()
        self._inputs: dict[str, str] = {}  # as a thread was given them
        self._is_thread = False
        self.store(point.work, point.intent)

    def store(self, work: list[str] | None, intent: str | None = None) -> None:
        point, plan = self.checkpoint, self.plan
        point.plan, point.line = plan.accepted.text if plan.accepted else None, plan.own.line if plan.own else None
        point.work, point.intent = work, intent
        if self._is_resumable:
            files = astuple(self.state.user_files)
            has_changed = files != self._stored_files
            checkpoint.store(self.recorder.journal, self.git, point, with_user_files=has_changed)
            if has_changed:
                self._stored_files = tuple(map(copy, files))

    def forget(self) -> None:
        """Nothing is left to resume."""
        if self._is_resumable:
            checkpoint.store(self.recorder.journal, self.git, None)
            self._stored_files = ()
            (self.git.tree_state / TASK_MARKER).unlink(missing_ok=True)

    def _take_persons_inputs(self, committed: dict[str, Difference]) -> None:
        """What a person commits to the settings or the plan stands."""

        def text(path: str) -> str | None:
            item = committed[path].new
            return self.git.read([item])[0].decode(errors="surrogateescape") if item else None

        if self.ownership.config_path in committed:
            self.state.config = text(self.ownership.config_path)
        if self.plan.accepted and self.plan.path in committed and (plan := text(self.plan.path)) is not None:
            with suppress(BadFile):
                self.plan.trust(Plan(plan))

    @property
    def task(self) -> str:
        """The label of the task whose work is in this tree."""
        return self.checkpoint.task

    def begin_task(self, label: str, own: Task | None, attempt: int = 1) -> None:
        """`own` is the task as it stood in an earlier version of the plan, if it is in the plan."""
        plan = self.plan.accepted or self.plan.refresh()
        self.plan.own = _find(plan, own) if own else None
        self.checkpoint.task, self.checkpoint.attempt = label, attempt
        self.ownership.written.clear()
        self.store([])
        write_file(self.git.tree_state / TASK_MARKER, f"{self.state.prefix}\0{plan.text}".encode(errors="replace"))
        self._task_started = (self.git.tree_state / TASK_MARKER).stat().st_ctime  # by the clock that files get

    def is_new(self, path: str) -> bool:
        """Whether a file has been written since the task began."""
        return (signature(self.git.top / path) or (0, 0, 0))[2] / 1e9 >= self._task_started

    def end_task(self) -> None:
        """The task's work has landed, or has been taken out of the tree."""
        self.checkpoint.task, self.plan.own, self.files.staged = "", None, self.files.start
        self.store([])
        (self.git.tree_state / TASK_MARKER).unlink(missing_ok=True)

    def expect_changes(self) -> None:
        """An engine or a command is about to run here, so after a crash any file may be its work."""
        self.plan.is_own_write = False
        self.store(None)

    def collect(self, *, notes_only: bool = False) -> Changes:
        changes = self.files.collect(notes_only=notes_only, keep=[self.plan.path] * self.plan.is_own_write)
        self.store(changes.code)
        return changes

    def digests(self, changes: Changes) -> dict[str, object]:
        """A value for each changed file that stays the same if the same bytes are written again."""
        digests: dict[str, object] = {path: signature(self.git.top / path) for path in changes.work}
        for path in digests:
            file = self.git.top / path
            if file.is_file() and not file.is_symlink() and file.stat().st_size <= MAX_COPY_BYTES:
                with suppress(OSError):
                    digests[path] = hashlib.sha256(file.read_bytes()).digest()
        return digests

    def tip(self) -> Tip:
        copied = self.state.user_files.copies
        inputs = (path for path in copied if self.project.is_input(path) and path != self.plan.path)
        texts = {path: text for path in inputs if (text := read_raw(self.git.top / path)) is not None}
        plan = self.plan.accepted or self.plan.refresh()
        return Tip(self.files.start_commit, self.files.start.tree, plan.text, texts)

    def patch(self, plan_after: str) -> Patch:
        """The staged work as plain data."""
        assert self.plan.accepted
        path, staged, own = self.state.prefix + GUIDE, self.files.staged, self.plan.own
        guide = read_raw(self.git.top / path) if self._is_thread else None
        if guide is not None and path not in self._inputs and not self.git.ask("check-ignore", "--", f"./{path}"):
            guide = None
        guide = None if guide == self._inputs.get(path) else guide
        line = own.line if own else None
        before = "" if guide is None else self._inputs.get(path, "")
        return Patch(self.files.start.tree, staged.tree, self.plan.accepted.text, plan_after, line, guide, before)

    def take_guide(self, patch: Patch) -> None:
        """Merge a thread's change into a guide that git ignores, as `combine` does for one that it tracks."""
        if patch.guide is not None:
            file = self.project.root / GUIDE
            texts = read_raw(file) or "", patch.guide_before, patch.guide
            merged, _ = merge_text(self.git, [text.encode(errors="surrogateescape") for text in texts], "--union")
            write_file(file, merged)
            path = self.project.prefix + GUIDE
            if path not in self.state.user_files.copies:  # later threads get only the inputs that have a copy
                self.ownership.backups.keep([path])

    def check_out(self, tree: str) -> None:
        """Change the files to those of another tree, which then count as the task's work."""
        if tree != self.files.staged.tree:
            self.store([*self.files.staged.changes, *self.git.diff(self.files.start.tree, tree)])
            self.files.check_out(tree)
            self.store([*self.files.staged.changes])

    def move_to(self, tip: Tip, tree: str = "", plan: str | None = None) -> None:
        """Put a thread's branch on the tip. With `tree` and `plan`, those stay as uncommitted work on top."""
        self.check_out(tree or tip.tree)
        self.git.run("update-ref", "-m", "vralphy: follow the tip", f"refs/heads/{self.state.branch}", tip.commit)
        self.files.user_index.unstage(tip.commit)
        self.files.rebase(tip.commit, tip.tree, tree or tip.tree)
        self.files.branch.mark_checked()
        for path, text in tip.inputs.items():
            if self._inputs.get(path) != text or (not tree and read_raw(self.git.top / path) != text):
                write_raw(self.git.top / path, text)
                self.state.user_files.paths.add(path)
        self.ownership.backups.keep(tip.inputs)
        self._is_thread = True
        self._inputs, self.state.config = tip.inputs, read_raw(self.git.top / self.ownership.config_path)
        self.plan.write(tip.plan if plan is None else plan)
        self.plan.trust(self.plan.parse(tip.plan))
        self.store([*self.files.staged.changes])

    def carry(self, changes: Changes) -> None:
        """Keep changes to the notes for the next green commit."""
        self.files.stage(changes)
        self.files.advance(self.state.base, is_committed=False)
        self.plan.accept(self.plan.read())
        self.store([])

    def carry_config(self) -> None:
        """vralphy has written config.toml itself."""
        self.state.config = read_raw(self.git.top / self.ownership.config_path)
        self.carry_own_write(self.ownership.config_path)

    def carry_own_write(self, path: str) -> None:
        """Keep what vralphy has written to a file that no engine may change."""
        git, files = self.git, self.files
        if path in self.state.user_files.copies:
            self.ownership.backups.keep([path])
        elif git.ask("check-ignore", "--", f"./{path}") is None:
            start, staged = (git.make_tree(snapshot.tree, {}, [path]) for snapshot in (files.start, files.staged))
            files.rebase(self.state.base, start, staged)
        self.store(self.checkpoint.work)

    def mark_committed(self, commit: str) -> None:
        """The staged tree is on the branch."""
        self.files.advance(commit, is_committed=True)
        self.files.user_index.mark_committed(commit)
        self.files.branch.mark_checked()

    def settle_commit(self) -> bool:
        """After a commit was cut short: find out whether it has landed, and end its task if so."""
        git, state, point = self.git, self.state, self.checkpoint
        tree, point.intent = point.intent, None
        if not tree or not (made := history.commit_after(git, state.branch, state.base)):
            return False
        if made.tree != tree:
            if made.is_tip and history.is_from_run(git, state.branch, made.id, point.run):
                history.move_branch(git, state.branch, state.base, made.id, "not the gated tree")
            return False
        self.files.rebase(made.id, tree, tree)
        self.recorder.emit(Committed(made.id, made.subject))
        with suppress(BadFile):
            result = self.plan.review() if self.plan.own else None
            if result and result.own and result.own.state == DONE:
                self.recorder.emit(TaskEnded("done", point.attempt))
        self.plan.accepted = None
        self.end_task()
        return True

    def save_staged(self, status: Status | None = None) -> None:
        """Save the versions that only the user's index holds, since vralphy resets it."""
        if status or self.files.user_index.is_changed:
            status = status or scan(self.git)
            if staged := {p: c.index for p, c in status.changes.items() if c.dirty and c.index not in (c.head, ABSENT)}:
                self.save.entries(status.head, staged, "staged versions that differ from the files")

    def undo_edits(self, reason: str) -> None:
        """While no task is in this tree, changed code is a person's: new files stay theirs, edits are put back."""
        changes = self.files.collect()
        new = {path for path in changes.code if changes.work[path].untracked}
        self.state.user_files.paths |= new
        self.ownership.backups.keep(path for path in new if is_file(self.git.top, path))
        if edited := set(changes.code) - new:
            saved = self.files.put_back(changes, edited, reason := f"{reason}: {listing(edited)}")
            self.recorder.notice("user_files", f"{reason}; `vralphy restore {saved}` brings the changes back")
        self.plan.refresh()


def _find(plan: Plan, task: Task) -> Task | None:
    same = [other for other in plan.having(OPEN) if other.heading == task.heading or (task.id and other.id == task.id)]
    return min(same, key=lambda other: (other.heading != task.heading, abs(other.line - task.line)), default=None)
