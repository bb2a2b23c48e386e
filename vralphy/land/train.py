"""The merge train: candidates are gated on the tip that they will land on, and land in order."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import replace

from msgspec import structs

from vralphy.attempt.hooks import HookRefusals
from vralphy.attempt.types import Candidate, Proof
from vralphy.attempt.workspaces import Workspaces
from vralphy.files import read_raw, write_raw
from vralphy.gate import known, pinning
from vralphy.gate.cases import may_hold_tests
from vralphy.gate.gate import Gate
from vralphy.gate.last_verdict import LastVerdict
from vralphy.gate.types import GateReport, Red
from vralphy.journal.events import Committed, KnownFailures, Queued, QueueState
from vralphy.journal.recorder import Recorder
from vralphy.land import commit
from vralphy.land.combine import combine
from vralphy.land.commit import Green
from vralphy.land.proof import Prover
from vralphy.land.queue import Queue, Stacked, Ticket
from vralphy.land.replay import replay
from vralphy.land.verify import verify
from vralphy.paths import CONFIG, DECISIONS, KNOWN_FAILURES
from vralphy.proof.unknown import with_unknown
from vralphy.repo.commit import Committer
from vralphy.repo.entry import Entry
from vralphy.sandbox.git_hooks import GitHooks
from vralphy.tip.state import Patch
from vralphy.tip.tip import RunTip
from vralphy.units import show_duration
from vralphy.workspace.workspace import Workspace

_MAX_ROUNDS = 50  # of gating again because the tip has moved
_LEAST_PATIENCE = 3.0  # seconds
CodeState = tuple[str | None, dict[str, Entry]]  # a commit, and the code that is carried on top of it


class Train:
    def __init__(self, tip: RunTip, gate: Gate, workspaces: Workspaces, recorder: Recorder) -> None:
        self._tip = tip
        self._gate = gate
        self._workspaces = workspaces
        self._recorder = recorder
        self._project = gate.project
        self._git = gate.project.git
        self._config = gate.config
        self._sandbox = gate.runner.sandbox
        self.queue = Queue(self._project, tip, lambda: gate.width)
        self.refusals = HookRefusals(recorder)
        self._known: tuple[CodeState, GateReport] | None = None
        self._last_verdict = LastVerdict(gate, recorder.journal)
        self._earlier_report: GateReport | None = None  # from the last run, in place of this run's first gate
        self._subjects: list[str] = []  # for the notes that wait for a commit
        self._loose: list[str] = []  # the same for notes that vralphy has written, and that are not in the tip yet
        self._checked = 0  # how many commits there were at the last gate without leftovers
        self.misfit: Red | None = None  # why the commits that wait could not be replayed
        self._misfit_on = ""  # the user's commit on which that was tried
        self.code_commits = 0  # this run's commits that change more than notes

    async def catch_up(self, *, edits_too: bool = False) -> None:
        """Follow the user. Commits that wait for their branch are replayed if that has moved."""
        run_tip = self._tip
        run_tip.follow(edits_too=edits_too)
        if run_tip.destination.delivers and run_tip.has_diverged and self._misfit_on != run_tip.target_commit:
            async with self._turn(is_urgent=True):
                onto = run_tip.target_commit
                self.misfit = await replay(run_tip, self._gate, self._recorder) if run_tip.has_diverged else None
                self._misfit_on = onto if self.misfit else ""

    async def tip_report(self) -> GateReport:
        """The gate's report on the tip. The gate runs only if the code there is new to it."""
        tip = self._tip.tip
        state = self._code_state()
        gate = self._gate
        if not gate.commands:
            return GateReport(tree=tip.tree)
        if not self._known or self._known[0] != state:
            gate.note_tip(tip.tree)
            if report := self._last_verdict.take(tip):
                self._earlier_report = report
                age = show_duration(time.time() - report.ended)
                self._recorder.notice("start", f"the gate was green on these files {age} ago, so it is not run again")
            else:
                report = await gate.judge(tip.commit, tip.tree, tuple(gate.commands.items()))
            self._known = state, report
            gate.note_landed(report)
        return self._known[1]

    async def confirm_tip(self) -> None:
        """After a red gate: if only an earlier run has seen the tip green, see that it still is."""
        if self._known and self._known[1] is self._earlier_report:
            self._earlier_report = None
            tip = self._tip.tip
            report = await self._gate.judge(tip.commit, tip.tree, tuple(self._gate.commands.items()))
            if self._tip.tip is tip:
                self._known = self._code_state(), report

    @property
    def gate_seconds(self) -> float:
        return self._known[1].seconds if self._known else 0

    def _code_state(self) -> CodeState:
        return self._tip.tip.head, dict(self._tip.carried_code)

    @property
    def baseline(self) -> GateReport | None:
        """The tip's report, unless a person's commit has changed the tests since."""
        if not self._known:
            return None
        (gated, _), report = self._known
        return None if any(map(may_hold_tests, self._git.diff(gated, self._tip.tip.head))) else report

    def take_new_gate(self, report: GateReport, *, subject: str = "") -> None:
        """The gate's commands have just been written into the tip's settings. The report is theirs, on the tip."""
        self._known = self._code_state(), report
        self._gate.note_landed(report)
        self.carry_written(CONFIG, subject)

    @asynccontextmanager
    async def holding(self) -> AsyncIterator[None]:
        """Nothing lands meanwhile."""
        async with self._turn(is_urgent=True):
            yield

    @contextmanager
    def ticket(self, *, is_urgent: bool = False, needs_gate: bool = True) -> Iterator[Ticket]:
        try:
            yield (ticket := Ticket(task=self._recorder.task, needs_gate=needs_gate, is_urgent=is_urgent))
        finally:
            self.queue.leave(ticket)

    @asynccontextmanager
    async def _turn(self, notes: Patch | None = None, *, is_urgent: bool = False) -> AsyncIterator[Ticket]:
        """Wait for the head of the queue, and hold it: nothing lands meanwhile."""
        with self.ticket(is_urgent=is_urgent, needs_gate=False) as ticket:
            self.queue.join(ticket, notes or Patch.empty(self._tip.tip))
            await self.queue.wait_until(lambda: self.queue.position(ticket) == 1)
            yield ticket

    async def verify(self, candidate: Candidate) -> Green | Red:
        """Gate a candidate on the tip, without landing it."""
        tip = self._tip.tip
        baseline = self.baseline
        green = await verify(self._gate, candidate, tip=tip, combined=combine(self._project, candidate.patch, tip))
        if isinstance(green, Red):
            return green
        return replace(green, report=with_unknown(self._project, green.report, base=tip.tree, tip=baseline))

    async def land(self, candidate: Candidate) -> Red | None:
        """Commit a candidate that is no job's work, if it is green on the tip. Otherwise say why not."""
        async with self._workspaces.lend() if self._has_hooks else nullcontext() as workspace:
            with self.ticket(is_urgent=True) as ticket:
                self.queue.join(ticket, candidate.patch)
                result = await self._land(candidate, ticket, workspace, prover=None)
            if workspace:
                workspace.end_task()
        return result

    async def prove_and_land(
        self, candidate: Candidate, ticket: Ticket, workspace: Workspace, prover: Prover
    ) -> Red | None:
        """As `land`, for a job's work."""
        # Short runs need the report on the work underneath. If that has not landed, they follow the gate.
        is_on_tip = not self.queue.is_built_on_others(ticket)
        if is_on_tip and (red := await prover.start(candidate, self._tip.tip, self.baseline)):
            return red
        try:
            self.queue.join(ticket, candidate.patch)
            result = await self._land(candidate, ticket, workspace, prover=prover)
            ticket.returns += isinstance(result, Red) and candidate.patch.base != self._tip.tip.tree
            return result
        finally:
            self.queue.leave(ticket, keep_place=ticket.keeps_place)
            self._announce(ticket, "left")

    def _announce(self, ticket: Ticket, state: QueueState) -> None:
        if self._recorder.thread:
            ahead = [*self.queue.ahead_of(ticket)] if ticket.stacked else []
            self._recorder.emit(Queued(state=state, position=self.queue.position(ticket), ahead=ahead))

    @property
    def _has_hooks(self) -> bool:
        return any(map(self._git.has_hook, commit.HOOKS))

    async def _land(
        self, candidate: Candidate, ticket: Ticket, workspace: Workspace | None, *, prover: Prover | None
    ) -> Red | None:
        """The hooks run in `workspace`. Without a `prover` the candidate needs no proof."""
        is_regated = False
        for _ in range(_MAX_ROUNDS):
            green = await self._verdict_at_head(candidate, ticket, prover)
            if prover and green is None:  # a slow review must hold no other task up
                self.queue.leave(ticket, keep_place=ticket.keeps_place)
                self._announce(ticket, "left")
                await prover.wait()
                self.queue.join(ticket, candidate.patch)
                continue
            if not isinstance(green, Green):
                return green
            stacked = ticket.stacked
            if not self._gate.commands:
                pinning.pin(self._gate, candidate.first_gate, root=self._tip.project.root)
                self.carry_written(CONFIG)
            if ticket.stacked is not stacked or (self._has_hooks and not self._is_next(ticket, stacked)):
                continue
            head = self._tip.tip.head
            made = await self._commit(green, workspace, head=head)
            if isinstance(made, Red):
                return made
            if isinstance(made, Patch):
                if is_regated:
                    return Red("what git commits keeps differing from what was gated; does a hook rewrite files?")
                candidate = structs.replace(candidate, commit="", patch=made)
                is_regated = True
                self.queue.join(ticket, made)
            elif self._is_next(ticket, stacked) and self._tip.tip.head == head:
                await self._advance(green, ticket, workspace, made)
                return None
        return Red(f"the branch has moved {_MAX_ROUNDS} times while this was gated")

    def _is_next(self, ticket: Ticket, stacked: Stacked | None) -> bool:
        """Whether a verdict still holds, now that the user's latest commits are known."""
        self._tip.follow()
        return ticket.stacked is stacked and self.queue.position(ticket) == 1

    async def _commit(
        self, green: Green, workspace: Workspace | None, *, head: str | None
    ) -> Committed | Red | Patch | None:
        """The new commit, which is on no branch yet. None if there is nothing to commit, since git ignores the plan."""
        git = self._git
        config = self._config
        tree = green.report.tree
        if tree == git.tree_of(head) and not green.candidate.merges:
            return None
        choices = commit.messages(git, config, green, branch=self._tip.destination.branch, recorder=self._recorder)
        message: str | Red | Patch = choices[0]
        if workspace and self._has_hooks:
            await self._workspaces.put_on(
                workspace, self._tip.tip, green.candidate.patch, tree=tree, plan=green.combined.plan
            )
            message = await commit.run_hooks(
                workspace, self._sandbox, head=head, choices=choices, refusals=self.refusals
            )
        if not isinstance(message, str):
            return message
        committer = Committer(git, config.limits.git)
        made = await committer.commit(tree=tree, parent=head, message=message, merged=green.candidate.merges)
        return commit.event_for(git, green, commit=made, subject=message.partition("\n")[0])

    async def _advance(self, green: Green, ticket: Ticket, workspace: Workspace | None, made: Committed | None) -> None:
        """Move the tip to a commit of the gated tree."""
        project = self._project
        git = self._git
        tree = green.report.tree
        changed = git.diff(self._tip.tip.head, tree).keys()
        with self.queue.changing():
            self._tip.advance(green.candidate.patch, tree=tree, plan=green.combined.plan, made=made)
            if made and not green.candidate.merges:
                commit.warn_of_weak_proof(git, green, commit=made.commit, recorder=self._recorder)
            if workspace and workspace.task:
                workspace.store(outcome=green.candidate.outcome)
            self.queue.leave(ticket)
            self.code_commits += not all(map(project.is_input, changed))
            results = tuple(result for result in green.report.results if result.name != "check")
            self._known = self._code_state(), structs.replace(green.report, results=results)
            self._subjects = []
            self._gate.note_landed(green.report)
            self._update_known_failures(green)
            self._carry_loose_notes()
        if made and workspace and git.has_hook("post-commit"):
            workspace.expect_hooks(head=made.commit)
            await GitHooks(workspace.project, self._sandbox).run("post-commit")

    async def _verdict_at_head(self, candidate: Candidate, ticket: Ticket, prover: Prover | None) -> Green | Red | None:
        """Judge the candidate on top of those ahead, again whenever they change, until all of them are gone.

        None if it is green, and its review is still under way.
        """
        queue = self.queue
        while True:
            if not ticket.stacked:
                self._announce(ticket, "held" if ticket in queue.held else "waiting")
                await queue.wait_until(lambda: ticket.stacked)
            stacked = ticket.stacked
            assert stacked
            with stacked.cancellable():
                self._announce(ticket, "gating")
                if (verdict := await self._judge(candidate, ticket, stacked, prover)) is None:
                    return None
                queue.note_verdict(stacked, is_red=not isinstance(verdict, Green))
                self._announce(ticket, "red" if stacked.is_red else "green")
                await queue.wait_until(lambda: queue.position(ticket) == 1)
            if ticket.stacked is stacked:
                return verdict

    async def _judge(
        self, candidate: Candidate, ticket: Ticket, stacked: Stacked, prover: Prover | None
    ) -> Green | Red | None:
        gate = self._gate
        queue = self.queue
        green = await verify(gate, candidate, tip=stacked.base, combined=stacked.combined)
        if isinstance(green, Red):
            return green
        queue.note_report(stacked, green.report)
        await queue.wait_until(lambda: all(ahead.report for ahead in queue.ahead_of(ticket).values()))
        baseline = self.baseline
        for ahead in (*queue.ahead_of(ticket).values(), stacked):
            assert ahead.report
            before = baseline
            baseline = with_unknown(self._project, ahead.report, base=ahead.base.tree, tip=baseline)
        assert baseline
        green = replace(green, report=baseline)
        if prover is None:
            return green
        # To leave the queue costs at most one more gate, so a review is waited for about that long.
        proof = await prover.decide(green, before, patience=max(self.gate_seconds, _LEAST_PATIENCE))
        return replace(green, candidate=structs.replace(candidate, proof=proof)) if isinstance(proof, Proof) else proof

    def _update_known_failures(self, green: Green) -> None:
        """Those that have passed twice must do so from now on. The new list goes with the next commit."""
        failures = self._gate.known_failures
        moved = known.moved(failures, self._git.diff(green.tip.tree, green.report.tree), self._project.prefix)
        passed = green.candidate.proof.fixed if green.candidate.proof else frozenset()
        if (fixed := {name for name in failures if moved.get(name, name) in passed}) or moved:
            file = self._tip.project.root / KNOWN_FAILURES
            write_raw(file, known.without(read_raw(file) or "", fixed, moved))
            self._gate.read_known_failures(self._tip.project.root)
            self.carry_written(KNOWN_FAILURES, "Update the known failures")
            self._recorder.emit(KnownFailures(count=len(self._gate.known_failures), fixed=sorted(fixed)))

    async def carry(self, notes: Patch, subject: str) -> bool:
        """Bring changes to plan and guide into the tip, for the next commit. False if they do not fit it.

        They queue too, since changing the tip under the candidates would waste their gates.
        """
        async with self._turn(notes) as ticket:
            if (combined := combine(self._project, notes, self._tip.tip)).conflict:
                return False
            with self.queue.changing():
                before = self._tip.tip.tree
                self._tip.advance(notes, tree=combined.tree, plan=combined.plan)
                self.queue.leave(ticket)
            if self._tip.tip.tree != before:
                self._subjects.append(subject)
        return True

    def carry_written(self, name: str, subject: str = "") -> None:
        """As `carry`, for an input that vralphy has written among the tip's files. A `subject` earns it a commit."""
        self._carry_loose_notes(at_once=True)
        self._tip.note_written(name)
        self._take_written([subject] if subject else [])

    def _take_written(self, subjects: list[str]) -> None:
        before = self._tip.tip.tree
        self._tip.carry_written()
        if self._tip.tip.tree != before:
            self._subjects += subjects

    def carry_plan(self, text: str, subject: str) -> None:
        """For vralphy's own edit of the tip's plan."""
        write_raw(self._tip.project.root / self._project.plan, text)
        self.carry_written(self._project.plan, subject)

    def carry_when_free(self, name: str, subject: str) -> None:
        """As `carry_written`, for a playbook or research note. It joins the tip when that wastes no gate."""
        self._tip.note_written(name)
        self._loose.append(subject)
        self._carry_loose_notes()

    def _carry_loose_notes(self, *, at_once: bool = False) -> None:
        if self._loose and (at_once or not self.queue.is_gating):
            self._take_written(self._loose)
            self._loose = []

    async def finish(self, subject: str = "") -> Red | None:
        """End a run: commit what is carried, and gate the tip without earlier build output. Gives its failure."""
        await self.catch_up()
        self._carry_loose_notes()
        if needs_fresh_gate := self._commits > self._checked and self._gate.had_leftovers():
            self._gate.start_afresh()
        known = self._known
        await self.commit_carried(subject)
        self._checked = self._commits
        if needs_fresh_gate and self._known is known and (head := self._tip.tip.head):
            report = await self._gate.judge(head, self._git.tree_of(head), tuple(self._gate.commands.items()))
            if failed := report.red:
                self._known = self._code_state(), report
                text = f"{head:.8} passed only with the build output of earlier gates; without it {failed.summary}"
                self._recorder.notice("ungated", text)
                return Red(text, failed.output)
        return None

    async def commit_carried(self, subject: str = "") -> None:
        """Give what is carried a commit of its own. The user's own uncommitted inputs get one only with a `subject`."""
        subjects = self._subjects
        carried = self._tip.carried
        if not (subject or subjects) and self._project.prefix + DECISIONS in carried:
            subject = "Record the decisions"
        if not (carried and (subject or subjects)):
            return
        subject = subjects[0] if len(set(subjects)) == 1 else subject or "Update the plan"
        if red := await self.commit_as_it_is(subject):
            self._recorder.notice("waiting", f"the plan waits for the next green commit: {red.reason}")

    async def commit_as_it_is(self, subject: str) -> Red | None:
        """Commit the tip's tree, with all that is carried."""
        tip = self._tip.tip
        return await self.land(Candidate(commit=tip.commit, patch=Patch.empty(tip), subject=subject))

    @property
    def _commits(self) -> int:
        return self._recorder.tally[Committed]

    def close(self) -> None:
        """Keep the tip's verdict for the next run, unless the run has had no time to confirm it with `finish`."""
        if self._commits > self._checked and self._gate.had_leftovers():
            text = "the run was cut short before its last commit could be gated without earlier build output"
            self._recorder.notice("ungated", f"{text}; `vralphy doctor` or the next run does that")
        elif self._known and self._tip.is_open:
            self._last_verdict.store(self._tip.tip, self._known[1])
