"""`vralphy retry`: reopening blocked tasks."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext

from vralphy.files import write_file
from vralphy.journal import runs
from vralphy.journal.store import Journal
from vralphy.project.layout import Project
from vralphy.project.plan import BLOCKED, OPEN, Plan
from vralphy.repo.saves import Saves
from vralphy.run.lifecycle import hold
from vralphy.run.place import SET_ASIDE
from vralphy.workspace.checkpoint import UnfinishedWork


def retry(project: Project, name: str | None, from_saved: bool, allow: bool = False) -> dict[str, int | None]:
    """Reopen one blocked task, or all. Gives each one's label, and the save that it starts from."""
    with access(project, "retry") as journal:
        return reopen(project, journal, name, from_saved, allow)


def reopen(
    project: Project, journal: Journal, name: str | None, from_saved: bool, allow: bool = False
) -> dict[str, int | None]:
    plan = Plan.of(project).validate()
    blocked = plan.having(BLOCKED)
    tasks = blocked if name is None else [plan.named(name, blocked, "blocked")]
    saves = (save for save in Saves(project.git).all() if save.is_for(project.prefix))
    parked = {save.task: save.id for save in saves if save.reason.startswith(SET_ASIDE)}
    starts = {task.label: parked.get(task.label) if from_saved else None for task in tasks}
    unfinished = UnfinishedWork(journal, project.git, project.prefix)
    for label, saved in starts.items():
        if saved:
            unfinished.drop({label})
            unfinished.add(label, saved, 1)
    for task in reversed(tasks):  # from the end, so that line numbers hold
        if allow and not task.may_change_tests:
            plan = plan.with_field(task, "allow", "test-changes")
        plan = plan.with_state(task, OPEN).without_field(task, "blocked")
    if tasks:
        write_file(project.root / project.plan, plan.text)
    return starts


@contextmanager
def access(project: Project, command: str) -> Iterator[Journal]:
    """A paused run keeps its lock, but has handed the tree to the user."""
    with closing(Journal(project.git.state, project.key)) as journal:
        run = runs.running(journal)
        with nullcontext() if run and run.state == "paused" else hold(project, command):
            yield journal
