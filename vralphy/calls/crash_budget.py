"""A run that picks up after a crash goes on with that run's spending and deadline."""

from collections import Counter
from collections.abc import Container

from vralphy.calls.budget import Budget, Kind
from vralphy.engines.protocol import Usage
from vralphy.journal import events as ev
from vralphy.journal import runs
from vralphy.journal.recorder import Recorder
from vralphy.units import show_cost, show_time

_OVER_AFTER = 6 * 3600  # seconds past its deadline. Tomorrow's scheduled run is a new one
_UNKNOWN_CALL = 0.25  # of the limit, for a lost call while no cost is known


def inherit(budget: Budget, recorder: Recorder, command: str, unpriced: Container[str]) -> None:
    """`unpriced` are the engines that report no cost."""
    journal = recorder.journal
    now = recorder.clock.now()
    chain = list[runs.RunRecord]()
    for run in runs.crashes_before(journal, recorder.run):
        ready = journal.last(run.id, ev.Ready)
        if run.command != command or now > (ready.deadline if ready else run.started) + _OVER_AFTER:
            break
        chain.append(run)
    if not chain:
        return
    lost: Counter[Kind] = Counter()
    tokens = []
    for event in (event for run in reversed(chain) for event in journal.events(run.id)[0]):
        if isinstance(event, ev.CallStarted):
            lost[event.engine, event.phase] += 1
        elif isinstance(event, ev.CallEnded):
            lost[event.engine, event.phase] -= 1
            tokens.append(event.tokens)
            budget.inherited += Usage(event.tokens, cost=event.cost)
            if event.cost and not event.failure:
                budget.note_cost((event.engine, event.phase), event.cost)
    for kind in lost.elements():  # its engine never said what it had cost
        if (cost := budget.expected(kind)) is None and kind[0] not in unpriced:
            cost = (budget.limits.cost or 0) * _UNKNOWN_CALL
        budget.inherited += Usage(max(tokens, default=0), cost=cost or None)
    budget.count_time_from(chain[-1].started)
    text = f"this run goes on with the budget of the one that crashed: it ends by {show_time(budget.deadline)}"
    if cost := budget.inherited.cost:
        text += f", and {show_cost(cost)} counts as spent" + (
            ", with an estimate for lost calls" if lost.total() else ""
        )
    recorder.notice("resume", text)
