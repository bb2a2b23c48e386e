"""What the built-in adapters share: running a CLI and reading its lines."""

import json
import math
import re
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio

from vralphy.engines.adapter import Adapter
from vralphy.engines.protocol import Chunk, ExecuteOptions, Failure, FailureKind, Result, Usage
from vralphy.errors import Stop
from vralphy.process import supervisor
from vralphy.process.capture import Capture, Lines
from vralphy.process.supervisor import Command, Ending, Process
from vralphy.text import one_line, plain
from vralphy.units import show_duration
from vralphy.utf8 import to_bytes, to_text

Json = dict[str, Any]
FILES = "{files}"  # in an argument or a variable: the folder that holds a call's own files
_SILENT_RETRY_WAIT = 90.0  # seconds that a CLI may sleep on a rate limit before vralphy ends the call


class Reader:
    """The state of one call's stream. Adapters fill it in from the engine's own events."""

    exit_wait = 10.0  # how long the CLI may live on after its result
    max_line = 3_000_000  # longer lines are tool output, which vralphy does not need

    def __init__(self) -> None:
        self.answer = ""
        self.usage = Usage()
        self.saw_output = False
        self.finished = False
        self.failure: Failure | None = None
        self.retrying: Failure | None = None  # the error that the CLI is retrying by itself
        self.must_abort = False  # the CLI's retries cannot succeed, so vralphy must stop it
        self.is_stopped = False  # vralphy is ending the call
        self.to_send = bytearray()  # for a CLI whose stdin stays open
        self._stderr = Capture(keep=2000)

    def event(self, event: Json) -> Iterator[Chunk]:
        """Handle one JSON line of stdout."""
        raise NotImplementedError

    def log(self, line: str) -> None:
        """Handle one line of stderr."""

    def read(self, lines: bytes) -> Iterator[Chunk]:
        for line in lines.split(b"\n"):
            if line.startswith(b"{"):
                # A cut line, or a shape from another version, is skipped like an unknown type.
                with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                    event = json.loads(to_text(line))
                    self.saw_output = True
                    yield from self.event(event)

    def read_stderr(self, lines: bytes) -> None:
        self._stderr.add(lines)
        for line in to_text(lines).split("\n"):
            self.log(line)

    def give_up(self, failure: Failure) -> None:
        self.failure = failure
        self.must_abort = True

    def idle_timeout(self) -> float:
        """Seconds that the CLI may stay silent in its current state."""
        if self.finished:
            return self.exit_wait
        limited = self.retrying and self.retrying.kind == FailureKind.RATE_LIMIT
        return _SILENT_RETRY_WAIT if limited else math.inf

    def conclude(self, ending: Ending, options: ExecuteOptions) -> Failure | None:
        """The call's failure, if it has one, once the process has ended."""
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


