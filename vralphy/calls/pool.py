"""The run's engines, in order of preference, and which one can work now."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from vralphy.calls.budget import Budget
from vralphy.calls.policy import Action, Move
from vralphy.engines import registry
from vralphy.engines.adapter import Adapter, Traits
from vralphy.engines.protocol import Failure, FailureKind, Quota
from vralphy.errors import Exit, Stop
from vralphy.journal.events import Notice, Waiting
from vralphy.journal.recorder import Recorder
from vralphy.process.clock import Clock
from vralphy.repo.git import environment
from vralphy.sandbox.sandbox import Sandbox
from vralphy.settings.config import Config
from vralphy.text import one_line
from vralphy.units import show_time

_CAUSES = {
    FailureKind.AUTH: "is not logged in",
    FailureKind.CREDIT: "is out of credit",
    FailureKind.MODEL: "does not know the model",
    FailureKind.START: "cannot start",
    FailureKind.RATE_LIMIT: "is at a usage limit",
    FailureKind.SERVER: "cannot reach its service",
}
_CURES = {
    FailureKind.CREDIT: "add credit, or choose another engine with --engine",
    FailureKind.MODEL: "choose another with --model",
    FailureKind.SERVER: "check the network, then run again",
}


@dataclass
class EngineSlot:
    """An engine, with its models and its recent failures."""

    engine: Adapter
    model: str | None
    executor: str | None  # the model for subagents and read-only calls
    trouble: str = ""  # its last failure, worded for the user
    is_prepared: bool = False
    out: bool = False  # dropped for the rest of the run
    rests_until: float = 0.0  # it gets no call before this time
    blocks_fallback: bool = False  # the others do not step in while it rests
    quota: Quota | None = None
    setbacks: int = 0  # how often it was told to rest, or dropped
    failures: Counter[FailureKind | None] = field(default_factory=Counter)  # since it last worked

    @classmethod
    def of(cls, name: str, model: str, executor: str, config: Config, root: Path) -> "EngineSlot":
        engine = registry.load(name, config, root)
        return cls(engine=engine, model=model or engine.traits.model, executor=executor or engine.traits.executor)

    @classmethod
    def first(cls, config: Config, root: Path) -> "EngineSlot":
        return cls.of(registry.chosen_name(config), config.model, config.executor, config, root)

    @classmethod
    def named(cls, entry: str, config: Config, root: Path) -> "EngineSlot":
        """The slot for an entry of the form `engine` or `engine:model`."""
        name, _, model = entry.partition(":")
        return cls.of(name or registry.chosen_name(config), model, "", config, root)

    @property
    def name(self) -> str:
        return self.engine.name

    @property
    def traits(self) -> Traits:
        return self.engine.traits

    @property
    def caveats(self) -> list[str]:
        caveats = []
        if self.traits.caveat:
            caveats.append(self.traits.caveat)
        if self.engine.settings.effort and not self.traits.sets_effort:
            caveats.append(f"{self.name} has no setting for `effort`")
        return caveats

    @property
    def env(self) -> dict[str, str]:
        return environment() | {**self.engine.settings.env}

    @cached_property
    def priced_model(self) -> str:
        """The model by whose list prices this engine's tokens are charged; empty if that is not known."""
        model = self.model or self.engine.own_model(self.env) or "auto"
        return self.traits.priced_as if model.startswith("auto") else model

    @cached_property
    def billing_notes(self) -> list[str]:
        signs = self.engine.billed(self.env, self.model)
        return [f"{sign}: {self.name} may bill each call, and not use a subscription" for sign in signs]

    async def prepare(self, sandbox: Sandbox) -> None:
        """Check the engine once, before any call is paid for, and drop it if it is not installed."""
        if self.is_prepared:
            return
        self.is_prepared = True
        if not await self.engine.is_available():
            self.out = True
            self.trouble = self.not_installed
        elif not sandbox.kind:
            await self.engine.prepare_unconfined(self.env)

    @property
    def not_installed(self) -> str:
        cure = f"run `{self.traits.install}`" if self.traits.install else "check its command"
        return f"{self.name} is not installed ({self.engine.command()} not found); {cure}"

    def model_for(self, wanted: str) -> str | None:
        """The model for an agent that asks for `wanted`. `opus`, `sonnet` and `haiku` map to this engine's models."""
        if wanted == "haiku" and self.name == "claude":
            return wanted
        cheap = self.executor or self.model
        return {"opus": self.model, "sonnet": cheap, "haiku": cheap}.get(wanted, wanted)

    def describe(self, failure: Failure) -> str:
        return f"{self.name} {_CAUSES.get(failure.kind, 'failed')}: {one_line(failure.message, 400)}"

    def cure(self, failure: Failure) -> str:
        if failure.kind == FailureKind.AUTH and self.traits.login:
            return f"run `{self.traits.login}`, or correct its API key"
        return _CURES.get(failure.kind, f"try `{self.engine.command()}` by hand")

    def into_reserve(self, reserve: float | None, now: float) -> bool:
        """Whether no more than `reserve`, a share from 0 to 1, is left of the subscription's quota."""
        if reserve is None or self.quota is None:
            return False
        has_been_reset = (self.quota.resets_at or now) < now
        if has_been_reset:
            return False
        return self.quota.used >= round(1 - reserve, 6)


