"""`doctor`'s check of a cluster: each worker is tried as a build would try it."""

from msgspec import structs

from vralphy.cluster import admission
from vralphy.cluster.members import Members
from vralphy.gate.gate import Gate
from vralphy.gate.types import GateReport, JudgeSpec
from vralphy.journal.store import Journal
from vralphy.text import count


async def try_workers(
    gate: Gate, spec: JudgeSpec, report: GateReport, engines: list[str], journal: Journal
) -> tuple[int, list[str], list[str]]:
    """How many workers can run the first engine, a line for each that is admitted, and the problems."""
    admission.check_gate(gate, spec)
    members = Members(gate.project, gate.config, journal, lambda *_: None)
    trial = admission.Trial(
        engines=engines, spec=structs.replace(spec, settings=members.settings), report=report, runner=gate.runner
    )
    async with members.connected(2):
        await members.admit(trial, lambda *_: None)  # a lost call's work stays there, for the next build
        workers = members.ready
        problems = [f"{name}: {problem}" for name, problem in members.problems.items()]
    lines = []
    usable = 0
    for worker in workers:
        troubles = {s.name: s.describe() for s in worker.survey.engines if s.cure} | worker.survey.troubles
        states = (f"{state.name}: {state.describe()}" for state in worker.survey.engines if state.name not in troubles)
        lines.append("; ".join([f"{worker.name}: {count(worker.slots, 'slot')}, and the gate runs as here", *states]))
        problems += [f"{worker.name}: {text}" for text in (*map(": ".join, troubles.items()), *worker.survey.notes)]
        usable += engines[0] not in troubles
    return usable, lines, problems
