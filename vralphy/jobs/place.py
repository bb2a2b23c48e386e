"""The checkout in which a job's attempts run. It keeps their files from turn to turn."""

from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from vralphy.attempt import left_out, staging
from vralphy.attempt.attempt import attempt
from vralphy.attempt.types import Assignment, AttemptResult, AttemptSpec, Candidate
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
    def __init__(self, run: Run, workspace: Workspace, *, ticket: Ticket | None = None) -> None:
        """A `ticket` is a place in the merge queue that the job has been given already."""
        self._run = run
        self.workspace = workspace
        self.ticket = ticket
        self.changes: dict[str, Difference] = {}  # of the job's last candidate, for the thread's report
        self.handed_in: HandedIn | None = None  # set if the work that it has taken up needs no engine

    async def begin(self, assignment: Assignment) -> int:
        """Take up a job, with what an interrupted run left of it. Gives the number of turns that that run took."""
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
        for save in (save for save in workspace.save.saves.all() if save.id == unfinished.saved):
            if self._resume(save) and unfinished.handed_in:
                self._resume_plan(unfinished.handed_in)
        run.unfinished.drop({assignment.key})
        changes = workspace.collect()
        if not staging.stage(workspace, run.config.gate, changes, None):
            await run.workspaces.install_for_work(workspace)
        return unfinished.attempt

    def _resume_plan(self, handed_in: HandedIn) -> None:
        plan = self.workspace.plan
        notes = self._run.recorder.for_engine
        with suppress(BadFile):  # then the engine must look at it
            plan.write(merge_plans(Plan(handed_in.plan_before), Plan(handed_in.plan_after), plan.read()).text)
            self.handed_in = handed_in
            notes.remove(UNFINISHED)

    def _resume(self, save: Save) -> bool:
        """Whether the work is back without a conflict."""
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

    async def take_back(self, candidate: Candidate, red: Red, gate: tuple[str, ...]) -> Red:
        """After a candidate was refused: explain the failure, and put the work on the newest tip."""
        run = self._run
        workspace = self.workspace
        tip = self._run.tip.tip
        if red.is_from_gate:
            red = left_out.explain(workspace, red, (*gate, *candidate.checks))
        is_merge = candidate.assignment and candidate.assignment.merge  # its work stays on top of the merged files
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
        """The commits that the engine has not seen, each with its files."""
        run = self._run
        since = self.workspace.tip.head
        head = self._run.tip.tip.head
        if not head:
            return ""
        options = "--no-show-signature", "--format=%H %s", f"-{_MAX_LANDED}", f"{since}..{head}" if since else head
        lines = []
        for commit, _, subject in (
            row.partition(" ") for row in run.project.git.run("log", *options).split("\n") if row
        ):
            files = run.project.git.paths("diff-tree", "-r", "-z", "--root", "--no-commit-id", "--name-only", commit)
            names = listing((path for path in files if not run.project.is_note(path)), 8)
            lines.append(f"\n  - {commit:.8} {one_line(subject, 100)}" + (f" ({names})" if names else ""))
        return (" The failure may come from how it fits with these commits:" if lines else "") + "".join(lines)

    def set_aside(self, reason: str) -> int | None:
        """Save the code and take it out. Plan and guide stay."""
        run = self._run
        workspace = self.workspace
        workspace.store(staged="", is_engines=True)
        files = workspace.files
        changes = workspace.collect()
        problems = staging.file_problems(workspace, run.config.gate, changes)
        paths = {*changes.code, *staging.hidden(workspace, changes)[0], *problems}
        saved = files.put_back(changes, paths, reason)
        run.workspaces.spoil(workspace)
        workspace.plan.salvage()
        run.recorder.for_engine.clear()
        self._stage_notes()
        return saved

    def _stage_notes(self) -> None:
        """What a reverted ignore rule has uncovered is no note."""
        changes = self.workspace.collect()
        notes = {path: change for path, change in changes.work.items() if path not in changes.code}
        self.workspace.files.stage(replace(changes, work=notes))

    def notes(self, plan: str) -> Patch:
        """The changes to the guide and the other notes, with this plan."""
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
        """All of the job's work has landed, or is carried."""
        workspace = self.workspace
        if lost := workspace.git.filtered_out({path: c.new for path, c in workspace.files.staged.changes.items()}):
            saved = workspace.save.files(lost, reason := f"a filter keeps part of these out of git: {listing(lost)}")
            self._run.recorder.notice("left_out", f"{reason}; `vralphy restore {saved}` brings it here")
        workspace.end_task()