def slots_for(config: Config, root: Path) -> list[EngineSlot]:
    """The chosen engine, then its fallbacks."""
    slots = [EngineSlot.first(config, root)]
    for spare in (EngineSlot.named(entry, config, root) for entry in config.fallback):
        if all((spare.name, spare.model) != (slot.name, slot.model) for slot in slots):
            slots.append(spare)
    return slots


class EnginePool:
    """Chooses the engine for each call: the first in order of preference that is neither dropped nor resting."""

    def __init__(self, slots: list[EngineSlot], budget: Budget, recorder: Recorder, clock: Clock) -> None:
        self.slots = slots
        self._budget = budget
        self._recorder = recorder
        self._clock = clock
        self.current = self.slots[0]
        self.waiting = 0  # how many calls wait for an engine
        self._announced = 0.0  # the end of the last wait that the user was told of
        self.may_wait = True  # False where a person is waiting, or another engine can step in

    def check(self, *, runs_here: bool = True) -> EngineSlot:
        """Say what the user must know about the prepared engines, and return the first usable one."""
        limits = self._budget.limits
        notice = self._recorder.notice
        usable = self._usable()
        for slot in self.slots:
            if slot.out:
                notice("engine", slot.trouble)
                continue
            for caveat in slot.caveats:
                notice("engine", caveat)
            reports = "may report" if slot.traits.is_reporting_unknown else "reports"
            cannot = "may not" if slot.traits.is_reporting_unknown else "cannot"
            for flag, limit, what, is_reported in (
                ("--max-tokens", limits.tokens, "tokens", slot.traits.reports_tokens),
                ("--reserve", limits.reserve, "quota", slot.traits.reports_quota),
            ):
                if limit is not None and not is_reported:
                    notice("budget", f"{slot.name} {reports} no {what}, so {flag} {cannot} hold for it")
            if runs_here:
                for text in slot.billing_notes:
                    notice("billing", text)
        self.current = usable[0]
        return self.current

    def _usable(self) -> list[EngineSlot]:
        if usable := [slot for slot in self.slots if not slot.out]:
            return usable
        raise Stop("\n".join(slot.trouble for slot in self.slots), Exit.NO_ENGINE)

    def has_fallback(self, slot: EngineSlot) -> bool:
        return any(other is not slot and not other.out for other in self.slots)

    async def next(self) -> EngineSlot:
        """The first engine that can work, waiting for one if need be."""
        now = self._clock.now()
        reserve = self._budget.limits.reserve
        slots = [slot for slot in self._usable() if not slot.into_reserve(reserve, now)]
        if not slots:
            raise Stop(f"reached the reserve: the last {reserve:.0%} of the quota", Exit.LIMIT)
        # An engine that is to be retried shuts out the fallbacks after it.
        last = next((i for i, slot in enumerate(slots) if slot.blocks_fallback), len(slots))
        slot = min(slots[: last + 1], key=lambda slot: max(slot.rests_until, now))
        if slot.trouble and not self.may_wait:
            raise Stop(slot.trouble, Exit.NO_ENGINE)
        if slot.rests_until > self._budget.deadline:
            when = show_time(slot.rests_until)
            raise Stop(f"{slot.trouble}\nIt is back at {when}, after this run's end", Exit.LIMIT)
        if slot.rests_until > now:
            await self._wait_for(slot)
        if slot is not self.current:
            is_preferred = self.slots.index(slot) < self.slots.index(self.current)
            cause = self.current.trouble or "the quota is at its reserve"
            why = "" if is_preferred else f"{cause}; "
            self._recorder.emit(Notice("fallback", f"{why}going on with {slot.name}"))
            self.current = slot
        return slot

    async def _wait_for(self, slot: EngineSlot) -> None:
        if slot.rests_until != self._announced:
            self._announced = slot.rests_until
            self._recorder.emit(Waiting(until=slot.rests_until, reason=slot.trouble))
        self.waiting += 1
        try:
            await self._clock.sleep_until(slot.rests_until)
        finally:
            self.waiting -= 1

    def apply(self, slot: EngineSlot, failure: Failure | None, action: Action) -> None:
        """Rest or drop the engine, as the policy has decided."""
        if action.until or action.move is Move.DROP:
            slot.setbacks += 1
        slot.trouble = slot.describe(failure) if failure else ""
        slot.rests_until = action.until
        slot.blocks_fallback = action.move is Move.RETRY
        if failure and action.move is Move.DROP:
            slot.out = True
            slot.trouble = f"{slot.trouble}; {slot.cure(failure)}"
