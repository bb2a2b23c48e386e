"""Running one shell command of the project's: of the gate, the set-up or a workflow."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from msgspec import structs

from vralphy.calls.sandbox import SandboxChoice
from vralphy.gate.counts import CountReader, Counts
from vralphy.gate.excerpt import Excerpt
from vralphy.gate.results.collector import Request, collecting
from vralphy.gate.results.junit import JUNIT_PLACES, read_reports
from vralphy.gate.results.records import Run
from vralphy.gate.types import CommandResult, worst_results
from vralphy.journal.events import Emit, GateEnded, GateStarted, Notice
from vralphy.journal.transcripts import Log
from vralphy.process.capture import Lines
from vralphy.process.supervisor import Command, Ending, supervise
from vralphy.project.config import GateConfig
from vralphy.project.layout import Project
from vralphy.text import one_line
from vralphy.units import show_duration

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
    sandbox: SandboxChoice
    transcripts: Log
    emit: Emit
    clean: bool = False  # for the events: the checkout holds none of the user's files beyond `[threads] copy`
    _refusals: set[str] = field(default_factory=set)  # those that the user has been told of

    @property
    def silent(self) -> "Runner":
        return replace(self, emit=lambda _: None, _refusals=set())

    async def run_with_retries(
        self, project: Project, name: str, command: str, request: Request = _WHOLE_SUITE
    ) -> CommandResult:
        result = await self.run(project, name, command, request=request)
        for retry in range(0 if request.only_files else self.config.retries):
            if result.green or result.start_error:
                break
            result = await self.run(project, name, command, request=request)
            if result.green:
                self.emit(Notice("flaky", f"`{command}` is flaky: it passed only on run {retry + 2} of the same code"))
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
    ) -> CommandResult:
        self.emit(GateStarted(name, shown := shown or command))
        started, since = time.monotonic(), time.time() - 0.01  # file times tick coarsely
        lines, excerpt, reader = Lines(10_000), Excerpt(), CountReader(command)

        def take(block: bytes) -> None:
            if text := lines.add(block).decode(errors="replace"):
                # Paths into the gate's checkout would send the engine there to edit.
                excerpt.add(text if name == "shell" else text.replace(f"{project.root}/", ""))
                reader.add(text)
                if collector:
                    collector.output.add(text)

        argv, transcript = ["/bin/sh", "-c", command], self.transcripts.name(f"{name}.log")
        env, wrapper = env or project.git.user_env, self.sandbox.wrapper(project)
        results = nullcontext() if name in ("setup", "shell") else collecting(project.root, command, env, request)
        with results as collector, self.transcripts.open(transcript) as record:
            env = collector.env if collector else env
            spec = Command(argv, project.root, env, self.config.timeout, merge_stderr=not on_stdout, wrapper=wrapper)
            async with supervise(spec) as process:
                async for is_stderr, block in process.output():
                    record(block)
                    take(block)
                    if on_stdout and not is_stderr:
                        on_stdout(block)
            take(b"\n")
            runs = collector.runs() if collector else []
        assert process.ending
        if name == "test" and (self.config.junit or not reader.counts):
            recorded = (test for run in runs for test, _ in run.results)
            report = read_reports(project.root, self.config.junit or JUNIT_PLACES, since, recorded)
            runs += [report] if report else []
            reader = CountReader()  # reports that the user has named take the place of summaries
        counted = [(run.runner, run.counts) for run in runs if run.counts != Counts()]
        counts = reader.combined_with(counted) if collector else None
        result = _with_runs(self._result(name, shown, process.ending, excerpt, counts), runs, excerpt)
        if request.only_files:  # such a run exits 0, but its failures are what it is for
            result = structs.replace(result, output=excerpt.text())
        seconds, tests = round(time.monotonic() - started, 3), counts.ran if counts else None
        self.emit(
            GateEnded(name, shown, result.green, seconds, result.status, tests, result.output, transcript, self.clean)
        )
        result = structs.replace(result, seconds=seconds)
        return result if result.green else self._with_refusal(project, result)

    def _with_refusal(self, project: Project, result: CommandResult) -> CommandResult:
        if (refusal := self.sandbox.refusal(project, result.output)) and refusal not in self._refusals:
            self._refusals.add(refusal)
            self.emit(Notice("sandbox", f"{result.summary}: {refusal}"))
        return structs.replace(result, refusal=refusal)

    def _result(
        self, name: str, command: str, ending: Ending, excerpt: Excerpt, counts: Counts | None
    ) -> CommandResult:
        output = "" if ending.ok else excerpt.text()
        timed_out = ending.reason == "timeout"
        status, start_error = ending.error or f"exit {ending.code}", ending.error or None
        if timed_out:
            status = f"timed out after {show_duration(self.config.timeout)}"
        elif not ending.ok and not counts:
            by_shell = ending.code in (126, 127)
            found = (_NOT_FOUND if by_shell else _CANNOT_START).search(output)
            start_error = one_line(found[0]) if found else status if by_shell else start_error
        return CommandResult(name, command, ending.ok, status, output, counts, start_error, timed_out)


def _with_runs(result: CommandResult, runs: list[Run], excerpt: Excerpt) -> CommandResult:
    """Add each test's result. A runner that stopped in mid-run makes the command red, whatever its exit status."""
    result = structs.replace(result, tests=worst_results(item for run in runs for item in run.results))
    unfinished = next((run.runner for run in runs if not run.ended), None)
    if not unfinished or result.timed_out:
        return result
    status = f"{result.status}, but {unfinished} stopped before the end of its tests"
    return structs.replace(result, green=False, status=status, output=excerpt.text())
