"""Holding back the tasks that an engine adds for something other than its own work, until the user says yes."""

from dataclasses import replace

from vralphy.plan.line import OPEN, PROPOSED
from vralphy.plan.plan import Plan
from vralphy.plan.reconcile import Reconciled, match_tasks
from vralphy.plan.task import Task


def hold_unrelated(before: Plan, edits: Reconciled, *, own_before: Task | None) -> Reconciled:
    """Mark the engine's new tasks as proposed, unless an older task needs them or they are parts of its own task."""
    plan = edits.plan
    own = edits.own
    old = list(match_tasks(before, plan).values())
    old_lines = {task.line for task in old}
    new = [task for task in plan.tasks if task.line not in old_lines and task.state in (OPEN, PROPOSED)]
    if not new:
        return edits
    parts = [task for task in new if own and task.state == OPEN and _is_part(task, own)]
    approved = [task for task in old if task.state != PROPOSED]
    needed = _lines_with_dependencies(plan, [*parts, *approved])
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
    """Whether a new task is a part of the engine's own task. Without ids, the parts are the new tasks above it."""
    is_above_open_task = own.state == OPEN and task.line < own.line
    return task.is_named_as_part_of(own) or (not own.id and is_above_open_task)


def _lines_with_dependencies(plan: Plan, tasks: list[Task]) -> set[int]:
    lines: set[int] = set()
    while tasks:
        task = tasks.pop()
        if task.line not in lines:
            lines.add(task.line)
            tasks += plan.comes_after(task)
    return lines
