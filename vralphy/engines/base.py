"""What the built-in adapters share: running a CLI and reading its lines."""

import json
import math
import shutil
import signal
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio

from vralphy.engines.protocol import Chunk, ExecuteOptions, Failure, FailureKind, Result, Usage
from vralphy.process import supervisor
from vralphy.process.capture import Capture, Lines
from vralphy.process.supervisor import Command, Ending, Process
from vralphy.text import one_line, plain
from vralphy.units import show_duration

Json = dict[str, Any]
MAX_LINE_BYTES = 3_000_000  # longer lines are tool output, which vralphy does not need
_SILENT_RETRY_WAIT = 90.0


@dataclass(frozen=True)
class Traits:
    """Facts about an engine that the protocol does not need, but messages and the sandbox do."""

    model: str | None = None
    executor: str | None = None
    reports_tokens: bool = False
    reports_cost: bool = False
    reports_quota: bool = False
    install: str = ""
    login: str = ""
    billed_keys: tuple[str, ...] = ()  # API key variables that override a subscription login
    denies_tools: bool = False
    reads_only: bool = False  # the CLI enforces read-only mode without vralphy's sandbox
    skills_dirs: tuple[str, ...] = (".agents/skills",)  # the project's own folder first
    agents_dirs: tuple[str, ...] = (".agents",)
    confinement: str = "nothing is confined"


class Reader:
    """The state of one call's stream. Adapters fill it in from the engine's own events."""

    exit_wait = 10.0  # how long the CLI may live on after its result

    def __init__(self) -> None:
        self.answer = ""
        self.usage = Usage()
        self.saw_output = False
        self.finished = False
        self.failure: Failure | None = None
        self.retrying: Failure | None = None  # the error that the CLI is retrying by itself
        self.must_abort = False  # the CLI's retries cannot succeed, so vralphy must stop it
        self._stderr = Capture(keep=2000)

    def event(self, event: Json) -> Iterator[Chunk]:
        raise NotImplementedError

    def log(self, line: str) -> None:
        """Handle one line of stderr."""

    def read(self, lines: bytes) -> Iterator[Chunk]:
        for line in lines.split(b"\n"):
            if line.startswith(b"{"):
                # A cut line, or a shape from another version, is skipped like an unknown type.
                with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                    event = json.loads(line.decode(errors="replace"))
                    self.saw_output = True
                    yield from self.event(event)

    def read_stderr(self, lines: bytes) -> None:
        self._stderr.add(lines)
        for line in lines.decode(errors="replace").split("\n"):
            self.log(line)

    def give_up(self, failure: Failure) -> None:
        self.failure, self.must_abort = failure, True

    def idle_timeout(self) -> float:
        """Seconds that the CLI may stay silent in its current state."""
        if self.finished:
            return self.exit_wait
        limited = self.retrying and self.retrying.kind == FailureKind.RATE_LIMIT
        return _SILENT_RETRY_WAIT if limited else math.inf

    def conclude(self, ending: Ending, options: ExecuteOptions) -> Failure | None:
        if ending.reason == "unstartable":
            return Failure(FailureKind.START, ending.error)
        if self.failure or self.finished:
            return self.failure
        if ending.reason in ("idle", "timeout"):
            idle = f"silent for {show_duration(options.idle)}"
            slow = f"still running after {show_duration(options.timeout)}"
            stalled = Failure(FailureKind.STALLED, idle if ending.reason == "idle" else slow)
            return self.retrying or stalled
        return self.classify_exit(ending.code, plain(self._stderr.text()).strip())

    def classify_exit(self, code: int | None, stderr: str) -> Failure | None:
        """Classify an exit that no event accounts for."""
        if code == 0 and self.saw_output:
            return Failure(FailureKind.OTHER, "it ended without a result")
        detail = f": {one_line(stderr[-600:], 600)}" if stderr else ""
        kind = FailureKind.OTHER if self.saw_output else FailureKind.START
        return Failure(kind, f"exit {code}{detail}")


