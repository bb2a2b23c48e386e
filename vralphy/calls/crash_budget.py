"""A run that picks up after a crash goes on with that run's spending and deadline."""

from collections import Counter
from collections.abc import Container

from vralphy.calls.budget import Budget, Kind
from vralphy.engines.protocol import Usage
from vralphy.journal import events as ev
from vralphy.journal import runs
from vralphy.journal.recorder import Recorder
from vralphy.units import show_cost, show_time

_EXPIRES_AFTER = 6 * 3600  # seconds after a crashed run's deadline; a later run, such as tomorrow's, starts afresh
_LOST_CALL_SHARE = 0.25  # the share of the cost limit charged for a call lost in the crash, if no cost is known


def inherit(budget: Budget, recorder: Recorder, command: str, unpriced: Container[str]) -> None:
    """Charge the budget with what the crashed runs of this command have spent, and count time from the first one.

    `unpriced` names the engines that report no cost.
    """
    journal = recorder.journal
    now = recorder.clock.now()
    chain = list[runs.RunRecord]()
    for run in runs.crashes_before(journal, recorder.run):
        ready = journal.last(run.id, ev.Ready)
        deadline = ready.deadline if ready else run.started
        if run.command != command or now > deadline + _EXPIRES_AFTER:
            break
        chain.append(run)
    if not chain:
        return
    lost: Counter[Kind] = Counter()  # the calls that started and never ended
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
    for kind in lost.elements():  # these never reported a cost, so estimate one
        cost = budget.expected(kind)
        if cost is None and kind[0] not in unpriced:
            cost = (budget.limits.cost or 0) * _LOST_CALL_SHARE
        budget.inherited += Usage(max(tokens, default=0), cost=cost or None)
    budget.count_time_from(chain[-1].started)
    text = f"this run goes on with the budget of the one that crashed: it ends by {show_time(budget.deadline)}"
    if cost := budget.inherited.cost:
        text += f", and {show_cost(cost)} counts as spent"
        if lost.total():
            text += ", with an estimate for lost calls"
    recorder.notice("resume", text)
