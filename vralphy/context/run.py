"""What a command asks for, and the parts that its run works with."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

import anyio

from vralphy.attempt.workspaces import Workspaces
from vralphy.calls import crash_budget
from vralphy.calls.ask import ask
from vralphy.calls.caller import Caller, Request
from vralphy.calls.prompts import PromptBuilder
from vralphy.checkouts.provision import is_engine_setting
from vralphy.checkouts.store import CheckoutStore
from vralphy.cluster import extra
from vralphy.context.control import Control
from vralphy.context.tip_news import PlanWatcher, name_other_branches, raise_if_undelivered
from vralphy.errors import Stop
from vralphy.gate.gate import Gate
from vralphy.gate.runner import Runner
from vralphy.journal.events import Emit, Ready, Resumed, Saved
from vralphy.journal.recorder import Recorder
from vralphy.land.hook_trial import has_hooks
from vralphy.land.outage import Outages
from vralphy.land.push import Pusher
from vralphy.land.train import Train
from vralphy.paths import CONFIG
from vralphy.plan.plan import Plan
from vralphy.process.clock import Clock
from vralphy.project import approval
from vralphy.project.layout import Project
from vralphy.repo import history
from vralphy.repo.commit import check_identity
from vralphy.repo.deliver import Busy
from vralphy.repo.entry import Entry
from vralphy.repo.status import scan
from vralphy.scenarios.runner import ScenarioRunner
from vralphy.settings import loading
from vralphy.settings.config import Config
from vralphy.text import listing
from vralphy.tip import uncommitted
from vralphy.tip.side import LOOKING, Destination
from vralphy.tip.tip import RunTip
from vralphy.workspace.recovery import recover
from vralphy.workspace.unfinished import UnfinishedWork

if TYPE_CHECKING:
    from vralphy.context.cluster_run import ClusterRun

T = TypeVar("T")
_BUSY_WAIT = 10.0  # seconds to wait for a git command of the user's to end


@dataclass(frozen=True, kw_only=True)
class Invocation:
    """What the user has asked for, and in which project."""

    project: Project
    command: str
    flags: Mapping[str, str]
    listener: Emit
    destination: Destination = LOOKING
    include_dirty: bool = False  # the run starts with the user's uncommitted changes
    test: str = ""  # the test command that the user has typed
    new_branch: str = ""  # a branch to create in the user's checkout, and to work on
    clock: Clock = field(default_factory=Clock)
    type: str = "base"  # the run's type, where it is listed as a thread
    arguments: Sequence[str] = ()

    @property
    def commits(self) -> bool:
        return self.destination != LOOKING


@dataclass(frozen=True, kw_only=True)
class Run:
    """The parts that one run shares among its jobs. Make it with `create`, `open` it, and `close` it at the end."""

    invocation: Invocation
    project: Project  # the user's checkout, which the run only reads; `tip.project` has the run's own files
    config: Config
    recorder: Recorder
    control: Control
    caller: Caller
    store: CheckoutStore
    tip: RunTip
    workspaces: Workspaces
    gate: Gate
    train: Train
    outages: Outages
    unfinished: UnfinishedWork
    scenarios: ScenarioRunner
    pusher: Pusher
    cluster: "ClusterRun | None"
    threads: dict[str, Callable[[], None]] = field(default_factory=dict)  # by id, how to kill each that is alive
    thread_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    # Limits how many attempts run at once.
    engine_places: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(math.inf))

    @classmethod
    def create(cls, invocation: Invocation, recorder: Recorder) -> "Run":
        project = invocation.project
        destination = invocation.destination
        config = approval.load(project, invocation.flags)
        # In a project with no gate yet, the typed test command is used when the gate is chosen.
        if invocation.test and config.gate.commands:
            config = replace(config, gate=replace(config.gate, test=invocation.test))
        caller = Caller(project, config, recorder)
        if invocation.commits:
            unpriced = [slot.name for slot in caller.pool.slots if not caller.cost_limit.has_cost(slot)]
            crash_budget.inherit(caller.budget, recorder, invocation.command, unpriced)
        store = CheckoutStore(project)
        tip = RunTip(store, destination, recorder.journal, notify=recorder.notice, emit=recorder.emit)
        tip.listeners.append(PlanWatcher(tip, recorder))
        runner = Runner(config=config.gate, sandbox=caller.sandbox, transcripts=caller.transcripts, emit=recorder.emit)
        gate = Gate(store, config, runner, inputs=lambda: tip.tip.inputs)
        unfinished = UnfinishedWork(recorder.journal, project, destination)
        cluster = None
        if config.cluster.address and invocation.command == "build":
            extra.require()
            from vralphy.context.cluster_run import ClusterRun

            cluster = ClusterRun(caller, gate, tip, unfinished)
        # On a cluster, nothing but git's hooks runs in the engines' checkouts here.
        needs_environment = invocation.commits and (not cluster or has_hooks(project.git))
        workspaces = Workspaces(
            store, tip=tip, gate=gate, caller=caller, unfinished=unfinished, needs_environment=needs_environment
        )
        return cls(
            invocation=invocation,
            project=project,
            config=config,
            recorder=recorder,
            control=Control(recorder),
            caller=caller,
            store=store,
            tip=tip,
            workspaces=workspaces,
            gate=gate,
            train=Train(tip, gate, workspaces, recorder),
            outages=Outages(gate, tip, recorder),
            unfinished=unfinished,
            scenarios=ScenarioRunner(gate, recorder),
            pusher=Pusher(gate, tip, recorder),
            cluster=cluster,
        )

    async def open(self, *, needs_engine: bool = True) -> None:
        """Make the checks that come before any engine call, and read the user's checkout."""
        if self.tip.is_open:
            return
        caller = self.caller
        invocation = self.invocation
        git = self.project.git
        if invocation.commits:
            check_identity(git)
        slots = [slot for pool in (caller.pool, *caller.named_pools.values()) for slot in pool.slots]
        if needs_engine:
            for slot in slots:
                await caller.machines.prepare(slot)
        if invocation.new_branch:
            history.start_branch(git, invocation.new_branch)
        if invocation.commits:
            recover(self.store, invocation.destination, self.config.gate, self.recorder)
        self.store.remove_unused()
        self._open_tip()
        if not needs_engine:
            return
        slot = caller.pool.check(runs_here=not self.cluster)
        for other in slots:
            if not other.out:
                caller.cost_limit.check(other)
        self.recorder.emit(
            Ready(
                engine=slot.name,
                model=slot.model,
                branch=invocation.destination.branch or history.current_branch(git),
                sandbox=bool(caller.sandbox.kind),
                deadline=caller.budget.deadline,
                max_cost=caller.budget.limits.cost,
                gate_jobs=self.config.gate.jobs or 0,
                inherited_cost=caller.budget.inherited.cost,
            )
        )
        if caller.sandbox.weakness and not self.cluster:
            self.recorder.notice("sandbox", caller.sandbox.weakness)

    def _open_tip(self) -> None:
        tip = self.tip
        invocation = self.invocation
        recorder = self.recorder
        adopted = self._take_uncommitted()
        tip.open(self.config.gate, run=recorder.run, adopted=adopted)
        if tip.delivery.is_ahead and adopted:
            raise Stop(f"commits wait on {tip.destination.side}; run `vralphy threads merge` before --include-dirty")
        if tip.delivery.is_ahead and invocation.command != "merge":
            recorder.notice("start", f"going on with {tip.destination.side}")
        if invocation.commits and invocation.command != "merge":
            name_other_branches(tip, recorder)
        if not self.gate.commands:  # an earlier run may have written a gate into the side branch's config
            pinned = loading.load(tip.project.root, invocation.flags)
            self.gate.use_commands(pinned.gate.commands)
            self.gate.use_threads(replace(self.config.threads, setup=pinned.threads.setup, copy=pinned.threads.copy))
            self.gate.take_found_threads()
        self.read_inputs()

    def _take_uncommitted(self) -> dict[str, Entry]:
        """The user's uncommitted changes that --include-dirty takes into the run. Without that flag, warn of them."""
        project = self.project
        invocation = self.invocation
        status = scan(project.git)
        changes = uncommitted.changes_of(project, status)
        if project.git.ask("config", "--type=bool", "core.sparseCheckout") == "true":
            self.recorder.notice("ungated", "your checkout is sparse, so the gate sees no file outside it either")
        unseen = [path for path, change in changes.items() if change.head or not is_engine_setting(project, path)]
        unseen = [path for path in unseen if path not in invocation.arguments]  # such as the file of `--from`
        if not invocation.destination.carries_inputs:
            unseen += [path for path in status.changes if project.is_input(path) and path != project.prefix + CONFIG]
        if unseen and invocation.commits and not invocation.include_dirty and invocation.command != "merge":
            self.recorder.notice("start", f"the run does not see your uncommitted changes to {listing(unseen)}")
        if not (changes and invocation.include_dirty):
            return {}
        if not invocation.commits:
            untracked = {path for path, change in changes.items() if change.untracked}
            self.workspaces.show_user_files(uncommitted.small_ones(project, untracked))
            tracked = (path for path, change in changes.items() if path not in untracked and not change.submodule)
            return uncommitted.adopt(project, self.config.gate, status, tracked)[0]
        adopted, problems = uncommitted.adopt(project, self.config.gate, status, changes)
        for problem in problems:
            self.recorder.notice("left_out", f"not committed: {problem.partition(';')[0]}")
        for reason, number in uncommitted.save(project, status, adopted).items():
            self.recorder.emit(Saved(id=number, reason=reason))
        return adopted

    def read_inputs(self) -> None:
        """Take the specs, the prompts and the known failures as the tip has them now."""
        self.caller.use_prompts_of(self.tip.project)
        self.gate.read_known_failures(self.tip.project.root)

    async def pause(self) -> None:
        """Wait for `vralphy resume`, and then read the user's inputs as at the start of a run."""
        self.tip.carry_written()
        problem = ""
        while True:
            await self.control.pause(problem)
            try:
                if not Plan.of(self.project).validate().tasks and self.invocation.command == "build":
                    raise Stop(f"{self.project.plan} has no task")
                PromptBuilder(self.project)  # checked in the user's checkout, so that an error names their file
                self.tip.reopen()
                self.read_inputs()
            except Stop as stop:
                problem = str(stop)
            else:
                self.recorder.emit(Resumed())
                return

    async def ask(self, request: Request, shape: type[T]) -> T | None:
        """Ask an engine a read-only question in a checkout of the tip, and parse its answer as `shape`."""
        async with self.workspaces.lend() as workspace:
            return await ask(self.caller, workspace, request, shape)

    @property
    def is_waiting(self) -> bool:
        """Whether the run waits for an engine or for a service of the gate's, with nothing else to do."""
        blocked_jobs = self.engine_places.statistics().tasks_waiting + len(self.train.queue.held)
        waiting_calls = self.caller.pool.waiting
        if self.cluster:
            waiting_calls += self.cluster.calls.waiting
        active_jobs = max(len(self.threads) - blocked_jobs, 1)
        return bool(self.outages.waiting) or waiting_calls >= active_jobs

    async def deliver(self) -> None:
        """At the end of the run, try once more to bring any waiting commits to the user's branch."""
        if not self.tip.is_open:
            return
        with anyio.move_on_after(_BUSY_WAIT):
            while isinstance(self.tip.delivery.obstacle, Busy):
                await anyio.sleep(self.control.POLL)
                self.tip.follow()
        if self.tip.delivery.obstacle:
            await self.train.catch_up()
        await self.workspaces.warn_if_installed_at_home()

    def close(self) -> None:
        """Raises Stop if work has not reached the place that the user asked for."""
        with ExitStack() as closing:
            closing.callback(self.store.close)
            closing.callback(self.tip.close)
            self.workspaces.close()
            self.train.close()
            if self.tip.delivery.obstacle and self.tip.is_open:
                self.tip.follow()
                raise_if_undelivered(self.tip, misfit=self.train.misfit)
