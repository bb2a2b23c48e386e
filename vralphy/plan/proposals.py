"""Holding back the tasks that an engine adds for something other than its own work, until the user says yes."""

from dataclasses import replace

from vralphy.plan.line import OPEN, PROPOSED
from vralphy.plan.plan import Plan
from vralphy.plan.reconcile import Reconciled, match_tasks
from vralphy.plan.task import Task


def hold_unrelated(before: Plan, edits: Reconciled, *, own_before: Task | None) -> Reconciled:
    """A new task stays open if an older one waits for it, or if it is a part of the engine's own task."""
    plan = edits.plan
    own = edits.own
    old = list(match_tasks(before, plan).values())
    old_lines = {task.line for task in old}
    new = [task for task in plan.tasks if task.line not in old_lines and task.state in (OPEN, PROPOSED)]
    if not new:
        return edits
    parts = [task for task in new if own and task.state == OPEN and _is_part(task, own)]
    needed = _lines_with_dependencies(plan, [*parts, *(task for task in old if task.state != PROPOSED)])
    position = plan.tasks.index(own) if own else None
    plan = plan.with_states((task for task in new if task.line in needed and task.state == PROPOSED), OPEN)
    plan = plan.with_states((task for task in new if task.line not in needed and task.state == OPEN), PROPOSED)
    has_new_steps = bool(own and own_before and len(own.open_steps) > len(own_before.open_steps))
    return replace(
        edits,
        plan=plan,
        own=None if position is None else plan.tasks[position],
        grew=has_new_steps or any(task.line in needed for task in new),
    )


def _is_part(task: Task, own: Task) -> bool:
    """In a plan without ids, an engine can only put the parts above the task that it leaves open."""
    return task.is_named_as_part_of(own) or (not own.id and own.state == OPEN and task.line < own.line)


def _lines_with_dependencies(plan: Plan, tasks: list[Task]) -> set[int]:
    lines: set[int] = set()
    while tasks:
        if (task := tasks.pop()).line not in lines:
            lines.add(task.line)
            tasks += plan.comes_after(task)
    return lines
