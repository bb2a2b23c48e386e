"""What the journal holds about a step in progress, so that a later run can resume it."""

from copy import copy

from msgspec import Struct

from vralphy.journal.store import Journal
from vralphy.project.plan import DONE, OPEN, Plan
from vralphy.repo.git import Git
from vralphy.workspace.state import TreeState


class Checkpoint(Struct):
    run: str
    mark: str  # the variable that this run's processes carry
    tree: TreeState
    plan: str | None = None  # as accepted
    line: int | None = None  # of the task in hand, in that plan
    task: str = ""  # its label
    attempt: int = 1
    work: list[str] | None = []  # the paths that are the step's; None while an engine may write
    intent: str | None = None  # the gated tree that is about to be committed
    saved: int | None = None
    suspended: bool = False  # the run stopped in good order
    ended: float | None = None  # its last heartbeat, noted by the next command


def as_landed(plan: Plan, point: Checkpoint | None, git: Git) -> Plan:
    """Without the ticks of a step that is under way, or was at a crash: they have not passed the gate."""
    if not point or point.suspended or not point.task or git.resolve("HEAD") != point.tree.base:
        return plan
    was_open = {task.label for task in Plan(point.plan or "").having(OPEN)}
    for task in plan.having(DONE):
        plan = plan.with_state(task, OPEN) if task.label in was_open else plan
    return plan


class Unfinished(Struct):
    """Saved work that goes back into the tree when its task comes up."""

    saved: int
    attempt: int


class Checkpoints:
    def __init__(self, journal: Journal, git: Git) -> None:
        self._journal = journal
        self._key, self._unfinished_key = (f"checkpoint:{git.tree_name}", f"unfinished:{git.tree_name}")
        self.load_unfinished()

    def load_unfinished(self) -> None:
        self.unfinished = self._journal.get(self._unfinished_key, dict[str, Unfinished]) or {}

    def for_worktree(self, git: Git) -> "Checkpoints":
        """A thread has a checkpoint of its own, but any thread may take up unfinished work."""
        twin = copy(self)
        twin._key = f"checkpoint:{git.tree_name}"
        return twin

    def load(self) -> Checkpoint | None:
        return self._journal.get(self._key, Checkpoint)

    def store(self, checkpoint: Checkpoint | None) -> None:
        self._journal.put(self._key, checkpoint)

    def leave_unfinished(self, task: str, saved: int, attempt: int) -> None:
        # An entry that is already there is the whole work; this may be only part of it.
        self.unfinished.setdefault(task, Unfinished(saved, attempt))
        self.store_unfinished()

    def drop_unfinished(self, tasks: set[str]) -> None:
        """A crash may have come between a thread's merge and its end."""
        for task in tasks & self.unfinished.keys():
            del self.unfinished[task]
            self.store_unfinished()

    def store_unfinished(self) -> None:
        self._journal.put(self._unfinished_key, self.unfinished or None)
