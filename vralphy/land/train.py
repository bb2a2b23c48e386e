"""The merge train: candidates are gated on the tip that they will land on, and land in order."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace

import anyio
from msgspec import structs

from vralphy.attempt import staging
from vralphy.attempt.types import Candidate, Proof
from vralphy.errors import Stop
from vralphy.files import read_raw, write_raw
from vralphy.gate import known, pinning
from vralphy.gate.cases import may_hold_tests
from vralphy.gate.gate import Gate
from vralphy.gate.types import GateReport, Red, TestResult
from vralphy.journal.events import Committed, KnownFailures, Queued, QueueState
from vralphy.land.combine import combine
from vralphy.land.commit import Green, commit, push
from vralphy.land.proof import Findings, Question, prove
from vralphy.land.queue import Queue, Stacked, Ticket
from vralphy.land.verify import keeps_suite, verify
from vralphy.project.layout import DECISIONS, GUIDE, KNOWN_FAILURES
from vralphy.workspace.state import Patch
from vralphy.workspace.workspace import Workspace

_MAX_ROUNDS = 20  # of gating again because the tip has moved
_RETURNS_BEFORE_PRIORITY = 2


class Train:
    def __init__(self, workspace: Workspace, gate: Gate) -> None:
        self._workspace, self._gate, self._config, self._recorder = workspace, gate, gate.config, workspace.recorder
        self.queue = Queue(workspace, lambda: gate.width)
        self._known: tuple[str | None, dict[str, str], GateReport] | None = None  # a base, its carried code, its report
        self._subjects: list[str] = []  # for the notes that wait for a commit
        self._loose: list[str] = []  # the same for notes that are in the checkout, and not in the tip yet
        self._pushed = self._checked = 0  # how many commits there were at the last push, and the last fresh gate
        self._pushing = anyio.Lock()
        self.code_commits = 0  # this run's commits that change more than notes
        self._guide = read_raw(workspace.project.root / GUIDE) or ""  # as the user left it

    @asynccontextmanager
    async def checkout(self) -> AsyncIterator[None]:
        """Hold the user's checkout, after following what a person has done there."""
        async with self._workspace.lock:
            self._follow_person()
            yield

    def refresh(self) -> None:
        """Follow a person's changes, without a wait: whoever holds the checkout has just done so."""
        if not self._workspace.lock.locked():
            self._follow_person()

    def _follow_person(self) -> None:
        self._workspace.save_staged()
        if not self._workspace.task:
            self._workspace.undo_edits("changed in your checkout while no engine worked there")
        self.queue.restack()

    async def tip_report(self) -> GateReport:
        """The gate's report on the tip. The gate runs only if the code there is new to it."""
        tip, state = self._workspace.tip(), self._code_state()
        if not self._gate.commands:
            return GateReport(tip.tree, False)
        if not self._known or self._known[:2] != state:
            self._gate.landed.add(tip.tree)
            self._known = *state, await self._gate.judge(tip.commit, tip.tree, tuple(self._gate.commands.items()))
            self._gate.old_tests = self._known[2].tests
        return self._known[2]

    @property
    def tip_tests(self) -> dict[str, TestResult]:
        return baseline.tests if (baseline := self._baseline()) else {}

    @property
    def gate_seconds(self) -> float:
        return sum(result.seconds for result in self._known[2].results) if self._known else 0

    def _code_state(self) -> tuple[str | None, dict[str, str]]:
        state, project = self._workspace.state, self._workspace.project
        return state.base, {path: item for path, item in state.carried.items() if not project.is_input(path)}

    def _baseline(self) -> GateReport | None:
        """The tip's report, unless a person's commit has changed the tests since."""
        if not self._known:
            return None
        since = self._workspace.git.diff(self._known[0], self._workspace.state.base)
        return None if any(map(may_hold_tests, since)) else self._known[2]

    async def find_gate(self) -> None:
        """Find the gate and pin it. An empty project may be left without one."""
        tip = self._workspace.tip()
        self._gate.landed.add(tip.tree)
        if report := await pinning.try_and_pin(self._gate, tip.commit, tip.tree, pinning.find(self._gate.project)):
            self._workspace.carry_config()
            self._known, self._gate.old_tests = (*self._code_state(), report), report.tests

    @contextmanager
    def ticket(self, *, is_urgent: bool = False, needs_gate: bool = True) -> Iterator[Ticket]:
        try:
            yield (ticket := Ticket(self._recorder.task, needs_gate, is_urgent))
        finally:
            self.queue.leave(ticket)
            self.queue.restack()

    async def verify(self, candidate: Candidate) -> Green | Red:
        """Gate a candidate on the tip, without landing it."""
        tip, baseline = self._workspace.tip(), self._baseline()
        green = await verify(self._gate, candidate, tip, combine(self._gate.project, candidate.patch, tip), baseline)
        return green if isinstance(green, Red) else keeps_suite(self._gate, green, baseline)

    async def land(self, candidate: Candidate, *, existing: str = "") -> Red | None:
        """Commit a candidate that is no job's work, if it is green on the tip. Otherwise say why not."""
        with self.ticket(is_urgent=True) as ticket:
            self.queue.join(ticket, candidate.patch)
            result = await self._land(candidate, ticket, None, existing)
        assert not isinstance(result, Question)
        return result

    async def prove_and_land(self, candidate: Candidate, ticket: Ticket, findings: Findings) -> Question | Red | None:
        """As `land`, for a job's work. It leaves the queue with a question that no review has answered yet."""
        result = None
        try:
            self.queue.join(ticket, candidate.patch)
            result = await self._land(candidate, ticket, None if candidate.proof else findings)
            ticket.returns += isinstance(result, Red) and candidate.patch.base != self._workspace.files.start.tree
            return result
        finally:
            # A task that keeps losing to others stays first while its engine works.
            self.queue.leave(ticket, keep_place=bool(result) and ticket.returns >= _RETURNS_BEFORE_PRIORITY)
            self.queue.restack()
            self._announce(ticket, "left")

    def _announce(self, ticket: Ticket, state: QueueState) -> None:
        if self._recorder.thread:
            ahead = [*self.queue.ahead_of(ticket)] if ticket.stacked else []
            self._recorder.emit(Queued(state, self.queue.position(ticket), ahead))

    async def _land(
        self, candidate: Candidate, ticket: Ticket, findings: Findings | None, existing: str = ""
    ) -> Question | Red | None:
        """Without `findings` it needs no proof."""
        workspace, is_regated = self._workspace, False
        for _ in range(_MAX_ROUNDS):
            if not isinstance(green := await self._verdict_at_head(candidate, ticket, findings), Green):
                return green
            stacked = ticket.stacked
            async with self.checkout():
                is_edited = bool(workspace.task and workspace.files.changes(workspace.files.staged).work)
                if not self._gate.commands:
                    pinning.pin(self._gate, candidate.first_gate)
                    workspace.carry_config()
                    self.queue.restack()
                if ticket.stacked is not stacked or self.queue.position(ticket) != 1:
                    continue
                tip = workspace.tip()
                changes = {**workspace.state.carried, **workspace.git.diff(tip.tree, green.report.tree)}
                is_on_base = existing and workspace.git.contains(existing, workspace.state.base)
                result = await commit(workspace, self._config, green, existing if is_on_base else "")
                if result is None:
                    self._after_landing(green, guide_changed=workspace.project.prefix + GUIDE in changes)
                    self.code_commits += not all(map(workspace.project.is_input, changes))
                    if is_edited:
                        workspace.undo_edits("changed in your checkout while the gate ran")
                    self._update_known_failures(green)
                    self.queue.leave(ticket)
                    self._carry_loose_notes()
                    self.queue.restack()
            if not isinstance(result, Patch):
                return result
            if is_regated:
                break
            candidate, is_regated = structs.replace(candidate, commit="", patch=result), True
            self.queue.join(ticket, result)
        return Red("what git commits keeps differing from what was gated; does a hook rewrite files?")

    async def _verdict_at_head(
        self, candidate: Candidate, ticket: Ticket, findings: Findings | None
    ) -> Green | Question | Red:
        """Judge the candidate on top of those ahead, again whenever they change, until all of them are gone."""
        queue = self.queue
        while True:
            if not ticket.stacked:
                self._announce(ticket, "held" if ticket in queue.held else "waiting")
                await queue.wait_until(lambda: ticket.stacked)
            stacked = ticket.stacked
            assert stacked
            with stacked.scope:
                self._announce(ticket, "gating")
                verdict = await self._judge(candidate, ticket, stacked, findings)
                stacked.is_red = not isinstance(verdict, Green)
                queue.restack()
                self._announce(ticket, "red" if stacked.is_red else "green")
                await queue.wait_until(lambda: queue.position(ticket) == 1)
            if ticket.stacked is stacked:
                stacked.scope = anyio.CancelScope()  # a scope serves once, and a repair may yet go ahead
                return verdict

    async def _judge(
        self, candidate: Candidate, ticket: Ticket, stacked: Stacked, findings: Findings | None
    ) -> Green | Question | Red:
        gate, queue = self._gate, self.queue
        if isinstance(green := await verify(gate, candidate, stacked.base, stacked.combined, self._baseline()), Red):
            return green
        stacked.report = green.report
        queue.restack()
        await queue.wait_until(lambda: all(ahead.report for ahead in queue.ahead_of(ticket).values()))
        baseline = [self._baseline(), *(ahead.report for ahead in queue.ahead_of(ticket).values())][-1]
        if isinstance(kept := keeps_suite(gate, green, baseline), Red) or findings is None:
            return kept
        proof = await prove(gate, green, baseline.tests if baseline else {}, findings)
        return replace(green, candidate=structs.replace(candidate, proof=proof)) if isinstance(proof, Proof) else proof

    def _after_landing(self, green: Green, guide_changed: bool) -> None:
        self._gate.landed.add(green.report.tree)
        results = tuple(result for result in green.report.results if result.name != "check")
        self._known, self._subjects = (*self._code_state(), structs.replace(green.report, results=results)), []
        if guide_changed and (text := pinning.proposal(self._gate, self._guide)):
            self._recorder.notice("gate_proposal", text)

    def _update_known_failures(self, green: Green) -> None:
        """Those that pass must do so from now on. The new list goes with the next commit."""
        gate, workspace = self._gate, self._workspace
        gate.old_tests = tests = green.report.tests
        changes = workspace.git.diff(green.tip.tree, green.report.tree)
        moved = known.moved(gate.known_failures, changes, workspace.project.prefix)
        passed = {name for name, test in tests.items() if test.outcome == "passed"}
        if (fixed := {name for name in gate.known_failures if moved.get(name, name) in passed}) or moved:
            gate.known_failures = frozenset(moved.get(name, name) for name in gate.known_failures - fixed)
            file = workspace.project.root / KNOWN_FAILURES
            write_raw(file, known.without(read_raw(file) or "", fixed, moved))
            workspace.carry_own_write(workspace.project.prefix + KNOWN_FAILURES)
            self._subjects.append("Update the known failures")
            self._recorder.emit(KnownFailures(len(gate.known_failures), sorted(fixed)))

    async def carry(self, notes: Patch, subject: str) -> bool:
        """Bring changes to plan and guide into the checkout, for the next commit. False if they do not fit the tip.

        They queue too, since changing the tip under the candidates would waste their gates.
        """
        workspace = self._workspace
        with self.ticket(needs_gate=False) as ticket:
            self.queue.join(ticket, notes)
            await self.queue.wait_until(lambda: self.queue.position(ticket) == 1)
            async with self.checkout():
                if (combined := combine(workspace.project, notes, workspace.tip())).conflict:
                    return False
                workspace.check_out(combined.tree)
                workspace.plan.write(combined.plan)
                workspace.take_guide(notes)
                self.queue.leave(ticket)
                self.carry_files(subject)
        return True

    async def carry_when_free(self, subject: str) -> None:
        """As `carry_files`, for a playbook or research note. It joins the tip when that wastes no gate."""
        async with self._workspace.lock:
            self._loose.append(subject)
            self._carry_loose_notes()

    def _carry_loose_notes(self) -> None:
        if self._loose and not (self.queue.is_gating or self._workspace.task):
            self._subjects += self._loose[1:]
            self.carry_files(self._loose[0])

    def carry_files(self, subject: str) -> None:
        """As `carry`, for notes that are in the checkout already. The caller holds it."""
        workspace = self._workspace
        changes = workspace.collect(notes_only=True)
        if problems := staging.file_problems(workspace, self._config.gate, changes):
            raise Stop(next(iter(problems.values())))
        workspace.carry(changes)
        self._subjects, self._loose = self._subjects + [subject] * bool(changes.work), []
        self.queue.restack()

    async def finish(self, subject: str = "") -> Red | None:
        """End a run: commit what is carried, and gate the tip without earlier build output. Gives its failure."""
        async with self.checkout():
            self._carry_loose_notes()
            needs_fresh_gate = self._commits > self._checked and self._gate.had_leftovers()
        if needs_fresh_gate:
            self._gate.remove_checkouts()
            self._gate.forget(green_too=True)
        known = self._known
        await self.commit_carried(subject)
        self._checked = self._commits
        if needs_fresh_gate and self._known is known and (base := self._workspace.state.base):
            tree = self._workspace.git.tree_of(base)
            report = await self._gate.judge(base, tree, tuple(self._gate.commands.items()))
            if failed := report.red:
                self._known = *self._code_state(), report
                text = f"{base:.8} passed only with the build output of earlier gates; without it {failed.summary}"
                self._recorder.notice("ungated", text)
                return Red(text, failed.output)
        await self.push()
        return None

    async def commit_carried(self, subject: str = "") -> None:
        """Give what is carried a commit of its own. The user's own uncommitted inputs get one only with a `subject`."""
        workspace, subjects = self._workspace, self._subjects
        if not (subject or subjects) and workspace.project.prefix + DECISIONS in workspace.state.carried:
            subject = "Record the decisions"
        if workspace.task or not (workspace.state.carried and (subject or subjects or self._code_state()[1])):
            return
        usual = "Update the plan" if subjects else "Commit the adopted changes"
        tip, subject = workspace.tip(), subjects[0] if len(set(subjects)) == 1 else subject or usual
        patch = Patch(tip.tree, tip.tree, tip.plan, tip.plan)
        if red := await self.land(Candidate(tip.commit, patch, subject, may_change_tests=True)):
            self._recorder.notice("waiting", f"the plan waits for the next green commit: {red.reason}")

    @property
    def _commits(self) -> int:
        return self._recorder.tally[Committed]

    def warn_if_unchecked(self) -> None:
        """For a run that ends with no time for `finish`."""
        if self._commits > self._checked and self._gate.had_leftovers():
            text = "the run was cut short before its last commit could be gated without earlier build output"
            self._recorder.notice("ungated", f"{text}; `vralphy doctor` or the next run does that")

    async def push(self) -> None:
        """Push what has been committed since the last push, if the user wants that."""
        if self._config.push:
            async with self._pushing:
                if self._commits != self._pushed:
                    self._pushed = self._commits
                    await push(self._workspace, self._config)
