"""The build loop: one step after another, until the plan is done or a limit is reached."""

from collections import Counter
from dataclasses import replace

from vralphy.attempt.attempt import Assignment, Outcome, Step
from vralphy.attempt.types import Red
from vralphy.calls.pool import EngineSlot
from vralphy.engines import agents
from vralphy.engines.registry import BUILT_IN_TRAITS
from vralphy.errors import BadFile, Exit, Stop
from vralphy.files import read_exact
from vralphy.journal.events import TaskEnded, TaskStarted
from vralphy.land.commit import check_gate_starts, gate_as_it_stands, land_notes, publish
from vralphy.project.layout import CONFIG, PLAN, PLAYBOOK, Project
from vralphy.project.plan import BLOCKED, DONE, OPEN, Plan, Task
from vralphy.run import planning
from vralphy.run.context import Run
from vralphy.text import count, one_line

MOST_PROGRESS_STEPS = 5
MOST_PARKED_IN_A_ROW = 3
_REPAIR = "Make the gate pass"
_REPAIR_TEXT = f"""{_REPAIR}.
The gate fails before any task has been started. Find the cause and fix that, and nothing else.
This task is not in the plan, so there is no box to tick."""


class BuildHooks:
    """What a feature may do between steps. This one does nothing."""

    def __init__(self, run: Run) -> None:
        self.run = run

    async def before_task(self, assignment: Assignment) -> str:
        """Gives advice for the task's prompts."""
        return ""

    async def after_task(self) -> None:
        pass

    async def before_exit(self) -> bool:
        """The plan is done. True if the loop must look again: the plan may have grown."""
        return False


async def build(run: Run, coach: type[BuildHooks] = BuildHooks) -> str:
    """`vralphy build`."""
    return await Build(run, coach(run)).loop()


def assignment_for(project: Project, slots: list[EngineSlot], plan: Plan, task: Task) -> Assignment:
    """Raises BadFile if the task names an agent that there is not."""
    agent = None
    for name in task.words("agent")[:1]:
        engines = [(slot.name, slot.traits) for slot in slots] + BUILT_IN_TRAITS
        if not (agent := agents.find((project.home or project).root, name, engines)):
            raise BadFile(PLAN, plan.line_of(task, "agent"), f"there is no agent {name}; see `vralphy agents list`")
    return Assignment(task, plan.source(task), tuple(task.checks), task.may_change_tests, agent=agent)


