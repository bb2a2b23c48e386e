"""A private checkout in which an engine works: its files, its plan, and the job that it holds."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from vralphy.checkouts.checkout import Checkout
from vralphy.checkouts.store import HOLDS_WORK
from vralphy.errors import BadFile
from vralphy.files import read_raw, signature, write_file, write_raw
from vralphy.journal.recorder import Recorder
from vralphy.journal.store import to_json
from vralphy.plan.line import OPEN
from vralphy.plan.plan import Plan
from vralphy.plan.task import Task
from vralphy.repo.git import HELD
from vralphy.repo.saves import scratch_commit
from vralphy.settings.config import GateConfig
from vralphy.tip.inputs import merge_input
from vralphy.tip.state import Patch, Tip
from vralphy.workspace import engine_git
from vralphy.workspace.files import Changes, Files
from vralphy.workspace.plan import PlanFile
from vralphy.workspace.saving import MAX_FILE_BYTES, Saver
from vralphy.workspace.unfinished import HandedIn, InHand


class Workspace:
    """The checkout of one job at a time, with a record on disk of whose work its files are.

    Each method that changes what the files mean updates that record, so that the next run can save the work after a
    crash. The "tip" is the run's newest commit, plus uncommitted changes carried into the next one.
    """

    def __init__(
        self, checkout: Checkout, recorder: Recorder, *, config: GateConfig, branch: str, records: Path
    ) -> None:
        self.checkout = checkout
        self.project = checkout.project
        self.git = checkout.git
        self.recorder = recorder
        self.branch = branch
        self._config = config
        self.save = Saver(checkout, recorder)
        self.plan = PlanFile(self.project, self.save, recorder)
        self.known_ignored: set[str] = set()  # the ignored paths that earlier work has left
        self.is_throwaway = False  # nothing here is work, so a crash leaves nothing to save
        self.handed_in: HandedIn | None = None  # set while the work here is finished, and waits to land
        name = hashlib.sha256(bytes(checkout.top)).hexdigest()[:12]
        self._record = records / name
        self._held = f"{HELD}/work-{name}"
        self._is_git_fresh = False  # `.git` is as an engine should find it
        self._git_head: str | None = None
        self._task_started = 0
        self._ignored: list[str] = []  # as last seen

    def load(self, in_hand: InHand) -> None:
        """Take over the files as they are, as the tip's tree plus the work of the job that `in_hand` describes."""
        self.in_hand = in_hand
        self.save.base = in_hand.tip.commit
        self.files = Files(self.checkout, in_hand.tip, self._config, self.save, self.recorder)
        self._is_git_fresh = False
        self._git_head = in_hand.tip.commit

    @property
    def tip(self) -> Tip:
        return self.in_hand.tip

    @property
    def task(self) -> str:
        """The label of the job whose work is here."""
        return self.in_hand.task

    def start_at(self, tip: Tip, job: InHand | None = None) -> None:
        """Start on a tip whose tree the caller has checked out. With `job`, that job continues here."""
        own = self.plan.own if job else None
        if job:
            job = structs.replace(job, tip=tip, is_engines=False, staged="")
        self.load(job or InHand(top=str(self.checkout.top), prefix=self.project.prefix, tip=tip))
        self.files.write_inputs(tip.inputs)
        self.plan.start_at(tip.plan, own)
        # Carried changes are on no branch, so they need a ref. For a job, `put_work` sets one that covers the tip too.
        if not job and tip.commit != tip.head:
            self._hold(tip.commit)

    def store(self, **changed: object) -> None:
        """Update these fields of the record that a run reads after a crash, and write it."""
        checkout = self.checkout
        self.in_hand = structs.replace(self.in_hand, copied=checkout.copied, installed=checkout.installed, **changed)
        if not self.is_throwaway:
            write_file(self._record, to_json(self.in_hand))
            (checkout.state / HOLDS_WORK).touch()

    def forget(self) -> None:
        """Delete the crash record and the ref. Call this only when all work here has landed or is saved."""
        (self.checkout.state / HOLDS_WORK).unlink(missing_ok=True)
        self._record.unlink(missing_ok=True)
        self.checkout.home.git.run("update-ref", "-d", self._held)

    def _hold(self, commit: str) -> str:
        """Keep a commit from `git gc`."""
        self.git.run("update-ref", self._held, commit)
        return commit

    def begin_task(self, *, label: str, key: str, own: Task | None, attempt: int) -> None:
        """Record that a job starts here. `own` is its task, if it has one, perhaps from an earlier plan."""
        self.plan.own = _find_open_task(self.plan.accepted, own) if own and self.plan.accepted else None
        self.store(task=label, key=key, attempt=attempt)
        self._task_started = (self.checkout.state / HOLDS_WORK).stat().st_ctime_ns  # file times lag the system clock

    def is_new(self, path: str) -> bool:
        """Whether a file has been written since the task began."""
        return (signature(self.git.top / path) or (0, 0, 0))[2] >= self._task_started

    def end_task(self) -> None:
        """Record that the job's work has landed, is carried or is saved, so that the files may be overwritten."""
        self.plan.own = None
        self.handed_in = None
        self.store(task="", key="", is_engines=False, staged="", outcome="")

    def expect_changes(self) -> None:
        """Prepare for an engine call. The engine finds its work so far uncommitted, on top of the tip."""
        if not self._is_git_fresh:
            self._renew_git(head=self.tip.commit)
            self._is_git_fresh = True
        self.store(is_engines=True, staged="")

    def expect_command(self, *, may_commit: bool = False) -> None:
        """Prepare for a user's command. It may tag, pull and push, so HEAD is the newest real commit."""
        self._renew_git(head=self.tip.head, may_push=True)
        self.checkout.install_hooks()
        if not may_commit:
            self.checkout.git_folder.forbid_commits()
        self.store(is_engines=True, staged="")

    def expect_hooks(self, *, head: str | None) -> None:
        """Prepare for git's hooks. They find the whole commit staged on `head`, including carried changes."""
        self._renew_git(head=head, index=self.files.staged.file)
        self.checkout.install_hooks()
        self.store(staged=self.files.staged.tree)

    def _renew_git(self, *, head: str | None, index: Path | None = None, may_push: bool = False) -> None:
        self.checkout.renew_git(head=head, branch=self.branch, index=index, may_push=may_push)
        self.files.note_git_renewed()
        self._is_git_fresh = False
        self._git_head = head

    def take_commands_refs(self) -> str | None:
        """After a user's command, copy the refs that it has made to the user's repository.

        If it has moved the branch forward, as `git pull` does, the job continues from that commit, which is returned.
        """
        git = self.git
        tip = self.tip
        if commit := engine_git.export_refs(self.checkout, branch=self.branch, base=tip.head):
            pulled = git.diff(tip.head, commit)
            carried = {path: c.new for path, c in git.diff(tip.head, tip.commit).items() if path not in pulled}
            tree = git.make_tree(commit, carried)
            git.run("read-tree", "--reset", tree)
            plan = self.plan.text() if self.plan.path in pulled else tip.plan
            start = scratch_commit(git, commit, tree, "Carried changes")
            self.start_at(structs.replace(tip, head=commit, commit=start, tree=tree, plan=plan), self.in_hand)
            self.store(is_engines=True)
            self._renew_git(head=commit)
        return commit

    def collect(self, *, notes_only: bool = False) -> Changes:
        """After an engine call or a hook, revert the changes that it had no right to make, and return the others."""
        self.checkout.check_it_is_there()
        fault = self._inspect_git()
        self.files.note_staged_inside()
        if fault:
            changes = self.files.changes()
            self.files.put_back(changes, changes.work, fault)
            self._renew_git(head=self.tip.commit)
        changes = self.files.collect(notes_only=notes_only)
        self._ignored = changes.ignored
        return replace(changes, fault=fault)

    def _inspect_git(self) -> str:
        """Save what only the checkout's own `.git` holds. Returns the misuse of git that fails an attempt, if any."""
        use = engine_git.inspect(self.checkout, self._git_head)
        if use.hidden:
            saved = self.save.contents(use.hidden, "the engine's own commits and stashes")
            self.recorder.tell_engine(f"Do not stash or commit. What only those held is gone, and saved as {saved}.")
        if use.has_committed:
            self.recorder.tell_engine("Do not commit. Your commits were undone; the files stayed.")
        if self.checkout.git_folder.has_moved_refs:
            self.files.note_staged_inside()
            self._renew_git(head=self.tip.commit)
        return use.fault

    def digests(self, changes: Changes) -> dict[str, object]:
        """A value for each changed file that stays the same if the same bytes are written again."""
        digests: dict[str, object] = {path: signature(self.git.top / path) for path in changes.work}
        for path in digests:
            file = self.git.top / path
            if file.is_file() and not file.is_symlink() and file.stat().st_size <= MAX_FILE_BYTES:
                with suppress(OSError):
                    digests[path] = hashlib.sha256(file.read_bytes()).digest()
        return digests

    def changed_inputs(self, ignored: Iterable[str] = ()) -> dict[str, tuple[str | None, str]]:
        """The text before and after for each changed file of vralphy's that git does not track, except the plan."""
        paths = self.files.inputs_outside_git([*ignored, *self._ignored]) - {self.plan.path}
        texts = {path: text for path in paths if (text := read_raw(self.git.top / path)) is not None}
        return {
            path: (self.tip.inputs.get(path), text) for path, text in texts.items() if text != self.tip.inputs.get(path)
        }

    def patch(self, plan_after: str) -> Patch:
        """The staged work as plain data."""
        return Patch(
            base=self.tip.tree,
            tree=self.files.staged.tree,
            plan_before=self.tip.plan,
            plan_after=plan_after,
            line=self.plan.own.line if self.plan.own else None,
            inputs=self.changed_inputs(),
        )

    def put_work(self, patch: Patch, *, tree: str, plan: str) -> None:
        """Reapply a job's patch after a move to a newer tip. `tree` and `plan` are its result on that tip."""
        self.store(staged=tree)
        self.files.put_work(tree)
        self.plan.write(plan)
        for path, (before, after) in patch.inputs.items():
            merged = merge_input(self.project, path, base=before, runs=after, users=self.tip.inputs.get(path))
            write_raw(self.git.top / path, merged or after)
        self.commit_staged("Work")

    def commit_staged(self, subject: str) -> str:
        """Commit the staged tree on no branch, without running hooks, and return the commit."""
        self.store(staged=self.files.staged.tree)
        return self._hold(scratch_commit(self.git, self.tip.commit, self.files.staged.tree, subject))

    def save_work(self, reason: str) -> int | None:
        """Save the work of a job that was cut short, and end it. Returns the number of the save to resume from."""
        job = self.in_hand
        project = self.project
        saved = None
        if job.staged and not job.outcome:
            paths = self.git.diff(job.tip.tree, job.staged).keys() - {self.plan.path}
            saved = self.save.tree(job.tip.commit, job.staged, reason, only=paths)
        elif job.is_engines and not job.outcome:
            changes = self.collect()
            notes = {*self.changed_inputs(changes.ignored), *changes.work}.difference(changes.code, [self.plan.path])
            if self._has_plan_edits():
                notes.add(project.plan_path)
            if notes:
                is_private = not notes.issubset(changes.work)
                self.save.version(notes, "unfinished changes to the plan or the guide", is_private=is_private)
            saved = self.save.changes({path: changes.work[path] for path in changes.code}, reason)
        self.end_task()
        return saved

    def _has_plan_edits(self) -> bool:
        """Whether the plan has more than new ticks, which count for nothing without a commit."""
        with suppress(BadFile):
            return self.plan.text().replace("[x]", "[ ]") != self.tip.plan.replace("[x]", "[ ]")
        return False


def _find_open_task(plan: Plan, task: Task) -> Task | None:
    """The open task with the same heading, or else the same id. Of several, the one on the nearest line."""
    same = [other for other in plan.having(OPEN) if other.heading == task.heading or (task.id and other.id == task.id)]
    return min(same, key=lambda other: (other.heading != task.heading, abs(other.line - task.line)), default=None)
