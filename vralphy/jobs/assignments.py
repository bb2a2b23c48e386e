"""Making the assignment for a task of the plan, or for the repair of a red gate."""

from msgspec import structs

from vralphy.attempt.types import Assignment
from vralphy.calls.pool import EngineSlot
from vralphy.engines import agents
from vralphy.engines.registry import BUILT_IN_TRAITS
from vralphy.errors import BadFile
from vralphy.gate.types import Red
from vralphy.importing import imported
from vralphy.plan.plan import Plan
from vralphy.plan.task import Task
from vralphy.project.layout import Project

_REPAIR = "Make the gate pass"
_REPAIR_TEXT = f"""{_REPAIR}.
The gate fails before any task has been started. Find the cause and fix that, and nothing else.
This task is not in the plan, so there is no box to tick."""
_IN_THREAD = "\n## Where you are\nThis is a checkout of your own. Other agents work in others at the same time.\n"


def for_task(project: Project, slots: list[EngineSlot] | None, plan: Plan, task: Task) -> Assignment:
    """Raises BadFile if no engine has the agent that the task names. Without `slots`, the task gets no agent."""
    agent = None
    names = task.words("agent") if slots else ()
    if slots and names:
        name = names[0]
        engines = [(slot.name, slot.traits) for slot in slots] + BUILT_IN_TRAITS
        agent = agents.find((project.home or project).root, name, engines)
        if not agent:
            raise BadFile(
                project.plan, plan.line_of(task, "agent"), f"there is no agent {name}; see `vralphy agents list`"
            )
    source = plan.source(task)
    closes = imported.issue_of(project, task)
    if text := imported.text_of(project, task):
        source = imported.quoted(source, text)
    return Assignment(
        kind="task",
        task=task,
        source=source,
        checks=tuple(task.checks),
        may_change_tests=task.may_change_tests,
        agent=agent,
        closes=closes,
    )


def for_repair(failure: Red) -> Assignment:
    return Assignment(kind="repair", task=Task(_REPAIR, title=_REPAIR), source=_REPAIR_TEXT, failure=failure)


def in_thread(assignment: Assignment) -> Assignment:
    """Adapt an assignment for a parallel run, in which a task may change only what its `files` field names."""
    advice = assignment.advice + _IN_THREAD
    scope = assignment.task.globs or None
    if scope:
        advice += (
            f"Apart from the plan and the guide, change only: {', '.join(scope)}\nAny other change fails the attempt.\n"
        )
    return structs.replace(assignment, advice=advice, scope=scope)
