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
    """Return how many workers can run the first engine, a line about each admitted worker, and the problems found."""
    admission.check_gate(gate, spec)
    members = Members(gate.project, gate.config, journal, lambda *_: None)
    trial = admission.Trial(
        engines=engines, spec=structs.replace(spec, settings=members.settings), report=report, runner=gate.runner
    )
    async with members.connected(2):
        # A worker may still hold the work of an interrupted call. Leave it there for the next build.
        await members.admit(trial, on_work=lambda *_: None)
        workers = members.ready
        problems = [f"{name}: {problem}" for name, problem in members.problems.items()]
    lines = []
    usable = 0
    for worker in workers:
        survey = worker.survey
        troubles = {state.name: state.describe() for state in survey.engines if state.cure} | survey.troubles
        parts = [f"{worker.name}: {count(worker.slots, 'slot')}, and the gate runs as here"]
        parts += [f"{state.name}: {state.describe()}" for state in survey.engines if state.name not in troubles]
        lines.append("; ".join(parts))
        problems += [f"{worker.name}: {engine}: {trouble}" for engine, trouble in troubles.items()]
        problems += [f"{worker.name}: {note}" for note in survey.notes]
        if engines[0] not in troubles:
            usable += 1
    return usable, lines, problems
