"""The run's gate: its commands, the files that it needs, and its reports so far."""

import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

import anyio
from msgspec import structs

from vralphy.checkouts.provision import dependency_files
from vralphy.checkouts.store import CheckoutStore
from vralphy.errors import Stop
from vralphy.gate import flaky, known, user_files
from vralphy.gate.checkouts import AnyTree, Checkouts
from vralphy.gate.clean import CleanCheckout, Inputs
from vralphy.gate.jobs import Jobs
from vralphy.gate.runner import Runner
from vralphy.gate.types import NOT_RUN, CommandResult, GateReport, JudgeSpec, TestResult
from vralphy.gate.user_files import Paths
from vralphy.globs import matcher
from vralphy.journal.events import Flaky, Notice, ProofRun, Queued
from vralphy.repo import kinds
from vralphy.repo.entry import Entry
from vralphy.repo.git import Difference
from vralphy.settings.config import Config, Threads
from vralphy.text import listing

_KEPT_REPORTS = 100
_KEPT_RESULTS = 100_000
_WITHOUT_HOOKS = (
    "the gate is green only without the hooks that record each test's result, so it runs without them:"
    " no test can prove a task, and forged results go unchecked"
)
_CLASHED = (
    "the gate was red beside other test runs and green alone, so from now on one runs at a time;"
    " they may share a file or a database"
)
Changes = dict[str, Difference]
Commands = tuple[tuple[str, str], ...]


class OtherMachines(Protocol):
    """The workers of a cluster, which gate commits in clean checkouts of their own."""

    @property
    def count(self) -> int: ...

    @property
    def had_leftovers(self) -> bool: ...

    async def judge(self, spec: JudgeSpec, runner: Runner, *, is_spare: bool) -> GateReport | None:
        """Run the gate on a worker. Returns None if no worker can."""

    def start_afresh(self) -> None: ...


