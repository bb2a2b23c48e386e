"""Running gates on workers. A lost run is simply repeated, and if no worker gives a result, this machine runs it."""

from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from vralphy.cluster.link import Lost
from vralphy.cluster.members import Members
from vralphy.gate.runner import Runner
from vralphy.gate.types import NOT_RUN, GateReport, JudgeSpec
from vralphy.journal.events import Emit, Queued

_TRIES = 3


class WorkerGates:
    def __init__(self, members: Members, landed: set[str], emit: Emit) -> None:
        self._members = members
        self._landed = landed
        self._emit = emit
        self._generation = 0
        self.had_leftovers = False

    @property
    def count(self) -> int:
        """The number of machines that are ready. Several workers may share one."""
        return len({worker.host for worker in self._members.ready})

    async def judge(self, spec: JudgeSpec, runner: Runner, *, is_spare: bool) -> GateReport | None:
        """Run the gate on a worker, or return None if none can. `is_spare` marks a tree that will never land."""
        members = self._members
        spec = structs.replace(spec, settings=replace(members.settings, gate=spec.settings.gate))
        for _ in range(_TRIES):
            claim = members.slot(lambda: members.ready, is_gate=True, on_wait=lambda: self._emit(Queued("waiting")))
            async with claim as worker:
                if not worker:
                    break
                with suppress(Lost):
                    judged = await worker.judge(
                        members.new_job(), spec, runner, self._landed, self._generation, is_spare
                    )
                    self.had_leftovers |= judged.had_leftovers
                    if any(result.status == NOT_RUN for result in judged.report.results):
                        return None
                    return judged.report
        return None

    def start_afresh(self) -> None:
        """Make each worker discard what it has built for earlier commits before its next gate."""
        self._generation += 1
        self.had_leftovers = False
