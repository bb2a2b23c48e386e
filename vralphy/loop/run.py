"""One run: its parts, and its life from taking the lock to the last event."""

import errno
import os
import signal
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

import anyio

from vralphy.errors import BadFile, Exit, Stop
from vralphy.files import read_exact
from vralphy.gate.runner import GateRunner
from vralphy.journal.events import Committed, Emit, Ready, RunEnded, RunStarted
from vralphy.journal.lock import lock_tree
from vralphy.journal.store import Journal
from vralphy.journal.transcripts import Transcripts
from vralphy.loop import resume
from vralphy.loop.briefing import Briefing
from vralphy.loop.budget import Budget
from vralphy.loop.caller import Caller
from vralphy.loop.checkpoint import Checkpoint, Checkpoints
from vralphy.loop.clock import Clock
from vralphy.loop.confinement import Confinement
from vralphy.loop.gatekeeper import Gatekeeper
from vralphy.loop.opening import Dirty, open_tree
from vralphy.loop.planfile import PlanFile
from vralphy.loop.recorder import Recorder
from vralphy.loop.roster import Roster
from vralphy.loop.tree import tree_folder
from vralphy.loop.workspace import Workspace
from vralphy.process import keeper
from vralphy.process.supervisor import MARK
from vralphy.project import config as configuration
from vralphy.project.layout import PLAN, Project
from vralphy.project.plan import BLOCKED, OPEN, Plan
from vralphy.repo.commit import Committer, check_identity

_SIGNALS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated", signal.SIGHUP: "hung up"}


@dataclass(frozen=True)
class Job:
    """What a command asks for."""

    project: Project
    command: str
    flags: Mapping[str, str]
    listener: Emit
    dirty: Dirty = Dirty.REFUSE
    clock: Clock = field(default_factory=Clock)

    @property
    def commits(self) -> bool:
        return self.dirty is not Dirty.LEAVE


class Run:
    """The parts that every loop works with."""

    def __init__(self, job: Job, recorder: Recorder, checkpoints: Checkpoints) -> None:
        self.job, self.project, self.clock = job, job.project, job.clock
        self.recorder, self.checkpoints = recorder, checkpoints
        project, git = job.project, job.project.git
        self.config = config = configuration.load(project.root, job.flags)
        self.briefing = Briefing(project)
        self.budget = Budget(config.limits, job.clock.now())
        self.roster = Roster(config, project.root, self.budget, recorder, job.clock)
        self.confinement = confinement = Confinement.choose(project, config)
        confinement.prepare(project)
        transcripts = Transcripts(git.state, recorder.run)
        self.caller = Caller(
            project, self.roster, self.budget, confinement, recorder, transcripts, job.clock
        )
        runner = GateRunner(project, config.gate, confinement.wrapper, transcripts, recorder.emit)
        self.gate = Gatekeeper(runner, recorder)
        self.committer = Committer(git, config.limits.git)
        self.pushed = 0  # how many of its commits a push has been tried for
        self._opened: tuple[Workspace, PlanFile, Checkpoint] | None = None

    @property
    def workspace(self) -> Workspace:
        assert self._opened
        return self._opened[0]

    @property
    def plans(self) -> PlanFile:
        assert self._opened
        return self._opened[1]

    async def open(self) -> None:
        """Make the checks that come before any engine call, and take over the work tree."""
        if self.job.commits:
            check_identity(self.project.git)
        tree = open_tree(self.project, self.config.gate, self.job.dirty, self.recorder)
        workspace = Workspace(tree)
        workspace.branch.mark_settled()
        self._opened = (
            workspace,
            PlanFile(workspace),
            Checkpoint(self.recorder.run, MARK, tree.state),
        )
        self.checkpoint(work=[])
        seat = await self.roster.check()
        confined, limits = bool(self.confinement.sandbox), self.config.limits
        self.recorder.emit(
            Ready(
                seat.name,
                seat.model,
                tree.state.branch,
                confined,
                self.budget.deadline,
                limits.cost,
            )
        )
        if obstacle := self.confinement.obstacle:
            covered = "; ".join(dict.fromkeys(s.traits.confinement for s in self.roster.seats))
            self.recorder.notice(
                "sandbox", f"no sandbox: {obstacle}. Instead, {covered}. The gate is not confined"
            )

    def checkpoint(
        self, *, work: list[str] | None, intent: str | None = None, attempt: int | None = None
    ) -> None:
        """Note where the step stands, for a run that has to take over."""
        assert self._opened
        _, plans, point = self._opened
        point.plan = plans.accepted.text if plans.accepted else None
        point.line, point.task = plans.own.line if plans.own else None, self.recorder.task
        point.work, point.intent, point.attempt = work, intent, attempt or point.attempt
        if self.job.commits:
            self.checkpoints.store(point)

    def close(self) -> None:
        """Leave the tree in order. If this fails, the checkpoint stays, as after a crash."""
        if self._opened:
            left = resume.suspend(*self._opened)
            if self.job.commits:
                self.checkpoints.store(left)
            self.workspace.tree.safe.empty()
            self._opened = None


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


