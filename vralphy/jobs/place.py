"""The checkout in which a job's attempts run. It keeps their files from turn to turn."""

from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from vralphy.attempt import left_out, staging
from vralphy.attempt.attempt import attempt
from vralphy.attempt.types import Assignment, AttemptResult, AttemptSpec, Candidate, Wording
from vralphy.calls.caller import UNFINISHED
from vralphy.context.run import Run
from vralphy.errors import BadFile, Stop
from vralphy.files import read_raw
from vralphy.gate.types import Red
from vralphy.land.combine import combine
from vralphy.land.queue import Ticket
from vralphy.plan.merge import merge_plans
from vralphy.plan.plan import Plan
from vralphy.repo.git import Difference
from vralphy.repo.restore import restore
from vralphy.repo.saves import Save
from vralphy.repo.status import Status
from vralphy.text import listing, one_line
from vralphy.tip.state import Patch
from vralphy.workspace.unfinished import HandedIn
from vralphy.workspace.workspace import Workspace

SET_ASIDE = "set aside"
_MAX_LANDED = 20
_UNMARKED = "versions that conflict with what has landed, in a way that no marker shows"
_REBASED = "Other work has landed, and yours now sits on top of it: see `git log` and `git diff HEAD`."


class Place:
    """One job's use of a workspace: resuming its work, making attempts, rebasing, and setting the work aside."""

    def __init__(self, run: Run, workspace: Workspace, *, ticket: Ticket | None = None) -> None:
        """A `ticket` is a place in the merge queue that the job has been given already."""
        self._run = run
        self.workspace = workspace
        self.ticket = ticket
        self.changes: dict[str, Difference] = {}  # what the job's last candidate changed, for the thread's report
        self.resumed: HandedIn | None = None  # set if the resumed work was finished, and needs no engine call

    async def begin(self, assignment: Assignment) -> int:
        """Start a job, and restore any work that was saved for it. Returns how many turns it has had already."""
        run = self._run
        workspace = self.workspace
        unfinished = run.unfinished.all().get(assignment.key)
        workspace.begin_task(
            label=assignment.task.label,
            key=assignment.key,
            own=assignment.task if assignment.kind == "task" else None,
            attempt=unfinished.attempt if unfinished else 1,
        )
        if not unfinished:
            return 0
        workspace.expect_changes()
        for save in workspace.save.saves.all():
            if save.id == unfinished.saved:
                is_restored = self._resume(save)
                if is_restored and unfinished.handed_in:
                    self._resume_plan(unfinished.handed_in)
        run.unfinished.drop({assignment.key})
        changes = workspace.collect()
        refusal = staging.stage(workspace, run.config.gate, changes, None)
        if not refusal:
            await run.workspaces.install_for_work(workspace)
        return unfinished.attempt

    def _resume_plan(self, handed_in: HandedIn) -> None:
        """Apply the plan edits of finished work again, so that it can go to the gate without an engine call."""
        plan = self.workspace.plan
        notes = self._run.recorder.for_engine
        with suppress(BadFile):  # if the plans do not merge, the engine is called after all
            merged = merge_plans(Plan(handed_in.plan_before), Plan(handed_in.plan_after), plan.read())
            plan.write(merged.text)
            self.resumed = handed_in
            notes.remove(UNFINISHED)

    def _resume(self, save: Save) -> bool:
        """Restore saved work into the workspace. True if that went without a conflict."""
        workspace = self.workspace
        recorder = self._run.recorder
        saves = workspace.save.saves
        try:
            restored = restore(saves, save, Status(head=workspace.tip.commit))
        except Stop as error:
            recorder.notice("resume", f"saved work {save.id} stays saved, and its task starts afresh: {error}")
            return False
        workspace.files.count_as_work(path for path, change in saves.changes(save.id).items() if not change.old)
        recorder.notice("resume", f"resuming the unfinished work saved as {save.id}")
        recorder.tell_engine(UNFINISHED)
        if restored.conflicts:
            recorder.tell_engine(f"Resolve the conflicts in {listing(restored.conflicts)}.")
        return not restored.conflicts

    async def attempt(self, spec: AttemptSpec, turns_taken: int) -> AttemptResult:
        run = self._run
        workspace = self.workspace
        workspace.store(attempt=turns_taken)
        head = workspace.tip.head
        result = await attempt(spec, workspace, run.caller, run.train.refusals)
        if workspace.tip.head and workspace.tip.head != head:
            run.tip.take_commit(workspace.tip.head)
        self.changes = workspace.files.staged.changes or self.changes
        return result

    def note_handed_in(self, candidate: Candidate, wording: Wording) -> None:
        """If the work is saved before it has landed or been refused, it resumes without an engine call."""
        self.workspace.handed_in = HandedIn(
            engine=candidate.engine,
            subject=wording.subject,
            summary=wording.summary,
            plan_before=candidate.patch.plan_before,
            plan_after=candidate.patch.plan_after,
        )

    @property
    def is_behind(self) -> bool:
        """Whether the tip has other code than the job's last attempt started from."""
        return bool(self._run.project.diff_without_inputs(self.workspace.tip.tree, self._run.tip.tip.tree))

    async def take_back(self, candidate: Candidate, red: Red, gate: tuple[str, ...]) -> Red:
        """After a candidate was refused: explain the failure, and rebase the work onto the newest tip."""
        run = self._run
        workspace = self.workspace
        workspace.handed_in = None
        tip = self._run.tip.tip
        if red.is_from_gate:
            red = left_out.explain(workspace, red, (*gate, *candidate.checks))
        is_merge = candidate.assignment and candidate.assignment.merge  # a merge's resolution is never rebased
        if is_merge or (tip.tree, tip.plan) == (workspace.tip.tree, workspace.tip.plan):
            return red
        patch = workspace.patch(read_raw(workspace.project.root / workspace.project.plan) or "")
        combined = combine(run.project, patch, tip)
        landed = self._landed_since()
        note = _REBASED + landed
        if workspace.save.tree(workspace.tip.commit, patch.tree, _UNMARKED, only=combined.unmarked):
            note += f"\n  `git show {patch.tree:.12}:PATH` gives your earlier version of a file."
        await run.workspaces.put_on(workspace, tip, patch, tree=combined.tree, plan=combined.plan)
        run.recorder.tell_engine(note)
        if not landed:
            return red
        return structs.replace(red, reason=f"on top of what landed meanwhile, {red.reason}")

    def _landed_since(self) -> str:
        """For the prompt: the commits that the engine has not seen, each with its files."""
        run = self._run
        since = self.workspace.tip.head
        head = self._run.tip.tip.head
        if not head:
            return ""
        revisions = f"{since}..{head}" if since else head
        log = run.project.git.run("log", "--no-show-signature", "--format=%H %s", f"-{_MAX_LANDED}", revisions)
        lines = []
        for row in filter(None, log.split("\n")):
            commit, _, subject = row.partition(" ")
            files = run.project.git.paths("diff-tree", "-r", "-z", "--root", "--no-commit-id", "--name-only", commit)
            names = listing((path for path in files if not run.project.is_note(path)), 8)
            line = f"\n  - {commit:.8} {one_line(subject, 100)}"
            if names:
                line += f" ({names})"
            lines.append(line)
        if not lines:
            return ""
        return " The failure may come from how it fits with these commits:" + "".join(lines)

    def set_aside(self, reason: str) -> int | None:
        """Save the job's code and remove it from the checkout; plan and guide edits stay. Returns the save's id."""
        run = self._run
        workspace = self.workspace
        workspace.store(staged="", is_engines=True)
        files = workspace.files
        changes = workspace.collect()
        problems = staging.file_problems(workspace, run.config.gate, changes)
        newly_ignored, _ = staging.hidden(workspace, changes)
        paths = {*changes.code, *newly_ignored, *problems}
        saved = files.put_back(changes, paths, reason)
        run.workspaces.spoil(workspace)
        workspace.plan.salvage()
        run.recorder.for_engine.clear()
        self._stage_notes()
        return saved

    def _stage_notes(self) -> None:
        """Stage only the notes. Undoing a change to .gitignore may have uncovered other files, which stay out."""
        changes = self.workspace.collect()
        notes = {path: change for path, change in changes.work.items() if path not in changes.code}
        self.workspace.files.stage(replace(changes, work=notes))

    def notes(self, plan: str) -> Patch:
        """Write `plan`, and return it as one patch with the changes to the guide and the other notes."""
        workspace = self.workspace
        workspace.plan.write(plan)
        self._stage_notes()
        return workspace.patch(plan)

    def drop_notes(self, reason: str) -> None:
        workspace = self.workspace
        changes = self.workspace.collect()
        assert workspace.plan.accepted
        workspace.files.put_back(changes, changes.work.keys() - {*changes.code}, reason)
        workspace.files.write_inputs(workspace.changed_inputs())
        workspace.plan.write(workspace.plan.accepted.text)

    def end(self) -> None:
        """End a job whose work has landed or is carried. Files that a git filter commits only in part are saved."""
        workspace = self.workspace
        staged = {path: change.new for path, change in workspace.files.staged.changes.items()}
        if lost := workspace.git.filtered_out(staged):
            reason = f"a filter keeps part of these out of git: {listing(lost)}"
            saved = workspace.save.files(lost, reason)
            self._run.recorder.notice("left_out", f"{reason}; `vralphy restore {saved}` brings it here")
        workspace.end_task()
