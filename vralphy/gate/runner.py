"""Running one of the project's shell commands in the sandbox: a gate command, the set-up or a workflow's step."""

import re
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from msgspec import structs

from vralphy.gate.counts import CountReader, Counts
from vralphy.gate.excerpt import Excerpt
from vralphy.gate.results.collector import Request, collecting
from vralphy.gate.results.junit import JUNIT_PLACES, TooLarge, read_reports
from vralphy.gate.results.records import Run
from vralphy.gate.types import CommandResult, worst_results
from vralphy.journal.events import Emit, GateEnded, GateStarted, Notice
from vralphy.journal.transcripts import Log
from vralphy.process.capture import Lines
from vralphy.process.supervisor import Command, Ending, supervise
from vralphy.project.layout import Project
from vralphy.sandbox import network
from vralphy.sandbox.network import Traffic
from vralphy.sandbox.sandbox import Sandbox
from vralphy.settings.config import GateConfig
from vralphy.text import one_line
from vralphy.units import show_duration
from vralphy.utf8 import to_text

_WHOLE_SUITE = Request()
_NOT_FOUND = re.compile(r".*(not found|No such file|Permission denied|cannot execute).*")
_CANNOT_START = re.compile(
    r"^\S*python[\d.]*: (No module named|can't open file) .*|^npm (error|ERR!) Missing script.*"
    r"|^make: \*\*\* No rule to make target '[^']*'\.  Stop.*|^error: Failed to spawn.*"
    r"|^make(\[\d+\])?: \S+: No such file or directory|^Command not found: .*"
    r"|^(/bin/)?sh: \d+: (cannot open|Syntax error).*",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Runner:
    config: GateConfig
    sandbox: Sandbox
    transcripts: Log
    emit: Emit
    clean: bool = False  # for the events: the checkout holds none of the user's files beyond `[threads] copy`
    _refusals: set[str] = field(default_factory=set)  # the sandbox's refusals that the user has been told of

    @property
    def silent(self) -> "Runner":
        return replace(self, emit=lambda _: None, _refusals=set())

    async def run_with_retries(
        self,
        project: Project,
        name: str,
        command: str,
        request: Request = _WHOLE_SUITE,
        env: Mapping[str, str] | None = None,
    ) -> CommandResult:
        result = await self._run_in_fitting_network(project, name, command, request, env)
        retries = 0 if request.only_files else self.config.retries
        for retry in range(retries):
            if result.green or result.start_error:
                break
            result = await self._run_in_fitting_network(project, name, command, request, env)
            if result.green:
                self.emit(Notice("flaky", f"`{command}` is flaky: it passed only on run {retry + 2} of the same code"))
        return result

    async def _run_in_fitting_network(
        self, project: Project, name: str, command: str, request: Request, env: Mapping[str, str] | None
    ) -> CommandResult:
        """Run a command in a network of its own, and again with the machine's if it may have failed for lack of it."""
        known = self.sandbox.network
        if not self.sandbox.is_full or known.is_shared(name):
            return await self.run(project, name, command, request=request, env=env)
        with tempfile.NamedTemporaryFile("r", prefix="vralphy-network-") as counters:
            alone = await self.run(project, name, command, request=request, env=env, counters=counters.name)
            traffic = Traffic.read(counters.read())
        if _has_passed(alone, request):
            if not request.only_files:
                known.note_green_alone(name, traffic)
            return alone
        if not known.may_need_more(name, traffic, alone.output):
            return structs.replace(alone, advice=network.ALONE) if traffic.refused else alone
        result = await self.run(project, name, command, request=request, env=env)
        if result.green and not request.only_files:
            known.note_green_with_network(name, traffic, was_slow=alone.timed_out)
            how_long = "from now on" if known.is_shared(name) else "this time"
            text = f"`{one_line(command)}` fails in a network of its own, so it gets this machine's {how_long}"
            self.emit(Notice("network", f"{text}; a server of yours could make it green"))
        return result

    async def run(
        self,
        project: Project,
        name: str,
        command: str,
        *,
        shown: str = "",
        env: Mapping[str, str] | None = None,
        on_stdout: Callable[[bytes], object] | None = None,
        request: Request = _WHOLE_SUITE,
        counters: str = "",
    ) -> CommandResult:
        """Run a command once, record its output, and collect its tests' results.

        `shown` replaces the command in events and in the result. With `counters`, the command gets a network of its
        own, and the kernel's traffic counters are written to that file.
        """
        shown = shown or command
        self.emit(GateStarted(name, shown))
        started = time.monotonic()
        since = time.time() - 0.01  # file times tick coarsely
        lines = Lines(10_000)
        excerpt = Excerpt()
        reader = CountReader(command)

        def take(block: bytes) -> None:
            if text := to_text(lines.add(block)):
                # Make paths relative, or the engine that reads this would edit the files in the gate's checkout.
                excerpt.add(text if name == "shell" else text.replace(f"{project.root}/", ""))
                reader.add(text)
                if collector:
                    collector.output.add(text)

        argv = ["/bin/sh", "-c", network.COUNTING, command, counters] if counters else ["/bin/sh", "-c", command]
        transcript = self.transcripts.name(f"{name}.log")
        confined = self.sandbox.confine(
            project, project.git.user_env, has_own_network=bool(counters), is_setup=name == "setup"
        )
        env = confined.env | dict(env or {})
        has_tests = name not in ("setup", "shell", "scenario")
        results = collecting(project.root, command, env, request) if has_tests else nullcontext()
        with results as collector, self.transcripts.open(transcript) as record:
            spec = Command(
                argv=argv,
                cwd=project.root,
                env=collector.env if collector else env,
                timeout=self.config.timeout,
                merge_stderr=not on_stdout,
                wrapper=confined.wrapper,
                on_stdout=on_stdout,
            )
            async with supervise(spec) as process:
                async for _, block in process.output():
                    record(block)
                    take(block)
            take(b"\n")
            runs = collector.runs() if collector else []
        assert process.ending
        if name == "test" and (self.config.junit or not reader.counts):
            runs += self._junit_runs(project, since, recorded=runs)
            reader = CountReader()  # reports that the user has named take the place of summaries
        counted = [(run.runner, run.counts) for run in runs if run.counts != Counts()]
        counts = reader.combined_with(counted) if collector else None
        result = self._result(name, shown, process.ending, excerpt, counts)
        result = _with_runs(result, runs, excerpt)
        seconds = round(time.monotonic() - started, 3)
        tests = counts.ran if counts else None
        self.emit(
            GateEnded(
                name=name,
                command=shown,
                green=result.green,
                seconds=seconds,
                status=result.status,
                tests=tests,
                output=result.output,
                transcript=transcript,
                clean=self.clean,
            )
        )
        result = structs.replace(
            result, seconds=seconds, cpu_seconds=process.ending.cpu_seconds, peak_memory=process.ending.peak_memory
        )
        return result if result.green else self._with_refusal(project, result)

    def _junit_runs(self, project: Project, since: float, *, recorded: list[Run]) -> list[Run]:
        tests = (test for run in recorded for test, _ in run.results)
        try:
            report = read_reports(project.root, self.config.junit or JUNIT_PLACES, since, tests)
        except TooLarge as problem:
            self.emit(Notice("suite", str(problem)))
            return []
        return [report] if report else []

    def _with_refusal(self, project: Project, result: CommandResult) -> CommandResult:
        refusal = self.sandbox.refusal(project, result.output)
        if refusal and refusal not in self._refusals:
            self._refusals.add(refusal)
            self.emit(Notice("sandbox", f"{result.summary}: {refusal}"))
        return structs.replace(result, refusal=refusal)

    def _result(
        self, name: str, command: str, ending: Ending, excerpt: Excerpt, counts: Counts | None
    ) -> CommandResult:
        output = "" if ending.ok and name != "scenario" else excerpt.text()
        timed_out = ending.reason == "timeout"
        status = ending.error or f"exit {ending.code}"
        start_error = ending.error or None
        if timed_out:
            status = f"timed out after {show_duration(self.config.timeout)}"
        elif not ending.ok and not counts:
            by_shell = ending.code in (126, 127)  # the shell's codes for "cannot execute" and "not found"
            pattern = _NOT_FOUND if by_shell else _CANNOT_START
            if found := pattern.search(output):
                start_error = one_line(found[0])
            elif by_shell:
                start_error = status
        return CommandResult(
            name=name,
            command=command,
            green=ending.ok,
            status=status,
            output=output,
            counts=counts,
            start_error=start_error,
            timed_out=timed_out,
        )


def _has_passed(result: CommandResult, request: Request) -> bool:
    """Whether a command has passed. A run of a few files may exit 1 on purpose, so there the tests' results decide."""
    if not request.only_files:
        return result.green
    has_run = result.green or bool(result.tests)
    return has_run and not any(test.outcome == "failed" for test in result.tests.values())


def _with_runs(result: CommandResult, runs: list[Run], excerpt: Excerpt) -> CommandResult:
    """Add each test's result. A runner that stopped in mid-run makes the command red, whatever its exit status."""
    result = structs.replace(result, tests=worst_results(item for run in runs for item in run.results))
    unfinished = next((run.runner for run in runs if not run.ended), None)
    if not unfinished or result.timed_out:
        return result
    status = f"{result.status}, but {unfinished} stopped before the end of its tests"
    cut_off = frozenset(test.file for run in runs if not run.ended for _, test in run.results)
    return structs.replace(result, green=False, status=status, output=excerpt.text(), cut_off=cut_off)