class CliEngine:
    name: str
    traits = Traits()
    stop_signal = signal.SIGTERM

    def command(self) -> str:
        return self.name

    def flags(self, options: ExecuteOptions) -> list[str]:
        raise NotImplementedError

    def environment(self, options: ExecuteOptions) -> dict[str, str]:
        """Variables to add to `options.env`."""
        return {}

    def reader(self) -> Reader:
        raise NotImplementedError

    def state_paths(self, env: Mapping[str, str]) -> list[Path]:
        """Where the CLI keeps its own state. A path with a suffix is a file; any other is a folder."""
        return []

    async def logged_in(self, env: Mapping[str, str]) -> bool | None:
        """Whether the CLI has credentials, which may still be stale. None if unknown."""
        return None

    async def unreported_usage(self, reader: Any, options: ExecuteOptions) -> Usage | None:
        """Usage that the call's event stream left out."""
        return None

    async def warm_up(self, env: Mapping[str, str]) -> None:
        """One-time setup that parallel calls would otherwise race to do."""

    def supports_interactive(self) -> bool:
        return True

    async def is_available(self) -> bool:
        return shutil.which(self.command()) is not None

    async def probe(self, env: Mapping[str, str], *args: str) -> tuple[bool, str]:
        """Run a subcommand that makes no model call. Returns whether it succeeded, and its output."""
        ending, output = await supervisor.run(Command([self.command(), *args], Path.cwd(), env, 60))
        return ending.ok, plain(output).strip()

    @asynccontextmanager
    async def execute(self, prompt: str, options: ExecuteOptions) -> AsyncIterator[AsyncIterator[Chunk]]:
        command = Command(
            [self.command(), *self.flags(options)],
            options.cwd,
            {**options.env, **self.environment(options)},
            options.timeout,
            options.idle,
            stdin=prompt.encode(errors="replace"),
            merge_stderr=False,
            wrapper=options.wrapper,
            stop_signal=self.stop_signal,
        )
        reader, stdout = self.reader(), Lines(MAX_LINE_BYTES)
        async with supervisor.supervise(command) as process:
            try:
                yield self._chunks(process, options, reader, stdout)
            finally:
                if process.ending is None:
                    await self._read_last_usage(process, options, reader, stdout)

    async def _read_last_usage(self, process: Process, options: ExecuteOptions, reader: Reader, stdout: Lines) -> None:
        """A CLI may report its cost only as it is being stopped."""
        with anyio.CancelScope(shield=True):
            process.stop()
            async for is_stderr, block in process.output():
                options.record(block)
                for chunk in () if is_stderr else reader.read(stdout.add(block)):
                    if isinstance(chunk, Usage):
                        options.late_usage(chunk)

    async def _chunks(
        self, process: Process, options: ExecuteOptions, reader: Reader, stdout: Lines
    ) -> AsyncIterator[Chunk]:
        stderr = Lines(10_000)
        async for is_stderr, block in process.output():
            options.record(block)
            if is_stderr:
                reader.read_stderr(stderr.add(block))
            else:
                for chunk in reader.read(stdout.add(block)):
                    yield chunk
            process.idle = min(options.idle, reader.idle_timeout())
            if reader.must_abort:
                process.stop()
        reader.read_stderr(stderr.add(b"\n"))
        for chunk in reader.read(stdout.add(b"\n")):
            yield chunk
        if unreported := await self.unreported_usage(reader, options):
            yield reader.usage + unreported
        assert process.ending
        yield Result(reader.answer)
        if failure := reader.conclude(process.ending, options):
            yield failure


def main_argument(arguments: Json) -> str:
    names = "command", "file_path", "filePath", "pattern", "query", "url", "description", "name"
    return next((str(arguments[name]) for name in names if arguments.get(name)), "")
