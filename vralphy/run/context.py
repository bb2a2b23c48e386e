"""What a command asks for, and the parts that its run works with."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol, TypeVar

import anyio

from vralphy.calls import crash_budget
from vralphy.calls.ask import ask
from vralphy.calls.caller import Caller, Request
from vralphy.calls.prompts import PromptBuilder
from vralphy.cluster import extra
from vralphy.errors import Stop
from vralphy.gate.gate import Gate
from vralphy.gate.in_place import InPlace
from vralphy.gate.runner import Runner
from vralphy.journal.events import Emit, Ready, Resumed
from vralphy.journal.recorder import Recorder
from vralphy.land.train import Train
from vralphy.process.clock import Clock
from vralphy.project import config as configuration
from vralphy.project.config import Config
from vralphy.project.layout import Project
from vralphy.project.plan import Plan
from vralphy.repo.commit import check_identity
from vralphy.run.control import Control
from vralphy.workspace import resume
from vralphy.workspace.checkpoint import UnfinishedWork
from vralphy.workspace.opening import Dirty, open_workspace
from vralphy.workspace.workspace import Workspace
from vralphy.workspace.worktrees import Worktrees

if TYPE_CHECKING:
    from vralphy.run.cluster_run import ClusterRun

T = TypeVar("T")


class Ask(Protocol):
    """A way to make a read-only call."""

    async def __call__(self, request: Request, shape: type[T]) -> T | None: ...


@dataclass(frozen=True)
class Invocation:
    project: Project
    command: str
    flags: Mapping[str, str]
    listener: Emit
    dirty: Dirty = Dirty.REFUSE
    clock: Clock = field(default_factory=Clock)
    branch: str = ""  # a branch to create and work on
    type: str = "base"  # of the run as a thread
    arguments: Sequence[str] = ()
    only_asks: bool = False  # all its calls are read-only

    @property
    def commits(self) -> bool:
        return self.dirty is not Dirty.LEAVE


@dataclass(frozen=True)
class Run:
    invocation: Invocation
    project: Project
    config: Config
    recorder: Recorder
    control: Control
    caller: Caller
    workspace: Workspace  # the user's checkout
    worktrees: Worktrees
    gate: Gate
    train: Train
    unfinished: UnfinishedWork
    threads: dict[str, Callable[[], None]]  # by id, how to kill each that is alive
    engine_places: anyio.CapacityLimiter  # one for each attempt that may run at once
    cluster: "ClusterRun | None"

    @classmethod
    def create(cls, invocation: Invocation, recorder: Recorder, worktrees: Worktrees) -> "Run":
        config = configuration.load(invocation.project.root, invocation.flags)
        project = replace(invocation.project, plan=config.plan_file)  # a crashed run's engine may have changed it
        caller = Caller(project, config, recorder)
        if invocation.commits:
            unpriced = [slot.name for slot in caller.pool.slots if not slot.traits.reports_cost]
            crash_budget.inherit(caller.budget, recorder, invocation.command, unpriced)
        workspace = Workspace(project, recorder, is_resumable=invocation.commits)
        runner = Runner(config.gate, caller.sandbox, caller.transcripts, recorder.emit)
        gate = Gate(project, config, runner, worktrees, InPlace(workspace))
        unfinished = UnfinishedWork(recorder.journal, project.git, project.prefix)
        parts = Control(recorder), caller, workspace, worktrees, gate, Train(workspace, gate), unfinished
        cluster = None
        if config.cluster.address and invocation.command == "build":
            extra.require()
            from vralphy.run.cluster_run import ClusterRun

            cluster = ClusterRun(caller, gate, workspace, unfinished)
        return cls(invocation, project, config, recorder, *parts, {}, anyio.CapacityLimiter(math.inf), cluster)

    async def open(self, *, needs_engine: bool = True) -> None:
        """Make the checks that come before any engine call, and take over the work tree."""
        if self.workspace.is_open:
            return
        caller, invocation, workspace = self.caller, self.invocation, self.workspace
        if invocation.commits:
            check_identity(self.project.git)
        slots = [slot for pool in (caller.pool, *caller.named_pools.values()) for slot in pool.slots]
        for slot in slots if needs_engine else ():
            await caller.machines.prepare(slot)
        cannot_write = caller.sandbox.is_on or all(slot.traits.reads_only for slot in slots)
        workspace.is_watched = not (invocation.only_asks and cannot_write)
        open_workspace(
            workspace, self.config.gate, invocation.dirty, invocation.branch if workspace.is_watched else "HEAD"
        )
        if invocation.only_asks and workspace.is_watched:
            self.recorder.notice("start", "until this ends, edits in this tree are saved and put back")
        if not needs_engine:
            return
        slot = caller.pool.check(runs_here=not self.cluster)
        branch = workspace.state.branch if workspace.is_watched else self.project.git.run("branch", "--show-current")
        limits = caller.budget.deadline, self.config.limits.cost, self.config.gate.jobs, caller.budget.inherited.cost
        self.recorder.emit(Ready(slot.name, slot.model, branch, caller.sandbox.is_on, *limits))
        if (reason := caller.sandbox.unavailable) and not self.cluster:
            covered = "; ".join(dict.fromkeys(slot.traits.confinement for slot in caller.pool.slots))
            self.recorder.notice("sandbox", f"no sandbox: {reason}. Instead, {covered}. The gate is not confined")

    def reopen(self) -> None:
        """Read specs, prompts, plan and files again, as at the start of a run."""
        resume.close(self.workspace)
        self.caller.prompts = PromptBuilder(self.project)
        open_workspace(self.workspace, self.config.gate, self.invocation.dirty, self.workspace.state.branch)
        self.workspace.plan.refresh()

    async def pause(self) -> None:
        """Hand the tree to the user until `vralphy resume`."""
        resume.close(self.workspace)
        problem = ""
        while True:
            await self.control.pause(problem)
            try:
                plan = Plan.of(self.project).validate()
                if not plan.tasks and self.invocation.command == "build":
                    raise Stop(f"{self.project.plan} has no task")
                self.reopen()
            except Stop as stop:
                problem = str(stop)
            else:
                return self.recorder.emit(Resumed())

    async def ask(self, request: Request, shape: type[T]) -> T | None:
        """A side call in the user's checkout."""
        return await ask(self.caller, self.workspace, request, shape)

    @property
    def needs_thread_environments(self) -> bool:
        """On a cluster, nothing but the pre-commit hook runs in a thread's worktree here."""
        return not self.cluster or self.project.git.has_hook("pre-commit")

    @property
    def is_waiting(self) -> bool:
        """Whether the run waits for an engine, with nothing else to do."""
        behind = self.engine_places.statistics().tasks_waiting + len(self.train.queue.held)
        waiting = self.caller.pool.waiting + (self.cluster.calls.waiting if self.cluster else 0)
        return waiting >= max(len(self.threads) - behind, 1)

    def close(self) -> None:
        try:
            resume.close(self.workspace)
            self.train.warn_if_unchecked()
        finally:
            self.gate.remove_checkouts()
            if self.invocation.commits:
                self.worktrees.clear(self.recorder)
