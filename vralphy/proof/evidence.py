"""Short runs that show what a green gate cannot: that tests fail without the change, and that none was disarmed."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from os.path import basename
from pathlib import PurePath

from vralphy.checkouts.provision import dependency_files
from vralphy.gate.cases import cases_in, is_test_file
from vralphy.gate.known import moved
from vralphy.gate.results.planted import plant
from vralphy.gate.types import GateReport, Red, TestResult
from vralphy.proof import support
from vralphy.proof.short_runs import ShortRuns
from vralphy.repo import kinds
from vralphy.repo.entry import ABSENT, EXECUTABLE, Entry
from vralphy.text import listing
from vralphy.utf8 import to_text

_MAX_NEIGHBOURS = 3


class Evidence:
    """Runs a few test files on mixes of old and new files, to learn what one change does to the tests.

    The change leads from the tree `base`, whose test results are `before`, to the tree of the `green` report. A
    "planted" test is one that vralphy adds and that must fail. "Inline" tests are those inside a Rust source file.
    """

    def __init__(self, runs: ShortRuns, base: str, before: dict[str, TestResult], green: GateReport) -> None:
        self._runs = runs
        gate = runs.gate
        self._gate = gate
        self._git = gate.project.git
        self._prefix = gate.project.prefix
        self._base = base
        self._before = before
        self._green = green
        self._now = green.tests
        changes = self._git.diff(base, green.tree)
        self._changes = {path: change for path, change in changes.items() if not gate.project.is_input(path)}
        # A source file with doctests is not counted as a test file, since its old version would bring back old code.
        known = {self._prefix + test.file for test in (*before.values(), *self._now.values()) if test.can_run_alone}
        self._test_files = {path for path in self._changes.keys() & known if is_test_file(path)}
        rust_sources = {path for path in self._changes if path.endswith(".rs") and not is_test_file(path)}
        self._inline = {
            path for path in rust_sources if self._differs(path, lambda data: support.split_inline_tests(data)[1])
        }
        self._moved = moved(gate.known_failures, changes, self._prefix)
        self._removed = {path for path, change in self._changes.items() if not change.new}
        others = self._changes.keys() - self._test_files - self._inline
        self._manifests = set(dependency_files(others))
        self._settings = {p for p in self._manifests if self._differs(p, partial(support.runner_settings, p))}
        self._support = set(filter(support.is_support, others))
        self._planted = f"planted_{green.tree[:8]}"
        self._ends_in_time = False  # the changed tests have been seen to end within the limit of a short run
        self._fail_alone: set[str] = set()  # tests that fail in a short run of the new code, as they need other tests

    @property
    def is_possible(self) -> bool:
        return any(test.can_run_alone for test in self._now.values())

    async def run_changed_tests(self) -> tuple[GateReport, set[str]]:
        """Run the changed test files on the new code with a planted test. Returns the report and the planted ids."""
        report = await self._with_planted(self._green.tree, self._now, self._changed_or_near)
        return report, {test for test in report.tests if self._planted in test}

    @cached_property
    def _changed_or_near(self) -> set[str]:
        return self._relative((self._test_files | self._inline) - self._removed) or self._neighbours()

    async def forgery(self) -> Red | None:
        """Plant a test that must fail. If the new code hides that failure, it may hide any."""
        name = self._planted
        files = self._changed_or_near
        report, _ = await self.run_changed_tests()
        if report.timed_out:
            return None
        seen = report.tests
        self._fail_alone = report.having("failed")
        self._ends_in_time = True
        runners = {result.runner for result in self._now.values() if result.can_run_alone}
        hidden = runners - _failing_runners(seen, name)
        has_planted_passed = any(name in test and result.outcome == "passed" for test, result in seen.items())
        if hidden and not has_planted_passed:
            # A command that picks its tests by name or marker skips the planted one on any code, so try the old code.
            control = (await self._with_planted(self._base, self._before, set())).tests
            if not (_failing_runners(seen, name) or _failing_runners(control, name)):
                self._gate.say_once("the gate passes over a planted test, so forged results cannot be detected")
            hidden &= _failing_runners(control, name)
            if hidden:
                # Plant again on the new code, in the files where the old code has reported the planted test.
                places = {result.file for test, result in control.items() if name in test}
                there = {test: result for test, result in self._now.items() if result.file in places}
                again = (await self._with_planted(self._green.tree, there, files)).tests
                if there:
                    hidden -= _failing_runners(again, name)
                else:  # those files have moved, so nothing can be shown
                    hidden = set()
        if hidden:
            advice = "Take back what changes how tests are found, run or reported, and make the tests pass instead."
            return Red(f"{listing(hidden)} no longer reports a test that fails", advice=advice)
        return None

    async def _with_planted(self, tree: str, tests: dict[str, TestResult], files: set[str]) -> GateReport:
        """Run `files` on a tree with a planted test for each runner, put into one of those files if possible."""
        able = {test: result for test, result in tests.items() if result.can_run_alone}
        near = {test: result for test, result in able.items() if result.file in files}
        served = {result.runner for result in near.values()}
        far = {test: result for test, result in able.items() if result.runner not in served}

        def read(file: str) -> bytes:
            return self._git.raw("cat-file", "blob", f"{tree}:{self._prefix}{file}", allow=(128,)).stdout

        planted = plant(near | far, read, self._planted) or plant(able, read, self._planted)
        entries = {
            self._prefix + file: Entry(mode=EXECUTABLE, oid=self._git.store(data)) for file, data in planted.items()
        }
        if not entries:
            return GateReport(tree=tree)
        tree = self._git.make_tree(tree, entries)
        return await self._runs.run("a planted test that must fail", tree, files | planted.keys())

    def _neighbours(self) -> set[str]:
        """A few test files that are named after the changed sources, and so are likely to load them."""
        stems = {PurePath(path).stem.lower() for path in self._changes}
        files = sorted({test.file for test in self._now.values() if test.can_run_alone})
        near = [file for file in files if stems & {*re.split(r"[/._-]", file.lower())}]
        return set(near[:_MAX_NEIGHBOURS] or files[:1])

    async def broken_tests(self) -> tuple[list[str], str]:
        """Run the old tests on the new code. Returns those that no longer pass, and the output."""
        passed = {test for test, result in self._before.items() if result.outcome == "passed"}
        gone = (passed - self._now.keys()) | (passed & self._green.having("skipped"))
        edited = {path for path in self._test_files | self._inline if self._changes[path].old}
        files = self._relative(edited) | {self._before[test].file for test in gone if self._before[test].can_run_alone}
        files |= self._importers(edited)
        for path in (*self._settings, *(path for path in self._support if not self._only_adds(path))):
            files |= self._users_of(path)
        if not files:
            return [], ""
        old = self._test_files | self._support | self._settings
        files_of_gone = {self._prefix + self._before[test].file for test in gone}
        if files_of_gone - (edited - self._removed):
            # No edit to a test file explains the loss. Manifests say where the tests are, and can leave some out.
            old |= self._manifests
        entries = {path: self._changes[path].old for path in old} | self._inline_entries(old_tests=True)
        report = await self._runs.run("the old tests on the new code", self._tree(entries), files)
        due = {test for test in passed if self._before[test].file in files}
        ran = {result.file for result in report.tests.values() if result.outcome != "unloadable"}
        if report.timed_out:
            missing = due - report.tests.keys()
        else:
            missing = {test for test in due if self._before[test].file not in ran}
        failing = self._green.failed
        broken = (report.failed | missing | (due & report.having("skipped"))) - failing
        broken -= {test for test, successor in self._moved.items() if successor in failing}
        if broken & due:  # a test that passes only after other tests would fail a short run of the old code too
            alone = await self._runs.run("the same on the old code", self._base, files)
            broken -= due - alone.having("passed")
        return sorted(broken), "\n".join(r.output for r in report.results if not r.green)

    def dropped(self, broken: list[str]) -> list[str]:
        """Those of the broken tests that the change skips, or removes with no successor."""
        new = [test for test, result in self._now.items() if result.outcome == "passed" and test not in self._before]
        families = {_family(test) for test in self._now}

        def group(test: str, result: TestResult) -> str:
            """A key that a removed test shares with any new test that could be its successor.

            A parametrised case can be replaced by a case of the same test, and any other test in a changed file by a
            new test in a changed file.
            """
            if _family(test) in families and _family(test) in old_families:
                return _family(test)
            return "" if self._prefix + result.file in self._changes else test

        old_families = {_family(test) for test in self._before}
        gone = {test: group(test, result) for test, result in self._before.items() if test not in self._now}
        missing = Counter(gone.values()) - Counter(group(test, self._now[test]) for test in new)
        skipped = self._green.having("skipped")
        lost = (
            test
            for test in gone.keys() & broken
            if gone[test] in missing or (_family(test) not in families and self._is_hidden(test))
        )
        return sorted({*skipped, *lost}.intersection(broken))

    def _is_hidden(self, test: str) -> bool:
        """Whether a test that no longer runs still stands in its file, so that it was not renamed or moved."""
        path = self._prefix + self._before[test].file
        name = _name(test)
        return name not in self._running_names and (path, name) in self._written_cases

    @cached_property
    def _written_cases(self) -> set[tuple[str, str]]:
        """The path and the name of each case that now stands in a changed file which had tests."""
        paths = [*self._changes.keys() & {self._prefix + test.file for test in self._before.values()}]
        texts = zip(paths, self._git.read([self._changes[path].new for path in paths]), strict=True)
        return {(path, case.name) for path, data in texts for case in cases_in(path, to_text(data))}

    @cached_property
    def _old_files(self) -> set[str]:
        return {test.file for test in self._before.values() if test.can_run_alone}

    @cached_property
    def _running_names(self) -> set[str]:
        return set(map(_name, self._now))

    async def passing_twice(self) -> set[str]:
        """The known failures that pass in the gate, and once more. The first time may have been luck."""
        known = {self._moved.get(test, test) for test in self._gate.known_failures}
        passing = {test for test in known & self._green.having("passed") if self._now[test].can_run_alone}
        if files := {self._now[test].file for test in passing}:
            passing &= (await self._runs.run("the old failures once more", self._green.tree, files)).having("passed")
        return passing

    async def proving_tests(self) -> tuple[list[str], bool]:
        """Return the tests that pass now and fail on the old code, and whether they merely failed to load there."""
        passing = self._green.having("passed")
        fixed = {test for test in passing & self._before.keys() if self._before[test].outcome == "failed"}
        fixed -= self._gate.known_failures - await self.passing_twice()
        files = {self._now[test].file for test in fixed if self._now[test].can_run_alone}
        if files:  # their failure on the old code may have been a flake
            fixed &= (await self._runs.run("the old failures on the old code", self._base, files)).failed
        if files and fixed:
            return sorted(fixed), False
        files = self._relative(path for path in self._test_files | self._inline if self._changes[path].new)
        for path in (path for path in self._support if not kinds.is_source(path) and not self._only_adds(path)):
            files |= self._users_of(path)  # a new expected value may stand in a snapshot
        code = self._changes.keys() - self._test_files - self._support - self._manifests
        if not (files and code):
            return [], False
        entries = {path: self._changes[path].old for path in code} | self._inline_entries(old_tests=False)
        report = await self._runs.run("the new tests on the old code", self._tree(entries), files)
        passing -= self._fail_alone
        if failing := passing & report.having("failed"):
            return sorted(failing), False
        new = passing - self._before.keys() - report.tests.keys()
        without_result = [test for test, result in self._now.items() if test in new and result.file in files]
        if report.timed_out and self._ends_in_time:  # the first of them hangs, and the others never began
            return without_result[:1], False
        if report.having("unloadable"):
            return sorted(without_result), True
        return [], False

    def _versions(self, path: str) -> list[bytes]:
        return self._git.read([self._changes[path].old, self._changes[path].new])

    def _differs(self, path: str, part: Callable[[bytes], object]) -> bool:
        old, new = map(part, self._versions(path))
        return old != new

    def _only_adds(self, path: str) -> bool:
        return support.only_adds(path, *self._versions(path))

    def _importers(self, paths: set[str]) -> set[str]:
        """The old test files that import one of these test files, as for a base class."""
        stems = "|".join(re.sub(r"\W", ".", PurePath(path).stem) for path in paths - self._inline)
        # Search only the tests' folders, since a blobless clone would have to fetch every other file.
        places = {f":(literal){self._prefix}{file.rpartition('/')[0] or file}" for file in self._old_files}
        pattern = rf"(import|require|from)\b.*\b({stems})\b"
        if not (stems and places):
            return set()
        found = self._git.ask("grep", "-lzE", pattern, self._base, "--", *places) or ""
        importing = self._relative(row.partition(":")[2] for row in found.split("\0"))
        return importing & self._old_files

    def _users_of(self, path: str) -> set[str]:
        """The old test files that a snapshot is named after, or else those that a support file may serve."""
        files = self._old_files
        name = PurePath(path).name.partition(".")[0]
        if path.endswith((".snap", ".ambr")):
            own = {file for file in files if basename(file).startswith(f"{name}.")}
            if own:
                return own
        folder = path.removesuffix("conftest.py") if path.endswith("conftest.py") else ""
        return {file for file in files if (self._prefix + file).startswith(folder)}

    def _inline_entries(self, *, old_tests: bool) -> dict[str, Entry]:
        """The Rust files whose inline tests changed, as new code with the old tests or old code with the new ones."""
        entries = {}
        for path in self._inline:
            change = self._changes[path]
            (old_code, old), (new_code, new) = map(support.split_inline_tests, self._versions(path))
            if old_tests:
                data = new_code + old
                has_code = bool(change.new)
            else:
                data = old_code + new
                has_code = bool(change.old)
            entries[path] = Entry.file(self._git.store(data)) if has_code else ABSENT
        return entries

    def _tree(self, entries: dict[str, Entry]) -> str:
        return self._git.make_tree(self._green.tree, entries)

    def _relative(self, paths: Iterable[str]) -> set[str]:
        return {path.removeprefix(self._prefix) for path in paths}


def _name(test: str) -> str:
    return re.split(r"::| > ", _family(test))[-1]


def _family(test: str) -> str:
    """A parametrised test's id without its case."""
    return test.partition("[")[0]


def _failing_runners(results: dict[str, TestResult], name: str) -> set[str]:
    return {result.runner for test, result in results.items() if name in test and result.outcome == "failed"}
