"""A run's life, from taking the lock to the last event."""

import errno
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress

import anyio
import psutil

from vralphy.errors import BadFile, Exit, Stop
from vralphy.files import read_exact
from vralphy.journal.events import Committed, RunEnded, RunStarted
from vralphy.journal.lock import lock_tree
from vralphy.journal.recorder import Recorder
from vralphy.journal.runs import asked, birth
from vralphy.journal.store import Journal
from vralphy.process import keeper
from vralphy.process.awake import keep_awake
from vralphy.process.clock import Clock
from vralphy.project.layout import PLAN, Project
from vralphy.project.plan import BLOCKED, OPEN, Plan
from vralphy.run import stop_hooks
from vralphy.run.context import Invocation, Run
from vralphy.run.notify import Notifier
from vralphy.workspace import resume
from vralphy.workspace.checkpoint import Checkpoints
from vralphy.workspace.opening import Dirty
from vralphy.workspace.state import tree_folder
from vralphy.workspace.worktrees import Worktrees

Body = Callable[[Run], Awaitable[str]]
_SIGNALS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated", signal.SIGHUP: "hung up"}
_LAST_WORD = 0.7  # seconds for notifications, once a signal has asked for a quick exit


@contextmanager
def hold(project: Project, command: str) -> Iterator[Journal]:
    """Lock the work tree and open the journal. Nothing from an earlier run is still running."""
    git = project.git
    git.state.mkdir(mode=0o700, exist_ok=True)
    with (
        lock_tree(tree_folder(git), f"`vralphy {command}`") as last_beat,
        closing(Journal(git.state, project.key)) as journal,
    ):
        checkpoints = Checkpoints(journal, git)
        if (point := checkpoints.load()) and point.ended is None:
            # If the keeper died with it, the engine may have been working all this time.
            survivors = 0 if point.suspended else keeper.end_processes(point.mark)
            point.ended = Clock().now() if survivors else last_beat
            checkpoints.store(point)
        yield journal


def execute(job: Invocation, body: Body) -> RunEnded:
    """Run a loop to its end. `body` gives the reason for exit 0, or raises Stop."""
    with hold(job.project, job.command) as journal:
        return anyio.run(_Conductor(job, journal).execute, body)


class _Conductor:
    def __init__(self, job: Invocation, journal: Journal) -> None:
        self._job, self._journal = job, journal
        self._recorder = Recorder(journal, job.listener, job.clock)
        self._notifier = Notifier(job.project, self._recorder)
        self._stops: list[Stop] = []
        self._run: Run | None = None

    async def execute(self, body: Body) -> RunEnded:
        job, recorder, started = self._job, self._recorder, self._job.clock.now()
        self._working, self._notifying = anyio.CancelScope(), anyio.CancelScope()
        # Under nohup the hang-up stays ignored.
        heeded = [n for n in _SIGNALS if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
        with anyio.open_signal_receiver(*heeded) as signals:
            recorder.emit(RunStarted(job.command, os.getpid(), birth(psutil.Process()), job.type, [*job.arguments]))
            async with anyio.create_task_group() as helpers:
                helpers.start_soon(self._watch_signals, signals)
                helpers.start_soon(self._notifier.serve)
                await self._work(body)
                recorder.task = ""
                ended = self._summary()
                ended.seconds = round(self._job.clock.now() - started, 3)
                with suppress(BadFile):  # a full disk has been reported already
                    recorder.emit(ended)
                if ended.code > 128:
                    self._notifying.deadline = anyio.current_time() + _LAST_WORD
                with self._notifying:
                    await self._notifier.finish()
                helpers.cancel_scope.cancel()
        return ended

    async def _work(self, body: Body) -> None:
        job, recorder = self._job, self._recorder
        try:
            with self._working:
                async with anyio.create_task_group() as watchers:
                    with self._stopping():
                        checkpoints = Checkpoints(self._journal, job.project.git)
                        if job.commits:
                            Worktrees(job.project, checkpoints, recorder).clear()
                            resume.recover(job.project.git, checkpoints, recorder, job.dirty is Dirty.ADOPT)
                        self._run = run = Run(job, recorder, checkpoints)
                        watchers.start_soon(self._watch_clock_and_requests, run)
                        if job.commits:
                            self._notifier.subscribe(run.config)
                            watchers.start_soon(self._watch_stop_hooks, run)
                        if job.commits and run.config.keep_awake:
                            watchers.start_soon(keep_awake)
                        self._stops.append(Stop(await body(run), Exit.DONE))
                    watchers.cancel_scope.cancel()
        finally:
            if self._run:
                with self._stopping():
                    self._run.close()

    async def _watch_signals(self, signals: AsyncIterator[signal.Signals]) -> None:
        async for number in signals:
            if self._run and self._stops:
                self._run.control.hurry()
            self._stops.append(Stop(_SIGNALS[number], 128 + number))
            self._working.cancel()
            self._notifying.deadline = anyio.current_time() + _LAST_WORD

    async def _watch_clock_and_requests(self, run: Run) -> None:
        with self._stopping():
            while run.clock.now() < run.budget.deadline:
                run.control.check(at_rest=run.is_waiting)
                for thread, kill in list(run.threads.items()):
                    if asked(self._journal, thread):
                        kill()
                await anyio.sleep(run.control.POLL)
            raise Stop(run.budget.out_of_time, Exit.LIMIT)
        self._working.cancel()

    async def _watch_stop_hooks(self, run: Run) -> None:
        if run.config.threads.stop_hooks:
            with self._stopping():
                await stop_hooks.watch(run)
            self._working.cancel()

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        try:
            yield
        except Stop as stop:
            self._stops.append(stop)
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            self._stops.append(Stop("the disk is full; free some space and run again" if full else str(error)))

    def _summary(self) -> RunEnded:
        stops, tally = ([stop for stop in self._stops if stop.code] or self._stops, self._recorder.tally)
        ended = RunEnded(int(stops[0].code), "\n".join(dict.fromkeys(map(str, stops))))
        ended.done, ended.commits = tally["done"], tally[Committed]
        if run := self._run:
            ended.tokens, ended.cost = run.budget.spent.tokens, run.budget.spent.cost
            ended.cost_complete = run.budget.cost_complete
        with suppress(BadFile):
            plan = Plan(read_exact(self._job.project.root / PLAN))
            ended.open = len(plan.having(OPEN))
            ended.blocked = [": ".join(filter(None, (t.label, t.reason))) for t in plan.having(BLOCKED)]
        return ended
