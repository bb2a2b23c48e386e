"""The one path of every job: attempt, judge and land, turn after turn, and set aside what never turns green."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import anyio
from msgspec import structs

from vralphy.attempt.types import Assignment, AttemptResult, AttemptSpec, Candidate, Ended, TaskOutcome, Wording
from vralphy.context.run import Run
from vralphy.discovery import guide
from vralphy.errors import Exit, MustWait, Stop
from vralphy.files import read_text
from vralphy.gate.types import Red
from vralphy.jobs import scenario_tasks
from vralphy.jobs.endings import Endings, TaskResult
from vralphy.jobs.landing import land
from vralphy.jobs.place import Place
from vralphy.jobs.turns import Turns
from vralphy.journal.events import TaskEnded, TasksAdded
from vralphy.land.queue import Ticket
from vralphy.land.review import forget_verdicts
from vralphy.paths import GUIDE
from vralphy.plan.line import DONE
from vralphy.plan.plan import Plan
from vralphy.plan.reconcile import match_tasks
from vralphy.text import one_line, without_lint_markers
from vralphy.tip.state import Patch

_SLOW_GATE = 60.0  # seconds; above this, the prompt tells the engine that the gate is slow
_MAX_OUTAGES = 3  # how many outages one candidate waits out
# Called with each candidate and the engine's answers so far. It may hold the candidate back, or refuse it.
BeforeLanding = Callable[[Candidate, str], Awaitable[Red | None]]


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
        endings = Endings(run=run, assignment=assignment, place=place, turns=turns, split_off=self._split_off)
        try:
            return await self._take_turns(assignment, place, turns, endings, before_landing)
        except MustWait as cause:
            if assignment.is_workflow_step:  # a workflow has its own rules for a step that fails
                turns.failure = Red(str(cause))
                return await endings.park("parked", None)
            return endings.waiting(cause)

    async def _take_turns(
        self, assignment: Assignment, place: Place, turns: Turns, endings: Endings, before_landing: BeforeLanding | None
    ) -> TaskResult:
        run = self.run
        train = self.run.train
        in_queue = nullcontext(place.ticket) if place.ticket else train.ticket(is_urgent=assignment.kind == "repair")
        with in_queue as ticket, _counted(self._working, assignment):
            while turns.advance():
                tried = await self._attempt(assignment, place, turns)
                if not tried:
                    continue
                if tried.is_blocked or not isinstance(tried.result, Candidate):
                    await self._rule_out_work_underneath(place, ticket)
                match tried.result:
                    case Ended() as end:
                        return endings.ended(end, tried)
                    case Candidate() as candidate:
                        if not assignment.is_workflow_step:  # a step's answer would be lost without its call
                            place.note_handed_in(candidate, turns.wording)
                        earlier_returns = ticket.returns
                        with _counted(self._queued, assignment):
                            landing = partial(
                                self._land, assignment, candidate, place, ticket, before_landing, turns.answer
                            )
                            red = await self._land_despite_outages(landing, turns, tried)
                        if not red:
                            self._announce_new_tasks(candidate.patch)
                            return endings.landed(candidate, tried)
                        if ticket.is_in_order and (earlier_returns, ticket.returns) == (0, 1):
                            # The task started early, on work that has changed since. That is no fault of its own.
                            tried = structs.replace(tried, spends_attempt=False)
                        red = await place.take_back(candidate, red, tuple(run.gate.commands.values()))
                    case Red() as red:
                        pass
                    case _:
                        return await endings.follow_diagnosis(tried)
                if assignment.kind == "task" and not place.workspace.plan.own:
                    return endings.withdrawn()
                turns.note_failure(tried, red)
                if tried.is_blocked or tried.is_final:
                    break
        outcome: TaskOutcome = "blocked" if tried and tried.is_blocked else "parked"
        return await endings.park(outcome, tried)

    async def _rule_out_work_underneath(self, place: Place, ticket: Ticket) -> None:
        """A task that has started early may have failed through the work under it. If that changes, it starts again."""
        queue = self.run.train.queue
        await queue.wait_until(lambda: not queue.is_built_on_others(ticket))
        if ticket.start_again and place.is_behind:
            ticket.start_again()
            await anyio.lowlevel.checkpoint()  # the task is cancelled here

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
        handed_in = place.resumed
        place.resumed = None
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


@contextmanager
def _counted(counts: Counter[str], assignment: Assignment) -> Iterator[None]:
    counts[assignment.task.label] += 1
    try:
        yield
    finally:
        counts[assignment.task.label] -= 1
