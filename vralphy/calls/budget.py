"""What a run may spend, counted over every call in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from vralphy.engines.protocol import Usage
from vralphy.project.config import Limits
from vralphy.units import next_time_of_day, show_cost, show_duration, show_time


@dataclass(eq=False)
class Spending:
    """A call that is running."""

    allowance: float  # in US dollars
    usage: Usage = field(default_factory=Usage)


class Budget:
    def __init__(self, limits: Limits, started: float) -> None:
        self.limits = limits
        self.spent = Usage()
        self.cost_complete = True
        self.width = 1  # how many calls may run at once
        self._calls: list[Spending] = []
        self.deadline = started + limits.time
        self.out_of_time = f"reached the time limit of {show_duration(limits.time)}"
        if limits.until is not None:
            until = next_time_of_day(limits.until, started)
            if until < self.deadline:
                self.deadline = until
                self.out_of_time = f"reached the stop time, {show_time(until)}"

    @contextmanager
    def call(self, most: float) -> Iterator[Spending]:
        """Reserve money for a call. Calls that run at once share what is left, since cost may be reported late."""
        promised = sum(call.allowance for call in self._calls)
        if self.limits.cost is not None:
            left = self.limits.cost - (self.spent.cost or 0)
            most = min(most, max(left - promised, 0) / max(self.width - len(self._calls), 1))
        self._calls.append(call := Spending(most))
        try:
            yield call
        finally:  # an interrupted call has cost money too
            self._calls.remove(call)
            self.spent += call.usage
            self.cost_complete &= call.usage.cost is not None

    def exhausted(self) -> str | None:
        """Which limit is reached, counting the calls that are still running."""
        total = sum((call.usage for call in self._calls), self.spent)
        if self.limits.cost is not None and (total.cost or 0) >= self.limits.cost:
            return f"reached the cost limit of {show_cost(self.limits.cost)}"
        if self.limits.tokens is not None and total.tokens >= self.limits.tokens:
            return f"reached the limit of {self.limits.tokens:,} tokens"
        return None
