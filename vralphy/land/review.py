"""The read-only review of a change against its task. Verdicts are stored, so no change is reviewed twice."""

import hashlib
import re

from msgspec import Struct, structs

from vralphy.attempt.actors import task_prompt
from vralphy.attempt.types import Assignment, Candidate, Proof
from vralphy.calls.ask import read_only_call
from vralphy.calls.caller import Caller, Request
from vralphy.calls.prompts import Prompt
from vralphy.calls.replies import YesNo, json_in
from vralphy.errors import MustWait
from vralphy.gate.types import Red
from vralphy.plan.specs import INLINE_CHARACTERS
from vralphy.proof.suite import ASK_TO_ALLOW
from vralphy.repo.prompt_diff import prompt_diff
from vralphy.text import listing, one_line
from vralphy.workspace.workspace import Workspace

_TRIES = 2
_SAYS_NO = re.compile(r'(?<!\\)"verdict"\s*:\s*false')
# The parts of a diff that vary with other work in the same files: the index lines and the hunk headers.
_POSITIONS = re.compile(rb"(?m)^index .*\n(?=--- )|^@@ .*")


class _Criterion(Struct):
    criterion: str
    met: bool


class _Answer(Struct):
    """A review's answer: a verdict, or a list of criteria, since some engines answer as they do about the specs."""

    verdict: bool | None = None
    reason: str = ""
    criteria: list[_Criterion] = []

    def as_yes_or_no(self) -> YesNo | None:
        if self.verdict is not None:
            return YesNo(self.verdict, self.reason)
        if not self.criteria:
            return None
        unmet = [item.criterion for item in self.criteria if not item.met]
        if unmet:
            return YesNo(verdict=False, reason=f"not met: {listing(unmet)}")
        return YesNo(verdict=True, reason="")


class Verdict(Struct, frozen=True, kw_only=True):
    is_yes: bool
    reason: str
    told: frozenset[str]  # the findings against the change that the review knew of


def _answer_in(text: str) -> YesNo | None:
    """The verdict in a review's reply. A reply with both a yes and a no has none, since the yes may be a quotation."""
    said = json_in(text, _Answer)
    answer = said.as_yes_or_no() if said else None
    if answer and answer.verdict and _SAYS_NO.search(text):
        return None
    return answer


def concerns(candidate: Candidate, proof: Proof) -> frozenset[str]:
    """The broken and lost tests, which keep a change from landing unless a review accepts them."""
    if candidate.may_change_tests:
        return frozenset()
    return frozenset((*proof.broken, *proof.lost))


def forget_verdicts(caller: Caller, label: str) -> None:
    """Drop the verdicts of a job that has ended, so that it is reviewed afresh if the user has it tried again."""
    caller.recorder.journal.put(_journal_key(caller, label), None)


def _journal_key(caller: Caller, label: str) -> str:
    return f"verdicts:{caller.project.key}:{label}"


