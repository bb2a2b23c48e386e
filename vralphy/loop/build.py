"""The build loop: one step after another, until the plan is done or a limit is reached."""

from collections import Counter
from dataclasses import replace

from vralphy.errors import Exit, Stop
from vralphy.files import read_exact
from vralphy.journal.events import TaskEnded, TaskStarted
from vralphy.loop import planning
from vralphy.loop.gatekeeper import Verdict, why_not
from vralphy.loop.landing import Red, land_notes, publish
from vralphy.loop.run import Run
from vralphy.loop.step import Assignment, Outcome, Step
from vralphy.project.layout import CONFIG, PLAN, PLAYBOOK
from vralphy.project.plan import BLOCKED, OPEN, Plan, Task
from vralphy.text import count, one_line

MOST_PROGRESS_STEPS = 5
MOST_PARKED_IN_A_ROW = 3
_REPAIR = "Make the gate pass"
_REPAIR_TEXT = f"""{_REPAIR}.
The gate fails before any task has been started. Find the cause and fix that, and nothing else.
This task is not in the plan, so there is no box to tick."""


class Coach:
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


async def build(run: Run, coach: type[Coach] = Coach) -> str:
    """`vralphy build`."""
    return await _Build(run, coach(run)).loop()


def assignment_for(plan: Plan, task: Task) -> Assignment:
    return Assignment(task, plan.source(task), tuple(task.checks), task.may_change_tests)


class _Build:
    def __init__(self, run: Run, coach: Coach) -> None:
        self._run, self._recorder, self._coach = run, run.recorder, coach
        self._iterations = self._parked_in_a_row = 0
        self._progress_steps: Counter[str] = Counter()

    async def loop(self) -> str:
        run = self._run
        await self._start()
        while True:
            await publish(run)
            self._recorder.task = ""
            run.steering.drop_heard()
            if run.steering.request == "pause":
                await run.pause()
            verdict = await self._gate_as_it_stands()
            plan = run.plans.accept(run.plans.review().plan)
            if verdict.red:
                await self._repair(Red(verdict.red.summary, verdict.red.output))
            elif task := plan.next_task():
                await self._work_on(plan, task)
            elif plan.having(BLOCKED) or not await self._coach.before_exit():
                return await self._finish(plan)

    async def _start(self) -> None:
        run = self._run
        plan = Plan(read_exact(run.project.root / PLAN)).validate()
        if not plan.tasks:
            planning.check_material(run)
        await run.open()
        text = "until the run ends, edits in this tree count as the engine's; to work alongside it, "
        self._recorder.notice("start", text + "start it in a `git worktree` of its own")
        if not run.gate.commands:
            await planning.establish_gate(run)
        verdict = await self._gate_as_it_stands()
        if verdict.red and verdict.red.obstacle:
            raise Stop(f"{why_not(verdict.red)}; install what it needs, or correct [gate] in {CONFIG}")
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

    async def _gate_as_it_stands(self) -> Verdict:
        """Known already, except at the start and after a person's commit."""
        gate, workspace = self._run.gate, self._run.workspace
        runs = gate.runs
        verdict = await gate.judge(workspace.state.code)
        if gate.runs > runs:
            workspace.sweep(workspace.floor())
            self._run.checkpoint(work=[])
        gate.set_baseline(verdict)
        workspace.branch.tests_moved = False
        return verdict

    async def _step(self, assignment: Assignment) -> Outcome:
        limit = self._run.config.limits.iterations
        if self._iterations >= limit:
            raise Stop(f"reached the limit of {count(limit, 'iteration')}", Exit.LIMIT)
        self._run.steering.check(at_rest=True)
        self._run.caller.check_limits()
        self._iterations += 1
        self._recorder.task = assignment.task.label
        self._recorder.emit(TaskStarted(self._iterations))
        advice = await self._coach.before_task(assignment)
        outcome = await Step(self._run, replace(assignment, advice=advice)).take()
        await publish(self._run)
        await self._coach.after_task()
        return outcome

    async def _repair(self, red: Red) -> None:
        task = Task(_REPAIR, title=_REPAIR)
        if await self._step(Assignment(task, _REPAIR_TEXT, repairs=red)) != "done":
            raise Stop(f"the gate is red, and the engine could not repair it: {red.reason}", Exit.BLOCKED)

    async def _work_on(self, plan: Plan, task: Task) -> None:
        if self._parked_in_a_row >= MOST_PARKED_IN_A_ROW:
            cause = f"{MOST_PARKED_IN_A_ROW} tasks in a row were set aside"
            raise Stop(cause, Exit.LIMIT)
        self._run.plans.accept(plan, task)
        outcome = await self._step(assignment_for(plan, task))
        if outcome != "blocked":
            self._parked_in_a_row = self._parked_in_a_row + 1 if outcome == "parked" else 0
        name = task.id or task.label
        self._progress_steps[name] = self._progress_steps[name] + 1 if outcome == "progress" else 0
        if self._progress_steps[name] >= MOST_PROGRESS_STEPS:
            await self._give_up_on(task)

    async def _give_up_on(self, task: Task) -> None:
        plans = self._run.plans
        plan = plans.review().plan
        same = (t for t in plan.having(OPEN) if (t.id or t.label) == (task.id or task.label))
        if not (own := next(same, None)):
            return
        reason, index = (f"still open after {MOST_PROGRESS_STEPS} steps; split it", plan.tasks.index(own))
        plan = plan.with_field(own, "blocked", reason)
        plans.write(plans.accept(plan.with_state(plan.tasks[index], BLOCKED)))
        self._recorder.emit(TaskEnded("parked", reason=reason))
        self._parked_in_a_row += 1
        await land_notes(self._run, one_line(f"Set aside task: {task.title}", 72))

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
