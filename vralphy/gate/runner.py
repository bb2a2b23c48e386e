"""Running the gate's commands."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import anyio

from vralphy.gate.counts import JUNIT_PLACES, CountReader, Counts, read_junit
from vralphy.gate.excerpt import Excerpt
from vralphy.journal.events import Emit, GateEnded, GateStarted, Notice
from vralphy.journal.transcripts import Transcripts
from vralphy.process.capture import Lines
from vralphy.process.supervisor import Command, Ending, supervise
from vralphy.project.config import GateConfig
from vralphy.project.layout import Project
from vralphy.text import one_line
from vralphy.units import show_duration

_NOT_FOUND = re.compile(r".*(not found|No such file|Permission denied|cannot execute).*")
_MISSING = re.compile(r"No module named '?([\w.]+)|Cannot find (?:module|package) '([^'.][^']*)'")
_CANNOT_START = re.compile(
    r"^\S*python[\d.]*: (No module named|can't open file) .*|^npm (error|ERR!) Missing script.*"
    r"|^make: \*\*\* No rule to make target '[^']*'\.  Stop.*|^error: Failed to spawn.*"
    r"|^make(\[\d+\])?: \S+: No such file or directory|^Command not found: .*"
    r"|^(/bin/)?sh: \d+: (cannot open|Syntax error).*",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Outcome:
    """How one command went."""

    name: str
    command: str
    green: bool
    status: str
    output: str
    counts: Counts | None
    obstacle: str | None  # why it could not start at all
    timed_out: bool

    @property
    def missing(self) -> set[str]:
        """The packages that its output says are not installed."""
        return {name for match in _MISSING.findall(self.output) for name in match if name}

    @property
    def summary(self) -> str:
        return f"`{one_line(self.command)}` failed ({self.status})"


@dataclass(frozen=True)
class GateRunner:
    project: Project
    config: GateConfig
    wrapper: Callable[[], Sequence[str]]
    transcripts: Transcripts
    emit: Emit
    slots: anyio.Semaphore | None = None  # shared by a run's threads

    async def run(self, name: str, command: str) -> Outcome:
        """Run one command, and again while it is red and `retries` allows."""
        async with self.slots or nullcontext():
            return await self._with_retries(name, command)

    async def _with_retries(self, name: str, command: str) -> Outcome:
        outcome = await self._once(name, command)
        for retry in range(self.config.retries):
            if outcome.green or outcome.obstacle:
                break
            outcome = await self._once(name, command)
            if outcome.green:
                text = f"`{command}` is flaky: it passed only on run {retry + 2} of the same code"
                self.emit(Notice("flaky", text))
        return outcome

    async def run_each(self, commands: Mapping[str, str]) -> list[Outcome]:
        return [await self.run(name, command) for name, command in commands.items()]

    async def _once(self, name: str, command: str) -> Outcome:
        self.emit(GateStarted(name, command))
        started, since = time.monotonic(), time.time() - 0.01  # file times tick coarsely
        lines, excerpt, reader = Lines(10_000), Excerpt(), CountReader(command)

        def take(block: bytes) -> None:
            if text := lines.add(block).decode(errors="replace"):
                excerpt.add(text)
                reader.add(text)

        root, transcript = self.project.root, self.transcripts.name(f"{name}.log")
        argv = ["/bin/sh", "-c", command]
        spec = Command(argv, root, self.project.git.user_env, self.config.timeout, wrapper=self.wrapper())
        with self.transcripts.open(transcript) as record:
            async with supervise(spec) as process:
                async for _, block in process.output():
                    record(block)
                    take(block)
        take(b"\n")
        assert process.ending
        counts = reader.counts
        if name == "test" and (self.config.junit or not counts):
            counts = read_junit(root, self.config.junit or JUNIT_PLACES, since)
        outcome = self._judge(name, command, process.ending, excerpt, counts)
        self.emit(
            GateEnded(
                name,
                command,
                outcome.green,
                round(time.monotonic() - started, 3),
                outcome.status,
                counts.ran if counts else None,
                outcome.output,
                transcript,
            )
        )
        return outcome

    def _judge(self, name: str, command: str, ending: Ending, excerpt: Excerpt, counts: Counts | None) -> Outcome:
        output = "" if ending.ok else excerpt.text()
        timed_out = ending.reason == "timeout"
        status = f"exit {ending.code}"
        obstacle = ending.error or None
        if timed_out:
            status = f"timed out after {show_duration(self.config.timeout)}"
        elif not ending.ok and not counts:
            shell = ending.code in (126, 127)
            found = (_NOT_FOUND if shell else _CANNOT_START).search(output)
            obstacle = one_line(found[0]) if found else status if shell else obstacle
        return Outcome(name, command, ending.ok, status, output, counts, obstacle, timed_out)