class CliEngine(Adapter):
    """An engine that is a command-line program. A subclass gives its flags, and a Reader for its output."""

    stop_signal = signal.SIGTERM

    def command(self) -> str:
        return self.name

    def flags(self, options: ExecuteOptions) -> list[str]:
        raise NotImplementedError

    def reader(self, prompt: str, options: ExecuteOptions) -> Reader:
        raise NotImplementedError

    def stdin(self, prompt: str) -> bytes | None:
        """The CLI's whole input. None keeps stdin open, for what the reader puts in `to_send`."""
        return to_bytes(prompt)

    def files(self, prompt: str, options: ExecuteOptions) -> dict[str, str]:
        """Texts by name, to put in the folder FILES for the length of a call."""
        return {}

    def argv(self, prompt: str, options: ExecuteOptions, folder: str) -> list[str]:
        flags = self.flags(options)
        if folder:
            flags = [flag.replace(FILES, folder) for flag in flags]
        return [self.command(), *flags]

    async def unreported_usage(self, reader: Any, options: ExecuteOptions) -> Usage | None:
        """Usage that the call's event stream left out."""
        return None

    def supports_interactive(self) -> bool:
        return True

    async def is_available(self) -> bool:
        return shutil.which(self.command(), path=self.settings.env.get("PATH")) is not None

    async def version(self, env: Mapping[str, str]) -> str | None:
        if not self.traits.install:  # a program of the user's choice may take --version for a prompt
            return None
        works, output = await self.probe(env, "--version")
        if not works:
            raise Stop(f"it fails to start ({one_line(output)})")
        found = re.search(r"\d+\.\d+\S*", output)
        return found[0].rstrip(".") if found else None

    async def probe(self, env: Mapping[str, str], *args: str) -> tuple[bool, str]:
        """Run a subcommand that makes no model call. Returns whether it succeeded, and its output."""
        ending, output = await supervisor.run(
            Command(argv=[self.command(), *args], cwd=Path.cwd(), env=env, timeout=60)
        )
        return ending.ok, plain(output).strip()

    @asynccontextmanager
    async def execute(self, prompt: str, options: ExecuteOptions) -> AsyncIterator[AsyncIterator[Chunk]]:
        options = replace(options, env={**options.env, **self.settings.env})
        reader = self.reader(prompt, options)
        with _folder_with(self.files(prompt, options)) as folder:
            env = self.environment(options)
            if folder:  # only the adapter's own variables may hold the placeholder
                own = env.items() - options.env.items()
                env = env | {name: value.replace(FILES, folder) for name, value in own}
            command = Command(
                argv=self.argv(prompt, options, folder),
                cwd=options.cwd,
                env=env,
                timeout=options.timeout,
                idle=min(options.idle, reader.idle_timeout()),
                stdin=self.stdin(prompt),
                merge_stderr=False,
                wrapper=options.wrapper,
                stop_signal=self.stop_signal,
            )
            stdout = Lines(reader.max_line)
            async with supervisor.supervise(command) as process:
                try:
                    yield self._chunks(process, options, reader, stdout)
                finally:
                    if process.ending is None:
                        await self._read_last_usage(process, options, reader, stdout)

    async def _read_last_usage(self, process: Process, options: ExecuteOptions, reader: Reader, stdout: Lines) -> None:
        """Stop the CLI and read the rest of its output, since it may report its cost only as it is being stopped."""
        with anyio.CancelScope(shield=True):
            process.stop()
            async for is_stderr, block in process.output():
                options.record(block)
                if is_stderr:
                    continue
                for chunk in reader.read(stdout.add(block)):
                    if isinstance(chunk, Usage):
                        options.late_usage(chunk)

    async def _chunks(
        self, process: Process, options: ExecuteOptions, reader: Reader, stdout: Lines
    ) -> AsyncIterator[Chunk]:
        stderr = Lines(10_000)
        _send(process, reader)
        async for is_stderr, block in process.output():
            options.record(block)
            reader.is_stopped = process.is_stopping
            if is_stderr:
                reader.read_stderr(stderr.add(block))
            else:
                for chunk in reader.read(stdout.add(block)):
                    yield chunk
            _send(process, reader)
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


def _send(process: Process, reader: Reader) -> None:
    process.send(bytes(reader.to_send))
    reader.to_send.clear()
    if reader.finished:
        process.close_stdin()


@contextmanager
def _folder_with(files: Mapping[str, str]) -> Iterator[str]:
    """Yield a temporary folder that holds these files, or "" if there are none."""
    if not files:
        yield ""
        return
    with tempfile.TemporaryDirectory(prefix="vralphy-", ignore_cleanup_errors=True) as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, "utf-8", "replace")
        yield folder


def main_argument(arguments: Json) -> str:
    """The argument that best describes a tool call to the user."""
    names = "command", "file_path", "filePath", "pattern", "query", "url", "description", "name", "path", "skill"
    return next((str(arguments[name]) for name in names if arguments.get(name)), "")
