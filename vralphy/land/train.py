"""The merge train: candidates are gated on the tip that they will land on, and land in order."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace

import anyio
from msgspec import structs

from vralphy.attempt import staging
from vralphy.attempt.types import Candidate, Proof
from vralphy.errors import Stop
from vralphy.files import read_raw, write_raw
from vralphy.gate import known, pinning
from vralphy.gate.cases import may_hold_tests
from vralphy.gate.gate import Gate
from vralphy.gate.types import GateReport, Red
from vralphy.journal.events import Committed, KnownFailures
from vralphy.land.combine import combine
from vralphy.land.commit import Green, commit, push
from vralphy.land.proof import Question, prove, with_proof
from vralphy.land.verify import judge_tree, verify
from vralphy.project.layout import GUIDE, KNOWN_FAILURES
from vralphy.repo.saves import scratch_commit
from vralphy.workspace.state import Patch, Tip
from vralphy.workspace.workspace import Workspace

_MAX_ROUNDS = 20  # of gating again because the tip has moved
_RETURNS_BEFORE_PRIORITY = 2


@dataclass(eq=False)
class Ticket:
    """One task's place in the queue."""

    candidate: Candidate | None = None
    returns: int = 0  # how often its candidate was sent back from a tip that had moved


class Train:
    def __init__(self, workspace: Workspace, gate: Gate) -> None:
        self._workspace, self._gate, self._config, self._recorder = workspace, gate, gate.config, workspace.recorder
        self._queue: list[Ticket] = []
        self._queue_changed = anyio.Event()
        self._known: tuple[str | None, dict[str, str], GateReport] | None = None  # a base, its carried code, its report
        self._subjects: list[str] = []  # for the notes that wait for a commit
        self._pushed = self._checked = 0  # how many commits there were at the last push, and the last fresh gate
        self.code_commits = 0  # this run's commits that change more than notes
        self._guide = read_raw(workspace.project.root / GUIDE) or ""  # as the user left it

    @asynccontextmanager
    async def checkout(self) -> AsyncIterator[None]:
        """Hold the user's checkout, after following what a person has done there."""
        workspace = self._workspace
        async with workspace.lock:
            workspace.save_staged()
            if not workspace.task:
                workspace.undo_edits("changed in your checkout while no engine worked there")
            yield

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
        """Take the gate from the guide. An empty project may be left without one."""
        tip = self._workspace.tip()
        self._gate.landed.add(tip.tree)
        if report := await pinning.try_and_pin(self._gate, tip.commit, tip.tree, pinning.in_guide(self._gate.project)):
            self._workspace.carry_config()
            self._known, self._gate.old_tests = (*self._code_state(), report), report.tests

    @contextmanager
    def ticket(self) -> Iterator[Ticket]:
        try:
            yield (ticket := Ticket())
        finally:
            self.leave_queue(ticket)

    def leave_queue(self, ticket: Ticket) -> None:
        if ticket in self._queue:
            self._queue.remove(ticket)
        self._queue_changed.set()

    async def verify(self, candidate: Candidate) -> Green | Red:
        """Gate a candidate on the tip, without landing it."""
        if candidate.outside and not self._gate.clean:  # a gate in place sees them, so a tree's old report is void
            self._gate.forget(green_too=True)
        return await verify(self._gate, candidate, self._workspace.tip(), self._baseline())

    async def land(self, candidate: Candidate, ticket: Ticket | None = None, *, existing: str = "") -> Red | None:
        """Commit a candidate that needs no more proof, if it is green on the tip. Otherwise say why not."""
        result = await self._land(candidate, ticket, existing, is_proved=True)
        assert not isinstance(result, Question)
        return result

    async def prove_and_land(self, candidate: Candidate, ticket: Ticket | None) -> Question | Red | None:
        """As `land`, for a job's work. With a review's answer to the question, `land` goes on from there."""
        return await self._land(candidate, ticket, "", is_proved=candidate.proof is not None)

    async def _land(
        self, candidate: Candidate, ticket: Ticket | None, existing: str, *, is_proved: bool
    ) -> Question | Red | None:
        """Without a ticket it does not queue: that is for the repair of a red tip, which all others wait for."""
        if not ticket:
            return await self._land_first(candidate, existing, is_proved)
        ticket.candidate, red = candidate, None
        self._queue += [ticket] if ticket not in self._queue else []
        try:
            await self._wait_for_turn(ticket)
            red = await self._land_first(candidate, existing, is_proved)
            ticket.returns += isinstance(red, Red) and candidate.patch.base != self._workspace.files.start.tree
            return red
        finally:
            ticket.candidate = None
            # A task that keeps losing to others stays first while its engine works.
            if not (red and ticket.returns >= _RETURNS_BEFORE_PRIORITY):
                self.leave_queue(ticket)

    async def _wait_for_turn(self, ticket: Ticket) -> None:
        """While waiting, gate the candidate on top of those ahead of it. If they all land, that report is its own."""
        while place := self._queue.index(ticket):
            if self._queue_changed.is_set():
                self._queue_changed = anyio.Event()
            changed = self._queue_changed
            if self._gate.clean and place < self._config.gate.jobs and (tip := self._tip_after(self._queue[:place])):
                assert ticket.candidate
                if not (combined := combine(self._gate.project, ticket.candidate.patch, tip)).conflict:
                    await judge_tree(self._gate, ticket.candidate, tip, combined.tree)
            await changed.wait()

    def _tip_after(self, tickets: list[Ticket]) -> Tip | None:
        tip, project = self._workspace.tip(), self._gate.project
        for ticket in tickets:
            if not ticket.candidate:
                return None
            if not (combined := combine(project, ticket.candidate.patch, tip)).conflict:
                tip = Tip(
                    scratch_commit(project.git, tip.commit, combined.tree, "Queued"), combined.tree, combined.plan
                )
        return tip

    async def _land_first(self, candidate: Candidate, existing: str, is_proved: bool) -> Question | Red | None:
        workspace, is_regated = self._workspace, False
        for _ in range(_MAX_ROUNDS):
            if isinstance(green := await self.verify(candidate), Red):
                return green
            if not is_proved:
                baseline = self._baseline()
                if not isinstance(proof := await prove(self._gate, green, baseline.tests if baseline else {}), Proof):
                    return proof
                candidate, is_proved = with_proof(candidate, proof), True
                green = replace(green, candidate=candidate)
            async with self.checkout():
                is_edited = bool(workspace.task and workspace.files.changes(workspace.files.staged).work)
                if not self._gate.commands:
                    pinning.pin(self._gate, candidate.first_gate)
                    workspace.carry_config()
                if (tip := workspace.tip()).commit != green.tip.commit or tip.plan != green.tip.plan:
                    continue
                changes = {**workspace.state.carried, **workspace.git.diff(tip.tree, green.report.tree)}
                result = await commit(workspace, self._config, green, existing)
                if result is None:
                    self._after_landing(green, guide_changed=workspace.project.prefix + GUIDE in changes)
                    self.code_commits += not all(map(workspace.project.is_input, changes))
                    if is_edited:
                        workspace.undo_edits("changed in your checkout while the gate ran")
                    self._update_known_failures(green)
            if not isinstance(result, Patch):
                return result
            if is_regated:
                break
            candidate, is_regated = structs.replace(candidate, commit="", patch=result), True
        return Red("what git commits keeps differing from what was gated; does a hook rewrite files?")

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
        """Bring changes to plan and guide into the checkout, for the next commit. False if they do not fit the tip."""
        workspace = self._workspace
        async with self.checkout():
            if (combined := combine(workspace.project, notes, workspace.tip())).conflict:
                return False
            workspace.check_out(combined.tree)
            workspace.plan.write(combined.plan)
            if notes.guide is not None:
                write_raw(workspace.project.root / GUIDE, notes.guide)
            self.carry_files(subject)
        return True

    def carry_files(self, subject: str) -> None:
        """As `carry`, for notes that are in the checkout already. The caller holds it."""
        workspace = self._workspace
        changes = workspace.collect(notes_only=True)
        if problems := staging.file_problems(workspace, self._config.gate, changes):
            raise Stop(next(iter(problems.values())))
        workspace.carry(changes)
        self._subjects += [subject] if changes.work else []

    async def finish(self, subject: str = "") -> Red | None:
        """End a run: commit what is carried, and gate the tip without earlier build output. Gives its failure."""
        async with self.checkout():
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
        if self._config.push and self._commits != self._pushed:
            self._pushed = self._commits
            await push(self._workspace, self._config)