class Reviewer:
    """Reviews the versions of one job's work. The verdicts are kept in the journal, so that they outlast a crash."""

    def __init__(self, caller: Caller, workspace: Workspace, assignment: Assignment, gate: tuple[str, ...]) -> None:
        self._caller = caller
        self._workspace = workspace
        self._assignment = assignment
        self._gate = gate
        self._project = caller.project
        self._journal = caller.recorder.journal
        self._key = _journal_key(caller, assignment.task.label)
        self._diff_digests: dict[tuple[str, str], bytes] = {}  # the digests of diffs, by base tree and new tree

    def _verdicts(self) -> dict[str, Verdict]:
        return self._journal.get(self._key, dict[str, Verdict]) or {}

    def _digest(self, candidate: Candidate) -> str:
        """A hash of the task and the change. It stays the same after a rebase, and after an edit of the plan."""
        patch = candidate.patch
        trees = (patch.base, patch.tree)
        if trees not in self._diff_digests:
            options = "-r", "-p", "--unified=0", "--full-index", "--no-ext-diff"
            without_plan = f":(exclude,literal){self._project.plan_path}"
            diff = self._project.git.raw("diff-tree", *options, *trees, "--", without_plan).stdout
            self._diff_digests[trees] = hashlib.sha256(_POSITIONS.sub(b"", diff) or patch.base.encode()).digest()
        parts = self._assignment.source, candidate.outcome == "done", self._diff_digests[trees], patch.inputs
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    @property
    def refusals(self) -> list[str]:
        """Why reviews have refused versions of this job's work."""
        return [verdict.reason for verdict in self._verdicts().values() if not verdict.is_yes]

    def known(self, candidate: Candidate, proof: Proof) -> Verdict | None:
        """The stored verdict on this change, if any. A yes counts only if its review was told of every concern."""
        verdict = self._verdicts().get(self._digest(candidate))
        if verdict and verdict.is_yes and not concerns(candidate, proof) <= verdict.told:
            return None
        return verdict

    async def ask(self, candidate: Candidate, proof: Proof) -> None:
        """Review the candidate, which the workspace must hold, and store the verdict. May raise MustWait or Stop."""
        prompt = self._prompt(candidate, proof)
        request = Request(
            phase="review", prompt=prompt, title=self._assignment.task.title, engine=self._caller.config.side.review
        )
        for _ in range(_TRIES):
            reply = await read_only_call(self._caller, self._workspace, request)
            if answer := _answer_in(reply.text):
                reason = one_line(answer.reason, 1000)
                verdict = Verdict(is_yes=answer.verdict, reason=reason, told=concerns(candidate, proof))
                self._journal.put(self._key, self._verdicts() | {self._digest(candidate): verdict})
                return
        raise MustWait("its review gave no readable answer, twice; it must end with a JSON `verdict` and `reason`")

    def _prompt(self, candidate: Candidate, proof: Proof) -> Prompt:
        assignment = self._assignment
        project = self._project
        patch = candidate.patch
        if candidate.is_only_ticked:
            names = listing(candidate.left_out, 50)
            advice = f"\nThese files are not in the repository, and count for nothing: {names}\n" if names else ""
            return task_prompt(structs.replace(assignment, advice=advice), "confirm.md", self._gate)
        diff = prompt_diff(
            project.git, patch.base, patch.tree, limit=INLINE_CHARACTERS, without=project.plan_path.__eq__
        )
        return task_prompt(
            structs.replace(assignment, advice=self._findings(candidate, proof)),
            "proof.md",
            self._gate,
            diff=diff,
            broken=() if candidate.may_change_tests else proof.broken,
            output=proof.output,
            is_partial=candidate.outcome != "done",
        )

    def _findings(self, candidate: Candidate, proof: Proof) -> str:
        """The findings, for the end of the prompt. They stay out of the template, which a project may replace."""
        lines = []
        if proof.tests:
            how = "do not load" if proof.only_loading else "fail"
            lines.append(f"These tests pass now, and {how} on the old code: {listing(proof.tests, 20)}")
        elif proof.kind == "check":
            lines.append("The task's check, or the gate that it repairs, fails without the change.")
        else:
            lines.append("No test was seen to fail without the change.")
        if proof.broken:
            lines.append(f"These tests, as they were before, fail on the new code: {listing(proof.broken, 20)}")
        if candidate.may_change_tests:
            lines.append("The user allows this task to change and to remove tests.")
        lines += [f"The suite shrinks: {text}" for text in proof.lost]
        lines += [f"A lint or type rule may be switched off: {one_line(text)}" for text in proof.rules]
        lines += [f"A review of an earlier version said no: {reason}" for reason in self.refusals[-3:]]
        return "\n## Findings\n" + "".join(f"- {line}\n" for line in lines)


def refusal(candidate: Candidate, proof: Proof, verdict: Verdict) -> Red:
    reason = verdict.reason or "it gave no reason"
    if candidate.is_only_ticked:
        return Red(f"the task was ticked with no change, and a review does not confirm it: {reason}")
    if not concerns(candidate, proof):
        return Red(f"a review says that the change does not do its task: {reason}")
    if proof.broken:
        finding = f"old tests fail on the new code ({listing(proof.broken, 3)})"
    else:
        finding = f"the suite shrinks ({'; '.join(proof.lost)})"
    return Red(f"{finding}, and a review does not accept that: {reason}", proof.output, advice=ASK_TO_ALLOW)
