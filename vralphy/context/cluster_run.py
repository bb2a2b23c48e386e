"""A build on a cluster. Its calls and gates run on workers; all else stays here."""

import time
from contextlib import AbstractAsyncContextManager

import anyio
from msgspec import structs

from vralphy.calls.caller import Caller
from vralphy.cluster import admission, files, filters
from vralphy.cluster import messages as m
from vralphy.cluster.admission import Trial
from vralphy.cluster.calls import WorkerCalls
from vralphy.cluster.gates import WorkerGates
from vralphy.cluster.members import Members
from vralphy.cluster.worker import Worker
from vralphy.gate.gate import Gate
from vralphy.gate.types import GateReport
from vralphy.journal.events import Saved, Waiting
from vralphy.plan.line import OPEN
from vralphy.repo.saves import Saves
from vralphy.tip.tip import RunTip
from vralphy.workspace.unfinished import UnfinishedWork


class ClusterRun:
    def __init__(self, caller: Caller, gate: Gate, tip: RunTip, unfinished: UnfinishedWork) -> None:
        self._caller = caller
        self._gate = gate
        self._tip = tip
        self._unfinished = unfinished
        recorder = caller.recorder
        members = Members(caller.project, caller.config, recorder.journal, self._tell)
        self._recorder = recorder
        self._members = members
        self.calls = WorkerCalls(members, caller.config, recorder, gate.runner)
        caller.machines = self.calls
        gate.elsewhere = WorkerGates(members, gate.landed, recorder.emit)
        self._has_begun = False

    def _tell(self, kind: str, text: str) -> None:
        with self._recorder.about(""):
            self._recorder.notice(kind, text)

    def connected(self, width: int) -> AbstractAsyncContextManager[None]:
        return self._members.connected(width + (self._caller.config.gate.jobs or 1))

    async def admit(self, report: GateReport) -> None:
        """Admit the workers whose gate agrees with `report`, that of the first gate here. No engine has run yet."""
        caller = self._caller
        gate = self._gate
        members = self._members
        tip = self._tip.tip
        slots = [slot for pool in (caller.pool, *caller.named_pools.values()) for slot in pool.slots]
        members.use_settings(gate.config)  # a set-up may have been found along with the gate
        spec = structs.replace(gate.spec(tip.commit, tip.tree, tuple(gate.commands.items())), settings=members.settings)
        admission.check_gate(gate, spec)
        engines = list(dict.fromkeys(slot.name for slot in slots))
        await members.admit(Trial(engines=engines, spec=spec, report=report, runner=gate.runner), self._save)
        await self.calls.check(slots)
        if any(worker.survey.is_billed for worker in members.ready):
            caller.cost_limit.note_billed()
        caller.pool.check(runs_here=False)
        seconds_left = members.crashed_until - time.time()
        if seconds_left > 0:
            reason = "a worker that cannot be reached may still be working for the run that crashed"
            self._recorder.emit(Waiting(members.crashed_until, reason))
            with anyio.move_on_after(seconds_left):
                await members.wait_until(lambda: not members.crashed_until)
        self._has_begun = True

    def _save(self, worker: Worker, work: m.Work) -> None:
        """Save what a worker kept of an interrupted call. If the build has not begun yet, its task resumes from it."""
        files.check(work.files)
        project = self._caller.project
        plan = self._tip.plan
        code = {p: file for p, file in work.files.items() if p != project.plan_path and not project.is_frozen(p)}
        if code and not all(map(project.is_input, code)):
            base = project.git.resolve(f"{work.base}^{{commit}}") if work.base.isalnum() else None
            reason = f"unfinished work from worker {worker.name}"
            with self._recorder.about(work.task):
                saved = Saves(project.git, project.prefix).save_contents(base, code, reason, work.task)
                self._recorder.emit(Saved(id=saved, reason=reason))
            is_open = any(task.label == work.task for task in plan.having(OPEN))
            # Work on a file with a git filter is saved but not resumed, since decoding that file may be impossible.
            if base and is_open and not self._has_begun and not filters.filtered(project.git, code):
                earlier = self._unfinished.all().get(work.task)
                self._unfinished.drop({work.task})
                self._unfinished.add(work.task, saved=saved, attempt=earlier.attempt if earlier else 1)
        worker.link.send(m.Taken(work.job))
