"""`vralphy do` and `vralphy fuse`: one job that is in no plan."""

from msgspec import structs

from vralphy.attempt.types import Assignment
from vralphy.context.run import Run
from vralphy.errors import Exit, Stop
from vralphy.jobs.best_of import BestOf
from vralphy.jobs.checks import Checks
from vralphy.jobs.running import JobEnd, run_job
from vralphy.jobs.scheduler import Scheduler
from vralphy.journal.events import TaskStarted
from vralphy.plan.task import Task
from vralphy.run import preflight
from vralphy.run.gate_growth import GateGrowth
from vralphy.run.merging import merge_commit
from vralphy.run.task_hooks import TaskHooks
from vralphy.text import clip, one_line


async def do(
    run: Run, text: str, checks: tuple[str, ...], may_change_tests: bool, *, title: str = "", closes: int | None = None
) -> str:
    """`vralphy do`: carry out `text` as one job. With `closes`, the commit closes that GitHub issue."""
    assignment = await _start(run, text, checks, may_change_tests, title=title)
    ended = await run_alone(run, structs.replace(assignment, closes=closes), best_of=None)
    if ended.outcome != "done":
        reason = ended.error or str(ended.outcome)
        raise Stop("it has not landed: " + reason.partition("\n")[0], Exit.BLOCKED)
    return "it has landed, and the gate is green"


async def merge(run: Run, name: str) -> str:
    """`vralphy do --merge`."""
    git = run.project.git
    commit = None if name.startswith("-") else git.resolve(f"{name}^{{commit}}")
    if not commit:
        raise Stop(f"{name} names no commit; `git fetch` may bring it", Exit.USAGE)
    await preflight.start(run)
    if git.contains(run.tip.tip.head, commit):
        return f"there is nothing to merge: this branch has every commit of {name}"
    if problem := await merge_commit(run, commit, name=name):
        raise Stop(f"{name} is not merged: {problem}", Exit.BLOCKED)
    run.read_inputs()
    if red := await run.train.finish():
        raise Stop(red.reason, Exit.BLOCKED)
    return f"{name} is merged, and the gate is green"


async def fuse(run: Run, prompt: str, best_of: BestOf) -> str:
    """`vralphy fuse`: have several engines do the same job, and land the best result."""
    run.caller.budget.width = best_of.count
    for entry in best_of.engines:
        run.caller.pool_for(entry)  # raises for an unknown engine, before any work
    assignment = await _start(run, prompt, checks=(), may_change_tests=False)
    ended = await run_alone(run, assignment, best_of=best_of)
    if ended.outcome != "done":
        raise Stop("no candidate landed; `vralphy restore` lists their work", Exit.BLOCKED)
    return "the winner has landed"


async def run_alone(run: Run, assignment: Assignment, *, best_of: BestOf | None) -> JobEnd:
    hooks = TaskHooks(run)
    growth = GateGrowth(run)
    growth.before_work()
    with run.recorder.about(assignment.task.label):
        run.recorder.emit(TaskStarted(iteration=1))
        await hooks.before_task()
        ended = await run_job(Scheduler(run), assignment, best_of=best_of)
        await hooks.after_task()
    run.caller.messages.drop_heard(assignment.task.label)
    await growth.after_landing()
    growth.finish()
    if red := await run.train.finish():
        raise Stop(red.reason, Exit.BLOCKED)
    if growth.red_suites and ended.outcome == "done":
        text = f"`{growth.red_suites[0]}` runs new tests and is red; it joins the gate once it is green"
        run.recorder.notice("gate_proposal", text)
        raise Stop(f"the work has landed, but {text}", Exit.BLOCKED)
    return ended


async def _start(
    run: Run, text: str, checks: tuple[str, ...], may_change_tests: bool, *, title: str = ""
) -> Assignment:
    """Make the checks at the start of a run, and turn `text` into an assignment."""
    report = await preflight.start(run)
    red = report.red
    title = one_line(title or text, 100)
    assignment = Assignment(
        kind="prompt", task=Task(title, title=title), source=text, checks=checks, may_change_tests=may_change_tests
    )
    tried = await Checks(run).try_before(assignment, run.tip.tip)
    if isinstance(tried, str):
        raise Stop(f"{tried}; correct --check", Exit.USAGE)
    if checks and run.gate.commands and not tried.failed_before:
        run.recorder.notice("gate", "the check passes already, so it cannot show that the work is done")
    if not red:
        return tried
    run.recorder.notice("gate", "the gate is red already, so only work that mends it can land")
    advice = f"\n\nThe gate fails already, and must pass when you stop: {red.summary}"
    return structs.replace(tried, advice=f"{advice}\n<output>\n{clip(red.output, 4000)}\n</output>")
