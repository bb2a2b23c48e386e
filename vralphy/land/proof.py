"""Whether a job's work may land, beyond the gate: short runs of selected tests find facts, and one review decides.

Both start ahead of the gate, on a forecast of its report. If the report turns out otherwise, the facts are found again.
"""

from dataclasses import dataclass

import anyio
from anyio.abc import TaskGroup
from msgspec import structs

from vralphy.attempt.types import Candidate, Proof
from vralphy.errors import MustWait, Stop
from vralphy.gate.gate import Gate
from vralphy.gate.types import GateReport, Red
from vralphy.land import findings, review
from vralphy.land.combine import combine
from vralphy.land.commit import Green
from vralphy.land.review import Reviewer, Verdict
from vralphy.proof import suite
from vralphy.proof.forecast import forecast
from vralphy.proof.short_runs import ShortRuns
from vralphy.repo import kinds
from vralphy.repo.git import Git
from vralphy.settings.config import Config
from vralphy.tip.state import Patch, Tip

_HEAD_START = 2.0  # seconds that a review waits for the gate, so that a gate which fails at once costs no engine call


def reviews_are_on(config: Config) -> bool:
    return config.side.review is not None and config.gate.proof != "report"


@dataclass(frozen=True, kw_only=True)
class _Found:
    """A proof, with the patch and the test results for which it was found. It is reused while those stay the same."""

    patch: Patch
    changed_results: object
    proof: Proof


