"""Making sure that a run's cost limit can be enforced.

A run stops if the user has set a limit and an engine's cost cannot be known. A run that is billed by the call gets a
default limit if the user has set none.
"""

from dataclasses import replace

from vralphy.calls.budget import Budget
from vralphy.calls.pool import EngineSlot
from vralphy.calls.prices import Prices, list_prices
from vralphy.errors import Stop
from vralphy.journal.recorder import Recorder
from vralphy.units import show_cost

DEFAULT = 50.0  # US dollars
_EXPENSIVE_MODEL = "claude-opus-4-5"  # its prices stand in for unknown ones, so the default limit still ends a run


class CostLimit:
    def __init__(self, budget: Budget, recorder: Recorder) -> None:
        self._budget = budget
        self._recorder = recorder
        self._is_default = False
        self._without_cost: set[str] = set()  # the engines that have finished a call without a cost

    def note_billed(self) -> None:
        """Calls may be billed one by one, so apply the default limit unless the user limits cost or tokens."""
        limits = self._budget.limits
        if limits.cost is None and limits.tokens is None:
            self._budget.limits = replace(limits, cost=DEFAULT)
            self._is_default = True

    def note_no_cost(self, slot: EngineSlot) -> None:
        self._without_cost.add(slot.name)

    def prices(self, slot: EngineSlot, model: str | None) -> Prices | None:
        """The prices for estimating a call's cost from its tokens. None if unknown, or if the engine reports cost."""
        if slot.traits.reports_cost:
            return None
        stand_in = _EXPENSIVE_MODEL if self._is_default else None
        for name in (model, slot.priced_model, stand_in):
            if name and (prices := list_prices(name)):
                return prices
        return None

    def has_cost(self, slot: EngineSlot) -> bool:
        """Whether each call of this engine will have a cost, reported or estimated."""
        return slot.traits.reports_cost or (slot.traits.reports_tokens and bool(self.prices(slot, slot.model)))

    def check(self, slot: EngineSlot) -> None:
        """Run this before each call. Raises Stop if the user's limit cannot be enforced for this engine."""
        if slot.billing_notes:
            self.note_billed()
        if self._is_default:
            text = f"calls may be billed and no limit is set, so this run stops at {show_cost(DEFAULT)}"
            self._recorder.notice("budget", f"{text}; --max-cost sets another")
            if slot.traits.reports_tokens and not (slot.traits.reports_cost or list_prices(slot.priced_model)):
                self._recorder.notice(
                    "budget", f"{slot.name}'s model has no known price, so it counts as {_EXPENSIVE_MODEL}"
                )
        elif self._budget.limits.cost is not None:
            check_priced(slot, has_been_silent=slot.name in self._without_cost)


def check_priced(slot: EngineSlot, *, has_been_silent: bool = False) -> None:
    """Raise Stop if a cost limit cannot be enforced for this engine.

    `has_been_silent` says that the engine has already finished a call without reporting a cost.
    """
    traits = slot.traits
    if traits.reports_cost:
        return
    if not traits.reports_tokens:
        if traits.is_reporting_unknown and not has_been_silent:
            return
        reason = f"{slot.name} reports no cost; use --max-time or -n instead"
    elif not slot.priced_model:
        reason = f"{slot.name} does not say which model it uses; name one with --model, or use --max-tokens instead"
    elif list_prices(slot.priced_model):
        return
    else:
        reason = f"the price of {slot.priced_model} is not known; use --max-tokens instead"
    raise Stop(f"the cost limit cannot hold, since {reason}")
