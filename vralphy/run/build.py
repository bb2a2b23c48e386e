"""The build loop: start each task that is ready, until the plan is done or a limit is reached."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Protocol

import anyio
from anyio.abc import TaskGroup
from msgspec import structs

from vralphy.attempt.types import Assignment, Candidate, TaskOutcome
from vralphy.calls.budget import Kind
from vralphy.context.run import Run
from vralphy.errors import BadFile, Exit, Stop
from vralphy.gate.types import Red
from vralphy.jobs import scenario_tasks
from vralphy.jobs.assignments import for_repair, for_task, in_thread
from vralphy.jobs.best_of import BestOf
from vralphy.jobs.checks import Checks
from vralphy.jobs.endings import blocked
from vralphy.jobs.pipeline import Pipeline, Stage
from vralphy.jobs.running import JobEnd, run_job
from vralphy.jobs.scheduler import Scheduler
from vralphy.jobs.task_history import background
from vralphy.jobs.threads import KILLED
from vralphy.journal.events import TaskEnded, TaskStarted
from vralphy.paths import CONFIG
from vralphy.plan.line import BLOCKED, DONE, OPEN, PROPOSED
from vralphy.plan.loose_ends import loose_ends
from vralphy.plan.plan import Plan
from vralphy.plan.task import NewTask, Task
from vralphy.process.task_group import together
from vralphy.run import planning, remote
from vralphy.run.build_start import start_build
from vralphy.run.gate_growth import GateGrowth
from vralphy.run.new_tasks import add_tasks
from vralphy.run.overlap import overlap
from vralphy.run.task_hooks import TaskHooks
from vralphy.text import count, listing, one_line
from vralphy.tip.state import Tip

MAX_PROGRESS_STEPS = 5  # turns of one task in a row that end as progress, before it is blocked
MAX_PARKED_IN_A_ROW = 3
MAX_LOOSE_ENDS = 50
Step = Callable[[Run], Awaitable[None]]


class BuildHooks(Protocol):
    """The points at which features such as reviews and retrospectives join a build. Other tasks may run meanwhile."""

    @property
    def unverified(self) -> str:
        """Why the run may not exit 0, though its tasks are done."""

    @property
    def caveat(self) -> str:
        """Text for the end of the success message, about what has not been checked."""

    async def before_task(self, assignment: Assignment) -> str:
        """Returns advice for the task's prompts."""

    async def after_task(self, assignment: Assignment, outcome: TaskOutcome | None) -> None: ...

    async def before_exit(self) -> bool:
        """Called when no task can be started. True if the loop must look again, since the plan may have grown."""


async def build(
    run: Run, hooks: BuildHooks, width: int = 1, best_of: BestOf | None = None, write_specs: Step | None = None
) -> str:
    """`vralphy build`, with `width` tasks at once. `write_specs` runs after the first gate, and before planning."""
    best_of = best_of or BestOf()
    cluster = run.cluster.connected(width * best_of.count) if run.cluster else nullcontext()
    async with cluster:
        return await _Build(run, hooks, width, best_of).loop(write_specs)