class Build:
    START_NOTICE = "until the run ends, edits in this tree count as the engine's; --worktree leaves it to you"

    def __init__(self, run: Run, coach: BuildHooks) -> None:
        self._run, self._recorder, self._coach = run, run.recorder, coach
        self._iterations = self._parked_in_a_row = 0
        self._progress_steps: Counter[str] = Counter()

    async def loop(self) -> str:
        run = self._run
        await self._start()
        while True:
            await publish(run)
            self._recorder.task = ""
            run.control.drop_heard()
            if run.control.request == "pause":
                await run.pause()
            await gate_as_it_stands(run)
            plan = run.plans.accept(run.plans.review().plan)
            if await self._mend():
                continue
            if task := plan.next_task():
                await self._work_on(plan, task)
            elif plan.having(BLOCKED) or not await self._coach.before_exit():
                return await self._finish(plan)

    async def _start(self) -> None:
        run = self._run
        plan = Plan(read_exact(run.project.root / PLAN)).validate()
        if not plan.tasks:
            planning.check_material(run)
        for task in plan.having(OPEN):
            if task.values("agent"):
                assignment_for(run.project, run.pool.slots, plan, task)
        await run.open()
        run.checkpoints.drop_unfinished(
            {t.label for t in plan.tasks} - {t.label for t in plan.tasks if t.state != DONE}
        )
        if not run.project.home and run.job.command == "build":
            self._recorder.notice("start", self.START_NOTICE)
        if not run.gate.commands:
            await planning.establish_gate(run)
        verdict = await gate_as_it_stands(run)
        await check_gate_starts(run, verdict)
        if not verdict.red and run.gate.commands and not verdict.counts:
            text = "no test count can be read from the gate, so only the file check guards the suite"
            self._recorder.notice("suite", text)
        if plan.tasks:
            run.plans.accept(plan)
            return
        state = "has text but no `- [ ]` task" if plan.has_prose else "has no tasks yet"
        self._recorder.notice("plan", f"{PLAN} {state}, so planning comes first")
        await planning.write_plan(run, planning.DEFAULT_PASSES)
        await land_notes(run, "Update the plan")

    async def _mend(self) -> bool:
        """Repair the gate if it is red. True if it was."""
        if not (red := (await gate_as_it_stands(self._run)).red):
            return False
        task = Task(_REPAIR, title=_REPAIR)
        with self._recorder.about(task.label):
            assignment = Assignment(task, _REPAIR_TEXT, repairs=Red(red.summary, red.output), in_plan=False)
            outcome = await Step(self._run, await self._begin(assignment)).take()
            await publish(self._run)
            await self._coach.after_task()
        if outcome != "done":
            raise Stop(f"the gate is red, and the engine could not repair it: {red.summary}", Exit.BLOCKED)
        return True

    async def _work_on(self, plan: Plan, task: Task) -> None:
        self._run.plans.accept(plan, task)
        self._recorder.task = task.label
        assignment = await self._begin(self._assign(plan, task))
        await self._after(task, await Step(self._run, assignment).take())

    def _assign(self, plan: Plan, task: Task) -> Assignment:
        if self._parked_in_a_row >= MOST_PARKED_IN_A_ROW:
            raise Stop(f"{MOST_PARKED_IN_A_ROW} tasks in a row were set aside", Exit.LIMIT)
        try:
            return assignment_for(self._run.project, self._run.pool.slots, plan, task)
        except BadFile as error:  # the plan passed at the start, so this line is an engine's
            self._recorder.notice("agent", f"going on without the agent: {error}")
            return Assignment(task, plan.source(task), tuple(task.checks), task.may_change_tests)

    async def _begin(self, assignment: Assignment) -> Assignment:
        limit = self._run.config.limits.iterations
        if self._iterations >= limit:
            raise Stop(f"reached the limit of {count(limit, 'iteration')}", Exit.LIMIT)
        self._run.control.check(at_rest=True)
        self._run.caller.check_limits()
        self._iterations += 1
        self._recorder.emit(TaskStarted(self._iterations))
        return replace(assignment, advice=await self._coach.before_task(assignment))

    async def _after(self, task: Task, outcome: Outcome) -> None:
        await publish(self._run)
        await self._coach.after_task()
        if outcome != "blocked":
            self._parked_in_a_row = self._parked_in_a_row + 1 if outcome == "parked" else 0
        name = task.id or task.label
        self._progress_steps[name] = self._progress_steps[name] + 1 if outcome == "progress" else 0
        if self._progress_steps[name] >= MOST_PROGRESS_STEPS:
            reason = f"still open after {MOST_PROGRESS_STEPS} steps; split it"
            self._parked_in_a_row += await self._set_aside(task, reason)

    async def _set_aside(self, task: Task, reason: str, saved: int | None = None) -> bool:
        """Block a task between steps. False if it is not open any more."""
        plans = self._run.plans
        plan = plans.review().plan
        same = (t for t in plan.having(OPEN) if (t.id or t.label) == (task.id or task.label))
        if not (own := next(same, None)):
            return False
        reason += f"; `vralphy restore {saved}` brings its work back" if saved else ""
        index, plan = plan.tasks.index(own), plan.with_field(own, "blocked", reason)
        plans.write(plans.accept(plan.with_state(plan.tasks[index], BLOCKED)))
        self._recorder.emit(TaskEnded("parked", reason=reason, saved=saved))
        await land_notes(self._run, one_line(f"Set aside task: {task.title}", 72))
        return True

    async def _finish(self, plan: Plan) -> str:
        run = self._run
        if not all(map(run.project.is_input, run.workspace.state.riders)):
            await land_notes(run, "Commit the adopted changes")
        elif run.project.prefix + PLAYBOOK in run.workspace.state.riders and self._iterations:
            await land_notes(run, "Update the playbook")
        await publish(run)
        if blocked := len(plan.having(BLOCKED)):
            waiting = len(plan.having(OPEN))
            behind = f", and {waiting} waiting on that" if waiting else ""
            raise Stop(f"only blocked work is left: {count(blocked, 'task')}{behind}", Exit.BLOCKED)
        if not run.gate.commands:
            raise Stop(f"no task is open, but there is no gate to check that; set [gate] in {CONFIG}")
        return "every task is done and the gate is green"
