"""What a run may spend, counted over every call in it."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import anyio

from vralphy.engines.protocol import Usage
from vralphy.project.config import Limits
from vralphy.units import next_time_of_day, show_cost, show_duration, show_time

Kind = tuple[str, str]  # of a call: its engine, and its phase
_TASK_PHASE = "build"
_REMEMBERED = 10  # calls of each kind
_ROUNDING = 1e-9


@dataclass(eq=False)
class Spending:
    """A call that is running."""

    allowance: float  # in US dollars
    reserved: float  # nothing, if its engine is not known to report cost
    is_share: bool  # other calls may have the rest of the money
    usage: Usage = field(default_factory=Usage)


class Budget:
    def __init__(self, limits: Limits, started: float) -> None:
        self.limits = limits
        self.spent = Usage()
        self.inherited = Usage()  # from the crashed runs that this one resumes
        self.cost_complete = True
        self.width = 1  # how many calls may run at once
        self._engines: set[str] = set()  # those that do tasks
        self._calls: list[Spending] = []
        self._costs: dict[Kind, deque[float]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))
        self._call_ended: anyio.Event | None = None
        self.count_time_from(started)

    def count_time_from(self, started: float) -> None:
        limits = self.limits
        self.deadline = started + limits.time
        self.out_of_time = f"reached the time limit of {show_duration(limits.time)}"
        if limits.until is not None and (until := next_time_of_day(limits.until, started)) < self.deadline:
            self.deadline, self.out_of_time = until, f"reached the stop time, {show_time(until)}"

    def add_engine(self, name: str, *, reports_cost: bool) -> None:
        self._engines.add(name)
        if not reports_cost:
            self.note_cost((name, _TASK_PHASE), 0)

    def note_cost(self, kind: Kind, cost: float) -> None:
        """What it took to finish a call."""
        self._costs[kind].append(cost)

    def expected(self, kind: Kind) -> float | None:
        """The most that such a call has lately cost; without one, any call of its engine."""
        others = (cost for (engine, _), costs in self._costs.items() if engine == kind[0] for cost in costs)
        return max(self._costs.get(kind) or others, default=None)

    @property
    def _left(self) -> float:
        limit = math.inf if self.limits.cost is None else self.limits.cost
        return limit - ((self.spent + self.inherited).cost or 0) + _ROUNDING

    @property
    def _free(self) -> float:
        """What is not promised to a running call."""
        return self._left - sum(call.reserved for call in self._calls)

    def affordable_calls(self) -> int:
        """How many tasks' calls the money would finish, the running ones among them. One while no cost is known."""
        costs = [cost for (_, phase), known in self._costs.items() if phase == _TASK_PHASE for cost in known]
        if self.limits.cost is None or (costs and not max(costs)):
            return self.width
        return int(self._left / max(costs)) if costs else 1

    def too_little(self, kind: Kind | None = None) -> str | None:
        """Why what is left would not finish even the cheapest of the recent calls of this kind, or of a task's."""
        if kind and kind[1] in ("fix", "recover") and not self._costs.get(kind):
            kind = kind[0], _TASK_PHASE
        kinds = [kind] if kind else [(engine, _TASK_PHASE) for engine in self._engines]
        cheapest = min((min(self._costs.get(one) or [0.0]) for one in kinds), default=0.0)
        if self.limits.cost is None or self._left >= cheapest:
            return None
        left = f"{show_cost(self._left)} is left, and a call has cost {show_cost(cheapest)} or more"
        return f"stopped short of the cost limit of {show_cost(self.limits.cost)}: {left}"

    async def wait_for_money(self, kind: Kind) -> bool:
        """Wait for a call to end, if the money beside it may not finish this one. False if there was no need."""
        if self.limits.cost is None or not any(call.reserved for call in self._calls):
            return False
        if (expected := self.expected(kind)) is not None and self._free >= max(expected, 2 * _ROUNDING):
            return False
        self._call_ended = self._call_ended or anyio.Event()
        await self._call_ended.wait()
        return True

    @contextmanager
    def call(self, kind: Kind | None, most: float) -> Iterator[Spending]:
        """Reserve money for a call, since cost may be reported late. No kind is for an engine that reports none."""
        share, reserved = self._left, 0.0
        if kind and self.limits.cost is not None:
            # Twice the width leaves something for reviews and retrospectives.
            places = 1 if self.width == 1 else 2 * self.width - len(self._calls)
            expected = self.expected(kind)
            calls = 1 if expected is None else min(places, self._free // expected if expected else places)
            share = max(self._free, 0) / max(calls, 1)
            reserved = min(most, share)
        self._calls.append(call := Spending(min(most, share), reserved, share < min(most, self._left - _ROUNDING)))
        try:
            yield call
        finally:  # an interrupted call has cost money too
            self._calls.remove(call)
            self.spent += call.usage
            self.cost_complete &= call.usage.cost is not None
            if self._call_ended:
                self._call_ended.set()
            self._call_ended = None

    def exhausted(self) -> str | None:
        """Which limit is reached, counting the calls that are still running."""
        total = sum((call.usage for call in self._calls), self.spent + self.inherited)
        if self.limits.cost is not None and (total.cost or 0) >= self.limits.cost:
            return f"reached the cost limit of {show_cost(self.limits.cost)}"
        if self.limits.tokens is not None and total.tokens >= self.limits.tokens:
            return f"reached the limit of {self.limits.tokens:,} tokens"
        return None
