"""`vralphy fuse`: several candidates for one prompt."""

from vralphy.attempt.types import Assignment
from vralphy.errors import Exit, Stop
from vralphy.journal.events import TaskStarted
from vralphy.project.plan import Task
from vralphy.run import preflight
from vralphy.run.best_of import BestOf, Contest
from vralphy.run.context import Run
from vralphy.run.executors import WorktreePool
from vralphy.run.scheduler import Scheduler
from vralphy.text import one_line


async def fuse(run: Run, prompt: str, best_of: BestOf) -> str:
    run.caller.budget.width = best_of.count
    for entry in best_of.engines:
        run.caller.pool_for(entry)  # an unknown name is an error now
    if (await preflight.start(run)).red:
        run.recorder.notice("gate", "the gate is red already, so only a candidate that mends it can land")
    title = one_line(prompt, 100)
    with run.recorder.about(title):
        run.recorder.emit(TaskStarted(1))
        async with WorktreePool(run) as pool:
            outcome = await Contest(
                Scheduler(run), pool, best_of, Assignment("prompt", Task(title, title=title), prompt)
            ).run()
    if red := await run.train.finish():
        raise Stop(red.reason, Exit.BLOCKED)
    if outcome != "done":
        raise Stop("no candidate landed; `vralphy restore` lists their work", Exit.BLOCKED)
    return "the winner has landed"