def conduct(job: Job, body: Callable[[Run], Awaitable[str]]) -> RunEnded:
    """Run a loop to its end. `body` gives the reason for exit 0, or raises Stop."""
    with hold(job.project, job.command) as journal:
        return anyio.run(_conduct, job, body, journal)


async def _conduct(job: Job, body: Callable[[Run], Awaitable[str]], journal: Journal) -> RunEnded:
    recorder, started = Recorder(journal, job.listener, job.clock), job.clock.now()
    stops: list[Stop] = []
    run: Run | None = None

    async def stop_on_signal() -> None:
        async for number in signals:
            stops.append(Stop(_SIGNALS[number], 128 + number))
            group.cancel_scope.cancel()

    async def stop_at_deadline(budget: Budget) -> None:
        await Clock().sleep_until(Clock().now() + budget.deadline - job.clock.now())
        stops.append(Stop(budget.out_of_time, Exit.LIMIT))
        group.cancel_scope.cancel()

    # Under nohup the hang-up stays ignored.
    heeded = [n for n in _SIGNALS if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
    with anyio.open_signal_receiver(*heeded) as signals:
        recorder.emit(RunStarted(job.command, os.getpid()))
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(stop_on_signal)
                with _stopping(stops):
                    checkpoints = Checkpoints(journal, job.project.git)
                    if job.commits:
                        resume.recover(
                            job.project.git, checkpoints, recorder, job.dirty is Dirty.ADOPT
                        )
                    run = Run(job, recorder, checkpoints)
                    group.start_soon(stop_at_deadline, run.budget)
                    stops.append(Stop(await body(run), Exit.DONE))
                group.cancel_scope.cancel()
        finally:
            if run:
                with _stopping(stops):
                    run.close()
        recorder.task = ""
        ended = _summary(job, run, recorder, stops)
        ended.seconds = round(job.clock.now() - started, 3)
        with suppress(BadFile):  # a full disk has been reported already
            recorder.emit(ended)
    return ended


@contextmanager
def _stopping(stops: list[Stop]) -> Iterator[None]:
    try:
        yield
    except Stop as stop:
        stops.append(stop)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        stops.append(
            Stop("the disk is full; free some space and run again" if full else str(error))
        )


def _summary(job: Job, run: Run | None, recorder: Recorder, stops: list[Stop]) -> RunEnded:
    stops = [stop for stop in stops if stop.code] or stops
    ended = RunEnded(int(stops[0].code), "\n".join(dict.fromkeys(map(str, stops))))
    ended.done, ended.commits = recorder.tally["done"], recorder.tally[Committed]
    if run:
        ended.tokens, ended.cost = run.budget.spent.tokens, run.budget.spent.cost
        ended.cost_complete = run.budget.cost_complete
    with suppress(BadFile):
        plan = Plan(read_exact(job.project.root / PLAN))
        ended.open = len(plan.having(OPEN))
        ended.blocked = [": ".join(filter(None, (t.label, t.reason))) for t in plan.having(BLOCKED)]
    return ended
