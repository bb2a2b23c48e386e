"""Running a workflow's steps: its sessions, commands and decisions. A parallel branch's step gets its own thread."""

import itertools
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

import anyio
from msgspec import structs

from vralphy.context.run import Run
from vralphy.errors import Exit, Stop
from vralphy.jobs.place import Place
from vralphy.jobs.scheduler import Scheduler
from vralphy.jobs.threads import KILLED, Thread
from vralphy.journal.events import TaskStarted
from vralphy.journal.threads import commit_tasks
from vralphy.masking import secrets_in
from vralphy.plan.task import Task
from vralphy.prose.results import Entry, StoredResults, chain_key
from vralphy.prose.syntax.nodes import Node
from vralphy.prose.values import WorkflowError
from vralphy.text import Value, one_line
from vralphy.utf8 import to_bytes

MAX_STATEMENTS = 200_000


@dataclass
class Flow:
    """One line of execution: the program's own, or a branch's."""

    key: str  # a digest of all its steps so far
    previous: Value = ""
    results: deque[tuple[str, Value]] = field(default_factory=lambda: deque(maxlen=20))
    is_branch: bool = False
    is_cleaning_up: bool = False  # true in a `finally` that runs because the workflow was interrupted
    unshown_pass: tuple[Node, str] | None = None  # a loop's pass is shown only once it does something

    def branch(self, number: int) -> "Flow":
        return replace(self, key=chain_key(self.key, number), results=self.results.copy(), is_branch=True)

    def note(self, name: str, value: Value) -> None:
        self.previous = value
        self.results.append((name, value))


@dataclass(frozen=True)
class Step:
    """What the function that does a step's work is given: its task, and where to run it."""

    scheduler: Scheduler
    place: Place
    task: Task
    before_landing: Callable[[str], None]  # stores the step's value, in case of a crash right after the commit
    thread: Thread | None = None


Work = Callable[[Step], Awaitable[Entry]]


class StepRunner:
    def __init__(self, run: Run, stored: StoredResults, width: int) -> None:
        self.run = run
        self.stored = stored
        self._scheduler = Scheduler(run)
        self._width = width
        self._slots = anyio.Semaphore(width)
        self._pausing = anyio.Lock()
        self._numbers = itertools.count(1)
        self._statements = 0
        self.labels: set[str] = set()
        self._on_branch: dict[str | None, bool] = {}
        self.branches = 0  # how many branches the running parallel blocks have in total
        self.traces = 0  # how many trace events there have been since the last step

    def count_statements(self, number: int = 1) -> None:
        self._statements += number
        if number and self._statements > MAX_STATEMENTS:
            raise Stop(f"reached the limit of {MAX_STATEMENTS:,} statements", Exit.LIMIT)

    async def run_step(
        self, flow: Flow, identity: object, title: str, work: Work, announce: Callable[[bool], Awaitable[None]]
    ) -> str:
        """Run a step and return its value, or reuse the result that an interrupted run has stored.

        `identity` holds whatever makes this step differ from another, and goes into its key. `announce` is told whether
        the result is reused. Raises WorkflowError if the step failed.
        """
        key = chain_key(flow.key, identity)
        entry = self.stored.get(key)
        while entry and not self._is_on_branch(entry.head):
            key = chain_key(key, "again")
            entry = self.stored.get(key)
        flow.key = key
        if secrets_in(to_bytes(title)):
            title = ""
        title = one_line(title, 100) or "Session"
        task = Task(f"{title} [{key[:6]}]", title=title)
        self.labels.add(task.label)
        if entry and entry.landing and not self._has_landed(task):
            entry = None
        self.traces = 0
        await announce(bool(entry))

        def keep(found: Entry) -> None:
            if not flow.is_cleaning_up:  # clean-up is not stored, since a resumed run must do it again
                self.stored.put(key, structs.replace(found, head=self.run.tip.tip.head))

        if not entry:
            run_work = self._in_thread if flow.is_branch else self._alone
            entry = await run_work(flow, task, work, keep)
        if entry.error is not None:
            raise WorkflowError(entry.error)
        return entry.value

    def _has_landed(self, task: Task) -> bool:
        commits = (commit for commit, label in commit_tasks(self.run.recorder.journal).items() if label == task.label)
        return any(map(self._is_on_branch, commits))

    def _is_on_branch(self, commit: str | None) -> bool:
        """Whether the branch still contains the commit. The user may have reset it since the last run."""
        if commit not in self._on_branch:
            self._on_branch[commit] = self.run.project.git.contains(self.run.tip.tip.head, commit)
        return self._on_branch[commit]

    async def _before_step(self, flow: Flow) -> None:
        """Obey a request to pause or stop, and push what has landed so far."""
        run = self.run
        if flow.is_cleaning_up:
            return
        async with self._pausing:
            while run.control.request == "pause" and run.threads:
                await anyio.sleep(run.control.POLL)
            if run.control.request == "pause":
                await run.pause()
            run.control.check(at_rest=True)
            # A branch pushes here and not after its work, because a race's winner must cancel the others at once.
            await run.pusher.push()

    async def _alone(self, flow: Flow, task: Task, work: Work, keep: Callable[[Entry], None]) -> Entry:
        run = self.run
        await self._before_step(flow)
        run.caller.budget.width = 1
        await run.train.catch_up(edits_too=True)
        await run.train.tip_report()
        with run.recorder.about(task.label):
            run.recorder.emit(TaskStarted(next(self._numbers)))
            async with run.workspaces.lend() as workspace:
                step = Step(
                    scheduler=self._scheduler,
                    place=Place(run, workspace),
                    task=task,
                    before_landing=lambda value: keep(Entry(value, landing=True)),
                )
                entry = await work(step)
                keep(entry)
        run.caller.messages.drop_heard(task.label)
        await run.pusher.push()
        return entry

    async def _in_thread(self, flow: Flow, task: Task, work: Work, keep: Callable[[Entry], None]) -> Entry:
        async def in_checkout(place: Place) -> Entry:
            step = Step(
                scheduler=self._scheduler,
                place=place,
                task=task,
                before_landing=lambda value: keep(Entry(value, landing=True)),
                thread=thread,
            )
            entry = await work(step)
            keep(entry)
            return entry

        run = self.run
        run.caller.budget.width = min(self._width, self.branches)
        async with self._slots:
            await self._before_step(flow)
            run.recorder.emit(TaskStarted(next(self._numbers), task=task.label))
            thread = Thread(run, "parallel", task.label)
            entry = await thread.do(in_checkout)
            if not entry:
                entry = Entry(error=KILLED)
                keep(entry)
        run.caller.messages.drop_heard(task.label)
        return entry
