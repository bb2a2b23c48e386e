"""What the journal holds about a task in progress, so that a later run can resume it."""

from msgspec import Struct
from msgspec.structs import replace

from vralphy.journal.store import Journal
from vralphy.project.layout import Project
from vralphy.project.plan import DONE, OPEN, Plan
from vralphy.repo.git import Git
from vralphy.workspace.state import TreeState
from vralphy.workspace.user_files import UserFiles


class Checkpoint(Struct):
    run: str
    mark: str  # the variable that this run's processes carry
    tree: TreeState
    plan: str | None = None  # as accepted
    line: int | None = None  # of the task in hand, in that plan
    task: str = ""  # its label
    attempt: int = 1
    work: list[str] | None = []  # the paths that are the task's; None while an engine may write
    intent: str | None = None  # the gated tree that is about to be committed
    saved: int | None = None
    suspended: bool = False  # the run stopped in good order
    ended: float | None = None  # its last heartbeat, noted by the next command

    def project(self, git: Git) -> Project:
        """As it was in that run, whose engine may have changed the settings on disk."""
        return Project(git, git.top / self.tree.prefix, plan=self.tree.plan)


def load(journal: Journal, git: Git) -> Checkpoint | None:
    with journal.transaction("DEFERRED"):
        if point := journal.get(f"checkpoint:{git.tree_name}", Checkpoint):
            # Before format 3 the checkpoint itself held the user's files.
            point.tree.user_files = journal.get(f"user_files:{git.tree_name}", UserFiles) or point.tree.user_files
    return point


def store(journal: Journal, git: Git, point: Checkpoint | None, *, with_user_files: bool = True) -> None:
    """The user's files have a row of their own, since they may be many and seldom change."""
    with journal.transaction():
        rest = point and replace(point, tree=replace(point.tree, user_files=UserFiles()))
        journal.put(f"checkpoint:{git.tree_name}", rest)
        if with_user_files:
            journal.put(f"user_files:{git.tree_name}", point and point.tree.user_files)


def as_landed(plan: Plan, point: Checkpoint | None, project: Project) -> Plan:
    """The plan without the ticks of a task that is under way, or was at a crash: no gate has passed them."""
    if not point or point.suspended or not point.task or point.tree.prefix != project.prefix:
        return plan
    if project.git.resolve("HEAD") != point.tree.base:
        return plan
    was_open = {task.label for task in Plan(point.plan or "").having(OPEN)}
    return plan.with_states((task for task in plan.having(DONE) if task.label in was_open), OPEN)


class Unfinished(Struct):
    """Saved work that goes back into a work tree when its task comes up."""

    saved: int
    attempt: int


class UnfinishedWork:
    """One project's unfinished work, by task label. The run's threads share it."""

    def __init__(self, journal: Journal, git: Git, prefix: str) -> None:
        self._journal, self._key = journal, f"unfinished:{git.tree_name}/{prefix}"

    def all(self) -> dict[str, Unfinished]:
        return self._journal.get(self._key, dict[str, Unfinished]) or {}

    def add(self, task: str, saved: int, attempt: int) -> None:
        # An entry that is there already is the whole work; this may be only the part that was being landed.
        self._journal.put(self._key, {task: Unfinished(saved, attempt)} | self.all())

    def drop(self, tasks: set[str]) -> None:
        if tasks & (entries := self.all()).keys():
            self._journal.put(self._key, {task: work for task, work in entries.items() if task not in tasks} or None)
