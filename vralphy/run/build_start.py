"""The start of a build: checking the plan, running the first gate, and planning if the plan is empty or out of date."""

from collections.abc import Awaitable, Callable

from vralphy.context.run import Run
from vralphy.gate import known
from vralphy.gate.types import GateReport
from vralphy.importing import other_tasks
from vralphy.jobs.assignments import for_task
from vralphy.jobs.best_of import BestOf
from vralphy.journal.events import KnownFailures
from vralphy.paths import KNOWN_FAILURES
from vralphy.plan.line import DONE, OPEN
from vralphy.plan.plan import Plan
from vralphy.run import planning, preflight
from vralphy.run.gate_growth import GateGrowth


async def start_build(
    run: Run, width: int, best_of: BestOf, write_specs: Callable[[Run], Awaitable[None]] | None
) -> GateGrowth:
    """Do all that comes before the first task. Returns the GateGrowth that has seen the project before any work."""
    calls_at_once = width * best_of.count
    run.caller.budget.width = calls_at_once
    run.engine_places.total_tokens = calls_at_once
    for entry in best_of.engines:
        run.caller.pool_for(entry)  # raises for an unknown engine, before any work
    _check_users_plan(run, will_write_specs=bool(write_specs))
    await run.open()
    _drop_work_of_done_tasks(run)
    report = await preflight.start(run)
    plan = run.tip.plan  # read only now, since a colleague's commits may just have changed it
    if run.cluster:
        await run.cluster.admit(report)
    _report_on_suite(run, report)
    growth = GateGrowth(run)
    growth.before_work()
    if write_specs:
        await write_specs(run)
    if not plan.tasks:
        state = "has text but no `- [ ]` task" if plan.has_prose else "has no tasks yet"
        run.recorder.notice("plan", f"{run.project.plan} {state}, so planning comes first")
        await planning.write_plan(run, planning.DEFAULT_PASSES)
    else:
        await planning.follow_specs(run)
    return growth


def _check_users_plan(run: Run, *, will_write_specs: bool) -> None:
    """Raise for a plan that is invalid or names an unknown agent, or if there is nothing to plan from."""
    plan = Plan.of(run.project).validate()
    if not plan.required():
        for hint in other_tasks.hints(run.project):
            run.recorder.notice("other_tasks", hint)
    if not (plan.tasks or will_write_specs):
        planning.check_material(run)
    for task in plan.having(OPEN):
        if task.values("agent"):
            for_task(run.project, run.caller.pool.slots, plan, task)


def _drop_work_of_done_tasks(run: Run) -> None:
    """A crash between a task's commit and its end leaves work that is listed as unfinished, and must not resume."""
    tasks = run.tip.plan.tasks
    labels = {task.label for task in tasks}
    not_done = {task.label for task in tasks if task.state != DONE}
    run.unfinished.drop(labels - not_done)


def _report_on_suite(run: Run, report: GateReport) -> None:
    """Tell the user of known failures, of a red first gate, and of checks that this test suite does not allow."""
    recorder = run.recorder
    if (run.tip.project.root / KNOWN_FAILURES).exists():
        recorder.emit(KnownFailures(len(run.gate.known_failures)))
    if report.red:
        if offer := known.offer(report.red):
            recorder.notice("suite", f"the gate is red, so its repair comes first. {offer} instead")
    elif run.gate.commands and not report.counts:
        text = "no test count can be read from the gate, so only the file check guards the suite"
        recorder.notice("suite", f"{text}, and no test can prove a task")
    elif run.gate.commands and not any(test.can_run_alone for test in report.tests.values()):
        text = "single tests of this gate cannot be run, so no test can prove a task"
        recorder.notice("suite", f"{text}, and edited tests, forged results and flaky tests go unchecked")
