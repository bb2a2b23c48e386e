"""The one path of every job: attempt, judge and land, turn after turn, and set aside what never turns green."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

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

_SLOW_GATE = 60.0
_MAX_OUTAGES = 3  # for one candidate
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
    subject: str = ""  # for those, if they end up in a commit of their own
    answer: str = ""
    error: str | None = None  # for a workflow
    may_return: bool = False  # it waits only until the other tasks have had their turn


class Scheduler:
    def __init__(
        self,
        run: Run,
        repair_tip: Callable[[], Awaitable[None]] | None = None,
        on_queued: Callable[[Candidate], None] | None = None,
    ) -> None:
        """`repair_tip` returns once the tip is green. `on_queued` is told when an engine has handed its work in."""
        self.run = run
        self._repair_tip = repair_tip
        self._on_queued = on_queued
        self._working = Counter[str]()
        self._queued = Counter[str]()  # threads, by task
        self._split_off: set[str] = set()  # the tasks that recovery has split or added

    async def do(self, assignment: Assignment, place: Place, before_landing: BeforeLanding | None = None) -> TaskResult:
        result = await self.work_on(assignment, place, before_landing)
        await self.finish(result, place)
        return result

    async def work_on(
        self, assignment: Assignment, place: Place, before_landing: BeforeLanding | None, *, may_recover: bool = True
    ) -> TaskResult:
        """Take turns until the job has landed or is over. `finish` follows, unless a rival's result counts."""
        run = self.run
        may_recover &= assignment.kind in ("task", "repair")
        taken = await place.begin(assignment)
        turns = Turns(assignment, run.config, run.recorder.emit, taken=taken, may_recover=may_recover)
        try:
            return await self._take_turns(assignment, place, turns, before_landing)
        except MustWait as cause:
            if assignment.kind in ("session", "shell"):  # a workflow says itself what follows a step that has failed
                turns.failure = Red(str(cause))
                return await self._park(assignment, place, turns, "parked", None)
            return self._waiting(assignment, place, turns, cause)

    def _waiting(self, assignment: Assignment, place: Place, turns: Turns, cause: MustWait) -> TaskResult:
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
                if not (tried := await self._attempt(assignment, place, turns)):
                    continue
                if not isinstance(tried.result, Candidate):  # the work underneath may be at fault, and be set aside
                    await train.queue.wait_until(lambda: not train.queue.is_built_on_others(ticket))
                match tried.result:
                    case Ended() as end:
                        return self._ended(end, tried, place, turns)
                    case Candidate() as candidate:
                        with _counted(self._queued, assignment):
                            landing = partial(
                                self._land, assignment, candidate, place, ticket, before_landing, turns.answer
                            )
                            red = await self._past_outages(landing, turns, tried)
                        if not red:
                            return self._landed(assignment, candidate, tried, place, turns)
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
        return await self._park(assignment, place, turns, "blocked" if tried and tried.is_blocked else "parked", tried)

    def is_queued(self, task: str) -> bool:
        """Whether a task needs no engine for now, since all its work waits to be gated or to land."""
        return 0 < self._working[task] == self._queued[task]

    async def _past_outages(
        self, landing: Callable[[], Awaitable[Red | None]], turns: Turns, tried: AttemptResult
    ) -> Red | None:
        """If the tip is red without the work too, as when a database has stopped, wait and land the same work again."""
        run = self.run
        for _ in range(_MAX_OUTAGES):
            ended = run.outages.ended
            red = await landing()
            if not (red and red.is_from_gate):
                break
            tip = run.train.baseline
            if tip and not tip.red and turns.is_in_doubt(tried, red):
                await run.outages.wait_out()
                if run.outages.ended == ended:
                    turns.note_own_failure(red)
            if run.outages.ended == ended:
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
            red = red or await land(self.run, assignment, candidate, place.workspace, ticket)
            if red and red.is_from_gate:
                await self.run.train.confirm_tip()
            if not (red and repair_tip and (await self.run.train.tip_report()).red):
                return red

    async def finish(self, result: TaskResult, place: Place) -> None:
        """Carry the job's notes to the next commit, and say how it ended."""
        run = self.run
        notes = result.notes
        is_carried = not notes or notes.is_empty or await run.train.carry(notes, result.subject)
        if is_carried and place.workspace.task:
            place.end()
        elif not is_carried:
            run.workspaces.save_work(place.workspace, "notes that do not fit the tip", may_resume=False)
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
        if len(patch.plan_after) != len(patch.plan_before):  # a tick alone is not worth reading the plan for
            after = Plan(patch.plan_after)
            known = {task.line for task in match_tasks(Plan(patch.plan_before), after).values()}
            if titles := [
                one_line(task.title) for task in after.tasks if task.line not in known and task.state != DONE
            ]:
                self.run.recorder.emit(TasksAdded(titles))

    async def _attempt(self, assignment: Assignment, place: Place, turns: Turns) -> AttemptResult | None:
        """None if the engine that is named for a recovery round cannot be had."""
        run = self.run
        task = assignment.task
        # A task is split once only, or a hopeless one would breed.
        recovery = turns.recovery(may_split=assignment.kind == "task" and not {task.id, task.label} & self._split_off)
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
            handed_in_by=handed_in.engine if handed_in else "",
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
        if tried.used_tools or assignment.failure:  # it may have installed what was missing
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
        index += len(ids) if plan.tasks[index].id in ids else 0  # in a numbered list they come last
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
        red = turns.failure
        assert red
        saved = place.set_aside(f"{SET_ASIDE}: {red.reason}")
        if assignment.kind == "prompt" and not saved:  # its notes were all of its work, and they have not landed
            place.drop_notes("changes to the plan or the guide that have not landed")

        def mark(plan: Plan, own: Task) -> tuple[Plan, Task]:
            keeps_own_reason = outcome == "blocked" and own.reason and not reason
            return blocked(plan, own, "" if keeps_own_reason else reason or red.reason, saved)

        notes, own = await self._notes(place, mark)
        subject = one_line(f"Set aside{' task' * bool(own)}: {assignment.task.title}", 72)
        result = TaskResult(
            outcome=outcome,
            attempts=turns.number,
            reason=own.reason if own else "",
            saved=saved,
            notes=notes,
            subject=subject,
            answer=turns.answer,
        )
        result.error = "\n".join(
            filter(None, (tried.error if tried else "", red.reason + _how_to_restore(saved), red.details))
        )
        if assignment.kind in ("session", "shell") and not saved:
            result.outcome, result.reason = "failed", one_line(result.error.partition("\n")[0], 400)
        return result

    async def _notes(self, place: Place, edit: Callable[[Plan, Task], tuple[Plan, Task]]) -> tuple[Patch, Task | None]:
        """What stays of a job that was set aside: the engine's notes, and vralphy's edit to its task.

        Those notes were part of red work. If they fail the gate by themselves, they would fail every later task.
        """
        train = self.run.train
        workspace = place.workspace
        plan, own = workspace.plan.salvage()
        accepted = workspace.plan.accepted
        assert accepted
        is_plan_edited = (plan.with_state(own, OPEN) if own else plan).text != accepted.text
        has_notes = is_plan_edited or workspace.files.staged.changes.keys() - {workspace.plan.path}
        plan, own = edit(plan, own) if own else (plan, None)
        notes = place.notes(plan.text)
        if has_notes and self.run.gate.commands and not (await train.tip_report()).red:
            refusal = await train.verify(Candidate(patch=notes, subject="Notes"))
            if isinstance(refusal, Red):
                place.drop_notes("changes to the plan or the guide that fail the gate")
                plan, own = edit(accepted, workspace.plan.own) if workspace.plan.own else (accepted, None)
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
    plan = plan.with_field(task, "blocked", one_line(reason, 300) + _how_to_restore(saved)) if reason else plan
    plan = plan.with_state(plan.tasks[index], BLOCKED)
    return plan, plan.tasks[index]


def _how_to_restore(saved: int | None) -> str:
    return f"; `vralphy restore {saved}` brings its work back" if saved else ""
