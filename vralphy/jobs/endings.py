"""The ways in which a job ends: it lands, waits, is withdrawn or split, or is set aside."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from vralphy.attempt.types import Assignment, AttemptResult, Candidate, Diagnosis, Ended, TaskOutcome
from vralphy.context.run import Run
from vralphy.errors import MustWait
from vralphy.gate.types import Red
from vralphy.jobs.place import SET_ASIDE, Place
from vralphy.jobs.turns import Turns
from vralphy.plan.line import BLOCKED, OPEN
from vralphy.plan.plan import Plan
from vralphy.plan.task import NewTask, Task
from vralphy.text import count, one_line
from vralphy.tip.state import Patch
from vralphy.workspace.unfinished import UNFINISHED_WORK

_WITHDRAWN = "its task was taken off the plan"


@dataclass(kw_only=True)
class TaskResult:
    outcome: TaskOutcome
    attempts: int
    reason: str = ""
    saved: int | None = None
    notes: Patch | None = None  # changes to plan and guide that are still to be carried
    subject: str = ""  # the commit subject for `notes`, if they end up in a commit of their own
    answer: str = ""
    error: str | None = None  # the full text of the failure, for a workflow or a single job
    may_return: bool = False  # it waits only until the other tasks have had their turn


@dataclass(frozen=True, kw_only=True)
class Endings:
    """Each public method ends the job in one way: it saves what must not be lost, and gives the job's result."""

    run: Run
    assignment: Assignment
    place: Place
    turns: Turns
    split_off: set[str]  # the tasks that recovery has split or added in this run

    def waiting(self, cause: MustWait) -> TaskResult:
        """Save the work of a job that cannot go on now. If it was finished, it resumes without an engine call."""
        saved = self.run.workspaces.save_work(self.place.workspace, UNFINISHED_WORK, may_resume=True)
        return TaskResult(
            outcome="waiting",
            attempts=self.turns.number,
            reason=str(cause),
            saved=saved,
            error=str(cause),
            may_return=cause.may_return,
        )

    def landed(self, candidate: Candidate, tried: AttemptResult) -> TaskResult:
        self.place.end()
        self.turns.note_round(tried, candidate.outcome)
        if self.assignment.kind == "task" and candidate.outcome == "done" and not candidate.has_code:
            proof = "its check passes" if candidate.checks else "a review confirmed it"
            label = self.assignment.task.label
            self.run.recorder.notice("no_change", f"closed with no code change, as {proof}: {label}")
        return TaskResult(
            outcome=candidate.outcome, attempts=self.turns.number, reason=candidate.reason, answer=self.turns.answer
        )

    def ended(self, end: Ended, tried: AttemptResult) -> TaskResult:
        self.turns.note_round(tried, end.outcome)
        result = TaskResult(
            outcome=end.outcome,
            attempts=self.turns.number,
            reason=end.reason,
            notes=end.notes,
            subject=end.subject,
            answer=self.turns.answer,
        )
        if end.outcome == "withdrawn":
            self.place.set_aside(_WITHDRAWN)
            result.notes = self.place.notes(end.notes.plan_after)
            result.subject = "Update the plan"
        if tried.error:
            result.error = tried.error
            result.reason = one_line(tried.error.partition("\n")[0], 400) if end.outcome == "failed" else ""
        return result

    def withdrawn(self) -> TaskResult:
        """The user has taken the task off the plan while its engine worked."""
        saved = self.place.set_aside(_WITHDRAWN)
        return TaskResult(outcome="withdrawn", attempts=self.turns.number, saved=saved)

    async def follow_diagnosis(self, tried: AttemptResult) -> TaskResult:
        """A recovery round has asked for a person, or for other tasks to come first."""
        diagnosis = tried.diagnosis
        assert diagnosis and self.turns.failure
        if diagnosis.decision != "person":
            self.turns.note_round(tried, f"{count(len(diagnosis.tasks), 'task')} added before it")
            saved = self.place.set_aside(f"{SET_ASIDE}: {self.turns.failure.reason}")
            notes, own = await self._notes(partial(self._split, diagnosis))
            subject = one_line(f"Split task: {self.assignment.task.title}", 72)
            return TaskResult(
                outcome="progress" if own else "withdrawn",
                attempts=self.turns.number,
                saved=saved,
                notes=notes,
                subject=subject,
            )
        self.turns.note_round(tried, "it needs a person")
        question = diagnosis.question or diagnosis.diagnosis
        if self.assignment.kind == "task":
            return await self.park("blocked", tried, question)
        self.run.recorder.notice("question", one_line(question, 500))
        return await self.park("parked", tried)

    def _split(self, diagnosis: Diagnosis, plan: Plan, own: Task) -> tuple[Plan, Task]:
        """Put the new tasks first. The task stays open, and starts afresh after them."""
        index = plan.tasks.index(own)
        spec = ", ".join(own.values("spec"))
        plan, ids = plan.with_tasks(own.line, [NewTask(title, [("spec", spec)]) for title in diagnosis.tasks])
        if plan.tasks[index].id in ids:  # the new tasks have pushed it down; in a numbered list they come last instead
            index += len(ids)
        plan = plan.with_field(plan.tasks[index], "after", ", ".join(ids))
        self.split_off.update(ids, [own.label])
        return plan.with_state(plan.tasks[index], OPEN), own

    async def park(self, outcome: TaskOutcome, tried: AttemptResult | None, reason: str = "") -> TaskResult:
        """Set a job aside: save and remove its code, and block its task with `reason` or the last failure."""
        red = self.turns.failure
        assert red
        saved = self.place.set_aside(f"{SET_ASIDE}: {red.reason}")
        if self.assignment.kind == "prompt" and not saved:  # it changed only notes, so those are the work that failed
            self.place.drop_notes("changes to the plan or the guide that have not landed")

        def mark(plan: Plan, own: Task) -> tuple[Plan, Task]:
            if outcome == "blocked" and own.reason and not reason:  # keep the reason that the engine wrote
                return blocked(plan, own, "", saved)
            return blocked(plan, own, reason or red.reason, saved)

        notes, own = await self._notes(mark)
        prefix = "Set aside task" if own else "Set aside"
        subject = one_line(f"{prefix}: {self.assignment.task.title}", 72)
        result = TaskResult(
            outcome=outcome,
            attempts=self.turns.number,
            reason=own.reason if own else "",
            saved=saved,
            notes=notes,
            subject=subject,
            answer=self.turns.answer,
        )
        command_error = tried.error if tried else ""
        error_lines = (command_error, red.reason + _how_to_restore(saved), red.details)
        result.error = "\n".join(filter(None, error_lines))
        if self.assignment.is_workflow_step and not saved:
            result.outcome = "failed"
            result.reason = one_line(result.error.partition("\n")[0], 400)
        return result

    async def _notes(self, edit: Callable[[Plan, Task], tuple[Plan, Task]]) -> tuple[Patch, Task | None]:
        """What stays of a job that was set aside: the engine's notes, and vralphy's edit to its task.

        Notes that fail the gate by themselves are dropped, since they would fail every later task.
        """
        train = self.run.train
        workspace = self.place.workspace
        plan, own = workspace.plan.salvage()
        accepted = workspace.plan.accepted
        assert accepted
        reopened = plan.with_state(own, OPEN) if own else plan
        is_plan_edited = reopened.text != accepted.text
        has_notes = is_plan_edited or workspace.files.staged.changes.keys() - {workspace.plan.path}
        if own:
            plan, own = edit(plan, own)
        notes = self.place.notes(plan.text)
        if has_notes and self.run.gate.commands and not (await train.tip_report()).red:
            refusal = await train.verify(Candidate(patch=notes, subject="Notes"))
            if isinstance(refusal, Red):
                self.place.drop_notes("changes to the plan or the guide that fail the gate")
                if workspace.plan.own:
                    plan, own = edit(accepted, workspace.plan.own)
                else:
                    plan = accepted
                    own = None
                notes = self.place.notes(plan.text)
        return notes, own


def blocked(plan: Plan, task: Task, reason: str, saved: int | None) -> tuple[Plan, Task]:
    """The plan with the task blocked, and the task in it. Without a reason, the one in the plan stands."""
    index = plan.tasks.index(task)
    if reason:
        plan = plan.with_field(task, "blocked", one_line(reason, 300) + _how_to_restore(saved))
    plan = plan.with_state(plan.tasks[index], BLOCKED)
    return plan, plan.tasks[index]


def _how_to_restore(saved: int | None) -> str:
    return f"; `vralphy restore {saved}` brings its work back" if saved else ""
