"""What shows that a green candidate does its task, and what a review has to decide."""

from dataclasses import dataclass

from msgspec import structs

from vralphy.attempt.types import Candidate, Proof
from vralphy.calls.replies import YesNo
from vralphy.gate.evidence import Evidence
from vralphy.gate.gate import Gate
from vralphy.gate.suite import ASK_TO_ALLOW
from vralphy.gate.types import Red, TestResult
from vralphy.land.commit import Green
from vralphy.project.config import Config
from vralphy.repo import kinds
from vralphy.text import clip, listing, one_line

_MAX_NAMES = 50


@dataclass(frozen=True)
class Question:
    """A candidate lands only if a review agrees."""

    proof: Proof  # as it stands without the review
    base: str
    tree: str
    is_about_tests: bool  # old tests fail on the new code, and the task does not allow that
    output: str = ""  # of those tests


async def prove(gate: Gate, green: Green, before: dict[str, TestResult]) -> Proof | Question | Red:
    """`before` has the tests' results on the tip."""
    candidate, config, base, tree = green.candidate, gate.config, green.tip.tree, green.report.tree
    changed = (path for path in gate.project.git.diff(base, tree) if not gate.project.is_input(path))
    has_code = not all(map(kinds.is_document, changed))
    proof, output = Proof("none", is_due=has_code and candidate.needs_proof), ""
    if has_code and green.report.tests and (evidence := Evidence(gate, base, before, green.report)).is_possible:
        if red := await evidence.forgery():
            return red
        broken, output = await evidence.broken_tests()
        if (dropped := evidence.dropped(broken)) and not candidate.may_change_tests:
            reason = f"the suite may not shrink: tests that the change breaks are gone or skipped: {listing(dropped)}"
            return Red(reason, f"{output}\n\n{ASK_TO_ALLOW}")
        tests, only_loading = await evidence.proving_tests()
        proof = structs.replace(proof, broken=tuple(broken[:_MAX_NAMES]))
        if tests:
            proof = structs.replace(proof, kind="tests", tests=tuple(tests[:_MAX_NAMES]), only_loading=only_loading)
    if proof.kind == "none" and candidate.failed_before:
        proof = structs.replace(proof, kind="check")
    is_about_tests = bool(proof.broken) and not candidate.may_change_tests
    if config.side.review is not None and config.gate.proof != "report" and (is_about_tests or proof.is_lacking):
        return Question(proof, base, tree, is_about_tests, clip(output, 8000))
    return _required(proof, config, "reviews are switched off")


def settle(question: Question, answer: YesNo | None, config: Config) -> Proof | Red:
    proof, reason = question.proof, one_line(answer.reason, 500) if answer else "its answer could not be read"
    if answer and answer.verdict:
        return structs.replace(proof, kind="review" if proof.kind == "none" else proof.kind)
    if question.is_about_tests:
        text = f"old tests fail on the new code ({listing(proof.broken, 3)}), and a review does not accept that"
        return Red(f"{text}: {reason}", f"{question.output}\n\n{ASK_TO_ALLOW}")
    if answer:
        return Red(f"no test or check shows that the task is done, and a review says that it is not: {reason}")
    return _required(proof, config, "the review's answer could not be read")


def _required(proof: Proof, config: Config, why: str) -> Proof | Red:
    if proof.is_lacking and config.gate.proof == "require":
        return Red(
            f"no test or check shows that the task is done, and {why}", "Add a test that fails without the change."
        )
    return proof


def with_proof(candidate: Candidate, proof: Proof) -> Candidate:
    return structs.replace(candidate, proof=proof)
