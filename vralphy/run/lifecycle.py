"""A run's life cycle, from taking the lock to the last event."""

import errno
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress

import anyio
import psutil

from vralphy.errors import BadFile, Exit, Stop
from vralphy.journal.events import Committed, RunEnded, RunStarted
from vralphy.journal.lock import lock_tree
from vralphy.journal.recorder import Recorder
from vralphy.journal.runs import asked, start_time
from vralphy.journal.store import Journal
from vralphy.journal.threads import short_id
from vralphy.process import keeper
from vralphy.process.awake import keep_awake
from vralphy.process.clock import Clock
from vralphy.project.layout import Project
from vralphy.project.plan import BLOCKED, OPEN, Plan
from vralphy.run import stop_hooks
from vralphy.run.context import Invocation, Run
from vralphy.run.notify import Notifier
from vralphy.workspace import checkpoint, resume
from vralphy.workspace.opening import Dirty
from vralphy.workspace.worktrees import Worktrees

Body = Callable[[Run], Awaitable[str]]
_SIGNALS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated", signal.SIGHUP: "hung up"}
_NOTIFY_WAIT = 0.7  # seconds for notifications, once a signal has asked for a quick exit


@contextmanager
def hold(project: Project, command: str) -> Iterator[Journal]:
    """Lock the work tree and open the journal. Nothing from an earlier run is still running."""
    git = project.git
    git.state.mkdir(mode=0o700, exist_ok=True)
    with (
        lock_tree(git.tree_state, f"`vralphy {command}`") as last_beat,
        closing(Journal(git.state, project.key)) as journal,
    ):
        if (point := checkpoint.load(journal, git)) and point.ended is None:
            # If the keeper died with it, the engine may have been working all this time.
            survivors = 0 if point.suspended else keeper.end_processes(point.mark)
            point.ended = Clock().now() if survivors else last_beat
            checkpoint.store(journal, git, point)
        yield journal


def execute(invocation: Invocation, body: Body) -> RunEnded:
    """Run a loop to its end. `body` gives the reason for exit 0, or raises Stop."""
    with hold(invocation.project, invocation.command) as journal:
        return anyio.run(_Lifecycle(invocation, journal).run, body)


class _Lifecycle:
    def __init__(self, invocation: Invocation, journal: Journal) -> None:
        self._invocation, self._journal = invocation, journal
        self._recorder = Recorder(journal, invocation.listener, invocation.clock)
        self._notifier = Notifier(invocation.project, self._recorder)
        self._stops: list[Stop] = []
        self._run: Run | None = None

    async def run(self, body: Body) -> RunEnded:
        invocation, recorder, started = self._invocation, self._recorder, self._invocation.clock.now()
        self._working, self._notifying = anyio.CancelScope(), anyio.CancelScope()
        # Under nohup the hang-up stays ignored.
        handled = [n for n in _SIGNALS if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
        with anyio.open_signal_receiver(*handled) as signals:
            recorder.emit(
                RunStarted(
                    invocation.command,
                    os.getpid(),
                    start_time(psutil.Process()),
                    invocation.type,
                    [*invocation.arguments],
                )
            )
            async with anyio.create_task_group() as helpers:
                helpers.start_soon(self._watch_signals, signals)
                helpers.start_soon(self._notifier.serve)
                await self._work(body)
                ended = self._summary()
                ended.seconds = round(self._invocation.clock.now() - started, 3)
                with suppress(BadFile):  # a full disk has been reported already
                    recorder.emit(ended)
                if ended.code > 128:
                    self._notifying.deadline = anyio.current_time() + _NOTIFY_WAIT
                with self._notifying:
                    await self._notifier.finish()
                helpers.cancel_scope.cancel()
        return ended

    async def _work(self, body: Body) -> None:
        invocation, recorder = self._invocation, self._recorder
        try:
            with self._working:
                async with anyio.create_task_group() as watchers:
                    with self._stopping():
                        git, worktrees = (
                            invocation.project.git,
                            Worktrees(invocation.project, self._journal, short_id(recorder.run)),
                        )
                        if invocation.commits:
                            worktrees.clear(recorder)
                            resume.recover(git, git, recorder, include_dirty=invocation.dirty is Dirty.ADOPT)
                        self._run = run = Run.create(invocation, recorder, worktrees)
                        watchers.start_soon(self._watch_clock_and_requests, run)
                        if invocation.commits:
                            self._notifier.subscribe(run.config)
                            watchers.start_soon(self._watch_stop_hooks, run)
                        if invocation.commits and run.config.keep_awake:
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
                self._run.control.end_grace_periods()
            self._stops.append(Stop(_SIGNALS[number], 128 + number))
            self._working.cancel()
            self._notifying.deadline = anyio.current_time() + _NOTIFY_WAIT

    async def _watch_clock_and_requests(self, run: Run) -> None:
        with self._stopping():
            while self._invocation.clock.now() < run.caller.budget.deadline:
                run.control.check(at_rest=run.is_waiting)
                for thread, kill in list(run.threads.items()):
                    if asked(self._journal, thread):
                        kill()
                await anyio.sleep(run.control.POLL)
            raise Stop(run.caller.budget.out_of_time, Exit.LIMIT)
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
            ended.tokens, ended.cost = run.caller.budget.spent.tokens, run.caller.budget.spent.cost
            ended.cost_complete = run.caller.budget.cost_complete
        with suppress(BadFile):
            plan = Plan.of(self._invocation.project)
            ended.open = len(plan.having(OPEN))
            ended.blocked = [": ".join(filter(None, (t.label, t.reason))) for t in plan.having(BLOCKED)]
        return ended
