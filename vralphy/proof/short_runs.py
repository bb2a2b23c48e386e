"""Running a few test files on a tree that will never land.

A task runner such as Nx may cache a success, and take it later for one of the whole suite. So a short run that fails
never exits 0, and before the change has passed the gate no short run does.
"""

import time
from collections import Counter
from os.path import dirname

from msgspec import structs

from vralphy.gate.cases import is_test_file
from vralphy.gate.flaky import selection
from vralphy.gate.gate import Gate
from vralphy.gate.types import GateReport
from vralphy.journal.events import ProofRun
from vralphy.repo.entry import Entry
from vralphy.repo.saves import scratch_commit

_TIMES_THE_GATE = 5
_LEAST_SECONDS = 20.0
_COMMENTS = {
    (".py",): b"\n\n# a short run\n",
    (".js", ".jsx", ".cjs", ".mjs", ".ts", ".tsx", ".cts", ".mts", ".go", ".rs"): b"\n// a short run\n",
}


class ShortRuns:
    """The short test runs for one change. Reports are cached by tree and files. `what` names a run for the user."""

    def __init__(self, gate: Gate, commands: dict[str, str], *, is_gated: bool) -> None:
        self.gate = gate
        self._commands = tuple(commands.items())
        self.is_gated = is_gated  # the change has passed the gate
        self.have_gaps = False  # a run before the gate has missed some of its files
        self._reports: dict[tuple[str, frozenset[str]], GateReport] = {}

    async def run(self, what: str, tree: str, files: set[str]) -> GateReport:
        """Run these test files on a tree. Only the report's tests and output mean anything, not its exit status."""
        key = (tree, frozenset(files))
        if report := self._reports.get(key):
            return report
        started = time.monotonic()
        report = await self._run_in_passes(what, self._marked(tree, files), files)
        outcomes = Counter(test.outcome for test in report.tests.values())
        parts = [f"{number} {name}" for name, number in sorted(outcomes.items())]
        if report.timed_out:
            parts.append("timed out")
        self._announce(what, ", ".join(parts) or "no result", started)
        if self.is_gated or not self._missed(report, files):
            self._reports[key] = report
        else:
            self.have_gaps = True
        return report

    async def run_alone(self, what: str, tree: str, files: set[str]) -> GateReport:
        """Run these files as they are, while no other test run could disturb them."""
        started = time.monotonic()
        commit = scratch_commit(self.gate.project.git, None, tree, what)
        spec = structs.replace(self.gate.spec(commit, tree, self._commands), timeout=self._timeout)
        report = await self.gate.judge_in_spare(selection(spec, files), alone=self.gate.jobs.is_automatic)
        self._announce(what, f"{len(report.failed)} failed", started)
        return report

    async def run_all(self, what: str, tree: str) -> GateReport:
        """Run the whole suite on a tree, for a runner whose test files cannot be selected."""
        key = (tree, frozenset[str]())
        if report := self._reports.get(key):
            return report
        started = time.monotonic()
        commit = scratch_commit(self.gate.project.git, None, tree, what)
        spec = selection(self.gate.spec(commit, tree, self._commands), set())
        report = await self.gate.judge_in_spare(structs.replace(spec, timeout=self._timeout, is_uncached=True))
        self._reports[key] = report
        self._announce(what, "red" if report.red else "green", started)
        return report

    def _announce(self, what: str, result: str, started: float) -> None:
        self.gate.runner.emit(ProofRun(what=what, result=result, seconds=round(time.monotonic() - started, 3)))

    @property
    def _timeout(self) -> float:
        return min(self.gate.config.gate.timeout, max(_TIMES_THE_GATE * self.gate.slowest, _LEAST_SECONDS))

    async def _run_in_passes(self, what: str, tree: str, files: set[str]) -> GateReport:
        """In `a && b`, a failure in `a` keeps `b` from running, so the files that were missed get another pass."""
        gate = self.gate
        report = GateReport(tree=tree)
        spec = gate.spec(scratch_commit(gate.project.git, None, tree, what), tree, self._commands)
        spec = structs.replace(spec, may_pass=self.is_gated, timeout=self._timeout)
        while True:
            latest = await gate.judge_in_spare(selection(spec, files))
            report = structs.replace(report, results=report.results + latest.results)
            missed = self._missed(latest, files)
            needs_another_pass = self.is_gated and latest.red and missed
            if not needs_another_pass or missed == files or latest.timed_out:
                return report
            files = missed

    def _missed(self, report: GateReport, files: set[str]) -> set[str]:
        """The test files that a run has not finished. A package's compile error counts as the result of all files."""
        results = report.tests.values()
        has_compile_error = any(test.outcome == "unloadable" and not test.file for test in results)
        if has_compile_error or (report.timed_out and results):
            return set()
        known = {test.file for test in (self.gate.old_tests or {}).values()}
        reached = {test.file for test in results}.difference(*(result.cut_off for result in report.results))
        return {file for file in files - reached if file in known or is_test_file(file)}

    def _marked(self, tree: str, files: set[str]) -> str:
        """Add a comment to one test file in each folder, so that no cache takes the tree for one that is gated."""
        git = self.gate.project.git
        prefix = self.gate.project.prefix
        paths = {dirname(file): prefix + file for file in sorted(files) if _comment_for(file)}.values()
        if not paths:
            return tree
        entries = {}
        for row in git.paths("ls-tree", "-z", "--full-tree", tree, "--", *paths):
            mode, _, name, path = row.replace("\t", " ", 1).split(" ", 3)
            [data] = git.read([Entry.of(mode, name)])
            if Entry.of(mode, name).is_file and b"\0" not in data:
                entries[path] = Entry.of(mode, git.store(data + _comment_for(path)))
        return git.make_tree(tree, entries) if entries else tree


def _comment_for(path: str) -> bytes:
    return next((comment for suffixes, comment in _COMMENTS.items() if path.endswith(suffixes)), b"")