class Gate:
    """Runs the project's commands on commits in clean checkouts, and caches each tree's report.

    Before it believes a red result, it rules out other causes: a flaky test, a clash with another test run, vralphy's
    own hooks in the test runner, and files of the user's that no commit holds. The "tip" is the tree that the run's new
    work starts from.
    """

    def __init__(self, store: CheckoutStore, config: Config, runner: Runner, *, inputs: Inputs) -> None:
        self.project = store.project
        self.config = config
        self.runner = runner
        self.commands = config.gate.commands
        self.pinned_setup_settings = config.threads  # the [threads] settings as the project's config file has them
        self._user_files: Paths | None = None  # None until a gate run has shown which of the user's files it needs
        self.always_written: set[str] | None = None  # the paths that the first gate run wrote; None before that run
        self.output: tuple[str, ...] = ()  # the new files that the first gate run left behind
        self.landed: set[str] = set()  # the trees that are or were the tip
        self.known_failures = known.read(self.project.root)
        self.old_tests: Mapping[str, TestResult] | None = None  # the tip's test results; None before its first report
        self.lacks_setup = False  # the set-up command fails on the tip too
        self.slowest = 0.0  # the seconds of the longest gate run that did not time out
        self.failed_early: set[str] = set()  # the tests that have already failed an attempt before its gate ran
        self._has_hooks = True
        self.elsewhere: OtherMachines | None = None
        self._notices_given: set[str] = set()
        self.checkouts = Checkouts(store, use="gate", landed=self.landed, inputs=inputs)
        # Runs of a few tests on throwaway trees get their own checkouts, so that they cannot affect a real gate run.
        self._spares = Checkouts(store, use="trial", landed=AnyTree(), inputs=inputs)
        self._for_scenarios = Checkouts(store, use="scenario", landed=(), inputs=inputs)
        self._check_lock = anyio.Lock()
        self.jobs = Jobs(config.gate.jobs, runner.sandbox, on_wait=lambda: runner.emit(Queued("waiting")))
        self._reports: dict[object, GateReport] = {}
        self._report_locks: dict[object, anyio.Lock] = defaultdict(anyio.Lock)

    @property
    def user_files(self) -> Paths:
        """The files outside git that each checkout gets a copy of, beyond `[threads] copy`."""
        if self._user_files is None and self.config.gate.clean is False:
            self._user_files = user_files.every_one(self.project, self.config.threads, " ".join(self.commands.values()))
        return self._user_files or ()

    @property
    def width(self) -> int:
        """How many commits can be gated at once. In a cluster, `gate.jobs` applies to each machine."""
        if self._user_files is None:
            return 1
        if self.elsewhere:
            return (self.config.gate.jobs or 1) * max(self.elsewhere.count, 1)
        return self.jobs.limit

    @property
    def is_self_contained(self) -> bool:
        """Whether the gate has run only on this machine, with the result hooks, and without extra user files."""
        return self._user_files == () and self._has_hooks and not self.elsewhere

    def take_as_first(self, report: GateReport) -> None:
        """Learn from an earlier run's green report what this run's first gate would have shown."""
        self._user_files = ()
        self._learn_from(report)

    def use_commands(self, commands: dict[str, str]) -> None:
        self.commands = commands

    def use_threads(self, threads: Threads) -> None:
        """Use a set-up command and copies that vralphy has found, in every checkout from now on."""
        self.config = replace(self.config, threads=threads)

    def take_found_threads(self) -> Threads | None:
        """The [threads] settings, if they have changed since the last call and so need to be pinned."""
        threads = self.config.threads
        before = self.pinned_setup_settings
        self.pinned_setup_settings = threads
        return None if threads == before else threads

    def read_known_failures(self, root: Path) -> None:
        self.known_failures = known.read(root)

    def note_tip(self, tree: str) -> None:
        self.landed.add(tree)

    def note_landed(self, report: GateReport) -> None:
        """Record that the report's tree has become the tip."""
        self.landed.add(report.tree)
        self.old_tests = report.tests
        self.lacks_setup = bool(report.failed_setup)

    async def judge(self, commit: str, tree: str, commands: Commands, *, changes: Changes | None = None) -> GateReport:
        """The report on a commit, from an earlier run on the same tree if there was one."""
        key = (tree, commands, self.known_failures, self.config.threads)
        async with self._report_locks[key]:
            if not (report := self._reports.get(key)):
                report = await self.run(self.spec(commit, tree, commands, changes))
                self._reports[key] = report
        if not self._report_locks[key].locked():
            del self._report_locks[key]
        self._drop_old_reports()
        return report

    def _drop_old_reports(self) -> None:
        sizes = [sum(len(result.tests) for result in report.results) for report in self._reports.values()]
        while len(sizes) > _KEPT_REPORTS or (len(sizes) > 1 and sum(sizes) > _KEPT_RESULTS):
            oldest = next(iter(self._reports))
            del self._reports[oldest]
            del sizes[0]

    def spec(self, commit: str, tree: str, commands: Commands, changes: Changes | None = None) -> JudgeSpec:
        """Describe a gate run on a commit with the present settings. `changes` are its diff from the tip."""
        prefix = self.project.prefix
        changes = changes or {}
        changed = tuple(p.removeprefix(prefix) for p, change in changes.items() if change.new and p.startswith(prefix))
        failures = self.known_failures.union(known.moved(self.known_failures, changes, prefix).values())
        return JudgeSpec(
            commit=commit,
            tree=tree,
            commands=commands,
            settings=self.config,
            known_failures=failures,
            changed=changed,
            user_files=self.user_files,
            has_hooks=self._has_hooks,
        )

    async def try_again(self, commit: str, tree: str) -> GateReport:
        """Run the gate again, past all caches. It emits no events, since a failure here is not a verdict on work."""
        spec = self.spec(commit, tree, tuple(self.commands.items()))
        return await self._judge_once(structs.replace(spec, is_uncached=True), self.runner.silent)

    async def try_commands(self, commit: str, tree: str, commands: Commands, *, threads: Threads) -> GateReport:
        """Run each command once, even after one has failed. This is for choosing the gate's commands."""
        settings = replace(self.config, threads=threads)
        spec = structs.replace(self.spec(commit, tree, commands), settings=settings, keep_going=True)
        async with self.jobs.take():
            return await self.checkouts.judge(spec, self.runner.silent)

    async def try_checks(self, commit: str, tree: str, checks: tuple[str, ...]) -> list[CommandResult]:
        """Run the build and then a task's `check` commands on the tip, and return the result of each check."""
        build = tuple(named for named in self.commands.items() if named[0] == "build")
        commands = (*build, *(("check", check) for check in checks))
        spec = structs.replace(self.spec(commit, tree, commands), keep_going=True)
        # This does not queue in `self.jobs`, since an engine is waiting for it. Nor do the engine's own test runs.
        async with self._check_lock:
            started = time.monotonic()
            runner = self.runner.silent
            report = await self._judge_elsewhere(spec, runner) or await self.checkouts.judge(spec, runner)
        report = await self._check_with_user_files(spec, report, runner)
        results = [result for result in report.results if result.name == "check"]
        outcome = ", ".join("passes" if result.green else "fails" for result in results)
        self.runner.emit(
            ProofRun(what="the task's check on the tip", result=outcome, seconds=round(time.monotonic() - started, 3))
        )
        return results

    async def judge_in_spare(self, spec: JudgeSpec, *, alone: bool = False) -> GateReport:
        """Run the commands on a throwaway tree, in a spare checkout. With `alone`, no other tests run meanwhile."""
        if report := await self._judge_elsewhere(spec, self.runner.silent, is_spare=True):
            return report
        async with self.jobs.take(alone=alone):
            return await self._spares.judge(spec, self.runner.silent)

    @asynccontextmanager
    async def scenario_checkout(self, commit: str) -> AsyncIterator[CleanCheckout]:
        """A clean checkout on this machine, in which nothing is left of the last command, not even a package."""
        spec = self.spec(commit, self.project.git.tree_of(commit), tuple(self.commands.items()))
        async with self.jobs.take():
            with self._for_scenarios.lend() as checkout:
                await checkout.prepare(spec, self.runner.silent)
                yield checkout

    def say_once(self, text: str) -> None:
        if text not in self._notices_given:
            self._notices_given.add(text)
            self.runner.emit(Notice("suite", text))

    async def run(self, spec: JudgeSpec) -> GateReport:
        """Gate a commit without the cache. Until a run has been green, a red one is retried with the user's files."""
        report = await self._judge_past_flakes(spec)
        if self._user_files is not None:
            report = await self._check_with_user_files(spec, report, self.runner)
        elif report.red:
            report = await self._find_user_files(spec, report)
        else:
            self._user_files = ()
        self._learn_from(report)
        return report

    def _learn_from(self, report: GateReport) -> None:
        if not report.timed_out:
            self.slowest = max(self.slowest, report.seconds)
        if self.always_written is None:
            self.always_written = set(report.rewritten)
            self.output = report.created

    async def _judge_past_flakes(self, spec: JudgeSpec) -> GateReport:
        """Gate a commit, and once more if its failures may be flaky.

        If the first gate run on the tip is red, it is also tried without the hooks that record each test's result, in
        case those are the cause.
        """
        report = await self._judge_elsewhere(spec, self.runner)
        if not report:
            async with self.jobs.take() as job:
                report = await self.checkouts.judge(spec, self.runner)
            if report.red and job.had_company and self.jobs.is_automatic:
                return await self._retry_alone(spec, report, report.red)
            if not (report.red or job.had_company):
                self.jobs.measure(report)
        if not (red := report.red):
            return report
        silently = partial(self._judge_once, runner=self.runner.silent)
        suspects = await flaky.suspects(spec, report, self.old_tests, silently)
        without_hooks = None
        is_first_run_on_tip = self.always_written is None and spec.tree in self.landed
        if is_first_run_on_tip and not red.is_unknown:
            without_hooks = await silently(structs.replace(spec, has_hooks=False))
            if without_hooks.red:  # this run counts as the retry
                return report
        elif suspects is None:
            return report
        again = await self._judge_once(spec, self.runner)
        if without_hooks and again.red:
            self._has_hooks = False
            self.say_once(_WITHOUT_HOOKS)
            return without_hooks
        if not again.red:
            self.runner.emit(Flaky(suspects or [f"`{red.command}`"]))
        return again

    async def _retry_alone(self, spec: JudgeSpec, report: GateReport, red: CommandResult) -> GateReport:
        """Try a gate that was red beside other test runs again, with the machine to itself."""
        failures = {name: red.tests[name] for name in report.failed - spec.known_failures if name in red.tests}
        files = {test.file for test in failures.values() if test.can_run_alone}
        async with self.jobs.take(alone=True):
            if files:  # running only the failing files shows sooner whether the failure is real
                few = await self.checkouts.judge(flaky.selection(spec, files, red.name), self.runner.silent)
                if not few.failed.isdisjoint(failures):
                    return report
            report = await self.checkouts.judge(spec, self.runner)
        if not report.red:
            self.jobs.have_clashed = True
            self.say_once(_CLASHED)
            self.runner.emit(Flaky(sorted(failures) or [f"`{red.command}`"]))
        return report

    async def _find_user_files(self, spec: JudgeSpec, clean: GateReport) -> GateReport:
        """Search for untracked files of the user's that make a red gate pass. Returns the report that counts."""
        assert clean.red
        if clean.red.status == NOT_RUN or clean.red.timed_out:
            return clean
        reports: dict[Paths, GateReport] = {(): clean}
        found = await user_files.search(self.project, spec, clean, partial(self._passes_with, spec, reports))
        if found is None:
            # Nothing made it green. But with the files it may have got further, and shown the real failure.
            fullest = reports[max(reports, key=len)]
            return _without_counts(fullest) if _is_further(fullest, clean) else clean
        self._user_files = found
        if found:
            if self.config.gate.clean:
                raise Stop(
                    f"gate.clean is true, but in a clean checkout {clean.red.why_not}."
                    f" A retry showed that it passes only with your {listing(found)}, which no commit holds."
                    f" To fix this, {user_files.CURE}"
                )
            text = f"it passes only with your {listing(found)}, which no commit holds; {user_files.CURE}"
            self.runner.emit(Notice("in_place", f"the gate gets copies of your files, since {text}"))
        return reports[found]

    async def _passes_with(self, spec: JudgeSpec, reports: dict[Paths, GateReport], paths: Paths) -> bool:
        report = await self._judge_once(structs.replace(spec, user_files=paths), self.runner.silent)
        reports[paths] = report
        return not report.red

    async def _check_with_user_files(self, spec: JudgeSpec, report: GateReport, runner: Runner) -> GateReport:
        """Retry a task's failed check with the user's untracked files that its command or its output names."""
        red = report.red
        if not red or red.name != "check" or self.config.gate.clean is not None:
            return report
        text = red.command + red.output
        named = user_files.named_in(user_files.candidates(self.project, self.config.threads, text), text)
        not_copied_yet = tuple(set(named) - set(spec.user_files))
        named = user_files.that_fit(self.project, not_copied_yet)
        if not named:
            return report
        commands = tuple(command for command in spec.commands if command[0] in ("build", "check"))
        again = await self._judge_once(
            structs.replace(spec, commands=commands, user_files=spec.user_files + named), runner
        )
        if again.red:
            return report
        runner.emit(Notice("in_place", f"a task's check passes only with your {listing(named)}; {user_files.CURE}"))
        others = [result for result in report.results if result.name != "check"]
        checks = [result for result in again.results if result.name == "check"]
        return structs.replace(report, results=(*others, *checks))

    async def _judge_once(self, spec: JudgeSpec, runner: Runner) -> GateReport:
        if report := await self._judge_elsewhere(spec, runner):
            return report
        async with self.jobs.take():
            return await self.checkouts.judge(spec, runner)

    async def _judge_elsewhere(self, spec: JudgeSpec, runner: Runner, *, is_spare: bool = False) -> GateReport | None:
        """Run the gate on a cluster worker, unless it needs the user's files, which never leave this machine."""
        if not self.elsewhere or spec.user_files:
            return None
        return await self.elsewhere.judge(spec, runner, is_spare=is_spare)

    def generated(self, report: GateReport, changed: Iterable[str]) -> dict[str, Entry]:
        """The files that a gate wrote and that belong in its commit. `changed` are the commit's own paths."""
        is_named = matcher(self.config.gate.generated, self.project.prefix)
        noise = (self.always_written or set()).difference(changed)
        if dependency_files(changed):  # the lock file has to follow its manifest
            noise = {path for path in noise if not kinds.is_lock_file(path) or path in report.created}
        user_has = {path for path in report.created if os.path.lexists(self.project.git.top / path)}
        return {
            path: item
            for path, item in report.rewritten.items()
            if path not in user_has and (is_named(path) or path not in noise)
        }

    def forget(self, *, green_too: bool = False) -> None:
        """Drop reports, for when something that git does not see may have changed, such as an installed tool."""
        green = {key: report for key, report in self._reports.items() if not (report.red or report.failed_setup)}
        self._reports = {} if green_too else green

    def had_leftovers(self) -> bool:
        return self.checkouts.had_leftovers or bool(self.elsewhere and self.elsewhere.had_leftovers)

    def start_afresh(self) -> None:
        """Make sure that the next gate run finds nothing that was built for an earlier commit."""
        self.forget(green_too=True)
        self.checkouts.start_afresh()
        if self.elsewhere:
            self.elsewhere.start_afresh()


def progress(report: GateReport) -> tuple[int, int]:
    """How far a gate run got: the number of green commands, and of those that lacked no program or package."""
    green = [result for result in report.results if result.green]
    started = [result for result in report.results if not (result.start_error or result.missing)]
    return len(green), len(started)


def _is_further(report: GateReport, other: GateReport) -> bool:
    """Whether `report` got further than `other`, or equally far with a different failure."""
    if progress(report) != progress(other):
        return progress(report) > progress(other)
    reds = [red for red in (report.red, other.red) if red]
    failures = [(red.name, red.status, red.counts, red.missing) for red in reds]
    return failures[0] != failures[-1]


def _without_counts(report: GateReport) -> GateReport:
    """Drop the test counts, which cannot be compared between checkouts that have different files."""
    return structs.replace(report, results=tuple(structs.replace(result, counts=None) for result in report.results))
