"""Where a program meets vralphy: each session, command and decision is a step, here or in a thread."""

import itertools
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

import anyio
from msgspec import structs

from vralphy.errors import Exit, Stop
from vralphy.journal.events import TaskStarted
from vralphy.land.commit import gate_as_it_stands, publish
from vralphy.project.plan import Task
from vralphy.prose.memory import Entry, Memory, link
from vralphy.prose.values import Thrown
from vralphy.repo import history
from vralphy.repo.kinds import secrets_in
from vralphy.run.context import Run
from vralphy.run.executors import KILLED, Thread
from vralphy.run.pool import Pool
from vralphy.text import Value, one_line

MOST_STATEMENTS = 200_000


@dataclass
class Flow:
    """One line of execution: the program's own, or a branch's."""

    key: str  # stands for all that it has done
    previous: Value = ""
    results: deque[tuple[str, Value]] = field(default_factory=lambda: deque(maxlen=20))
    is_branch: bool = False
    winds_down: bool = False  # in a `finally`, after it was cut short

    def branch(self, number: int) -> "Flow":
        return replace(self, key=link(self.key, number), results=self.results.copy(), is_branch=True)

    def note(self, name: str, value: Value) -> None:
        self.previous = value
        self.results.append((name, value))


@dataclass(frozen=True)
class Slot:
    """What a piece of work is given."""

    run: Run
    task: Task
    before_landing: Callable[[str], None]  # takes its value, in case of a crash right after the commit


Work = Callable[[Slot], Awaitable[Entry]]


class Stage:
    def __init__(self, run: Run, pool: Pool, memory: Memory, width: int) -> None:
        self.run, self.memory, self._pool = run, memory, pool
        self._width, self._seats, self._pausing = width, anyio.Semaphore(width), anyio.Lock()
        self._numbers, self._statements = itertools.count(1), 0
        self._cut_short = False  # the last step in the run's own tree
        self.labels: set[str] = set()
        self._held: dict[str | None, bool] = {}
        self._branch = run.workspace.state.branch
        self.branches = 0  # of all parallel blocks that are under way
        self.traces = 0  # since the last step

    def count_statements(self, number: int = 1) -> None:
        self._statements += number
        if number and self._statements > MOST_STATEMENTS:
            raise Stop(f"reached the limit of {MOST_STATEMENTS:,} statements", Exit.LIMIT)

    async def perform(
        self, flow: Flow, identity: object, title: str, work: Work, announce: Callable[[bool], Awaitable[None]]
    ) -> str:
        """Do it, unless an earlier run has; `announce` is told which. Raises Thrown if it failed."""
        key = link(flow.key, identity)
        while (entry := self.memory.get(key)) and not self._holds(entry.head):
            key = link(key, "again")
        flow.key = key
        title = "Session" if secrets_in(title.encode(errors="replace")) else one_line(title, 100) or "Session"
        task = Task(f"{title} [{key[:6]}]", title=title)
        self.labels.add(task.label)
        if entry and entry.landing and not history.has_task(self.run.project.git, task.label):
            entry = None
        self.traces = 0
        await announce(bool(entry))

        def keep(found: Entry) -> None:
            if not flow.winds_down:  # the next run must reach this `finally` again
                self.memory.put(key, structs.replace(found, head=self.run.workspace.state.base))

        if not entry:
            slot = Slot(self.run, task, lambda value: keep(Entry(value, landing=True)))
            entry = await (self._apart if flow.is_branch else self._here)(flow, slot, work, keep)
        if entry.error is not None:
            raise Thrown(entry.error)
        return entry.value

    def _holds(self, commit: str | None) -> bool:
        """The user may have taken commits back since the last run."""
        if commit not in self._held:
            self._held[commit] = self.run.project.git.contains("HEAD", commit)
        return self._held[commit]

    async def _heed_user(self, flow: Flow) -> None:
        run = self.run
        if flow.winds_down:
            return
        async with self._pausing:
            while run.control.request == "pause" and run.threads:
                await anyio.sleep(run.control.POLL)
            if run.control.request == "pause":
                await run.pause()
            run.control.check(at_rest=True)
            await publish(run)  # not after a branch's work: one that has won must end the others at once

    def _shelve(self, flow: Flow) -> None:
        """A `finally` starts on a clean tree. What it displaces waits for the next run."""
        run = self.run
        if flow.winds_down and not run.is_open:  # it was paused
            run.reopen(self._branch)
            run.plans.accept(run.plans.read())
        elif self._cut_short:
            label, attempt = run.recorder.task, run.attempt
            if saved := run.abandon_step("unfinished work"):
                run.checkpoints.leave_unfinished(label, saved, attempt)
        if self._cut_short:
            run.recorder.task, self._cut_short = "", False

    async def _here(self, flow: Flow, slot: Slot, work: Work, keep: Callable[[Entry], None]) -> Entry:
        run = self.run
        self._shelve(flow)
        await self._heed_user(flow)
        self._cut_short, run.budget.width = True, 1
        await gate_as_it_stands(run)
        run.plans.accept(run.plans.salvage()[0])
        run.recorder.task = slot.task.label
        run.recorder.emit(TaskStarted(next(self._numbers)))
        keep(entry := await work(slot))
        run.recorder.task, self._cut_short = "", False
        run.control.drop_heard()
        await publish(run)
        return entry

    async def _apart(self, flow: Flow, slot: Slot, work: Work, keep: Callable[[Entry], None]) -> Entry:
        async def in_worktree(run: Run) -> Entry:
            keep(entry := await work(replace(slot, run=run)))
            await thread.hand_in()
            return entry

        run, label = self.run, slot.task.label
        self._shelve(flow)
        run.budget.width = min(self._width, self.branches)
        async with self._seats:
            await self._heed_user(flow)
            run.recorder.emit(TaskStarted(next(self._numbers), task=label))
            thread = Thread(self._pool, "parallel", label)
            if not (entry := await thread.do(in_worktree)):
                keep(entry := Entry(error=KILLED))
        run.control.drop_heard(label)
        return entry
