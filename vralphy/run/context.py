"""The parts of one run, and its hold on the work tree."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import astuple, dataclass, field

import anyio

from vralphy.attempt.types import Outlet
from vralphy.calls.budget import Budget
from vralphy.calls.caller import Caller
from vralphy.calls.pool import EnginePool, EngineSlot, slots_for
from vralphy.calls.prompts import PromptBuilder
from vralphy.calls.sandbox import SandboxChoice
from vralphy.errors import Stop
from vralphy.files import read_exact
from vralphy.gate.gate import Gatekeeper
from vralphy.gate.runner import GateRunner
from vralphy.journal.events import Emit, Ready, Resumed
from vralphy.journal.recorder import Recorder
from vralphy.journal.transcripts import Transcripts
from vralphy.process.clock import Clock
from vralphy.process.supervisor import MARK
from vralphy.project import config as configuration
from vralphy.project.layout import PLAN, Project
from vralphy.project.plan import Plan
from vralphy.repo.commit import Committer, check_identity
from vralphy.run.control import Control
from vralphy.workspace import resume
from vralphy.workspace.checkpoint import Checkpoint, Checkpoints
from vralphy.workspace.opening import Dirty, open_tree
from vralphy.workspace.plan import PlanFile
from vralphy.workspace.workspace import Workspace


@dataclass(frozen=True)
class Invocation:
    """What a command asks for."""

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


class Run:
    """The parts that every loop works with."""

    def __init__(self, job: Invocation, recorder: Recorder, checkpoints: Checkpoints) -> None:
        self.job, self.project, self.clock = job, job.project, job.clock
        self.recorder, self.checkpoints = recorder, checkpoints
        project, git = job.project, job.project.git
        self.config = config = configuration.load(project.root, job.flags)
        self.prompts = PromptBuilder(project)
        self.budget = Budget(config.limits, job.clock.now())
        self.pool = EnginePool(slots_for(config, project.root), self.budget, recorder, job.clock)
        self.confinement = confinement = SandboxChoice.choose(project, config)
        confinement.prepare(project)
        self.transcripts = Transcripts(git.state, recorder.run)
        self._gate_slots = anyio.Semaphore(config.gate.jobs)
        self._others: dict[str, EnginePool] = {}
        for entry in filter(None, (*config.escalate, *astuple(config.side))):
            self.other(entry)  # an unknown name is an error now, not in the night
        self.control = Control(recorder)
        self.split_off: set[str] = set()  # ids of the tasks that recovery added
        self.pushed = 0  # how many of its commits a push has been tried for
        self.threads: dict[str, Callable[[], None]] = {}  # by id, how to kill each that is alive
        self.outlet: Outlet | None = None
        self._equip()

    def _equip(self) -> None:
        """Make the parts that belong to one work tree."""
        project, recorder, confinement, transcripts = self.project, self.recorder, self.confinement, self.transcripts
        self.caller = Caller(
            project, self.pool, self.budget, confinement, recorder, transcripts, self.clock, self.control
        )
        runner = GateRunner(
            project, self.config.gate, confinement.wrapper, transcripts, recorder.emit, self._gate_slots
        )
        self.gate = Gatekeeper(runner, recorder)
        self.committer = Committer(project.git, self.config.limits.git)
        self.in_step = False
        self._opened: tuple[Workspace, PlanFile, Checkpoint] | None = None

    def in_worktree(self, project: Project, recorder: Recorder, outlet: Outlet, pool: EnginePool) -> "Run":
        """The run as a thread sees it: budget, limits and control are shared, the tree is its own."""
        twin = copy(self)
        twin.project, twin.recorder, twin.outlet, twin.pool = project, recorder, outlet, pool
        twin.checkpoints = self.checkpoints.for_worktree(project.git)
        twin.confinement = self.confinement.moved_to(project, self.config)
        twin._equip()
        twin.gate.commands = self.gate.commands
        return twin

    @property
    def is_open(self) -> bool:
        return bool(self._opened)

    @property
    def workspace(self) -> Workspace:
        assert self._opened
        return self._opened[0]

    @property
    def plans(self) -> PlanFile:
        assert self._opened
        return self._opened[1]

    def other(self, entry: str) -> EnginePool:
        """An engine named for one purpose, as `engine` or `engine:model`. It is never waited for."""
        if entry not in self._others:
            slot = EngineSlot.named(entry, self.config, self.project.root)
            slot.executor = slot.model if ":" in entry else slot.executor
            self._others[entry] = EnginePool([slot], self.budget, self.recorder, self.clock)
        pool = self._others[entry]
        pool.patient = False
        if not pool.slots[0].out and pool.slots[0].rests_until < self.clock.now():
            pool.slots[0].trouble = ""
        return pool

    @property
    def leaves_tree_alone(self) -> bool:
        """No call can write, so whatever changes in the tree is the user's doing."""
        slots = [slot for pool in (self.pool, *self._others.values()) for slot in pool.slots]
        return self.job.only_asks and (bool(self.confinement.sandbox) or all(s.traits.reads_only for s in slots))

    async def open(self) -> None:
        """Make the checks that come before any engine call, and take over the work tree."""
        if self._opened:
            return
        if self.job.commits:
            check_identity(self.project.git)
        self.take_tree(self.job.dirty, "HEAD" if self.leaves_tree_alone else self.job.branch)
        if self.job.only_asks and not self.leaves_tree_alone:
            self.recorder.notice("start", "until this ends, edits in this tree are saved and put back")
        slot = await self.pool.check()
        confined, limits = bool(self.confinement.sandbox), self.config.limits
        self.recorder.emit(
            Ready(slot.name, slot.model, self.workspace.state.branch, confined, self.budget.deadline, limits.cost)
        )
        if obstacle := self.confinement.obstacle:
            covered = "; ".join(dict.fromkeys(s.traits.confinement for s in self.pool.slots))
            self.recorder.notice("sandbox", f"no sandbox: {obstacle}. Instead, {covered}. The gate is not confined")

    def take_tree(self, dirty: Dirty, branch: str = "") -> None:
        tree = open_tree(self.project, self.config.gate, dirty, self.recorder, branch)
        workspace, point = Workspace(tree), Checkpoint(self.recorder.run, MARK, tree.state)
        workspace.branch.mark_settled()
        self._opened = workspace, PlanFile(workspace), point
        self.checkpoint(work=[])

    def reopen(self, branch: str) -> None:
        """After `close`: read specs, prompts and tree as at the start of a run."""
        self.prompts = PromptBuilder(self.project)
        self.take_tree(self.job.dirty, branch)

    async def pause(self) -> None:
        """Hand the tree to the user. On `resume` their files are read as at the start of a run."""
        branch, problem = self.workspace.state.branch, ""
        self.close()
        while True:
            await self.control.pause(problem)
            try:
                plan = Plan(read_exact(self.project.root / PLAN)).validate()
                if not plan.tasks and self.job.command == "build":
                    raise Stop(f"{PLAN} has no task")
                self.reopen(branch)
            except Stop as stop:
                problem = str(stop)
            else:
                self.recorder.emit(Resumed())
                self.plans.accept(plan)
                self.checkpoints.load_unfinished()  # `retry --from-saved` may have added to it
                return

    def checkpoint(self, *, work: list[str] | None, intent: str | None = None, attempt: int | None = None) -> None:
        """Note where the step stands, for a run that has to take over."""
        assert self._opened
        _, plans, point = self._opened
        point.plan = plans.accepted.text if plans.accepted else None
        point.line = plans.own.line if plans.own else None
        point.task = self.recorder.task if self.in_step else ""
        point.work, point.intent, point.attempt = work, intent, attempt or point.attempt
        if self.job.commits:
            self.checkpoints.store(point)

    def abandon_step(self, reason: str) -> int | None:
        """After a step was cut short: save its work, and take it out of the tree."""
        assert self._opened
        saved = resume.abandon(*self._opened, reason)
        self.in_step = False
        self.checkpoint(work=[])
        return saved

    @property
    def attempt(self) -> int:
        return self._opened[2].attempt if self._opened else 1

    @property
    def is_waiting(self) -> bool:
        """For an engine, with nothing else to do."""
        return self.pool.waiting >= max(len(self.threads), 1)

    def close(self) -> None:
        """Leave the tree in order. If this fails, the checkpoint stays, as after a crash."""
        if self._opened:
            left = None if self.leaves_tree_alone else resume.suspend(*self._opened)
            if self.job.commits:
                self.checkpoints.store(left)
            self.workspace.tree.safe.empty()
            self._opened = None
