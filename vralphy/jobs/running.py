"""Running one job from its first attempt to its end: alone, as a thread, or as a contest of several."""

from dataclasses import dataclass

from vralphy.attempt.types import Assignment, TaskOutcome
from vralphy.jobs.best_of import BestOf, Contest
from vralphy.jobs.endings import TaskResult
from vralphy.jobs.pipeline import Stage
from vralphy.jobs.place import Place
from vralphy.jobs.scheduler import Scheduler
from vralphy.jobs.threads import Thread


@dataclass(frozen=True, kw_only=True)
class JobEnd:
    outcome: TaskOutcome | None  # None if its thread was killed
    saved: int | None = None
    error: str = ""
    answer: str = ""
    may_return: bool = False  # it waits only until the other tasks have had their turn


async def run_job(
    scheduler: Scheduler,
    assignment: Assignment,
    *,
    as_thread: bool = False,
    best_of: BestOf | None = None,
    stage: Stage | None = None,
) -> JobEnd:
    """Run a job to its end. As a thread it also gets an id, by which the user can follow and kill it."""
    run = scheduler.run
    if best_of:
        return JobEnd(outcome=await Contest(scheduler, best_of, assignment).run())
    if not as_thread:
        async with run.workspaces.lend() as workspace:
            if assignment.merge:
                await run.workspaces.move(workspace, assignment.merge.start)
            result = await scheduler.do(assignment, Place(run, workspace))
        return JobEnd(
            outcome=result.outcome,
            saved=result.saved,
            error=result.error or "",
            may_return=result.may_return,
            answer=result.answer,
        )

    async def work(place: Place) -> TaskResult:
        thread.result = await scheduler.do(assignment, place)
        return thread.result

    thread = Thread(run, "parallel", assignment.task.label)
    ended = await thread.do(work, stage=stage)
    if not ended:
        return JobEnd(outcome=None, saved=thread.saved)
    return JobEnd(outcome=ended.outcome, saved=thread.saved, may_return=ended.may_return)
