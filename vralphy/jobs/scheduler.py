"""The one path of every job: attempt, judge and land, turn after turn, and set aside what never turns green."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from vralphy.attempt.types import (
    Assignment,
    AttemptResult,
    AttemptSpec,
    Candidate,
    Diagnosis,
    Ended,
    TaskOutcome,
    Wording,
)
from vralphy.context.run import Run
from vralphy.discovery import guide
from vralphy.errors import Exit, MustWait, Stop
from vralphy.files import read_text
from vralphy.gate.types import Red
from vralphy.jobs import scenario_tasks
from vralphy.jobs.landing import land
from vralphy.jobs.place import SET_ASIDE, Place
from vralphy.jobs.turns import Turns
from vralphy.journal.events import TaskEnded, TasksAdded
from vralphy.land.queue import Ticket
from vralphy.land.review import forget_verdicts
from vralphy.paths import GUIDE
from vralphy.plan.line import BLOCKED, DONE, OPEN
from vralphy.plan.plan import Plan
from vralphy.plan.reconcile import match_tasks
from vralphy.plan.task import NewTask, Task
from vralphy.text import count, one_line, without_lint_markers
from vralphy.tip.state import Patch
from vralphy.workspace.unfinished import UNFINISHED_WORK, HandedIn

_SLOW_GATE = 60.0  # seconds; above this, the prompt tells the engine that the gate is slow
_MAX_OUTAGES = 3  # how many outages one candidate waits out
_WITHDRAWN = "its task was taken off the plan"
# Called with each candidate and the engine's answers so far. It may hold the candidate back, or refuse it.
BeforeLanding = Callable[[Candidate, str], Awaitable[Red | None]]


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


class Scheduler:
    """Takes a job through its turns.

    In each turn an engine works, and its candidate is gated and landed. A failure goes into the next turn's prompt.
    When the turns are used up, the code is saved and removed, and the task is blocked: it is *set aside*.
    """

    def __init__(
        self,
        run: Run,
        repair_tip: Callable[[], Awaitable[None]] | None = None,
        on_queued: Callable[[Candidate], None] | None = None,
    ) -> None:
        """`repair_tip` returns once the tip is green. `on_queued` is called when an engine has handed its work in."""
        self.run = run
        self._repair_tip = repair_tip
        self._on_queued = on_queued
        self._working = Counter[str]()  # by task, how many threads work on it
        self._queued = Counter[str]()  # by task, how many of those have a candidate that waits to land
        self._split_off: set[str] = set()  # the tasks that recovery has split or added

    async def do(self, assignment: Assignment, place: Place, before_landing: BeforeLanding | None = None) -> TaskResult:
        result = await self.work_on(assignment, place, before_landing)
        await self.finish(result, place)
        return result

    async def work_on(
        self, assignment: Assignment, place: Place, before_landing: BeforeLanding | None, *, may_recover: bool = True
    ) -> TaskResult:
        """Take turns until the job has landed or is over. Then call `finish`, unless this is a losing rival's job."""
        run = self.run
        may_recover = may_recover and assignment.kind in ("task", "repair")
        taken = await place.begin(assignment)
        turns = Turns(assignment, run.config, run.recorder.emit, taken=taken, may_recover=may_recover)
        try:
            return await self._take_turns(assignment, place, turns, before_landing)
        except MustWait as cause:
            if assignment.kind in ("session", "shell"):  # a workflow has its own rules for a step that fails
                turns.failure = Red(str(cause))
                return await self._park(assignment, place, turns, "parked", None)
            return self._waiting(assignment, place, turns, cause)

    def _waiting(self, assignment: Assignment, place: Place, turns: Turns, cause: MustWait) -> TaskResult:
        """Save the work of a job that cannot go on now. If it was finished, it resumes without an engine call."""
        run = self.run
        saved = run.workspaces.save_work(place.workspace, UNFINISHED_WORK, may_resume=True)
        if candidate := turns.candidate:
            handed_in = HandedIn(
                engine=candidate.engine,
                subject=turns.wording.subject,
                summary=turns.wording.summary,
                plan_before=candidate.patch.plan_before,
                plan_after=candidate.patch.plan_after,
            )
            run.unfinished.note_handed_in(assignment.key, handed_in)
        return TaskResult(
            outcome="waiting",
            attempts=turns.number,
            reason=str(cause),
            saved=saved,
            error=str(cause),
            may_return=cause.may_return,
        )

    async def _take_turns(
        self, assignment: Assignment, place: Place, turns: Turns, before_landing: BeforeLanding | None
    ) -> TaskResult:
        run = self.run
        train = self.run.train
        in_queue = nullcontext(place.ticket) if place.ticket else train.ticket(is_urgent=assignment.kind == "repair")
        with in_queue as ticket, _counted(self._working, assignment):
            while turns.advance():
                tried = await self._attempt(assignment, place, turns)
                if not tried:
                    continue
                if not isinstance(tried.result, Candidate):
                    # Unlanded work underneath may be the cause, so wait until it has landed or was set aside.
                    await train.queue.wait_until(lambda: not train.queue.is_built_on_others(ticket))
                match tried.result:
                    case Ended() as end:
                        return self._ended(end, tried, place, turns)
                    case Candidate() as candidate:
                        earlier_returns = ticket.returns
                        with _counted(self._queued, assignment):
                            landing = partial(
                                self._land, assignment, candidate, place, ticket, before_landing, turns.answer
                            )
                            red = await self._land_despite_outages(landing, turns, tried)
                        if not red:
                            return self._landed(assignment, candidate, tried, place, turns)
                        if ticket.is_in_order and (earlier_returns, ticket.returns) == (0, 1):
                            # The task started early, on work that has changed since. That is no fault of its own.
                            tried = structs.replace(tried, spends_attempt=False)
                        red = await place.take_back(candidate, red, tuple(run.gate.commands.values()))
                    case Red() as red:
                        pass
                    case _:
                        return await self._follow_diagnosis(assignment, tried, place, turns)
                if assignment.kind == "task" and not place.workspace.plan.own:
                    return self._withdrawn(place, turns)
                turns.note_failure(tried, red)
                if tried.is_blocked or tried.is_final:
                    break
        outcome: TaskOutcome = "blocked" if tried and tried.is_blocked else "parked"
        return await self._park(assignment, place, turns, outcome, tried)

    def is_queued(self, task: str) -> bool:
        """Whether a task needs no engine for now, since all its work waits to be gated or to land."""
        return 0 < self._working[task] == self._queued[task]

    async def _land_despite_outages(
        self, landing: Callable[[], Awaitable[Red | None]], turns: Turns, tried: AttemptResult
    ) -> Red | None:
        """If the tip is red without the work too, as when a database has stopped, wait and land the same work again."""
        run = self.run
        for _ in range(_MAX_OUTAGES):
            outages_before = run.outages.ended
            red = await landing()
            if not (red and red.is_from_gate):
                break
            tip_report = run.train.baseline
            if tip_report and not tip_report.red and turns.is_in_doubt(tried, red):
                await run.outages.wait_out()
                if run.outages.ended == outages_before:
                    turns.note_own_failure(red)
            if run.outages.ended == outages_before:
                break
            run.gate.forget()
        return red

    async def _land(
        self,
        assignment: Assignment,
        candidate: Candidate,
        place: Place,
        ticket: Ticket,
        before_landing: BeforeLanding | None,
        answer: str,
    ) -> Red | None:
        """Land the candidate. If the branch was already red, repair it and retry without counting an attempt."""
        repair_tip = self._repair_tip if assignment.kind != "repair" else None
        if self._on_queued:
            self._on_queued(candidate)
        while True:
            if repair_tip:
                await repair_tip()
            red = await scenario_tasks.refusal(self.run, assignment, candidate)
            if before_landing and not red:
                red = await before_landing(candidate, answer)
            if not red:
                red = await land(self.run, assignment, candidate, place.workspace, ticket)
            if red and red.is_from_gate:
                await self.run.train.confirm_tip()
            if not (red and repair_tip):
                return red
            tip_report = await self.run.train.tip_report()
            if not tip_report.red:
                return red

    async def finish(self, result: TaskResult, place: Place) -> None:
        """Carry the job's notes to the next commit, and say how it ended."""
        run = self.run
        notes = result.notes
        is_carried = True
        if notes and not notes.is_empty:
            is_carried = await run.train.carry(notes, result.subject)
        if not is_carried:
            run.workspaces.save_work(place.workspace, "notes that do not fit the tip", may_resume=False)
        elif place.workspace.task:
            place.end()
        if notes:
            self._announce_new_tasks(notes)
        if result.outcome != "waiting":
            forget_verdicts(run.caller, run.recorder.task)
        run.recorder.emit(
            TaskEnded(outcome=result.outcome, attempts=result.attempts, reason=result.reason, saved=result.saved)
        )
        lines = without_lint_markers(read_text(run.tip.project.root / GUIDE)).count("\n") + 1
        if lines > guide.MAX_LINES:
            run.recorder.tell_engine(f"{GUIDE} has {lines} lines. Cut it to {guide.MAX_LINES}.")

    def _announce_new_tasks(self, patch: Patch) -> None:
        if len(patch.plan_after) == len(patch.plan_before):  # probably only a tick, so spare the parsing
            return
        after = Plan(patch.plan_after)
        known = {task.line for task in match_tasks(Plan(patch.plan_before), after).values()}
        titles = [one_line(task.title) for task in after.tasks if task.line not in known and task.state != DONE]
        if titles:
            self.run.recorder.emit(TasksAdded(titles))

    async def _attempt(self, assignment: Assignment, place: Place, turns: Turns) -> AttemptResult | None:
        """Make the next attempt or recovery round. None if the engine that is named for that round is unavailable."""
        run = self.run
        task = assignment.task
        # A task is split only once, and its parts never, or a hopeless task would multiply without end.
        was_split = task.id in self._split_off or task.label in self._split_off
        recovery = turns.recovery(may_split=assignment.kind == "task" and not was_split)
        handed_in = place.handed_in
        place.handed_in = None
        spec = AttemptSpec(
            assignment=assignment,
            settings=run.config,
            gate=tuple(run.gate.commands.values()),
            number=turns.number,
            failure=turns.failure,
            recovery=recovery,
            has_work=turns.has_work,
            had_code=turns.had_code,
            record=turns.record,
            wording=Wording(subject=handed_in.subject, summary=handed_in.summary) if handed_in else turns.wording,
            finished_earlier_by=handed_in.engine if handed_in else "",
            is_gate_slow=run.train.gate_seconds > _SLOW_GATE,
        )
        try:
            async with run.engine_places:
                tried = await place.attempt(spec, turns.taken)
        except Stop as stop:
            if not (recovery and recovery.engine) or stop.code != Exit.NO_ENGINE:
                raise
            run.recorder.notice("side", f"no recovery round on {recovery.engine}: {stop}")
            return None
        turns.note_call(tried)
        # The engine may have installed a missing tool, so the gate's cached failures no longer count.
        if tried.used_tools or assignment.failure:
            run.gate.forget()
        return tried

    def _landed(
        self, assignment: Assignment, candidate: Candidate, tried: AttemptResult, place: Place, turns: Turns
    ) -> TaskResult:
        place.end()
        turns.note_round(tried, candidate.outcome)
        self._announce_new_tasks(candidate.patch)
        if assignment.kind == "task" and candidate.outcome == "done" and not candidate.has_code:
            proof = "its check passes" if candidate.checks else "a review confirmed it"
            self.run.recorder.notice("no_change", f"closed with no code change, as {proof}: {assignment.task.label}")
        return TaskResult(
            outcome=candidate.outcome, attempts=turns.number, reason=candidate.reason, answer=turns.answer
        )

    def _ended(self, end: Ended, tried: AttemptResult, place: Place, turns: Turns) -> TaskResult:
        turns.note_round(tried, end.outcome)
        result = TaskResult(
            outcome=end.outcome,
            attempts=turns.number,
            reason=end.reason,
            notes=end.notes,
            subject=end.subject,
            answer=turns.answer,
        )
        if end.outcome == "withdrawn":
            place.set_aside(_WITHDRAWN)
            result.notes = place.notes(end.notes.plan_after)
            result.subject = "Update the plan"
        if tried.error:
            result.error = tried.error
            result.reason = one_line(tried.error.partition("\n")[0], 400) if end.outcome == "failed" else ""
        return result

    def _withdrawn(self, place: Place, turns: Turns) -> TaskResult:
        """The user has taken the task off the plan while its engine worked."""
        saved = place.set_aside(_WITHDRAWN)
        return TaskResult(outcome="withdrawn", attempts=turns.number, saved=saved)

    async def _follow_diagnosis(
        self, assignment: Assignment, tried: AttemptResult, place: Place, turns: Turns
    ) -> TaskResult:
        """A recovery round has asked for a person, or for other tasks to come first."""
        diagnosis = tried.diagnosis
        assert diagnosis and turns.failure
        if diagnosis.decision != "person":
            turns.note_round(tried, f"{count(len(diagnosis.tasks), 'task')} added before it")
            saved = place.set_aside(f"{SET_ASIDE}: {turns.failure.reason}")
            notes, own = await self._notes(place, partial(self._split, diagnosis))
            subject = one_line(f"Split task: {assignment.task.title}", 72)
            return TaskResult(
                outcome="progress" if own else "withdrawn",
                attempts=turns.number,
                saved=saved,
                notes=notes,
                subject=subject,
            )
        turns.note_round(tried, "it needs a person")
        question = diagnosis.question or diagnosis.diagnosis
        if assignment.kind == "task":
            return await self._park(assignment, place, turns, "blocked", tried, question)
        self.run.recorder.notice("question", one_line(question, 500))
        return await self._park(assignment, place, turns, "parked", tried)

    def _split(self, diagnosis: Diagnosis, plan: Plan, own: Task) -> tuple[Plan, Task]:
        """Put the new tasks first. The task stays open, and starts afresh after them."""
        index = plan.tasks.index(own)
        spec = ", ".join(own.values("spec"))
        plan, ids = plan.with_tasks(own.line, [NewTask(title, [("spec", spec)]) for title in diagnosis.tasks])
        if plan.tasks[index].id in ids:  # the new tasks have pushed it down; in a numbered list they come last instead
            index += len(ids)
        plan = plan.with_field(plan.tasks[index], "after", ", ".join(ids))
        self._split_off.update(ids, [own.label])
        return plan.with_state(plan.tasks[index], OPEN), own

    async def _park(
        self,
        assignment: Assignment,
        place: Place,
        turns: Turns,
        outcome: TaskOutcome,
        tried: AttemptResult | None,
        reason: str = "",
    ) -> TaskResult:
        """Set a job aside: save and remove its code, and block its task with `reason` or the last failure."""
        red = turns.failure
        assert red
        saved = place.set_aside(f"{SET_ASIDE}: {red.reason}")
        if assignment.kind == "prompt" and not saved:  # it changed only notes, so those are the work that failed
            place.drop_notes("changes to the plan or the guide that have not landed")

        def mark(plan: Plan, own: Task) -> tuple[Plan, Task]:
            if outcome == "blocked" and own.reason and not reason:  # keep the reason that the engine wrote
                return blocked(plan, own, "", saved)
            return blocked(plan, own, reason or red.reason, saved)

        notes, own = await self._notes(place, mark)
        prefix = "Set aside task" if own else "Set aside"
        subject = one_line(f"{prefix}: {assignment.task.title}", 72)
        result = TaskResult(
            outcome=outcome,
            attempts=turns.number,
            reason=own.reason if own else "",
            saved=saved,
            notes=notes,
            subject=subject,
            answer=turns.answer,
        )
        command_error = tried.error if tried else ""
        error_lines = (command_error, red.reason + _how_to_restore(saved), red.details)
        result.error = "\n".join(filter(None, error_lines))
        if assignment.kind in ("session", "shell") and not saved:
            result.outcome = "failed"
            result.reason = one_line(result.error.partition("\n")[0], 400)
        return result

    async def _notes(self, place: Place, edit: Callable[[Plan, Task], tuple[Plan, Task]]) -> tuple[Patch, Task | None]:
        """What stays of a job that was set aside: the engine's notes, and vralphy's edit to its task.

        Notes that fail the gate by themselves are dropped, since they would fail every later task.
        """
        train = self.run.train
        workspace = place.workspace
        plan, own = workspace.plan.salvage()
        accepted = workspace.plan.accepted
        assert accepted
        reopened = plan.with_state(own, OPEN) if own else plan
        is_plan_edited = reopened.text != accepted.text
        has_notes = is_plan_edited or workspace.files.staged.changes.keys() - {workspace.plan.path}
        if own:
            plan, own = edit(plan, own)
        notes = place.notes(plan.text)
        if has_notes and self.run.gate.commands and not (await train.tip_report()).red:
            refusal = await train.verify(Candidate(patch=notes, subject="Notes"))
            if isinstance(refusal, Red):
                place.drop_notes("changes to the plan or the guide that fail the gate")
                if workspace.plan.own:
                    plan, own = edit(accepted, workspace.plan.own)
                else:
                    plan = accepted
                    own = None
                notes = place.notes(plan.text)
        return notes, own


@contextmanager
def _counted(counts: Counter[str], assignment: Assignment) -> Iterator[None]:
    counts[assignment.task.label] += 1
    try:
        yield
    finally:
        counts[assignment.task.label] -= 1


def blocked(plan: Plan, task: Task, reason: str, saved: int | None) -> tuple[Plan, Task]:
    """The plan with the task blocked, and the task in it. Without a reason, the one in the plan stands."""
    index = plan.tasks.index(task)
    if reason:
        plan = plan.with_field(task, "blocked", one_line(reason, 300) + _how_to_restore(saved))
    plan = plan.with_state(plan.tasks[index], BLOCKED)
    return plan, plan.tasks[index]


def _how_to_restore(saved: int | None) -> str:
    return f"; `vralphy restore {saved}` brings its work back" if saved else ""
