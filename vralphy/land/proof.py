"""What shows that a green candidate does its task, and what a review has to decide."""

from dataclasses import dataclass, field

from msgspec import structs

from vralphy.attempt.types import Candidate, Proof
from vralphy.calls.replies import YesNo
from vralphy.gate.cases import may_hold_tests
from vralphy.gate.evidence import Evidence
from vralphy.gate.gate import Gate
from vralphy.gate.suite import ASK_TO_ALLOW
from vralphy.gate.support import is_support
from vralphy.gate.types import Red, TestResult
from vralphy.land.commit import Green
from vralphy.project.config import Config
from vralphy.repo import kinds
from vralphy.text import clip, listing, one_line

_MAX_NAMES = 50


@dataclass(frozen=True)
class Question:
    """A candidate lands only if a review agrees."""

    base: str
    tree: str
    broken: tuple[str, ...] = ()  # old tests that fail on the new code, though the task does not allow that
    output: str = ""  # of those tests


@dataclass(frozen=True)
class Findings:
    """What is known about one candidate, so that no short run or review is paid for twice."""

    proofs: dict[tuple[str, str], tuple[Proof, str]] = field(default_factory=dict)  # with output, by base and tree
    answers: dict[tuple[str, ...], YesNo | None] = field(default_factory=dict)  # by the broken tests in the question


def certain_question(gate: Gate, candidate: Candidate, tests: dict[str, TestResult]) -> Question | None:
    """The question, if it is plain before the gate that no test or check will prove the work. `tests` are the tip's."""
    patch, config = candidate.patch, gate.config
    changed = [path for path in gate.project.git.diff(patch.base, patch.tree) if not gate.project.is_input(path)]
    if candidate.proof or candidate.failed_before or not candidate.needs_proof or not _reviews_are_on(config):
        return None
    has_tests = any(may_hold_tests(path) or is_support(path) for path in changed) or gate.known_failures
    if all(map(kinds.is_document, changed)) or (has_tests and any(test.can_run_alone for test in tests.values())):
        return None
    return Question(patch.base, patch.tree)


def _reviews_are_on(config: Config) -> bool:
    return config.side.review is not None and config.gate.proof != "report"


async def prove(gate: Gate, green: Green, before: dict[str, TestResult], known: Findings) -> Proof | Question | Red:
    """`before` has the tests' results on the tip."""
    config, trees = gate.config, (green.tip.tree, green.report.tree)
    if isinstance(found := known.proofs.get(trees) or await _measure(gate, green, before), Red):
        return found
    proof, output = known.proofs[trees] = found
    question = Question(*trees, () if green.candidate.may_change_tests else proof.broken, clip(output, 8000))
    if not (_reviews_are_on(config) and (question.broken or proof.is_lacking)):
        return _required(proof, config, "reviews are switched off")
    if question.broken in known.answers:
        return _settle(proof, question, known.answers[question.broken], config)
    return question


async def _measure(gate: Gate, green: Green, before: dict[str, TestResult]) -> tuple[Proof, str] | Red:
    """The proof without a review, and the output of the old tests that fail."""
    candidate, base, tree = green.candidate, green.tip.tree, green.report.tree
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
    return proof, output


def _settle(proof: Proof, question: Question, answer: YesNo | None, config: Config) -> Proof | Red:
    reason = one_line(answer.reason, 500) if answer else "its answer could not be read"
    if answer and answer.verdict:
        return structs.replace(proof, kind="review" if proof.kind == "none" else proof.kind)
    if question.broken:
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