class Prover:
    """Proves one candidate, and any version of it that a git hook rewrites. Its review runs in `group`.

    Call `start` before the gate, and `decide` once the gate is green.
    """

    def __init__(self, gate: Gate, candidate: Candidate, reviewer: Reviewer, group: TaskGroup) -> None:
        self._gate = gate
        self._config = gate.config
        self._reviewer = reviewer
        self._group = group
        self._runs = ShortRuns(gate, gate.commands or candidate.first_gate, is_gated=False)
        self._found: _Found | None = None
        self._is_gated = anyio.Event()
        self._answered: anyio.Event | None = None  # set when the latest review has ended
        self._error: MustWait | Stop | None = None

    async def start(self, candidate: Candidate, tip: Tip, baseline: GateReport | None) -> Red | None:
        """Find the facts and start the review ahead of the gate. Returns Red only for a failure that needs no gate."""
        project = self._gate.project
        combined = combine(project, candidate.patch, tip)
        if combined.conflict:
            return None
        if not reviews_are_on(self._config):
            changes = project.git.diff(tip.tree, combined.tree)
            has_results = bool(baseline and baseline.tests)
            lost = suite.inspect_changes(project.git, changes, has_results=has_results)
            return shrinks(lost) if lost and not candidate.may_change_tests else None
        if not (candidate.needs_proof and baseline) or baseline.red:
            return None
        report = await forecast(self._runs, base=tip.tree, tree=combined.tree, tip=baseline)
        if isinstance(report, Red):
            return report
        if report:
            proof = await findings.find(self._runs, candidate, base=tip.tree, tip=baseline, report=report)
            if isinstance(proof, Proof) and not self._runs.have_gaps:
                self._found = _Found(
                    patch=candidate.patch, changed_results=_changed_results(baseline, report), proof=proof
                )
                if self._needs_review(candidate, proof) and not self._reviewer.known(candidate, proof):
                    self._start_review(candidate, proof)
        return None

    async def decide(self, green: Green, baseline: GateReport | None, *, patience: float) -> Proof | Red | None:
        """The verdict on green work. None if the review needs over `patience` seconds more: `wait`, and ask again."""
        self._runs.is_gated = True
        self._is_gated.set()
        candidate = green.candidate
        proof = await self._find(green, baseline)
        if isinstance(proof, Red):
            return proof
        if not self._needs_review(candidate, proof):
            return self._without_review(proof)
        with anyio.move_on_after(patience):
            whole = _with_generated_source(self._gate.project.git, green)
            while not (verdict := self._verdict(candidate, whole, proof)):
                if not self._answered or self._answered.is_set():
                    self._start_review(whole, proof)
                await self.wait()
            if not verdict.is_yes:
                return review.refusal(candidate, proof, verdict)
            return structs.replace(proof, kind="review" if proof.kind == "none" else proof.kind)
        return None

    def _verdict(self, candidate: Candidate, whole: Candidate, proof: Proof) -> Verdict | None:
        """A no on the engine's own files stands, but a yes must cover `whole`, which adds what the gate generated."""
        own = self._reviewer.known(candidate, proof)
        if own and not own.is_yes:
            return own
        return self._reviewer.known(whole, proof)

    async def wait(self) -> None:
        """Wait for the review that is under way to end, and raise its error if it had one."""
        assert self._answered
        await self._answered.wait()
        if self._error:
            raise self._error

    async def _find(self, green: Green, baseline: GateReport | None) -> Proof | Red:
        candidate = green.candidate
        base = green.tip.tree
        report = green.report
        found = self._found
        if red := await findings.swallowed_failures(self._runs, base=base, tip=baseline, report=report):
            return red
        changed_results = _changed_results(baseline, report)
        has_generated = report.tree != green.combined.tree
        if found and found.patch == candidate.patch and found.changed_results == changed_results and not has_generated:
            # If the runner reports no single results, the forecast cannot have seen lost tests, but the counts can.
            is_settled = found.proof.lost or candidate.may_change_tests
            if is_settled or not suite.shrinking(self._gate.project.git, base, baseline, report):
                return found.proof
        proof = await findings.find(self._runs, candidate, base=base, tip=baseline, report=report)
        if isinstance(proof, Proof):
            self._found = _Found(patch=candidate.patch, changed_results=changed_results, proof=proof)
        return proof

    def _needs_review(self, candidate: Candidate, proof: Proof) -> bool:
        if candidate.is_only_ticked:
            return not candidate.checks
        if candidate.is_only_notes:
            return True
        if not reviews_are_on(self._config):
            return False
        is_routine = candidate.needs_proof and candidate.has_code and self._config.gate.proof != "tests"
        return bool(is_routine or proof.is_lacking or review.concerns(candidate, proof) or self._reviewer.refusals)

    def _without_review(self, proof: Proof) -> Proof | Red:
        if proof.lost:
            return shrinks(list(proof.lost))
        if proof.is_lacking and self._config.gate.proof == "require":
            reason = "no test or check shows that the task is done, and reviews are switched off"
            return Red(reason, advice="Add a test that fails without the change.")
        return proof

    def _start_review(self, candidate: Candidate, proof: Proof) -> None:
        if self._error:
            raise self._error
        self._answered = anyio.Event()
        self._group.start_soon(self._review, candidate, proof, self._answered)

    async def _review(self, candidate: Candidate, proof: Proof, answered: anyio.Event) -> None:
        """Run the review. An error is kept for `wait` to raise, since it matters only if the gate turns out green."""
        with anyio.move_on_after(_HEAD_START):
            await self._is_gated.wait()
        try:
            await self._reviewer.ask(candidate, proof)
        except (MustWait, Stop) as error:
            self._error = error
        answered.set()


def shrinks(problems: list[str]) -> Red:
    """The refusal of a change that shrinks the test suite, for when there is no review that could allow it."""
    return Red(f"the suite may not shrink: {'; '.join(problems)}", advice=suite.MOVING_IS_FINE)


def _with_generated_source(git: Git, green: Green) -> Candidate:
    """The candidate, with the source files that the gate has written into its commit."""
    candidate = green.candidate
    generated = git.diff(green.combined.tree, green.report.tree)
    entries = {path: change.new for path, change in generated.items() if kinds.is_source(path)}
    if not entries:
        return candidate
    patch = structs.replace(candidate.patch, tree=git.make_tree(candidate.patch.tree, entries))
    return structs.replace(candidate, patch=patch)


def _changed_results(tip: GateReport | None, report: GateReport) -> object:
    """A value to compare reports by: the tip's tests whose results differ now, and whether any test can run alone."""
    now = report.tests
    before = tip.tests if tip else {}
    changed = {name: now.get(name) for name, test in before.items() if now.get(name) != test}
    return changed, any(test.can_run_alone for test in now.values())
