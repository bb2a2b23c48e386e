"""Calling an engine until it gives a result, with retries, waits and fallback to other engines."""

import math
import os
import random
import shutil
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import astuple, dataclass, field, replace
from enum import Enum, auto
from functools import cache, partial
from pathlib import Path

from vralphy.calls.budget import Budget, Spending
from vralphy.calls.cost_limit import CostLimit
from vralphy.calls.machine import EngineCall, Machine, Machines, ThisMachine
from vralphy.calls.messages import Messages
from vralphy.calls.policy import Action, Move, Situation, decide
from vralphy.calls.pool import EnginePool, EngineSlot, slots_for
from vralphy.calls.prompts import Prompt, PromptBuilder
from vralphy.calls.replies import questions_in
from vralphy.engines.adapter import Denial
from vralphy.engines.agents import TIERS, Agent
from vralphy.engines.protocol import Chunk, Failure, FailureKind, Quota, Result, Text, ToolCall, Usage
from vralphy.errors import Exit, MustWait, Stop
from vralphy.journal.events import Activity, CallEnded, CallStarted
from vralphy.journal.recorder import Recorder
from vralphy.journal.transcripts import Transcripts
from vralphy.masking import mask
from vralphy.project.layout import Project
from vralphy.sandbox.sandbox import Sandbox
from vralphy.settings.config import Config
from vralphy.text import clip, one_line
from vralphy.utf8 import to_bytes
from vralphy.workspace.workspace import Workspace

MIN_FREE_BYTES = 20_000_000
_SILENT_CALLS = 2  # after this many calls with no answer, another task goes first to show if the engine works at all
_WORK_PHASES = ("plan", "build", "fix", "recover", "session")
UNFINISHED = (
    "An earlier call did not finish this task. Its unfinished work is in the work tree: see "
    "`git status` and `git diff HEAD`, and carry on from there."
)
_SPLIT = (
    "The last call on this task ran out of context. Do not try to finish it now. Split it: add "
    "smaller tasks above it in the plan, name them in its `after:` line, and leave its box open."
)


class Progress(Enum):
    """What one call did to the files."""

    NONE = auto()
    SOME = auto()
    FINISHED = auto()


@dataclass(frozen=True)
class Request:
    """What to ask an engine, and under which limits."""

    phase: str
    prompt: Prompt
    title: str = ""  # of the task
    attempt: int = 0
    read_only: bool = False  # the engine may not write, as in a review; it runs on the executor model
    optional: bool = False  # the run can do without it, so only a rate limit or a server error is retried
    engine: str | None = None  # `engine` or `engine:model`, in place of the run's own
    web: bool = False
    agent: Agent | None = None
    owns_errors: bool = False  # an error exit is the task's failure, and is not tried again
    timeout: float = math.inf
    max_cost: float = math.inf


@dataclass
class Reply:
    """What came of an engine call. It is filled in as the call's chunks arrive."""

    engine: str
    text: str = ""
    usage: Usage = field(default_factory=Usage)
    failure: Failure | None = None
    model: str | None = None
    is_estimated: bool = False  # its cost comes from its tokens
    used_tools: bool = False
    spends_attempt: bool = True  # False if the engine's own trouble ended the call
    used_share: bool = False  # it was ended at its share of the money, and may go on with more


