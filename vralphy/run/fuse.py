"""`vralphy fuse`: a contest for one prompt."""

from vralphy.attempt.attempt import Assignment
from vralphy.errors import Exit, Stop
from vralphy.journal.events import TaskStarted
from vralphy.land.commit import check_gate_starts, gate_as_it_stands, publish
from vralphy.project.plan import Task
from vralphy.run import planning
from vralphy.run.best_of import Contest, Rules
from vralphy.run.context import Run
from vralphy.run.pool import Pool
from vralphy.text import one_line


async def fuse(run: Run, prompt: str, rules: Rules) -> str:
    run.budget.width = rules.count
    for entry in rules.engines:
        run.other(entry)  # an unknown name is an error now
    await run.open()
    run.plans.accept(run.plans.read())
    if not run.gate.commands:
        await planning.establish_gate(run)
    await check_gate_starts(run, verdict := await gate_as_it_stands(run))
    if verdict.red:
        run.recorder.notice("gate", "the gate is red already, so only a candidate that mends it can land")
    title = one_line(prompt, 100)
    run.recorder.emit(TaskStarted(1, task=title))
    async with Pool(run) as pool:
        outcome = await Contest(pool, rules, Assignment(Task(title, title=title), prompt, in_plan=False)).hold()
    await publish(run)
    if outcome != "done":
        raise Stop("no candidate landed; `vralphy restore` lists their work", Exit.BLOCKED)
    return "the winner has landed"
