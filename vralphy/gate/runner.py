"""Running one shell command of the project's: of the gate, the set-up or a workflow."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from vralphy.calls.sandbox import SandboxChoice
from vralphy.gate.counts import JUNIT_PLACES, CountReader, Counts, read_junit
from vralphy.gate.excerpt import Excerpt
from vralphy.gate.types import CommandResult
from vralphy.journal.events import Emit, GateEnded, GateStarted, Notice
from vralphy.journal.transcripts import Transcripts
from vralphy.process.capture import Lines
from vralphy.process.supervisor import Command, Ending, supervise
from vralphy.project.config import GateConfig
from vralphy.project.layout import Project
from vralphy.text import one_line
from vralphy.units import show_duration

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
    transcripts: Transcripts
    emit: Emit
    clean: bool = False  # for the events: the commands run in a clean checkout

    async def run_with_retries(self, project: Project, name: str, command: str) -> CommandResult:
        result = await self.run(project, name, command)
        for retry in range(self.config.retries):
            if result.green or result.start_error:
                break
            result = await self.run(project, name, command)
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
    ) -> CommandResult:
        self.emit(GateStarted(name, shown := shown or command))
        started, since = time.monotonic(), time.time() - 0.01  # file times tick coarsely
        lines, excerpt, reader = Lines(10_000), Excerpt(), CountReader(command)

        def take(block: bytes) -> None:
            if text := lines.add(block).decode(errors="replace"):
                # Paths into a clean checkout would send the engine there to edit.
                excerpt.add(text.replace(f"{project.root}/", "") if self.clean else text)
                reader.add(text)

        argv, transcript = ["/bin/sh", "-c", command], self.transcripts.name(f"{name}.log")
        env, wrapper = env or project.git.user_env, self.sandbox.wrapper(project)
        spec = Command(argv, project.root, env, self.config.timeout, merge_stderr=not on_stdout, wrapper=wrapper)
        with self.transcripts.open(transcript) as record:
            async with supervise(spec) as process:
                async for is_stderr, block in process.output():
                    record(block)
                    take(block)
                    if on_stdout and not is_stderr:
                        on_stdout(block)
        take(b"\n")
        assert process.ending
        counts = None if name in ("setup", "shell") else reader.counts
        if name == "test" and (self.config.junit or not counts):
            counts = read_junit(project.root, self.config.junit or JUNIT_PLACES, since)
        result = self._result(name, shown, process.ending, excerpt, counts)
        seconds, tests = round(time.monotonic() - started, 3), counts.ran if counts else None
        self.emit(
            GateEnded(name, shown, result.green, seconds, result.status, tests, result.output, transcript, self.clean)
        )
        return result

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
