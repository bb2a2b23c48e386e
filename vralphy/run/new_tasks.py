"""Adding the tasks that a review or a scenario calls for to the run's plan."""

from vralphy.context.run import Run
from vralphy.journal.events import TasksAdded
from vralphy.plan.line import DONE
from vralphy.plan.task import NewTask, Task


def add_tasks(run: Run, tasks: list[NewTask]) -> list[Task]:
    """Append the tasks that the plan does not already have as unfinished ones. Returns those that were added."""
    plan = run.tip.plan
    waiting = {(task.title, *task.scenarios) for task in plan.tasks if task.state != DONE}
    fresh = {ascii(task): task for task in tasks if _identity(task) not in waiting}
    plan, ids = plan.with_tasks_at_end(list(fresh.values()))
    added = [plan.by_id[name.lower()] for name in ids]
    if added:
        run.train.carry_plan(plan.text, "Add tasks for what the checks have found")
        run.recorder.emit(TasksAdded([task.title for task in added]))
    return added


def _identity(task: NewTask) -> tuple[str, ...]:
    """Two specs may have a criterion in the same words, so a title alone does not tell their tasks apart."""
    return task.title, *(value for name, value in task.fields if name == "scenario")
