"""A run's limits on money, tokens and time, counted over all of its engine calls."""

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

Kind = tuple[str, str]  # the kind of a call: (engine name, phase)
_TASK_PHASES = ("build", "fix", "recover", "session")
_AMPLE_CALLS = 20  # with plenty of money, one call may run for every 20 that it would pay for
_CALLS_IN_RESERVE = 12  # money for this many calls is kept for fixing and reviewing the tasks already started
_ASSUMED_CALL_COST = 10.0  # US dollars; assumed while no call has reported a cost
_COSTS_KEPT = 10  # how many recent costs are kept for each kind of call
_ROUNDING = 1e-9


@dataclass(eq=False)
class Spending:
    """The money that one running call may use, and what it has used so far."""

    allowance: float  # the most that the call may cost, in US dollars
    reserved: float  # kept from other calls; 0 if the engine is not known to report cost
    is_share: bool  # the allowance was cut to leave money for parallel calls
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True, kw_only=True)
class _Size:
    tokens: int
    seconds: float


class Budget:
    """Counts what a run has spent, and divides the money that is left among parallel calls.

    An engine may report a call's cost only at its end. So each call reserves its share up front, and the recent costs
    of similar calls decide how many may run at once.
    """

    def __init__(self, limits: Limits, started: float) -> None:
        self.limits = limits
        self.spent = Usage()
        self.inherited = Usage()  # from the crashed runs that this one resumes
        self._unreported = 0.0  # an estimate for calls that were ended before they said what they had cost
        self.cost_complete = True  # every call so far has had a cost
        self.is_estimated = False  # some of the cost comes from tokens and list prices
        self.width = 1  # how many calls may run at once
        self._finished: Counter[str] = Counter()  # by engine: task calls finished since one used up its share
        self._calls: list[Spending] = []
        self._costs: dict[Kind, deque[float]] = defaultdict(lambda: deque(maxlen=_COSTS_KEPT))
        self._sizes: dict[str, deque[_Size]] = defaultdict(lambda: deque(maxlen=_COSTS_KEPT))  # by phase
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
        """Record the cost of a call that ran to its end."""
        engine, phase = kind
        self._costs[kind].append(cost)
        if phase in _TASK_PHASES:
            self._finished[engine] += 1

    def note_size(self, phase: str, *, tokens: int, seconds: float) -> None:
        """Record what a call that ran to its end has taken."""
        self._sizes["build" if phase in _TASK_PHASES else phase].append(_Size(tokens=tokens, seconds=seconds))

    @property
    def longest_call(self) -> float:
        """The seconds of the longest recent call on a task."""
        return max((size.seconds for size in self._sizes["build"]), default=0)

    def note_outgrown(self, kind: Kind, cost: float) -> None:
        """Record a call that was stopped at its share of the money. Task calls then run singly until one finishes."""
        self._costs[kind].append(cost)
        self._finished[kind[0]] = 0

    def note_unreported(self, kind: Kind) -> None:
        """Charge the expected cost for a call that ended before it reported its own."""
        self._unreported += self.expected(kind) or 0

    def _similar_costs(self, kind: Kind) -> list[float]:
        """The recent costs of this kind of call. A task phase with none borrows those of the other task phases."""
        engine, phase = kind
        if costs := self._costs.get(kind):
            return list(costs)
        if phase not in _TASK_PHASES:
            return []
        return [cost for other in _TASK_PHASES for cost in self._costs.get((engine, other), ())]

    def expected(self, kind: Kind) -> float | None:
        """The highest recent cost of this kind of call, or else of the engine's task calls. None if there is none."""
        return max(self._similar_costs(kind) or self._similar_costs((kind[0], "build")), default=None)

    @property
    def _left(self) -> float:
        limit = math.inf if self.limits.cost is None else self.limits.cost
        return limit - ((self.spent + self.inherited).cost or 0) - self._unreported + _ROUNDING

    @property
    def _unreserved(self) -> float:
        """The money left that no running call has reserved."""
        return self._left - sum(call.reserved for call in self._calls)

    def affordable_calls(self, kind: Kind) -> int:
        """How many such calls may run at once. A few costs say little, so the number grows as calls finish."""
        engine, phase = kind
        expected = self.expected(kind)
        finished = self._finished[engine]
        if self.limits.cost is None or expected == 0:
            return 2 * self.width
        if expected is None:
            return max(int(self._left / _ASSUMED_CALL_COST), 1)
        if phase in _TASK_PHASES and not finished:
            return 1
        calls = int(self._left / expected)
        if phase not in _TASK_PHASES:
            return calls
        return min(calls, max(2 * finished, calls // _AMPLE_CALLS))

    def pays_for(self, kind: Kind | None, *, calls: int, reviews: int) -> bool:
        """Whether money and tokens would be left after this many calls on tasks, and this many reviews.

        `kind` is None for an engine whose calls have no known cost.
        """
        cost = 0.0
        if kind:
            engine, _ = kind
            cost = calls * (self.expected(kind) or 0) + reviews * (self.expected((engine, "review")) or 0)
        return self._left - cost > 2 * _ROUNDING and self._has_tokens_for(calls=calls, reviews=reviews)

    def _has_tokens_for(self, *, calls: int, reviews: int) -> bool:
        """Under a limit on tokens, the answer is no until a call has shown how many one takes."""
        if self.limits.tokens is None:
            return True
        if not self._sizes["build"]:
            return False
        per_call = max(size.tokens for size in self._sizes["build"])
        per_review = max((size.tokens for size in self._sizes["review"]), default=per_call)
        left = self.limits.tokens - (self.spent + self.inherited).tokens
        return left > calls * per_call + reviews * per_review

    def is_ample(self, kind: Kind | None) -> bool:
        """Whether so much is left that a task may start before the last one has been reviewed or fixed."""
        if not self._has_tokens_for(calls=_CALLS_IN_RESERVE, reviews=0):
            return False
        if self.limits.cost is None or kind is None:
            return True
        expected = self.expected(kind)
        call_cost = _ASSUMED_CALL_COST if expected is None else expected
        return self._left >= _CALLS_IN_RESERVE * call_cost

    def too_little(self, kind: Kind) -> str | None:
        """The reason to stop, if the money left would not pay for a typical call of this kind."""
        typical = statistics.median_low(self._similar_costs(kind) or [0.0])
        if self.limits.cost is None or self._left >= typical:
            return None
        left = f"{show_cost(self._left)} is left, and a typical call has cost {show_cost(typical)}"
        return f"stopped short of the cost limit of {show_cost(self.limits.cost)}: {left}"

    async def wait_for_money(self, kind: Kind) -> bool:
        """If the running calls leave too little for this one, wait until one of them ends. True if it waited."""
        if self.limits.cost is None or not any(call.reserved for call in self._calls):
            return False
        has_room = len(self._calls) < self.affordable_calls(kind)
        if has_room and self._unreserved >= max(self.expected(kind) or 0, 2 * _ROUNDING):
            return False
        self._call_ended = self._call_ended or anyio.Event()
        await self._call_ended.wait()
        return True

    @contextmanager
    def call(self, kind: Kind | None, most: float) -> Iterator[Spending]:
        """Reserve money for a call while it runs, and count its cost afterwards.

        `most` is the call's own cost limit. `kind` is None for an engine whose calls have no known cost.
        """
        share = self._left
        reserved = 0.0
        if kind and self.limits.cost is not None:
            places = 1
            if self.width != 1:
                # Twice the width leaves something for reviews and retrospectives.
                places = min(2 * self.width, self.affordable_calls(kind)) - len(self._calls)
            expected = self.expected(kind)
            calls = min(places, self._unreserved // expected) if expected else places
            share = max(self._unreserved, 0) / max(calls, 1)
            reserved = min(most, share)
        is_share = share < min(most, self._left - _ROUNDING)
        call = Spending(allowance=min(most, share), reserved=reserved, is_share=is_share)
        self._calls.append(call)
        try:
            yield call
        finally:  # an interrupted call has cost money too
            self._calls.remove(call)
            self.spent += call.usage
            if call.usage.cost is None:
                self.cost_complete = False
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
