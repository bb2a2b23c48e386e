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

_MAX_ROUNDS = 50  # how often one candidate is gated again because the tip has moved
_LEAST_PATIENCE = 3.0  # seconds that a green candidate keeps its place, at least, while its review runs
CodeState = tuple[str | None, dict[str, Entry]]  # a commit, and the code that is carried on top of it


class Train:
    """Lands work on the run's tip, one commit at a time.

    A candidate joins the queue and is gated on top of those ahead of it. At the head of the queue it is committed
    with the user's hooks. Changes to the plan and the other notes need no gate: they are *carried* in the tip, and
    go with the next commit. The train also remembers the gate's latest report on the tip.
    """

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
        self._tip_report: tuple[CodeState, GateReport] | None = None  # the latest report, with the code that it is for
        self._last_verdict = LastVerdict(gate, recorder.journal)
        self._earlier_report: GateReport | None = None  # from the last run, in place of this run's first gate
        self._carried_subjects: list[str] = []  # commit subjects for the notes that the tip carries
        self._pending_note_subjects: list[
            str
        ] = []  # the same for notes that vralphy has written, and that are not in the tip yet
        self._commits_at_last_finish = 0  # how many commits the run had made at the last `finish`
        self.misfit: Red | None = None  # why the run's commits could not be replayed on the user's newer ones
        self._replay_failed_on = ""  # the user's commit on which that replay failed
        self.code_commits = 0  # this run's commits that change more than notes

    async def catch_up(self, *, edits_too: bool = False) -> None:
        """Take in the user's new commits. If the run's own commits still wait for that branch, replay them on top."""
        run_tip = self._tip
        delivery = run_tip.delivery
        run_tip.follow(edits_too=edits_too)
        if run_tip.destination.delivers and delivery.has_diverged and self._replay_failed_on != delivery.target_commit:
            async with self._at_head_of_queue(is_urgent=True):
                onto = delivery.target_commit
                if delivery.has_diverged:
                    self.misfit = await replay(run_tip, self._gate, self._recorder)
                else:
                    self.misfit = None
                self._replay_failed_on = onto if self.misfit else ""

    async def tip_report(self) -> GateReport:
        """The gate's report on the tip. The gate runs only if the code there is new to it."""
        tip = self._tip.tip
        state = self._code_state()
        gate = self._gate
        if not gate.commands:
            return GateReport(tree=tip.tree)
        if not self._tip_report or self._tip_report[0] != state:
            gate.note_tip(tip.tree)
            if report := self._last_verdict.take(tip):
                self._earlier_report = report
                age = show_duration(time.time() - report.ended)
                self._recorder.notice("start", f"the gate was green on these files {age} ago, so it is not run again")
            else:
                report = await gate.judge(tip.commit, tip.tree, tuple(gate.commands.items()))
            self._tip_report = state, report
            gate.note_landed(report)
        return self._tip_report[1]

    async def confirm_tip(self) -> None:
        """Gate the tip if only an earlier run has seen it green. Do so before blaming work, or ending as done."""
        if self._tip_report and self._tip_report[1] is self._earlier_report:
            self._earlier_report = None
            tip = self._tip.tip
            report = await self._gate.judge(tip.commit, tip.tree, tuple(self._gate.commands.items()))
            if self._tip.tip is tip:
                self._tip_report = self._code_state(), report

    @property
    def gate_seconds(self) -> float:
        return self._tip_report[1].seconds if self._tip_report else 0

    def _code_state(self) -> CodeState:
        return self._tip.tip.head, dict(self._tip.carried_code)

    @property
    def baseline(self) -> GateReport | None:
        """The tip's report, unless a person's commit has changed the tests since."""
        if not self._tip_report:
            return None
        (gated_commit, _), report = self._tip_report
        changed_since = self._git.diff(gated_commit, self._tip.tip.head)
        if any(map(may_hold_tests, changed_since)):
            return None
        return report

    def take_new_gate(self, report: GateReport, *, subject: str = "") -> None:
        """Call this after new gate commands were written into the tip's config. `report` is their result on the tip."""
        self._tip_report = self._code_state(), report
        self._gate.note_landed(report)
        self.carry_written(CONFIG, subject)

    @asynccontextmanager
    async def holding(self) -> AsyncIterator[None]:
        """Keep anything from landing while the block runs."""
        async with self._at_head_of_queue(is_urgent=True):
            yield

    @contextmanager
    def ticket(self, *, is_urgent: bool = False, needs_gate: bool = True) -> Iterator[Ticket]:
        """A ticket for the current task, which leaves the queue when the block ends."""
        ticket = Ticket(task=self._recorder.task, needs_gate=needs_gate, is_urgent=is_urgent)
        try:
            yield ticket
        finally:
            self.queue.leave(ticket)

    @asynccontextmanager
    async def _at_head_of_queue(self, notes: Patch | None = None, *, is_urgent: bool = False) -> AsyncIterator[Ticket]:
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
        """Commit a change that needs no proof, such as a revert, if it is green on the tip. Otherwise say why not."""
        checkout_for_hooks = self._workspaces.lend() if self._has_hooks else nullcontext()
        async with checkout_for_hooks as workspace:
            with self.ticket(is_urgent=True) as ticket:
                self.queue.join(ticket, candidate.patch)
                result = await self._land(candidate, ticket, workspace, prover=None)
            if workspace:
                workspace.end_task()
        return result

    async def prove_and_land(
        self, candidate: Candidate, ticket: Ticket, workspace: Workspace, prover: Prover
    ) -> Red | None:
        """Commit a job's work if it is green and `prover` accepts it. Otherwise say why not."""
        # The prover needs the gate's report on the work underneath. If that has not landed, it starts after the gate.
        if not self.queue.is_built_on_others(ticket):
            red = await prover.start(candidate, self._tip.tip, self.baseline)
            if red:
                return red
        try:
            self.queue.join(ticket, candidate.patch)
            result = await self._land(candidate, ticket, workspace, prover=prover)
            if isinstance(result, Red) and candidate.patch.base != self._tip.tip.tree:
                ticket.returns += 1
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
        """Gate and commit a queued candidate, and start over whenever the tip moves or a hook rewrites its files.

        The git hooks run in `workspace`. Without a `prover` the candidate needs no proof.
        """
        is_regated = False
        for _ in range(_MAX_ROUNDS):
            green = await self._verdict_at_head(candidate, ticket, prover)
            if prover and green is None:  # leave the queue, so that a slow review holds up no other task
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
        """Take in the user's latest commits, and say whether the ticket is still first and on the same base."""
        self._tip.follow()
        if ticket.before_commit:
            ticket.before_commit()
        return ticket.stacked is stacked and self.queue.position(ticket) == 1

    async def _commit(
        self, green: Green, workspace: Workspace | None, *, head: str | None
    ) -> Committed | Red | Patch | None:
        """Make the commit, on no branch yet. Returns a patch if a hook has changed the files.

        Returns None if there is nothing to commit, as when only the plan has changed and git ignores that.
        """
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
            if not all(map(project.is_input, changed)):
                self.code_commits += 1
            results = tuple(result for result in green.report.results if result.name != "check")
            self._tip_report = self._code_state(), structs.replace(green.report, results=results)
            self._carried_subjects = []
            self._gate.note_landed(green.report)
            self._update_known_failures(green)
            self._carry_pending_notes()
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
                verdict = await self._judge(candidate, ticket, stacked, prover)
                if verdict is None:
                    return None
                queue.note_verdict(stacked, is_red=not isinstance(verdict, Green))
                self._announce(ticket, "red" if stacked.is_red else "green")
                await queue.wait_until(lambda: queue.position(ticket) == 1)
            if ticket.stacked is stacked:
                return verdict

    async def _judge(
        self, candidate: Candidate, ticket: Ticket, stacked: Stacked, prover: Prover | None
    ) -> Green | Red | None:
        """Gate the candidate on its stack, and prove it. None if it is green, and its review is still under way."""
        gate = self._gate
        queue = self.queue
        green = await verify(gate, candidate, tip=stacked.base, combined=stacked.combined)
        if isinstance(green, Red):
            return green
        queue.note_report(stacked, green.report)
        await queue.wait_until(lambda: all(ahead.report for ahead in queue.ahead_of(ticket).values()))
        # Tests that a cache has skipped keep their earlier result, so work through the reports from the tip upwards.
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
        if isinstance(proof, Proof):
            return replace(green, candidate=structs.replace(candidate, proof=proof))
        return proof

    def _update_known_failures(self, green: Green) -> None:
        """Take tests that have passed twice off the known failures, and follow renames, for the next commit."""
        failures = self._gate.known_failures
        moved = known.moved(failures, self._git.diff(green.tip.tree, green.report.tree), self._project.prefix)
        passed = green.candidate.proof.fixed if green.candidate.proof else frozenset()
        fixed = {name for name in failures if moved.get(name, name) in passed}
        if fixed or moved:
            file = self._tip.project.root / KNOWN_FAILURES
            write_raw(file, known.without(read_raw(file) or "", fixed, moved))
            self._gate.read_known_failures(self._tip.project.root)
            self.carry_written(KNOWN_FAILURES, "Update the known failures")
            self._recorder.emit(KnownFailures(count=len(self._gate.known_failures), fixed=sorted(fixed)))

    async def carry(self, notes: Patch, subject: str) -> bool:
        """Bring changes to the plan and the guide into the tip, for the next commit. False if they conflict with it.

        They queue too, since changing the tip under the candidates would waste their gates.
        """
        async with self._at_head_of_queue(notes) as ticket:
            combined = combine(self._project, notes, self._tip.tip)
            if combined.conflict:
                return False
            with self.queue.changing():
                before = self._tip.tip.tree
                self._tip.advance(notes, tree=combined.tree, plan=combined.plan)
                self.queue.leave(ticket)
            if self._tip.tip.tree != before:
                self._carried_subjects.append(subject)
        return True

    def carry_written(self, name: str, subject: str = "") -> None:
        """Bring a file that vralphy has written in the tip's checkout into the tip, for the next commit.

        With a `subject`, the change gets a commit of its own if no other commit follows.
        """
        self._carry_pending_notes(at_once=True)
        self._tip.note_written(name)
        self._take_written([subject] if subject else [])

    def _take_written(self, subjects: list[str]) -> None:
        before = self._tip.tip.tree
        self._tip.carry_written()
        if self._tip.tip.tree != before:
            self._carried_subjects += subjects

    def carry_plan(self, text: str, subject: str) -> None:
        """Replace the tip's plan with `text`, for the next commit."""
        write_raw(self._tip.project.root / self._project.plan, text)
        self.carry_written(self._project.plan, subject)

    def carry_when_free(self, name: str, subject: str) -> None:
        """As `carry_written`, for a playbook or research note. It joins the tip when that wastes no gate."""
        self._tip.note_written(name)
        self._pending_note_subjects.append(subject)
        self._carry_pending_notes()

    def _carry_pending_notes(self, *, at_once: bool = False) -> None:
        if self._pending_note_subjects and (at_once or not self.queue.is_gating):
            self._take_written(self._pending_note_subjects)
            self._pending_note_subjects = []

    async def finish(self, subject: str = "") -> Red | None:
        """End a run: commit what is carried, and gate the tip without earlier build output. Red if that gate fails."""
        await self.catch_up()
        self._carry_pending_notes()
        needs_fresh_gate = self._commit_count > self._commits_at_last_finish and self._gate.had_leftovers()
        if needs_fresh_gate:
            self._gate.start_afresh()
        gated_before = self._tip_report
        await self.commit_carried(subject)
        self._commits_at_last_finish = self._commit_count
        head = self._tip.tip.head
        # If `commit_carried` has made a commit, its gate was the fresh one.
        if needs_fresh_gate and self._tip_report is gated_before and head:
            report = await self._gate.judge(head, self._git.tree_of(head), tuple(self._gate.commands.items()))
            if failed := report.red:
                self._tip_report = self._code_state(), report
                text = f"{head:.8} passed only with the build output of earlier gates; without it {failed.summary}"
                self._recorder.notice("ungated", text)
                return Red(text, failed.output)
        return None

    async def commit_carried(self, subject: str = "") -> None:
        """Give what is carried a commit of its own. The user's own uncommitted inputs get one only with a `subject`."""
        subjects = self._carried_subjects
        carried = self._tip.carried
        if not (subject or subjects) and self._project.prefix + DECISIONS in carried:
            subject = "Record the decisions"
        if not (carried and (subject or subjects)):
            return
        if len(set(subjects)) == 1:
            subject = subjects[0]
        elif not subject:
            subject = "Update the plan"
        if red := await self.commit_as_it_is(subject):
            self._recorder.notice("waiting", f"the plan waits for the next green commit: {red.reason}")

    async def commit_as_it_is(self, subject: str) -> Red | None:
        """Commit the tip's tree, with all that is carried."""
        tip = self._tip.tip
        return await self.land(Candidate(commit=tip.commit, patch=Patch.empty(tip), subject=subject))

    @property
    def _commit_count(self) -> int:
        return self._recorder.tally[Committed]

    def close(self) -> None:
        """Keep the tip's verdict for the next run, unless the run has had no time to confirm it with `finish`."""
        if self._commit_count > self._commits_at_last_finish and self._gate.had_leftovers():
            text = "the run was cut short before its last commit could be gated without earlier build output"
            self._recorder.notice("ungated", f"{text}; `vralphy doctor` or the next run does that")
        elif self._tip_report and self._tip.is_open:
            self._last_verdict.store(self._tip.tip, self._tip_report[1])
