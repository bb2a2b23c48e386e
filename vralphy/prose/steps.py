"""Running a workflow's steps: each session, command and decision, in the user's checkout or in a thread."""

import itertools
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

import anyio
from msgspec import structs

from vralphy.errors import Exit, Stop
from vralphy.journal.events import Committed, TaskStarted
from vralphy.project.plan import Task
from vralphy.prose.nodes import Node
from vralphy.prose.results import Entry, StoredResults, chain_key
from vralphy.prose.values import WorkflowError
from vralphy.repo.kinds import secrets_in
from vralphy.run.executors import KILLED, Thread, WorktreePool
from vralphy.run.place import Place
from vralphy.run.scheduler import Scheduler
from vralphy.text import Value, one_line
from vralphy.workspace import resume

MAX_STATEMENTS = 200_000


@dataclass
class Flow:
    """One line of execution: the program's own, or a branch's."""

    key: str  # a digest of all its steps so far
    previous: Value = ""
    results: deque[tuple[str, Value]] = field(default_factory=lambda: deque(maxlen=20))
    is_branch: bool = False
    is_cleaning_up: bool = False  # in a `finally`, after it was cut short
    unshown_pass: tuple[Node, str] | None = None  # a loop's pass is shown only once it does something

    def branch(self, number: int) -> "Flow":
        return replace(self, key=chain_key(self.key, number), results=self.results.copy(), is_branch=True)

    def note(self, name: str, value: Value) -> None:
        self.previous = value
        self.results.append((name, value))


@dataclass(frozen=True)
class Step:
    """What a piece of work is given."""

    scheduler: Scheduler
    place: Place
    task: Task
    before_landing: Callable[[str], None]  # takes its value, in case of a crash right after the commit
    thread: Thread | None = None


Work = Callable[[Step], Awaitable[Entry]]


class StepRunner:
    def __init__(self, pool: WorktreePool, stored: StoredResults, width: int) -> None:
        self.run, self.stored, self._pool, self._scheduler = pool.run, stored, pool, Scheduler(pool.run)
        self._width, self._slots, self._pausing = width, anyio.Semaphore(width), anyio.Lock()
        self._numbers, self._statements = itertools.count(1), 0
        self.labels: set[str] = set()
        self._on_branch: dict[str | None, bool] = {}
        self.branches = 0  # of all parallel blocks that are under way
        self.traces = 0  # since the last step

    def count_statements(self, number: int = 1) -> None:
        self._statements += number
        if number and self._statements > MAX_STATEMENTS:
            raise Stop(f"reached the limit of {MAX_STATEMENTS:,} statements", Exit.LIMIT)

    async def run_step(
        self, flow: Flow, identity: object, title: str, work: Work, announce: Callable[[bool], Awaitable[None]]
    ) -> str:
        """Do a step, unless an earlier run has; `announce` is told which. Raises WorkflowError if it failed."""
        key = chain_key(flow.key, identity)
        while (entry := self.stored.get(key)) and not self._is_on_branch(entry.head):
            key = chain_key(key, "again")
        flow.key = key
        title = "Session" if secrets_in(title.encode(errors="replace")) else one_line(title, 100) or "Session"
        task = Task(f"{title} [{key[:6]}]", title=title)
        self.labels.add(task.label)
        if entry and entry.landing and not self._has_landed(task):
            entry = None
        self.traces = 0
        await announce(bool(entry))

        def keep(found: Entry) -> None:
            if not flow.is_cleaning_up:  # the next run must reach this `finally` again
                self.stored.put(key, structs.replace(found, head=self.run.workspace.state.base))

        if not entry:
            self._prepare(flow)
            entry = await (self._in_thread if flow.is_branch else self._in_checkout)(flow, task, work, keep)
        if entry.error is not None:
            raise WorkflowError(entry.error)
        return entry.value

    def _has_landed(self, task: Task) -> bool:
        key = task.label.rpartition(" ")[2]  # an earlier release may have worded the title in another way
        commits = (event.commit for event in self.run.recorder.journal.every(Committed) if event.task.endswith(key))
        return any(map(self._is_on_branch, commits))

    def _is_on_branch(self, commit: str | None) -> bool:
        """The user may have taken commits back since the last run."""
        if commit not in self._on_branch:
            self._on_branch[commit] = self.run.project.git.contains("HEAD", commit)
        return self._on_branch[commit]

    def _prepare(self, flow: Flow) -> None:
        """A `finally` starts on a clean tree. The work that it displaces waits for the next run."""
        workspace = self.run.workspace
        if flow.is_cleaning_up and not workspace.is_open:  # the run was paused
            self.run.reopen()
        elif flow.is_cleaning_up and (label := workspace.task) and not self.run.threads:
            attempt = workspace.checkpoint.attempt
            if saved := resume.abandon(workspace, "unfinished work"):
                self.run.unfinished.add(label, saved, attempt)

    async def _follow_requests(self, flow: Flow) -> None:
        run = self.run
        if flow.is_cleaning_up:
            return
        async with self._pausing:
            while run.control.request == "pause" and run.threads:
                await anyio.sleep(run.control.POLL)
            if run.control.request == "pause":
                await run.pause()
            run.control.check(at_rest=True)
            await run.train.push()  # not after a branch's work: one that has won must end the others at once

    async def _in_checkout(self, flow: Flow, task: Task, work: Work, keep: Callable[[Entry], None]) -> Entry:
        run = self.run
        await self._follow_requests(flow)
        run.caller.budget.width = 1
        await run.train.tip_report()
        run.workspace.plan.refresh()
        with run.recorder.about(task.label):
            run.recorder.emit(TaskStarted(next(self._numbers)))
            step = Step(
                self._scheduler, Place(run, run.workspace), task, lambda value: keep(Entry(value, landing=True))
            )
            keep(entry := await work(step))
        run.caller.messages.drop_heard(task.label)
        await run.train.push()
        return entry

    async def _in_thread(self, flow: Flow, task: Task, work: Work, keep: Callable[[Entry], None]) -> Entry:
        async def in_worktree(place: Place) -> Entry:
            step = Step(self._scheduler, place, task, lambda value: keep(Entry(value, landing=True)), thread)
            keep(entry := await work(step))
            return entry

        run = self.run
        run.caller.budget.width = min(self._width, self.branches)
        async with self._slots:
            await self._follow_requests(flow)
            run.recorder.emit(TaskStarted(next(self._numbers), task=task.label))
            thread = Thread(self._pool, "parallel", task.label)
            if not (entry := await thread.do(in_worktree)):
                keep(entry := Entry(error=KILLED))
        run.caller.messages.drop_heard(task.label)
        return entry
