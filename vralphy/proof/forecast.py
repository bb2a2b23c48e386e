"""What the gate will probably report on a change, from one short run. The review can then start beside the gate."""

from pathlib import PurePath

from vralphy.gate.cases import cases_in, is_test_file
from vralphy.gate.counts import Counts
from vralphy.gate.types import CommandResult, GateReport, Red, TestResult
from vralphy.proof.evidence import Evidence
from vralphy.proof.short_runs import ShortRuns
from vralphy.repo import kinds
from vralphy.repo.git import Difference, Git
from vralphy.text import listing
from vralphy.utf8 import to_text

SLOW_SUITE = 3.0  # seconds; with a slower suite, it pays to reject failing work before the gate has run


async def forecast(runs: ShortRuns, *, base: str, tree: str, tip: GateReport) -> GateReport | Red | None:
    """Predict the gate's report on `tree` by running only the changed tests. `tip` is the report on `base`.

    Returns Red if those tests fail and the suite is slow, and None if only the gate can tell.
    """
    project = runs.gate.project
    before = tip.tests
    changes = project.diff_without_inputs(base, tree)
    if all(map(kinds.is_document, changes)) or not any(test.can_run_alone for test in before.values()):
        return _report(tree, before, tip)
    files = {path.removeprefix(project.prefix): change for path, change in changes.items()}
    removed = {file for file, change in files.items() if not change.new}
    kept = {name: test for name, test in before.items() if test.file not in removed}
    guess = _report(tree, kept | _new_files(project.git, files, before), tip)
    seen, planted = await Evidence(runs, base, before, guess).run_changed_tests()
    failures = seen.failed - runs.gate.known_failures - planted
    if failures and not seen.timed_out and tip.seconds >= SLOW_SUITE:
        return await _early_failure(runs, tree, {name: seen.tests[name] for name in failures})
    only_planted_failed = bool(planted) and seen.failed - runs.gate.known_failures == planted
    if not only_planted_failed or seen.timed_out or runs.have_gaps:
        return None
    rerun = {test.file for test in seen.tests.values() if test.can_run_alone}
    others = {name: test for name, test in kept.items() if test.file not in rerun}
    return _report(tree, others | {name: test for name, test in seen.tests.items() if name not in planted}, tip)


async def _early_failure(runs: ShortRuns, tree: str, failures: dict[str, TestResult]) -> Red | None:
    """Confirm failures of the changed tests. None leaves them to the gate.

    A test may pass only after others have run. So a test fails an attempt in this way only once, and after that
    the gate decides.
    """
    files = {test.file for test in failures.values() if test.can_run_alone}
    if not files or not runs.gate.failed_early.isdisjoint(failures):
        return None
    report = await runs.run_alone("the failing tests once more", tree, files)
    failing = report.failed & failures.keys()
    if not failing:
        return None
    runs.gate.failed_early |= failing
    output = "\n".join(result.output for result in report.results if not result.green)
    return Red(f"its tests fail, so the whole suite was not run: {listing(failing, 3)}", output, is_from_gate=True)


def _new_files(git: Git, files: dict[str, Difference], before: dict[str, TestResult]) -> dict[str, TestResult]:
    """A passing placeholder result for each new test file, under the runner of the old files with its suffix."""
    known = {test.file: test.runner for test in before.values() if test.can_run_alone}
    runners = {PurePath(file).suffix: runner for file, runner in known.items()}
    new = [file for file, change in files.items() if change.new and file not in known and is_test_file(file)]
    texts = (to_text(data) for data in git.read(files[file].new for file in new))
    placeholders = {}
    for file, text in zip(new, texts, strict=True):
        runner = runners.get(PurePath(file).suffix)
        if runner and cases_in(file, text):
            placeholders[file] = TestResult(outcome="passed", runner=runner, file=file)
    return placeholders


def _report(tree: str, tests: dict[str, TestResult], tip: GateReport) -> GateReport:
    counts = tip.counts
    if counts:
        now = Counts.of(test.outcome for test in tests.values())
        before = Counts.of(test.outcome for test in tip.tests.values())
        counts += Counts(ran=now.ran - before.ran, skipped=now.skipped - before.skipped)
    result = CommandResult(name="test", command="", green=True, status="", counts=counts, tests=tests)
    return GateReport(tree=tree, results=(result,))