class Caller:
    """Makes all of a run's engine calls, so that parallel tasks share the engines, the budget and the waits."""

    def __init__(self, project: Project, config: Config, recorder: Recorder) -> None:
        self.project = project
        self.config = config
        self.recorder = recorder
        self.clock = recorder.clock
        self.prompts = PromptBuilder(project)
        self.budget = Budget(config.limits, self.clock.now())
        self.pool = EnginePool(slots_for(config, project.root), self.budget, recorder, self.clock)
        self.cost_limit = CostLimit(self.budget, recorder)
        self.sandbox = Sandbox.choose(config)
        self.transcripts = Transcripts(project.git.state, recorder.run)
        self.messages = Messages(recorder)
        self.named_pools: dict[str, EnginePool] = {}
        self.machines: Machines = ThisMachine(self.sandbox)
        self.has_other_work: Callable[[], bool] = lambda: False  # whether another task could go before this one
        self._answers = Counter[str]()  # by engine: the calls that have ended well
        # By engine and task: the engine's count in `_answers` when it first gave no answer on that task.
        self._silent_since: dict[tuple[str, str], int] = {}
        self._halts: dict[str, str] = {}  # by thread: why its share of the budget is spent
        for entry in (*config.escalate, *astuple(config.side)):
            self.pool_for(entry)  # report an unknown engine at the start, not hours into the run
        # Set the default cost limit now, since a crashed run's spending counts against it.
        if any(slot.billing_notes for slot in self.pool.slots):
            self.cost_limit.note_billed()

    def use_prompts_of(self, project: Project) -> None:
        self.prompts = PromptBuilder(project)

    def pool_for(self, entry: str | None) -> EnginePool:
        """The run's engines, or a pool of the one that `entry` names as `engine` or `engine:model`.

        A named engine that is in trouble is never waited for.
        """
        if not entry:
            return self.pool
        if entry not in self.named_pools:
            slot = EngineSlot.named(entry, self.config, self.project.root)
            if ":" in entry:
                slot.executor = slot.model
            self.named_pools[entry] = EnginePool([slot], self.budget, self.recorder, self.clock)
            self.named_pools[entry].may_wait = False
        [slot] = self.named_pools[entry].slots
        if not slot.out and slot.rests_until < self.clock.now():
            slot.trouble = ""
        return self.named_pools[entry]

    def check_limits(self, *folders: Path) -> None:
        """Raise Stop if time or budget has run out, or if the disk of the repository or of a folder is full."""
        if self.clock.now() >= self.budget.deadline:
            raise Stop(self.budget.out_of_time, Exit.LIMIT)
        if reason := self.budget.exhausted() or self._halts.get(self.recorder.thread):
            raise Stop(reason, Exit.LIMIT)
        for folder in (self.project.git.common, *folders):
            if shutil.disk_usage(folder).free < MIN_FREE_BYTES:
                raise Stop(f"the disk that holds {folder} is full; free some space and run again")

    async def call(self, request: Request, workspace: Workspace, after_call: Callable[[], Progress]) -> Reply:
        """Call an engine, retrying and falling back as needed, until there is a result to judge.

        `after_call` runs once after each try. It collects or undoes the changed files, and says how far the work got.
        Raises Stop at a limit or when no engine is usable, and MustWait if other tasks should go first.
        """
        pool = self.pool_for(request.engine)
        silent_calls = 0
        while True:
            if silent_calls >= _SILENT_CALLS and not request.read_only and self.has_other_work():
                raise MustWait("the engine stays silent on it, so other tasks go first", may_return=True)
            self.check_limits(workspace.checkout.state)
            slot = await self._next_engine(pool)
            setbacks = slot.setbacks
            async with self.machines.reserve(slot) as machine:
                # While this call waited for a machine, another may have run into trouble with the same engine.
                if not machine or setbacks != slot.setbacks or await self._waited_for_money(slot, request):
                    continue
                self.check_limits()  # the wait for a machine may have been long
                workspace.expect_changes()
                collect = cache(after_call)
                reply = await self._call_once(slot, request, workspace, machine, collect)
            progress = collect()
            failure = reply.failure
            if failure and failure.is_guess:
                silent_calls += 1
            kind = failure.kind if failure else None
            if machine.hands_over and progress is not Progress.FINISHED:
                if progress is Progress.SOME and request.title:
                    self.recorder.tell_engine(UNFINISHED)
                continue
            if _skips_retries(request, slot, kind, was_silent=silent_calls > 0):
                return reply
            # Calls that ran side by side met the same trouble, and it counts once.
            is_news = setbacks == slot.setbacks
            changed = progress is not Progress.NONE
            action = self._apply_policy(pool, slot, machine, failure, is_news=is_news, changed=changed)
            if failure and action.move is Move.HALT:
                self._halt_thread(slot, reply, failure)
            reply.spends_attempt = action.spends_attempt
            self._leave_note_for_next_call(request, kind, progress, action)
            if action.move is Move.GATE or progress is Progress.FINISHED:
                return reply

    async def _next_engine(self, pool: EnginePool) -> EngineSlot:
        """Choose the engine for the next try, waiting for one if need be, and show its caveats."""
        for slot in pool.slots:  # an engine that a workflow or a flag names has not been prepared yet
            await self.machines.prepare(slot)
        slot = await pool.next()
        self.cost_limit.check(slot)
        for caveat in slot.caveats:
            self.recorder.notice("engine", caveat)
        return slot

    def _apply_policy(
        self,
        pool: EnginePool,
        slot: EngineSlot,
        machine: Machine,
        failure: Failure | None,
        *,
        is_news: bool,
        changed: bool,
    ) -> Action:
        """Count a call's outcome, decide what follows, and rest or drop the engine accordingly.

        `is_news` is False if a parallel call has already reported the trouble. `changed` says that files changed.
        """
        kind = failure.kind if failure else None
        if is_news:
            slot.failures[kind] += 1
        action = decide(
            Situation(
                failure=failure,
                streak=max(slot.failures[kind], 1),
                changed=changed,
                has_fallback=pool.has_fallback(slot),
                now=self.clock.now(),
                backoff=self.budget.limits.backoff,
                jitter=random.random(),
            )
        )
        if is_news or action.move is Move.DROP:
            pool.apply(slot, failure, action)
            may_lack_variable = kind in (FailureKind.AUTH, FailureKind.START, FailureKind.MODEL)
            if slot.out and may_lack_variable and not machine.name:
                withheld = self.sandbox.withheld(os.environ, slot.engine.access(slot.env, slot.model))
                slot.trouble = ". ".join(filter(None, (slot.trouble, withheld)))
        has_worked = not kind or (changed and kind in (FailureKind.START, FailureKind.OTHER))
        if is_news and has_worked:
            slot.failures.clear()
        return action

    def _halt_thread(self, slot: EngineSlot, reply: Reply, failure: Failure) -> None:
        """Make `check_limits` stop this thread, unless a larger share of money or another engine may let it go on."""
        if not (reply.used_share or self._into_reserve(slot, 1)):
            self._halts[self.recorder.thread] = failure.message

    def _leave_note_for_next_call(
        self, request: Request, kind: FailureKind | None, progress: Progress, action: Action
    ) -> None:
        """Have the next prompt say that the task must be split, or that unfinished work is in the checkout."""
        if not request.title or request.read_only or progress is Progress.FINISHED:
            return
        if kind == FailureKind.CONTEXT:
            self.recorder.tell_engine(_SPLIT)
        elif progress is not Progress.NONE and action.move is not Move.GATE:
            self.recorder.tell_engine(UNFINISHED)

    async def _waited_for_money(self, slot: EngineSlot, request: Request) -> bool:
        """True if this had to wait for another call to end. Raises Stop if too little is left for a typical call."""
        if not self.cost_limit.has_cost(slot):
            return False
        if await self.budget.wait_for_money((slot.name, request.phase)):
            return True
        if reason := self.budget.too_little((slot.name, request.phase)):
            raise Stop(reason, Exit.LIMIT)
        return False

    def _into_reserve(self, slot: EngineSlot, share: float) -> bool:
        """Whether no more than this share of `limits.reserve` is left of the engine's quota."""
        reserve = self.budget.limits.reserve
        return slot.into_reserve(reserve and reserve * share, self.clock.now())

    def _checked_failure(self, slot: EngineSlot, reply: Reply, collect: Callable[[], Progress]) -> Failure | None:
        """The call's failure, after checking one that was only guessed from the engine's silence.

        If files changed, the engine worked after all. If it has since answered on other tasks, this task has stalled.
        """
        failure = reply.failure
        key = (slot.name, self.recorder.task)
        if not failure or (failure.is_guess and not reply.used_tools and collect() is not Progress.NONE):
            self._answers[slot.name] += 1
            self._silent_since.pop(key, None)
            return None
        if failure.is_guess:
            answers_then = self._silent_since.setdefault(key, self._answers[slot.name])
            if answers_then < self._answers[slot.name]:
                return Failure(FailureKind.STALLED, "it gives no answer on this task, though it does on others")
        return failure

    async def _call_once(
        self,
        slot: EngineSlot,
        request: Request,
        workspace: Workspace,
        machine: Machine,
        collect: Callable[[], Progress],
    ) -> Reply:
        """Make one try: build the prompt, run the engine, and record the transcript, the events and the cost."""
        recorder = self.recorder
        limits = self.budget.limits
        notes = [] if request.read_only or request.optional else list(recorder.for_engine)
        told = self.messages.waiting(recorder.task) if request.phase in _WORK_PHASES else {}
        agent = request.agent or Agent("")
        prompt = mask(
            agent.introduction
            + self.prompts.render(request.prompt, slot)
            + _section("Notes from vralphy", notes)
            + _section("From the user", [*told.values()])
        )
        name = self.transcripts.name(request.phase)
        with self.transcripts.open(f"{name}.prompt.md") as record:
            record(to_bytes(prompt))
        model = (slot.executor or slot.model) if request.read_only else slot.model
        if agent.model and (agent.engine in ("", slot.name) or agent.model in TIERS):
            model = slot.model_for(agent.model)
        if agent.denied and not request.read_only and not slot.traits.denies_tools:
            recorder.notice("agent", f"{slot.name} cannot withhold tools, so {agent.name} is only asked to do without")
        attempts = limits.attempts if request.attempt else 0
        recorder.emit(
            CallStarted(
                phase=request.phase,
                engine=slot.name,
                model=model,
                attempt=request.attempt,
                attempts=attempts,
                transcript=f"{name}.log",
                worker=machine.name,
                folder=str(workspace.project.root),
            )
        )
        reply = Reply(slot.name, model=model)
        started = time.monotonic()
        kind = (slot.name, request.phase) if self.cost_limit.has_cost(slot) else None
        try:
            with self.transcripts.open(f"{name}.log") as record, self.budget.call(kind, request.max_cost) as spending:
                call = EngineCall(
                    prompt=prompt,
                    variables=self._variables(request),
                    mode="read" if request.read_only else "write",
                    model=model,
                    executor=slot.executor,
                    web=request.web,
                    denied=agent.denied,
                    timeout=min(limits.call, request.timeout),
                    idle=limits.idle,
                    max_cost=None if spending.allowance == math.inf else spending.allowance,
                )
                is_cut_short = True
                try:
                    await machine.call(slot, call, workspace, partial(self._take_chunk, slot, reply, spending), record)
                    # An engine that gives its totals only at the end of a turn gives none for a turn that fails.
                    is_cut_short = reply.used_tools and (machine.hands_over or not slot.traits.reports_cost)
                    reply.failure = self._checked_failure(slot, reply, collect)
                finally:
                    if is_cut_short and kind and reply.usage.cost is None:
                        self.budget.note_unreported(kind)
        finally:
            ended = CallEnded(
                phase=request.phase, engine=slot.name, seconds=round(time.monotonic() - started, 3), worker=machine.name
            )
            ended.tokens = reply.usage.tokens
            ended.cost = reply.usage.cost
            ended.cost_estimated = reply.is_estimated
            self.budget.is_estimated |= reply.is_estimated
            if reply.failure:
                ended.failure = reply.failure.kind.value
                ended.message = one_line(reply.failure.message, 600)
            recorder.emit(ended)
        cost = reply.usage.cost or 0
        hit_cost_limit = reply.failure and reply.failure.kind == FailureKind.BUDGET
        if kind and hit_cost_limit and spending.is_share and cost:
            self.budget.note_outgrown(kind, cost)
            reply.used_share = True
        if not reply.failure or reply.failure.kind == FailureKind.OTHER:  # so the engine has read the prompt
            self.budget.note_size(request.phase, tokens=ended.tokens, seconds=ended.seconds)
            if kind and (cost or not reply.failure):
                self.budget.note_cost(kind, cost)
            if reply.usage.cost is None:
                self.cost_limit.note_no_cost(slot)
            self.messages.mark_heard(recorder.task, told)
            if request.phase in _WORK_PHASES:
                for question in questions_in(reply.text):
                    recorder.notice("question", question)
            recorder.for_engine[:] = [note for note in recorder.for_engine if note not in notes]
        return reply

    def _variables(self, request: Request) -> dict[str, str]:
        values = {"VRALPHY_PHASE": request.phase, "VRALPHY_RUN": self.recorder.run}
        values |= {"VRALPHY_TASK": one_line(request.title, 2000), "VRALPHY_THREAD": self.recorder.thread}
        return {name: value for name, value in values.items() if value}

    def _take_chunk(self, slot: EngineSlot, reply: Reply, spending: Spending, chunk: Chunk) -> bool:
        """Record a chunk of the engine's stream. True if a limit is reached, so that the call must end."""
        limit = self._record_chunk(chunk, slot, reply, spending)
        if (reply.usage.cost or 0) > (spending.allowance or math.inf) and not limit:
            limit = "reached this call's cost limit"
        if limit:
            reply.failure = Failure(FailureKind.BUDGET, limit)
        return bool(limit)

    def _record_chunk(self, chunk: Chunk, slot: EngineSlot, reply: Reply, spending: Spending) -> str | None:
        """Add a chunk to the reply. Returns the reason if it shows that the run's budget or quota is spent."""
        match chunk:
            case Text(text):
                reply.text = mask(text)
                self.recorder.emit(Activity("", text))
            case Denial(name, detail):
                self.recorder.notice(
                    "denied", f"{slot.name} was denied {one_line(name)}: {one_line(detail)}".rstrip(": ")
                )
            case ToolCall(name, detail):
                reply.used_tools = True
                self.recorder.emit(Activity(name, clip(detail, 10_000)))
            case Result(text):
                reply.text = mask(text)
            case Failure():
                reply.failure = chunk
            case Usage():
                needs_estimate = chunk.cost is None and chunk.tokens
                prices = self.cost_limit.prices(slot, reply.model) if needs_estimate else None
                reply.is_estimated = bool(prices)
                usage = replace(chunk, cost=prices.of(chunk)) if prices else chunk
                reply.usage = usage
                spending.usage = usage
                return self.budget.exhausted()
            case Quota():
                slot.quota = chunk
                # A call may finish inside the first half of the reserve.
                if chunk.used < 1 and self._into_reserve(slot, 0.5):
                    return "reached the quota's reserve"
        return None


def _skips_retries(request: Request, slot: EngineSlot, kind: FailureKind | None, *, was_silent: bool) -> bool:
    """Whether the reply goes back as it is, with no retry and nothing counted against the engine."""
    is_temporary = kind in (FailureKind.RATE_LIMIT, FailureKind.SERVER)
    if request.optional and (was_silent or not is_temporary):
        return True
    # Only for a built-in CLI can a failure to start be told from a failure at the task.
    failed_at_task = kind == FailureKind.OTHER or (kind == FailureKind.START and not slot.traits.install)
    return request.owns_errors and failed_at_task


def _section(title: str, items: list[str]) -> str:
    """A section to add after the template, so that a project's own template cannot lose it."""
    if not items:
        return ""
    return f"\n## {title}\n" + "".join(f"- {item}\n" for item in items)
