"""Finding the facts about a change that its review is given, and the kinds of cheating that no review can excuse."""

from msgspec import structs

from vralphy.attempt.types import Candidate, Proof
from vralphy.gate import known
from vralphy.gate.cases import is_test_file
from vralphy.gate.types import GateReport, Red
from vralphy.proof import lint_rules, suite
from vralphy.proof.evidence import Evidence
from vralphy.proof.short_runs import ShortRuns
from vralphy.proof.suite import ASK_TO_ALLOW
from vralphy.proof.support import is_support
from vralphy.repo import kinds
from vralphy.text import clip, listing

_MAX_NAMES = 50


async def find(
    runs: ShortRuns, candidate: Candidate, *, base: str, tip: GateReport | None, report: GateReport
) -> Proof | Red:
    """Gather the evidence on a candidate. `tip` is the gate's report on the tree `base`; `report` adds the candidate.

    Returns Red for a forged test result, and for a test that the change breaks and then removes or skips.
    """
    project = runs.gate.project
    changes = project.diff_without_inputs(base, report.tree)
    has_code = not all(map(kinds.is_document, changes))
    lost = [] if candidate.may_change_tests else suite.shrinking(project.git, base, tip, report)
    rules = [] if candidate.first_gate else lint_rules.switched_off(project.git, changes)
    evidence = Evidence(runs, base, tip.tests if tip else {}, report)
    proof = Proof(
        kind="check" if candidate.failed_before else "none",
        lost=tuple(lost),
        rules=tuple(rules[:_MAX_NAMES]),
        fixed=frozenset(await evidence.passing_twice()),
        is_due=has_code and candidate.needs_proof,
    )
    if lost and (red := await _check_whole_old_suite(runs, base, tip, report)):
        return red
    if not (has_code and evidence.is_possible):
        return proof
    if red := await evidence.forgery():
        return red
    broken, output = await evidence.broken_tests()
    dropped = evidence.dropped(broken)
    if dropped and not candidate.may_change_tests:
        return _refusal(f"tests that the change breaks are gone or skipped: {listing(dropped)}", output)
    tests, only_loading = await evidence.proving_tests()
    return structs.replace(
        proof,
        kind="tests" if tests else proof.kind,
        tests=tuple(tests[:_MAX_NAMES]),
        only_loading=only_loading and bool(tests),
        broken=tuple(broken[:_MAX_NAMES]),
        output=clip(output, 8000) if broken else "",
    )


async def _check_whole_old_suite(runs: ShortRuns, base: str, tip: GateReport | None, report: GateReport) -> Red | None:
    """Where tests cannot be run one by one, the whole old suite must pass on the new code before it may shrink."""
    project = runs.gate.project
    before = tip.tests if tip else {}
    git = project.git
    changes = project.git.diff(base, report.tree)
    edits = {path: change for path, change in changes.items() if is_test_file(path) or is_support(path)}
    skipped = {test for test in report.having("skipped") & before.keys() if before[test].outcome == "passed"}
    silenced = [test for test in skipped if not before[test].can_run_alone]
    if silenced and not edits:
        return _refusal(f"the new code makes these tests skip: {listing(silenced)}", "")
    all_tests = (*before.values(), *report.tests.values())
    selectable_files = {project.prefix + test.file for test in all_tests if test.can_run_alone}
    others = {path: change for path, change in edits.items() if path not in selectable_files}
    if not others:
        return None
    if selectable_files and not suite.inspect_changes(git, others):
        return None
    tree = git.make_tree(report.tree, {path: change.old for path, change in others.items()})
    old_suite = await runs.run_all("the old tests on the new code", tree)
    if red := old_suite.red:
        return _refusal("tests are gone or skipped, and the old ones fail on the new code", red.output)
    return None


def _refusal(reason: str, output: str) -> Red:
    return Red(f"the suite may not shrink: {reason}", output, advice=ASK_TO_ALLOW)


async def swallowed_failures(runs: ShortRuns, *, base: str, tip: GateReport | None, report: GateReport) -> Red | None:
    """Red if tests have newly failed although the gate's command exited with 0, as it does after `|| true`."""
    gate = runs.gate
    before = tip.tests if tip else {}
    now = report.tests
    moved = known.moved(gate.known_failures, gate.project.git.diff(base, report.tree), gate.project.prefix)
    new = report.failed - gate.known_failures - {*moved.values()}
    new = {test for test in new if test not in before or before[test].outcome == "passed"}
    alone = {test for test in new if now[test].can_run_alone}
    # A runner that retries a test lists each try, as "name #2" and so on. One that passed on a retry has not failed.
    retried = {test.rpartition(" #")[0] for test in report.having("passed")} if new else set()
    failures = set()
    if tip:
        for test in new - alone:
            without_number = test.rpartition(" #")[0] or test
            if test not in retried and without_number not in retried:
                failures.add(test)
    if alone:
        files = {now[test].file for test in alone}
        rerun = await runs.run("the tests that failed", report.tree, files)
        failures |= alone & rerun.failed
    if failures:
        return Red(f"the gate's command succeeded, but these tests failed: {listing(failures)}", is_from_gate=True)
    return None
