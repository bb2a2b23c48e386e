"""The run's gate: its commands, where it runs, and its reports so far."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Container, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import Protocol

import anyio
from msgspec import structs

from vralphy.errors import Stop
from vralphy.gate import flaky, known
from vralphy.gate.checkouts import AnyTree, Checkouts
from vralphy.gate.in_place import FullCopy, InPlace
from vralphy.gate.judge import Checkout, judge
from vralphy.gate.runner import Runner
from vralphy.gate.types import CommandResult, GateReport, JudgeSpec
from vralphy.journal.events import Flaky, Notice, ProofRun, Queued
from vralphy.project.config import Config, matcher
from vralphy.project.layout import CONFIG, Project
from vralphy.repo import kinds
from vralphy.repo.git import Difference
from vralphy.repo.saves import scratch_commit
from vralphy.repo.status import scan
from vralphy.text import clip, listing
from vralphy.workspace.worktrees import Worktrees

WORKTREE_CURE = f"give it what it lacks with `setup` and `copy` under [threads] in {CONFIG}"
_KEPT_REPORTS = 100
Changes = dict[str, Difference]
Commands = tuple[tuple[str, str], ...]


class OtherMachines(Protocol):
    """Clean checkouts elsewhere."""

    @property
    def count(self) -> int: ...

    @property
    def had_leftovers(self) -> bool: ...

    async def judge(self, spec: JudgeSpec, runner: Runner, *, is_spare: bool) -> GateReport | None:
        """None if none of them can."""

    def remove_checkouts(self) -> None: ...


class Gate:
    def __init__(self, project: Project, config: Config, runner: Runner, worktrees: Worktrees, local: Checkout) -> None:
        """`local` is the checkout with the user's own files, for when a clean one will not do."""
        self.project, self.config, self.runner, self._worktrees, self._local = project, config, runner, worktrees, local
        self.commands = config.gate.commands
        self.clean: bool | None = None if config.gate.clean is not False else False  # None until a gate shows
        self.unclean_reason = ""  # why it runs in place, if the user has not asked for that
        self.noise: set[str] | None = None  # what the first gate wrote
        self.output: tuple[str, ...] = ()  # the new files among that
        self.landed: set[str] = set()  # the trees that are or were the tip
        self.known_failures = known.read(project.root)
        self.old_tests: Container[str] | None = None  # those of the tip; None before its first report
        self.elsewhere: OtherMachines | None = None
        self._said: set[str] = set()
        self._checkouts = Checkouts(project, worktrees, self.landed, runner.emit)
        # Short runs must leave nothing where commits are gated.
        self._spares = Checkouts(project, worktrees, AnyTree(), runner.emit)
        self._checking = anyio.Lock()
        self._differs = False  # a gate has failed in both places, but not in the same way
        self._jobs = anyio.Semaphore(config.gate.jobs)
        self._reports: dict[object, GateReport] = {}
        self._running: dict[object, anyio.Lock] = defaultdict(anyio.Lock)

    @property
    def width(self) -> int:
        """How many commits can be gated at once: `gate.jobs` is for each machine."""
        return self.config.gate.jobs * max(self.elsewhere.count if self.elsewhere else 1, 1) if self.clean else 1

    async def judge(
        self, commit: str, tree: str, commands: Commands, *, changes: Changes | None = None, may_fall_back: bool = True
    ) -> GateReport:
        """The report on a commit, from an earlier run on the same tree if there was one."""
        async with self._running[key := (tree, commands, self.known_failures)]:
            if not (report := self._reports.get(key)):
                report = await self.run(self.spec(commit, tree, commands, changes), may_fall_back=may_fall_back)
                self._reports[key] = report
        if not self._running[key].locked():
            del self._running[key]
        self._reports = dict(list(self._reports.items())[-_KEPT_REPORTS:])
        return report

    def spec(self, commit: str, tree: str, commands: Commands, changes: Changes | None = None) -> JudgeSpec:
        """`changes` lead from the tip to this tree."""
        prefix, changes = self.project.prefix, changes or {}
        changed = tuple(p.removeprefix(prefix) for p, change in changes.items() if change.new and p.startswith(prefix))
        failures = self.known_failures.union(known.moved(self.known_failures, changes, prefix).values())
        return JudgeSpec(commit, tree, commands, self.config, known_failures=failures, changed=changed)

    async def score(self, tree: str, commands: Commands) -> bool:
        """Whether the commands pass, with no event: a failure here is no red gate."""
        spec = self.spec(scratch_commit(self.project.git, None, tree, "Score"), tree, commands)
        return not (await self._judge_in(self.clean is not False, spec, self.runner.silent)).red

    async def try_checks(self, commit: str, tree: str, checks: tuple[str, ...]) -> list[CommandResult]:
        """The result of each of a task's checks on a tip."""
        build = tuple(named for named in self.commands.items() if named[0] == "build")
        spec = structs.replace(self.spec(commit, tree, (*build, *(("check", c) for c in checks))), keep_going=True)
        async with self._checking:  # beside the gate's jobs, as the engine's own test runs are: an engine waits for it
            started, clean, runner = time.monotonic(), self.clean is not False, self.runner.silent
            report = await self._judge_elsewhere(clean, spec, runner) or await self._judge_now(clean, spec, runner)
        if report.red and report.clean and self.config.gate.clean is None:
            report = await self._check_in_place(spec, report, self.runner.silent)
        results = [result for result in report.results if result.name == "check"]
        outcome = ", ".join("passes" if result.green else "fails" for result in results)
        self.runner.emit(ProofRun("the task's check on the tip", outcome, round(time.monotonic() - started, 3)))
        return results

    async def run_selected(self, what: str, tree: str, files: set[str]) -> GateReport:
        """Run some test files on a tree that will never land."""
        commit = scratch_commit(self.project.git, None, tree, what)
        spec, started = flaky.selection(self.spec(commit, tree, tuple(self.commands.items())), files), time.monotonic()
        elsewhere = await self._judge_elsewhere(bool(self.clean), spec, self.runner.silent, is_spare=True)
        report = elsewhere or await self._judge_in_spare(spec)
        outcomes = Counter(test.outcome for test in report.tests.values())
        outcome = ", ".join(f"{number} {name}" for name, number in sorted(outcomes.items())) or "no result"
        self.runner.emit(ProofRun(what, outcome, round(time.monotonic() - started, 3)))
        return report

    async def _judge_in_spare(self, spec: JudgeSpec) -> GateReport:
        async with self._job():
            if self.clean or not isinstance(self._local, InPlace):
                return await self._spares.judge(spec, self.runner.silent)
            # A crash must not find such a tree in the user's files.
            return await judge(spec, FullCopy(self.project, self._worktrees, self._local.tree), self.runner.silent)

    def say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.runner.emit(Notice("suite", text))

    async def run(self, spec: JudgeSpec, *, may_fall_back: bool = True) -> GateReport:
        """Judge in a clean checkout. Until one has been green, a red gate is tried with the user's files too."""
        report = await self._judge_past_flakes(self.clean is not False, spec)
        if self.clean is None and report.red and (may_fall_back or self._differs):
            report = self._choose(report, await self._judge_past_flakes(False, spec))
        elif self.clean is None and not report.red:
            self.clean = True
        elif (
            report.red
            and report.red.name == "check"
            and report.clean
            and self.config.gate.clean is None
            and may_fall_back
        ):
            report = await self._check_in_place(spec, report, self.runner)
        if self.noise is None:
            self.noise, self.output = set(report.rewritten), report.created
        return report

    async def _judge_past_flakes(self, clean: bool, spec: JudgeSpec) -> GateReport:
        report = await self._judge_in(clean, spec, self.runner)
        again = partial(self._judge_in, clean, runner=self.runner.silent)
        if tests := await flaky.passing_alone(spec, report, self.old_tests, again):
            report = await self._judge_in(clean, spec, self.runner)
            if not report.red:
                self.runner.emit(Flaky(tests))
        return report

    async def _check_in_place(self, spec: JudgeSpec, clean: GateReport, runner: Runner) -> GateReport:
        """A task's check may read files of the user's that the gate itself does without."""
        assert clean.red
        if not self._suspects(clean.red.command + clean.red.output)[0]:
            return clean
        commands = tuple(named for named in spec.commands if named[0] in ("build", "check"))
        local = await self._judge_in(False, structs.replace(spec, commands=commands), runner)
        if local.red:
            return clean
        text = self._explain(clean.red.why_not, clean.red.command + clean.red.output)
        runner.emit(Notice("in_place", f"a task's check ran in place: {text}"))
        results = *(r for r in clean.results if r.name != "check"), *(r for r in local.results if r.name == "check")
        return structs.replace(clean, results=results)

    @asynccontextmanager
    async def _job(self) -> AsyncIterator[None]:
        """One of the `gate.jobs` test runs that may go on at once."""
        if not self._jobs.value:
            self.runner.emit(Queued("waiting"))
        async with self._jobs:
            yield

    async def _judge_in(self, clean: bool, spec: JudgeSpec, runner: Runner) -> GateReport:
        if report := await self._judge_elsewhere(clean, spec, runner):
            return report
        async with self._job():
            return await self._judge_now(clean, spec, runner)

    async def _judge_elsewhere(
        self, clean: bool, spec: JudgeSpec, runner: Runner, *, is_spare: bool = False
    ) -> GateReport | None:
        return await self.elsewhere.judge(spec, runner, is_spare=is_spare) if clean and self.elsewhere else None

    async def _judge_now(self, clean: bool, spec: JudgeSpec, runner: Runner) -> GateReport:
        return await (self._checkouts.judge(spec, runner) if clean else judge(spec, self._local, runner))

    def _choose(self, clean: GateReport, local: GateReport) -> GateReport:
        """Decide where the gate runs, if these two reports on one tree show it. Gives the one that counts."""
        assert clean.red
        if progress(clean) > progress(local) or (progress(clean) == progress(local) and _passes(clean)):
            self.clean = True
            return clean
        if _passes(local):
            pairs = zip(clean.results, local.results, strict=False)
            lacking = next((one for one, other in pairs if other.green and not one.green), clean.red)
            self.clean, self.unclean_reason = False, self._explain(lacking.why_not, lacking.output)
            if self.config.gate.clean:
                raise Stop(f"gate.clean is true, but {self.unclean_reason}\n{clip(lacking.output, 1500)}".strip())
            text = f"the gate runs in place, so a commit may be red in a fresh clone: {self.unclean_reason}"
            self.runner.emit(Notice("in_place", text))
            return local
        first, second = (x.red and (x.red.name, x.red.status, x.red.counts, x.red.missing) for x in (clean, local))
        self._differs |= first != second
        # The test counts of two different places cannot be compared.
        uncounted = tuple(structs.replace(result, counts=None) for result in local.results)
        return clean if first == second else structs.replace(local, results=uncounted)

    def _suspects(self, output: str) -> tuple[list[str], list[str]]:
        """Of the user's files outside git, those that a failure or the gate names; and all of them."""
        status = scan(self.project.git)
        outside = [*status.ignored, *(path for path, change in status.changes.items() if change.untracked)]
        outside = [p for p in outside if not (self.project.is_input(p) or kinds.is_cache(p))]
        text = output + " ".join(self.commands.values())
        return [path for path in outside if kinds.is_mentioned(path, text)], outside

    def _explain(self, failure: str, output: str) -> str:
        named, outside = self._suspects(output)
        suspects = named or outside
        lacking = f"; of your files it lacks {listing(suspects)}; commit what it needs, or " if suspects else "; "
        return f"it passes in your checkout, but in a clean one {failure}{lacking}{WORKTREE_CURE}"

    def generated(self, report: GateReport, changed: Iterable[str]) -> dict[str, str]:
        """The files that a gate wrote and that belong in its commit. `changed` are the commit's own paths."""
        is_named = matcher(self.config.gate.generated, self.project.prefix)
        noise = (self.noise or set()).difference(changed)
        taken = {path for path in report.created if report.clean and os.path.lexists(self.project.git.top / path)}
        return {p: item for p, item in report.rewritten.items() if p not in taken and (is_named(p) or p not in noise)}

    def forget(self, *, green_too: bool = False) -> None:
        """Drop reports, for when something that git does not see may have changed, such as an installed tool."""
        self._reports = {key: report for key, report in self._reports.items() if not (green_too or report.red)}

    def had_leftovers(self) -> bool:
        is_elsewhere = bool(self.elsewhere and self.elsewhere.had_leftovers)
        return bool(self.clean) and (self._checkouts.had_leftovers or is_elsewhere)

    def remove_checkouts(self) -> None:
        self._checkouts.remove()
        self._spares.remove()
        if self.elsewhere:
            self.elsewhere.remove_checkouts()


def progress(report: GateReport) -> tuple[int, int]:
    """How far a gate came: its green commands, then those that had all that they need."""
    results = report.results
    return sum(r.green for r in results), sum(not (r.start_error or r.missing) for r in results)


def _passes(report: GateReport) -> bool:
    """In a trial, a build or lint command that cannot start is left out, so it is no failure."""
    return report.results[-1].green and all(r.green or r.start_error or r.timed_out for r in report.results)
