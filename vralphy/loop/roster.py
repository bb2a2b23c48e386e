"""The run's engines, in order of preference, and which one can work now."""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from vralphy.engines import registry
from vralphy.engines.base import Traits
from vralphy.engines.protocol import Engine, Failure, FailureKind, Quota
from vralphy.errors import Exit, Stop
from vralphy.journal.events import Notice, Waiting
from vralphy.loop.budget import Budget
from vralphy.loop.clock import Clock
from vralphy.loop.policy import Action, Move
from vralphy.loop.recorder import Recorder
from vralphy.project.config import Config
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
class Seat:
    """An engine, with its models and how it has fared."""

    engine: Engine
    traits: Traits
    model: str | None
    executor: str | None
    trouble: str = ""
    out: bool = False
    rests_until: float = 0.0
    holds_turn: bool = False  # the others do not step in while it rests
    quota: Quota | None = None
    setbacks: int = 0  # times that it was told to rest, or dropped
    failures: Counter[FailureKind | None] = field(default_factory=Counter)  # since it last worked

    @classmethod
    def of(cls, name: str, model: str, executor: str, config: Config, root: Path) -> "Seat":
        engine = registry.load(name, config, root)
        traits = registry.traits_of(engine)
        return cls(engine, traits, model or traits.model, executor or traits.executor)

    @classmethod
    def first(cls, config: Config, root: Path) -> "Seat":
        return cls.of(registry.chosen_name(config), config.model, config.executor, config, root)

    @classmethod
    def named(cls, entry: str, config: Config, root: Path) -> "Seat":
        """From `engine` or `engine:model`."""
        name, _, model = entry.partition(":")
        return cls.of(name or registry.chosen_name(config), model, "", config, root)

    @property
    def name(self) -> str:
        return self.engine.name

    @property
    def not_installed(self) -> str:
        cure = f"run `{self.traits.install}`" if self.traits.install else "check its command"
        return f"{self.name} is not installed ({self.engine.command()} not found); {cure}"

    def model_for(self, wanted: str) -> str | None:
        """claude's three model names stand for any engine's tiers."""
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
        if reserve is None or self.quota is None or (self.quota.resets_at or now) < now:
            return False
        return self.quota.used >= round(1 - reserve, 6)


def seats_for(config: Config, root: Path) -> list[Seat]:
    """The chosen engine, then its fallbacks."""
    seats = [Seat.first(config, root)]
    for spare in (Seat.named(entry, config, root) for entry in config.fallback):
        if all((spare.name, spare.model) != (seat.name, seat.model) for seat in seats):
            seats.append(spare)
    return seats


class Roster:
    def __init__(self, seats: list[Seat], budget: Budget, recorder: Recorder, clock: Clock) -> None:
        self.seats = seats
        self._budget, self._recorder, self._clock = budget, recorder, clock
        self._current = self.seats[0]
        self.waiting = 0  # calls
        self._announced = 0.0
        self.patient = True  # False where a person is waiting, and there is another way

    async def check(self) -> Seat:
        """Drop what is not installed, say what the user must know, and give the first engine."""
        limits, notice = self._budget.limits, self._recorder.notice
        for seat in self.seats:
            if not await seat.engine.is_available():
                seat.out, seat.trouble = True, seat.not_installed
        usable = self._usable()
        for seat in self.seats:
            if seat.out:
                notice("engine", seat.trouble)
                continue
            if limits.cost is not None and not seat.traits.reports_cost:
                notice("budget", f"{seat.name} reports no cost, so --max-cost cannot hold for it")
            if limits.tokens is not None and not seat.traits.reports_tokens:
                notice("budget", f"{seat.name} reports no tokens, so --max-tokens cannot hold for it")
            if limits.reserve is not None and not seat.traits.reports_quota:
                notice("budget", f"{seat.name} reports no quota, so --reserve cannot hold for it")
            for key in filter(os.environ.get, seat.traits.billed_keys):
                text = f"{key} is set: {seat.name} may bill that API key instead of a subscription"
                notice("billing", text)
        self._current = usable[0]
        return self._current

    def _usable(self) -> list[Seat]:
        if usable := [seat for seat in self.seats if not seat.out]:
            return usable
        raise Stop("\n".join(seat.trouble for seat in self.seats), Exit.NO_ENGINE)

    def has_fallback(self, seat: Seat) -> bool:
        return any(other is not seat and not other.out for other in self.seats)

    async def next(self) -> Seat:
        """The first engine that can work, waiting for one if need be."""
        now, reserve = self._clock.now(), self._budget.limits.reserve
        seats = [seat for seat in self._usable() if not seat.into_reserve(reserve, now)]
        if not seats:
            raise Stop(f"reached the reserve: the last {reserve:.0%} of the quota", Exit.LIMIT)
        last = next((i for i, seat in enumerate(seats) if seat.holds_turn), len(seats))
        seat = min(seats[: last + 1], key=lambda seat: max(seat.rests_until, now))
        if seat.trouble and not self.patient:
            raise Stop(seat.trouble, Exit.NO_ENGINE)
        if seat.rests_until > self._budget.deadline:
            when = show_time(seat.rests_until)
            raise Stop(f"{seat.trouble}\nIt is back at {when}, after this run's end", Exit.LIMIT)
        if seat.rests_until > now:
            await self._wait_for(seat)
        if seat is not self._current:
            back = self.seats.index(seat) < self.seats.index(self._current)
            why = "" if back else f"{self._current.trouble or 'the quota is at its reserve'}; "
            self._recorder.emit(Notice("fallback", f"{why}going on with {seat.name}"))
            self._current = seat
        return seat

    async def _wait_for(self, seat: Seat) -> None:
        if seat.rests_until != self._announced:
            self._announced = seat.rests_until
            self._recorder.emit(Waiting(seat.rests_until, seat.trouble))
        self.waiting += 1
        try:
            await self._clock.sleep_until(seat.rests_until)
        finally:
            self.waiting -= 1

    def apply(self, seat: Seat, failure: Failure | None, action: Action) -> None:
        seat.setbacks += bool(action.until) or action.move is Move.DROP
        seat.trouble = seat.describe(failure) if failure else ""
        seat.rests_until, seat.holds_turn = action.until, action.move is Move.RETRY
        if failure and action.move is Move.DROP:
            seat.out, seat.trouble = True, f"{seat.trouble}; {seat.cure(failure)}"
