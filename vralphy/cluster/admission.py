"""Testing a worker before it gets any work: which engines it has, and whether its gate agrees with this machine's."""

from dataclasses import dataclass

from vralphy.cluster import messages as m
from vralphy.cluster.link import Lost
from vralphy.cluster.worker import Worker
from vralphy.errors import Stop
from vralphy.gate.gate import Gate, progress
from vralphy.gate.runner import Runner
from vralphy.gate.types import NOT_RUN, GateReport, JudgeSpec
from vralphy.paths import CONFIG
from vralphy.text import count, listing, one_line

_SETUP_HINT = "install what it needs there, or have [threads] setup do that; `copy` does not reach a worker"


@dataclass(frozen=True)
class Trial:
    """What each new worker is tested with."""

    engines: list[str]
    spec: JudgeSpec
    report: GateReport  # the gate's result for `spec` on this machine
    runner: Runner


def check_gate(gate: Gate, spec: JudgeSpec) -> None:
    """Raise Stop unless the project has a gate that a worker can run."""
    if not spec.commands:
        raise Stop(f"a cluster needs a gate; set [gate] in {CONFIG}, or let a run without --cluster do the first task")
    if gate.config.gate.clean is False:
        reason = "gate.clean is false"
    elif gate.user_files:
        reason = f"it needs your {listing(gate.user_files)}"
    else:
        return
    raise Stop(f"a cluster needs a gate that passes in a clean checkout: {reason}")


async def survey(worker: Worker, job: str, trial: Trial) -> m.Surveyed:
    """Ask a worker which of the engines it can run. Raises Lost."""
    answers: list[m.Reply] = []
    order = m.Survey(job=job, engines=trial.engines, settings=trial.spec.settings, checkout=trial.spec)
    await worker.run(order, trial.spec.commit, trial.runner, answers.append)
    if not (answers and isinstance(answers[0], m.Surveyed)):
        raise Lost("it did not say which engines it has")
    return answers[0]


def shortfall(here: GateReport, there: GateReport) -> str:
    """Say how the gate did worse on a worker (`there`) than on this machine (`here`), or return "" if it did not."""
    red = there.red
    if red and (progress(there) < progress(here) or not here.red):
        reason = red.why_not
        last_line = one_line(red.output.strip().rpartition("\n")[2], 200)
        if last_line and not red.start_error:
            reason += f" ({last_line})"
        if red.status != NOT_RUN:  # if the checkout could not be prepared, the reason has its own hint
            reason += f"; {red.refusal or _SETUP_HINT}"
        return reason
    ran = there.counts.ran if there.counts else 0
    expected = here.counts.ran if here.counts else 0
    if ran < expected:
        return f"the gate runs {count(ran, 'test')} there, and {expected} here; {_SETUP_HINT}"
    return ""