class _Build:
    """One build: it picks the tasks, keeps up to `width` of them going, and repairs the tip whenever that is red."""

    def __init__(self, run: Run, hooks: BuildHooks, width: int, best_of: BestOf) -> None:
        self._run = run
        self._hooks = hooks
        self._width = width
        self._best_of = best_of
        self._scheduler = Scheduler(run, self._keep_tip_green, self._note_candidate)
        self._pipeline = Pipeline(run)
        self._recorder = run.recorder
        self._train = run.train
        self._iterations = 0
        self._parked_in_a_row = 0
        self._progress_steps: Counter[str] = Counter()
        self._busy: dict[str, Task] = {}  # the tasks that have started and not ended, by label
        self._waiting: set[str] = set()  # the labels of tasks that go on in the next run
        self._put_off: list[str] = []  # the labels of tasks that go on in this run, after the others
        self._closing = 0  # how many tasks have ended, and still have a push or a retrospective under way
        self._changed = anyio.Event()
        self._repairing = anyio.Lock()
        self._stop: Stop | None = None
        self._group: TaskGroup
        self._growth: GateGrowth
        self._checks = Checks(run)
        self._reopened = set[str]()
        self._user_hooks = TaskHooks(run)

    async def loop(self, write_specs: Step | None) -> str:
        run = self._run
        self._growth = await start_build(run, self._width, self._best_of, write_specs)
        run.caller.has_other_work = self._has_other_work
        while True:
            try:
                await self._work_through_plan()
            except Stop as stop:
                if stop.code != Exit.ERROR and run.tip.is_open:
                    await self._reopen_failing_checks()
                    if stop.code in (Exit.LIMIT, Exit.BLOCKED) and run.control.request != "stop":
                        await self._hooks.before_exit()
                    await self._train.finish()
                raise
            if await self._reopen_failing_checks() or await self._mend_new_suites() or await self._hooks.before_exit():
                continue
            await self._train.finish()
            await self._train.catch_up(edits_too=True)
            plan = run.tip.plan
            if next(self._startable(plan), None):
                continue
            await self._train.confirm_tip()
            report = await self._train.tip_report()
            if not report.red:
                return self._conclude(plan)

    def _conclude(self, plan: Plan) -> str:
        """The success message, once no task can be started. Raises Stop if required work is left."""
        run = self._run
        left = loose_ends(plan)
        for text in left[:MAX_LOOSE_ENDS]:
            self._recorder.notice("loose_ends", f"{run.project.plan}, {text}")
        waiting = [task.label for task in plan.required() if task.label in self._waiting]
        if waiting:
            reason = f"no review has answered for {listing(waiting)}; the next run goes on from the saved work"
            raise Stop(reason, Exit.BLOCKED)
        if plan.required():
            stuck = len(plan.having(BLOCKED)) + len(plan.having(PROPOSED))
            reason = f"only blocked work is left: {count(stuck, 'task')}"
            if later := len(plan.having(OPEN)):
                reason += f", and {later} waiting on that"
            raise Stop(reason, Exit.BLOCKED)
        if not run.gate.commands:
            raise Stop(f"no task is open, but there is no gate to check that; set [gate] in {CONFIG}")
        if self._hooks.unverified:
            run.caller.check_limits()
            raise Stop(self._hooks.unverified, Exit.BLOCKED)
        self._checks.forget()
        self._growth.finish()
        optional = len(plan.having(OPEN)) + len(plan.having(BLOCKED))
        text = "every task is done"
        if optional:
            text += f", but for {count(optional, 'optional task')},"
        text += " and the gate is green"
        if left:
            text += f"; the plan has {count(len(left), 'line')} of what may be open work"
        return text + self._hooks.caveat

    @property
    def _wants_threads(self) -> bool:
        return self._width * self._best_of.count > 1 or bool(self._run.cluster)

    @property
    def _uses_threads(self) -> bool:
        """In a project with no gate yet, the first task runs alone, since it has to supply the gate."""
        return self._wants_threads and bool(self._run.gate.commands)

    def _wake(self) -> None:
        self._changed.set()

    def _note_candidate(self, candidate: Candidate) -> None:
        self._pipeline.note_candidate(self._recorder.task, candidate)
        self._wake()

    async def _work_through_plan(self) -> None:
        """Keep tasks going until none can be started. After a Stop, those at work may finish."""
        control = self._run.control
        async with together() as self._group:
            while True:
                self._changed = anyio.Event()
                while control.request == "pause" and not (self._busy or self._closing or self._stop):
                    await self._run.pause()
                    await planning.follow_specs(self._run)
                with self._noting_stop():
                    await self._start_tasks()
                    await self._start_on_top()
                if self._busy or self._closing or self._changed.is_set():
                    await self._changed.wait()
                elif self._stop or control.request != "pause":
                    break
        if self._stop:
            raise self._stop

    @contextmanager
    def _noting_stop(self) -> Iterator[None]:
        """Keep the first Stop for later, so that it does not cancel the tasks that are still at work."""
        try:
            yield
        except Stop as stop:
            self._stop = self._stop or stop

    @property
    def _priced_call(self) -> Kind | None:
        """The kind of a task's first call, for the budget. None if the engine's calls have no known cost."""
        first_engine = next(iter(self._best_of.engines), "")
        slot = self._run.caller.pool_for(first_engine).current
        return (slot.name, "build") if self._run.caller.cost_limit.has_cost(slot) else None

    @property
    def _has_room(self) -> bool:
        """Whether another task may start. One that waits to land frees its engine, as far as queue and budget allow."""
        run = self._run
        in_hand = len(self._busy)
        if not self._uses_threads:
            return not (in_hand or self._closing)
        working = [label for label in self._busy if not self._scheduler.is_queued(label)]
        queue_size = max(self._width, run.config.gate.jobs or 1, run.gate.width) if self._width > 1 else 0
        affordable = self._width
        budget = run.caller.budget
        kind = self._priced_call
        if kind:
            affordable = budget.affordable_calls(kind) // self._best_of.count
        # Work that is paid for cannot land without its review, so a new task must not use up the budget for that.
        if not budget.pays_for(kind, calls=len(working) + 1, reviews=in_hand + 1):
            affordable = 0
        at_least = 0 if in_hand else 1  # an idle build tries one task, whose start stops the run if money is short
        affordable = max(affordable, at_least)
        return len(working) < min(self._width, affordable) and in_hand < self._width + queue_size

    async def _start_tasks(self) -> None:
        run = self._run
        while self._has_room and not (self._stop or run.control.request == "pause"):
            await self._keep_tip_green(edits_too=True)
            plan = run.tip.plan
            if self._stop:
                return
            task = next(self._startable(plan), None)
            if not task:
                return
            if self._parked_in_a_row >= MAX_PARKED_IN_A_ROW:
                raise Stop(f"{MAX_PARKED_IN_A_ROW} tasks in a row were set aside", Exit.LIMIT)
            self._start_task(plan, task)
            await anyio.lowlevel.checkpoint()

    async def _start_on_top(self) -> None:
        """In a build with one engine, start the next task while those before it are gated."""
        if not self._may_start_on_top:
            return
        await self._keep_tip_green(edits_too=True)
        start = self._pipeline.expected_tip() if self._may_start_on_top else None
        if not start:
            return
        plan = Plan(start.plan)
        task = next(self._ready(plan), None)
        # A task with a scenario never starts early: that is run on the real tip, where earlier work may mend it.
        if task and task.label not in self._busy and not task.scenarios:
            self._run.caller.budget.width = 2  # the earlier tasks' reviews run beside this task's calls
            self._start_task(plan, task, start=start)

    @property
    def _may_start_on_top(self) -> bool:
        is_engine_idle = all(map(self._scheduler.is_queued, self._busy))
        are_all_in_pipeline = 0 < len(self._pipeline) == len(self._busy)
        return are_all_in_pipeline and is_engine_idle and self._is_far_from_limits

    @property
    def _is_far_from_limits(self) -> bool:
        """Whether the limits leave so much room that the next task would also start after the running ones end."""
        run = self._run
        budget = run.caller.budget
        if self._stop or run.control.request or self._parked_in_a_row:
            return False
        # The new task's call may come before a fix of each earlier task, whose gate then runs again.
        fix_seconds = budget.longest_call + 2 * run.train.gate_seconds
        has_time = self._recorder.clock.now() + budget.longest_call + len(self._busy) * fix_seconds < budget.deadline
        return has_time and self._iterations < run.config.limits.iterations and budget.is_ample(self._priced_call)

    def _start_task(self, plan: Plan, task: Task, *, start: Tip | None = None) -> None:
        with self._recorder.about(task.label):
            assignment = self._assign(plan, task)
            self._begin_iteration()
        stage = None
        if not self._wants_threads and self._pipeline.is_worthwhile:
            stage = self._pipeline.add(task.label, start=start)
        if not (self._wants_threads or start):
            self._run.caller.budget.width = 1
        self._busy[task.label] = task
        self._group.start_soon(self._work_on, assignment, stage)

    def _startable(self, plan: Plan) -> Iterator[Task]:
        limit = self._run.config.limits.iterations
        is_spent = self._iterations >= limit or self._parked_in_a_row >= MAX_PARKED_IN_A_ROW
        if is_spent and not plan.required():  # optional tasks must not turn a finished run into a stopped one
            return
        for task in self._ready(plan):
            if not any(task.label == other.label or overlap(task.globs, other.globs) for other in self._busy.values()):
                yield task

    def _ready(self, plan: Plan) -> Iterator[Task]:
        """The tasks that may start, in the plan's order, with those that were put off at the end."""
        put_off = self._put_off
        tasks = sorted(plan.ready(), key=lambda task: put_off.index(task.label) if task.label in put_off else -1)
        return (task for task in tasks if task.label not in self._waiting)

    def _has_other_work(self) -> bool:
        """Whether a task could start in place of the current one, and has not been put off itself."""
        others = (task for task in self._startable(self._run.tip.plan) if task.label not in self._put_off)
        return self._recorder.task in self._busy and self._best_of.count == 1 and any(others)

    def _assign(self, plan: Plan, task: Task) -> Assignment:
        try:
            assignment = for_task(self._run.tip.project, self._run.caller.pool.slots, plan, task)
        except BadFile as error:  # the user's plan was checked at the start, so an engine wrote this agent's name
            self._recorder.notice("agent", f"going on without the agent: {error}")
            assignment = for_task(self._run.tip.project, None, plan, task)
        advice = background(self._run, plan, task, expected=self._pipeline.expected_commits())
        return structs.replace(assignment, advice=advice)

    def _begin_iteration(self) -> None:
        """Count one more iteration and announce the task. Raises Stop at a limit, or if the user has asked to stop."""
        run = self._run
        limit = self._run.config.limits.iterations
        if self._iterations >= limit:
            raise Stop(f"reached the limit of {count(limit, 'iteration')}", Exit.LIMIT)
        run.control.check(at_rest=True)
        run.caller.check_limits()
        kind = self._priced_call
        if kind and (reason := run.caller.budget.too_little(kind)):
            raise Stop(reason, Exit.LIMIT)
        self._iterations += 1
        self._recorder.emit(TaskStarted(self._iterations))

    async def _work_on(self, assignment: Assignment, stage: Stage | None) -> None:
        task = assignment.task
        ended = None
        with self._recorder.about(task.label):
            with self._noting_stop(), self._pipeline.running(stage) if stage else nullcontext():
                ended = await self._work_unless_settled(assignment, stage)
                if stage:
                    stage.note_end(ended.outcome if ended else None)
            if ended:
                self._note_end(task, ended)
            elif stage and stage.scope.cancelled_caught:
                self._take_back_start(assignment, stage)
            del self._busy[task.label]
            if ended:
                self._start_after_task(assignment, ended.outcome)
        self._wake()

    async def _work_unless_settled(self, assignment: Assignment, stage: Stage | None) -> JobEnd | None:
        """Do the task. None if its check can never start or its scenario passes already: then no engine is called."""
        start = (stage and stage.start) or self._run.tip.tip
        tried = await self._checks.try_before(assignment, start)
        if isinstance(tried, str):
            self._block(assignment.task, f"{tried}; correct it in the plan", None)
            return None
        prepared = await scenario_tasks.with_scenario(self._run, tried)
        if not prepared:
            self._close_as_mended(assignment.task)
            return None
        return await self._do(prepared, stage=stage)

    def _note_end(self, task: Task, ended: JobEnd) -> None:
        if ended.may_return:
            self._put_off.append(task.label)
        elif ended.outcome:
            self._count_outcome(task, ended.outcome)
        else:
            self._block(task, KILLED, ended.saved)

    def _take_back_start(self, assignment: Assignment, stage: Stage) -> None:
        """Undo the start of a task that was built on work that has not landed, so that it uses up no iteration."""
        self._iterations -= 1
        if stage.must_start_again:
            self._run.unfinished.drop({assignment.key})
            text = f"{assignment.task.label} started early, but the work or the plan has changed, so it is put back"
            self._recorder.notice("start", text)

    async def _do(self, assignment: Assignment, *, stage: Stage | None = None) -> JobEnd:
        await self._user_hooks.before_task()
        if self._run.config.hooks.before_task:
            self._run.tip.follow()  # the hook may have committed
        advice = assignment.advice + await self._hooks.before_task(assignment)
        assignment = structs.replace(assignment, advice=advice)
        if not self._uses_threads:
            return await run_job(self._scheduler, assignment, as_thread=bool(stage), stage=stage)
        is_contest = self._best_of.count > 1 and assignment.kind != "repair"
        best_of = self._best_of if is_contest else None
        return await run_job(self._scheduler, in_thread(assignment), as_thread=True, best_of=best_of)

    async def _keep_tip_green(self, *, edits_too: bool = False) -> None:
        """Take in the user's commits, and have an engine repair the tip if it is red. Raises Stop if that fails."""
        async with self._repairing:
            await self._train.catch_up(edits_too=edits_too)
            while red := (await self._train.tip_report()).red:
                assignment = for_repair(Red(red.summary, red.output))
                with self._recorder.about(assignment.task.label):
                    self._begin_iteration()
                    outcome = (await self._do(assignment)).outcome
                    if self._uses_threads and outcome == "done":
                        self._start_after_task(assignment, outcome)
                    else:
                        await self._after_task(assignment, outcome)
                if outcome == "waiting":
                    raise Stop(
                        "the gate is red, and no review has answered for its repair, which is saved", Exit.BLOCKED
                    )
                if outcome != "done":
                    raise Stop(f"the gate is red, and the engine could not repair it: {red.summary}", Exit.BLOCKED)

    def _start_after_task(self, assignment: Assignment, outcome: TaskOutcome | None) -> None:
        async def close() -> None:
            with self._noting_stop():
                await self._after_task(assignment, outcome)
            self._closing -= 1
            self._wake()

        self._closing += 1
        self._group.start_soon(close)

    async def _after_task(self, assignment: Assignment, outcome: TaskOutcome | None) -> None:
        self._run.caller.messages.drop_heard(self._recorder.task)
        if outcome in ("done", "progress"):
            await self._growth.after_landing()
        await remote.push(self._run)
        await self._user_hooks.after_task()
        # In a build with one engine, a retrospective or a trial of the product takes turns with the tasks.
        engine_place = nullcontext() if self._wants_threads else self._run.engine_places
        async with engine_place:
            await self._hooks.after_task(assignment, outcome)

    def _count_outcome(self, task: Task, outcome: TaskOutcome) -> None:
        """Count the tasks that were set aside in a row, and block a task that keeps making progress without ending."""
        name = task.id or task.label
        if outcome == "done":
            self._checks.note_landed(task)
        if outcome == "waiting":
            self._waiting.add(task.label)
        if outcome in ("parked", "waiting"):
            self._parked_in_a_row += 1
        elif outcome != "blocked":
            self._parked_in_a_row = 0
        if outcome == "progress":
            self._progress_steps[name] += 1
        else:
            self._progress_steps[name] = 0
        if self._progress_steps[name] >= MAX_PROGRESS_STEPS:
            reason = f"still open after {MAX_PROGRESS_STEPS} steps; split it"
            if self._block(task, reason, None):
                self._parked_in_a_row += 1

    async def _reopen_failing_checks(self) -> bool:
        """A task whose check a later commit has broken is reopened once, and blocked the second time."""
        run = self._run
        failing = await self._checks.failing_now()
        for task, red in failing:
            reason = f"its check passed when it landed, but now {red.summary}"
            with self._recorder.about(task.label):
                plan = run.tip.plan
                own = next((other for other in plan.having(DONE) if other.label == task.label), None)
                if own:
                    self._train.carry_plan(plan.with_state(own, OPEN).text, one_line(f"Reopen task: {task.title}", 72))
                self._recorder.notice("check_failed", f"reopened: {reason}")
                if task.label in self._reopened:
                    self._block(task, reason, None)
                self._reopened.add(task.label)
        return bool(failing)

    async def _mend_new_suites(self) -> bool:
        """Add a task for each new test suite that is red, so that the run cannot succeed while it fails."""
        await self._growth.after_landing()
        known = {check for task in self._run.tip.plan.tasks for check in task.checks}
        commands = (command for command in self._growth.red_suites if command not in known)
        tasks = [NewTask(title=f"Make this pass: {one_line(text, 100)}", fields=[("check", text)]) for text in commands]
        return bool(add_tasks(self._run, tasks))

    def _close_as_mended(self, task: Task) -> None:
        """Close a task whose scenario passes already. One fix, as of a crash at start-up, may mend many scenarios."""
        plan = self._run.tip.plan
        own = [other for other in plan.having(OPEN) if other.label == task.label]
        self._train.carry_plan(plan.with_states(own[:1], DONE).text, one_line(f"Close task: {task.title}", 72))
        self._recorder.notice("no_change", f"closed with no code change, as its scenario passes by now: {task.label}")
        self._recorder.emit(TaskEnded("done"))

    def _block(self, task: Task, reason: str, saved: int | None) -> bool:
        """Block a task that no engine is working on. False if it is not open any more."""
        plan = self._run.tip.plan
        name = task.id or task.label
        own = next((other for other in plan.having(OPEN) if (other.id or other.label) == name), None)
        if not own:
            return False
        plan, own = blocked(plan, own, reason, saved)
        self._train.carry_plan(plan.text, one_line(f"Set aside task: {task.title}", 72))
        self._recorder.emit(TaskEnded("parked", reason=own.reason, saved=saved))
        return True
