"""A run's life cycle, from taking the lock to the last event."""

import errno
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress

import anyio
import psutil

from vralphy.context.run import Invocation, Run
from vralphy.errors import BadFile, Exit, Stop
from vralphy.files import read_raw, write_file
from vralphy.journal.events import Committed, RunEnded, RunStarted
from vralphy.journal.lock import lock_tree
from vralphy.journal.recorder import Recorder
from vralphy.journal.runs import asked, start_time
from vralphy.journal.store import Journal
from vralphy.plan.line import BLOCKED, DROPPED, OPEN, PROPOSED
from vralphy.plan.plan import Plan
from vralphy.process import keeper
from vralphy.process.awake import keep_awake
from vralphy.process.supervisor import MARK
from vralphy.project.layout import Project
from vralphy.run import regressions, remote, stop_hooks
from vralphy.run.notify import Notifier
from vralphy.tip.side import LOOKING, Destination
from vralphy.workspace.upgrade import upgrade

Body = Callable[[Run], Awaitable[str]]
_SIGNALS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated", signal.SIGHUP: "hung up"}
_RUN_SCENARIOS_THEMSELVES = ("build", "reject")
_NOTIFY_WAIT = 0.7  # seconds for notifications, once a signal has asked for a quick exit


@contextmanager
def hold(project: Project, command: str, destination: Destination = LOOKING) -> Iterator[Journal]:
    """Take the lock that keeps other runs out, open the journal, and end any process that an earlier run has left."""
    git = project.git
    folder = destination.state_folder(project.git)
    git.state.mkdir(mode=0o700, exist_ok=True)
    where = "in this tree" if destination.delivers else f"on {destination.side}"
    with lock_tree(folder, f"`vralphy {command}`", where), closing(Journal(git.state, project.key)) as journal:
        # The keeper ends a run's processes when the run dies. If it died too, an engine may still be working.
        if mark := read_raw(folder / "mark"):
            keeper.end_processes(mark)
        write_file(folder / "mark", MARK)
        try:
            yield journal
        finally:
            (folder / "mark").unlink(missing_ok=True)


def execute(invocation: Invocation, body: Body) -> RunEnded:
    """Run a command's `body` to its end. It returns the reason for exit code 0, or raises Stop."""
    with hold(invocation.project, invocation.command, invocation.destination) as journal:
        return anyio.run(_Lifecycle(invocation, journal).run, body)


class _Lifecycle:
    def __init__(self, invocation: Invocation, journal: Journal) -> None:
        self._invocation = invocation
        self._journal = journal
        self._recorder = Recorder(journal, invocation.listener, invocation.clock)
        self._notifier = Notifier(invocation.project, self._recorder)
        self._stops: list[Stop] = []
        self._run: Run | None = None
        self._last_plan: str | None = None

    async def run(self, body: Body) -> RunEnded:
        invocation = self._invocation
        recorder = self._recorder
        started = self._invocation.clock.now()
        self._working = anyio.CancelScope()
        self._notifying = anyio.CancelScope()
        # Under nohup, SIGHUP stays ignored.
        handled = list(_SIGNALS)
        if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
            handled.remove(signal.SIGHUP)
        with anyio.open_signal_receiver(*handled) as signals:
            recorder.emit(
                RunStarted(
                    command=invocation.command,
                    pid=os.getpid(),
                    born=start_time(psutil.Process()),
                    type=invocation.type,
                    arguments=[*invocation.arguments],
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
                if ended.code > 128:  # ended by a signal
                    self._notifying.deadline = anyio.current_time() + _NOTIFY_WAIT
                with self._notifying:
                    await self._notifier.finish()
                helpers.cancel_scope.cancel()
        return ended

    async def _work(self, body: Body) -> None:
        invocation = self._invocation
        recorder = self._recorder
        try:
            with self._working:
                async with anyio.create_task_group() as watchers:
                    with self._stopping():
                        upgrade(invocation.project, recorder)
                        run = Run.create(invocation, recorder)
                        self._run = run
                        watchers.start_soon(self._watch_clock_and_requests, run)
                        if invocation.commits:
                            self._notifier.subscribe(run.config)
                            watchers.start_soon(self._watch_stop_hooks, run)
                        if invocation.commits and run.config.keep_awake:
                            watchers.start_soon(keep_awake)
                        reason = await body(run)
                        self._stops.append(Stop(reason, Exit.DONE))
                    if self._run and invocation.command not in _RUN_SCENARIOS_THEMSELVES:
                        with self._stopping():
                            await regressions.stop_if_broken(self._run)
                    if self._run:
                        with self._stopping():
                            await self._run.deliver()
                            await remote.push_at_end(self._run)
                    watchers.cancel_scope.cancel()
        finally:
            if self._run:
                self._last_plan = self._run.tip.tip.plan if self._run.tip.is_open and invocation.commits else None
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
        """Record a Stop or an OSError as a reason why the run ends, and go on with the next step of ending it."""
        try:
            yield
        except* (Stop, OSError) as errors:  # threads may fail at the same moment, as when the disk is full
            self._stops += map(_as_stop, _leaves(errors))

    def _summary(self) -> RunEnded:
        stops = [stop for stop in self._stops if stop.code] or self._stops
        tally = self._recorder.tally
        reasons = dict.fromkeys(map(str, stops))
        ended = RunEnded(code=int(stops[0].code), reason="\n".join(reasons))
        ended.done = tally["done"]
        ended.commits = tally[Committed]
        if run := self._run:
            ended.tokens = run.caller.budget.spent.tokens
            ended.cost = run.caller.budget.spent.cost
            ended.cost_complete = run.caller.budget.cost_complete
            ended.cost_estimated = run.caller.budget.is_estimated
        with suppress(BadFile):
            plan = Plan(self._last_plan) if self._last_plan is not None else Plan.of(self._invocation.project)
            ended.open = len(plan.having(OPEN))
            ended.dropped = [task.label for task in plan.having(DROPPED)]
            ended.proposed = [task.label for task in plan.having(PROPOSED)]
            ended.blocked = [": ".join(filter(None, (t.label, t.reason))) for t in plan.having(BLOCKED)]
        return ended


def _leaves(error: BaseException) -> list[BaseException]:
    """The exceptions in a nested exception group."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [error]


def _as_stop(error: BaseException) -> Stop:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Stop("the disk is full; free some space and run again")
    if "No space left on device" in str(error):  # git's own words
        return Stop(f"the disk is full; free some space and run again ({error})")
    return error if isinstance(error, Stop) else Stop(str(error))
