"""What a run may spend, counted over every call in it."""

from vralphy.engines.protocol import Usage
from vralphy.project.config import Limits
from vralphy.units import next_time_of_day, show_cost, show_duration, show_time


class Budget:
    def __init__(self, limits: Limits, started: float) -> None:
        self.limits = limits
        self.spent = Usage()
        self.cost_complete = True
        self.deadline = started + limits.time
        self.out_of_time = f"reached the time limit of {show_duration(limits.time)}"
        if limits.until is not None:
            until = next_time_of_day(limits.until, started)
            if until < self.deadline:
                self.deadline = until
                self.out_of_time = f"reached the stop time, {show_time(until)}"

    def add(self, usage: Usage) -> None:
        self.spent += usage
        self.cost_complete &= usage.cost is not None

    @property
    def cost_left(self) -> float | None:
        return None if self.limits.cost is None else self.limits.cost - (self.spent.cost or 0)

    def exhausted(self, running: Usage | None = None) -> str | None:
        """Which limit is reached, counting a call that is still running."""
        total = self.spent + (running or Usage())
        if self.limits.cost is not None and (total.cost or 0) >= self.limits.cost:
            return f"reached the cost limit of {show_cost(self.limits.cost)}"
        if self.limits.tokens is not None and total.tokens >= self.limits.tokens:
            return f"reached the limit of {self.limits.tokens:,} tokens"
        return None
