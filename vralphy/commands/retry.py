"""`vralphy retry`: reopening blocked tasks, in the user's plan or on a side branch."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from vralphy.files import write_file
from vralphy.jobs.place import SET_ASIDE
from vralphy.journal import runs
from vralphy.journal.lock import exclusive
from vralphy.journal.store import Journal
from vralphy.journal.threads import SideBranch, store_side_branch
from vralphy.plan.line import BLOCKED, OPEN, PROPOSED
from vralphy.plan.plan import Plan
from vralphy.plan.task import Task
from vralphy.project.layout import Project
from vralphy.repo.saves import Saves
from vralphy.tip import side as sides
from vralphy.tip.side import Destination
from vralphy.workspace.unfinished import UnfinishedWork

Starts = dict[str, int | None]  # each reopened task's label, and the number of the saved work that it starts from


def retry(project: Project, name: str | None, from_saved: bool, allow: bool = False) -> Starts:
    """Reopen one blocked task, or all. A proposed task is opened only by its name."""
    with closing(Journal(project.git.state, project.key)) as journal:
        if not runs.running(journal):
            sides.refresh_all(project, journal)
        return reopen(project, journal, name, from_saved, allow)


def reopen(project: Project, journal: Journal, name: str | None, from_saved: bool, allow: bool = False) -> Starts:
    plans = sides.plans(project, journal)
    blocked = sides.blocked(plans)
    proposed = [task for _, plan in plans for task in plan.having(PROPOSED)]
    chosen = blocked
    if name is not None:
        chosen = [Plan.named(name, blocked + proposed, "blocked or proposed")]
    labels = {task.label for task in chosen}
    saves = (save for save in Saves(project.git).all() if save.is_for(project.prefix))
    parked = {save.task: save.id for save in saves if from_saved and save.reason.startswith(SET_ASIDE)}
    starts: Starts = {}
    # The user's plan comes last, so that it is still unchanged if a side branch turns out to be locked by a run.
    for side, plan in reversed(plans):
        tasks = [task for task in plan.validate().tasks if task.label in labels and task.state in (BLOCKED, PROPOSED)]
        if not tasks:
            continue
        with _editing(project, journal, side):
            unfinished = UnfinishedWork(journal, project, Destination.for_side(side) if side else None)
            for task in tasks:
                saved = parked.get(task.label)
                starts[task.label] = saved
                if saved:
                    unfinished.drop({task.label})
                    unfinished.add(task.label, saved=saved, attempt=1)
            plan = _reopened(plan, tasks, allow=allow)
            if side:
                store_side_branch(journal, side.branch, sides.with_plan(project, side, plan))
            else:
                write_file(project.root / project.plan, plan.text)
    return starts


def _reopened(plan: Plan, tasks: list[Task], *, allow: bool) -> Plan:
    # Edit from the bottom up, so that adding or removing a line does not move the tasks that are still to be edited.
    for task in reversed(tasks):
        if allow and not task.may_change_tests:
            plan = plan.with_field(task, "allow", "test-changes")
        plan = plan.with_state(task, OPEN).without_field(task, "blocked")
    return plan


@contextmanager
def _editing(project: Project, journal: Journal, side: SideBranch | None) -> Iterator[None]:
    """Lock a side branch while its plan is edited, since a run reads that plan only when it starts or resumes.

    The user's own plan needs no lock: a run picks up edits to it at any time.
    """
    run = runs.running(journal)
    if not side or (run and run.state == "paused"):
        yield
        return
    file = Destination.for_side(side).state_folder(project.git) / "lock"
    with exclusive(file, "`vralphy retry`", f"on {side.branch}"):
        yield
