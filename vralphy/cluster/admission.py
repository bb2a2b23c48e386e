"""Trying a worker before it gets any work: its engines, and the gate on a commit whose result is known."""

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

_CURE = "install what it needs there, or have [threads] setup do that; `copy` does not reach a worker"


@dataclass(frozen=True)
class Trial:
    engines: list[str]
    spec: JudgeSpec
    report: GateReport  # from this machine
    runner: Runner


def check_gate(gate: Gate, spec: JudgeSpec) -> None:
    if not spec.commands:
        raise Stop(f"a cluster needs a gate; set [gate] in {CONFIG}, or let a run without --cluster do the first task")
    if gate.config.gate.clean is False or gate.user_files:
        reason = (
            "gate.clean is false" if gate.config.gate.clean is False else f"it needs your {listing(gate.user_files)}"
        )
        raise Stop(f"a cluster needs a gate that passes in a clean checkout: {reason}")


async def survey(worker: Worker, job: str, trial: Trial) -> m.Surveyed:
    answers: list[m.Reply] = []
    await worker.run(
        m.Survey(job=job, engines=trial.engines, settings=trial.spec.settings, checkout=trial.spec),
        trial.spec.commit,
        trial.runner,
        answers.append,
    )
    if not (answers and isinstance(answers[0], m.Surveyed)):
        raise Lost("it did not say which engines it has")
    return answers[0]


def shortfall(here: GateReport, there: GateReport) -> str:
    """Why a worker's verdicts would not be this machine's; or nothing."""
    if (red := there.red) and (progress(there) < progress(here) or not here.red):
        last = one_line(red.output.strip().rpartition("\n")[2], 200)
        cure = "" if red.status == NOT_RUN else f"; {red.refusal or _CURE}"  # an unfit checkout names its own
        return f"{red.why_not}{f' ({last})' * bool(last and not red.start_error)}{cure}"
    ran, expected = (report.counts.ran if report.counts else 0 for report in (there, here))
    if ran < expected:
        return f"the gate runs {count(ran, 'test')} there, and {expected} here; {_CURE}"
    return ""
