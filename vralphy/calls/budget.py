"""What a run may spend, counted over every call in it."""

import math
import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import anyio

from vralphy.engines.protocol import Usage
from vralphy.settings.config import Limits
from vralphy.units import next_time_of_day, show_cost, show_duration, show_time

Kind = tuple[str, str]  # of a call: its engine, and its phase
_TASK_PHASES = ("build", "fix", "recover", "session")
_AMPLE = 20  # times the expected cost, with which a call needs no caution
_CALLS_IN_RESERVE = 12  # for the fixes and the reviews of the tasks in hand
_DEAR_CALL = 10.0  # dollars: what a call is taken to need before any has ended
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
        self._unreported = 0.0  # an estimate for calls that were ended before they said what they had cost
        self.cost_complete = True
        self.is_estimated = False  # some of the cost comes from tokens and list prices
        self.width = 1  # how many calls may run at once
        self._finished: Counter[str] = Counter()  # by engine: tasks' calls since one last outgrew its share
        self._calls: list[Spending] = []
        self._costs: dict[Kind, deque[float]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))
        self._call_ended: anyio.Event | None = None
        self.count_time_from(started)

    def count_time_from(self, started: float) -> None:
        limits = self.limits
        self.deadline = started + limits.time
        self.out_of_time = f"reached the time limit of {show_duration(limits.time)}"
        if limits.until is not None and (until := next_time_of_day(limits.until, started)) < self.deadline:
            self.deadline = until
            self.out_of_time = f"reached the stop time, {show_time(until)}"

    def note_cost(self, kind: Kind, cost: float) -> None:
        """What it took to finish a call."""
        self._costs[kind].append(cost)
        self._finished[kind[0]] += kind[1] in _TASK_PHASES

    def note_outgrown(self, kind: Kind, cost: float) -> None:
        """A call was ended at its share. Until one finishes, they run one at a time again."""
        self._costs[kind].append(cost)
        self._finished[kind[0]] = 0

    def note_unreported(self, kind: Kind) -> None:
        self._unreported += self.expected(kind) or 0

    def _like(self, kind: Kind) -> list[float]:
        """The latest costs of such calls or, for a task's, of its engine's other calls for tasks."""
        engine, phase = kind
        others = (cost for other in _TASK_PHASES for cost in self._costs.get((engine, other), ()))
        return list(self._costs.get(kind) or (others if phase in _TASK_PHASES else ()))

    def expected(self, kind: Kind) -> float | None:
        """The most that such a call has lately cost. A side call is taken to cost no more than a task's."""
        return max(self._like(kind) or self._like((kind[0], "build")), default=None)

    @property
    def _left(self) -> float:
        limit = math.inf if self.limits.cost is None else self.limits.cost
        return limit - ((self.spent + self.inherited).cost or 0) - self._unreported + _ROUNDING

    @property
    def _free(self) -> float:
        """What is not promised to a running call."""
        return self._left - sum(call.reserved for call in self._calls)

    def affordable_calls(self, kind: Kind) -> int:
        """How many such calls may run at once. A few costs say little, so the number grows as calls finish."""
        expected = self.expected(kind)
        finished = self._finished[kind[0]]
        if self.limits.cost is None or expected == 0:
            return 2 * self.width
        if expected is None:
            return max(int(self._left / _DEAR_CALL), 1)
        if kind[1] in _TASK_PHASES and not finished:
            return 1
        calls = int(self._left / expected)
        return min(calls, max(2 * finished, calls // _AMPLE)) if kind[1] in _TASK_PHASES else calls

    def is_ample(self, kind: Kind | None) -> bool:
        """Whether so much is left that a task may start before the last one has been reviewed or mended."""
        tokens = (self.spent + self.inherited).tokens
        if self.limits.tokens is not None and tokens > self.limits.tokens / 2:
            return False
        if self.limits.cost is None or kind is None:
            return True
        expected = self.expected(kind)
        return self._left >= _CALLS_IN_RESERVE * (_DEAR_CALL if expected is None else expected)

    def too_little(self, kind: Kind) -> str | None:
        """Why what is left would not finish a typical call of this kind."""
        typical = statistics.median_low(self._like(kind) or [0.0])
        if self.limits.cost is None or self._left >= typical:
            return None
        left = f"{show_cost(self._left)} is left, and a typical call has cost {show_cost(typical)}"
        return f"stopped short of the cost limit of {show_cost(self.limits.cost)}: {left}"

    async def wait_for_money(self, kind: Kind) -> bool:
        """Wait for a call to end, if the money beside it may not finish this one. False if there was no need."""
        if self.limits.cost is None or not any(call.reserved for call in self._calls):
            return False
        has_room = len(self._calls) < self.affordable_calls(kind)
        if has_room and self._free >= max(self.expected(kind) or 0, 2 * _ROUNDING):
            return False
        self._call_ended = self._call_ended or anyio.Event()
        await self._call_ended.wait()
        return True

    @contextmanager
    def call(self, kind: Kind | None, most: float) -> Iterator[Spending]:
        """Reserve money for a call, since cost may be reported late. No kind is for an engine that reports none."""
        share = self._left
        reserved = 0.0
        if kind and self.limits.cost is not None:
            # Twice the width leaves something for reviews and retrospectives.
            places = 1 if self.width == 1 else min(2 * self.width, self.affordable_calls(kind)) - len(self._calls)
            calls = min(places, self._free // expected) if (expected := self.expected(kind)) else places
            share = max(self._free, 0) / max(calls, 1)
            reserved = min(most, share)
        self._calls.append(
            call := Spending(
                allowance=min(most, share), reserved=reserved, is_share=share < min(most, self._left - _ROUNDING)
            )
        )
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
        if self.limits.cost is not None and (total.cost or 0) + self._unreported >= self.limits.cost:
            return f"reached the cost limit of {show_cost(self.limits.cost)}"
        if self.limits.tokens is not None and total.tokens >= self.limits.tokens:
            return f"reached the limit of {self.limits.tokens:,} tokens"
        return None
