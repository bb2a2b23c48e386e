"""`vralphy retry`: reopening blocked tasks."""

from vralphy.errors import Stop
from vralphy.files import read_exact, write_file
from vralphy.loop.checkpoint import Checkpoints, Unfinished
from vralphy.loop.conductor import hold
from vralphy.loop.step import SET_ASIDE
from vralphy.project.layout import PLAN, Project
from vralphy.project.plan import BLOCKED, OPEN, Plan, Task
from vralphy.repo.saves import Saves
from vralphy.text import listing, matching


def retry(project: Project, name: str | None, from_saved: bool) -> dict[str, int | None]:
    """Reopen one blocked task, or all. Gives each one's label, and the save that it starts from."""
    with hold(project, "retry") as journal:
        plan = Plan(read_exact(project.root / PLAN)).validate()
        tasks = _choose(plan, name)
        parked = {s.task: s.id for s in Saves(project.git).all() if s.reason.startswith(SET_ASIDE)}
        starts = {task.label: parked.get(task.label) if from_saved else None for task in tasks}
        checkpoints = Checkpoints(journal, project.git)
        checkpoints.unfinished |= {label: Unfinished(n, 1) for label, n in starts.items() if n}
        checkpoints.store_unfinished()
        for task in reversed(tasks):  # from the end, so that line numbers hold
            for index, _ in reversed(task.fields.get("blocked", [])):
                plan = plan.replacing(index, index + 1, "")
            plan = plan.with_state(task, OPEN)
        if tasks:
            write_file(project.root / PLAN, plan.text)
    return starts


def _choose(plan: Plan, name: str | None) -> list[Task]:
    blocked = plan.having(BLOCKED)
    if name is None:
        return blocked
    labels = matching(name, [task.label for task in blocked])
    if len(labels) != 1:
        problem = "matches several" if labels else "matches none"
        raise Stop(f"{name} {problem} of the blocked tasks: {listing(t.label for t in blocked) or 'there are none'}")
    return [task for task in blocked if task.label in labels]
