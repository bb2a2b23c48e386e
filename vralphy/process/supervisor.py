"""The one way to run an engine, a gate command or a hook.

Each command is started by a helper process, its keeper (see keeper.py), which ends all that the command leaves behind.
"""

import itertools
import json
import math
import os
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import anyio

from vralphy.masking import MaskedStream
from vralphy.process import keeper
from vralphy.process.capture import Capture

# The variable that marks our descendants. Its name is unique, so a nested vralphy does not overwrite it.
MARK = f"VRALPHY_MARK_{os.urandom(8).hex()}"
_START_TIMEOUT = 60.0
_STOP_TIMEOUT = 6.0
_MAX_UNSENT = 50_000_000
_serials = itertools.count()

Reason = Literal["exited", "timeout", "idle", "stopped", "unstartable"]


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    timeout: float  # seconds for the whole command
    idle: float = math.inf  # seconds that it may go without output
    stdin: bytes | None = b""  # None is a pipe, for `Process.send`
    merge_stderr: bool = True
    wrapper: Sequence[str] = ()  # the sandbox's arguments, which go before `argv`
    stop_signal: int = signal.SIGTERM
    on_stdout: Callable[[bytes], object] | None = None  # gets stdout with secrets unmasked; for data that is not shown


@dataclass(frozen=True)
class Ending:
    reason: Reason
    code: int | None
    error: str = ""
    cpu_seconds: float = 0.0
    peak_memory: int = 0  # in bytes, of the largest process

    @property
    def ok(self) -> bool:
        return self.reason == "exited" and self.code == 0


class _KeeperConnection:
    """A keeper process, and the socket to it."""

    def __init__(self, locks: list[int]) -> None:
        self.channel, remote = socket.socketpair()
        with remote:
            self.process = subprocess.Popen(
                [sys.executable, "-P", keeper.__file__],
                cwd="/",
                stdin=remote.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        for lock in locks:
            socket.send_fds(self.channel, [keeper.HOLD], [lock])
        self.channel.settimeout(_START_TIMEOUT)

    def hand_over(self, fds: list[int]) -> None:
        """Send a command's file descriptors, and wait until the keeper has them.

        macOS may flush a socket that is closed while it is still in flight.
        """
        socket.send_fds(self.channel, [keeper.RUN], fds)
        self.channel.recv(len(keeper.RECEIVED))


class _KeeperPool:
    """One keeper process per running command. Idle keepers are reused, since one takes 30 ms to start."""

    def __init__(self) -> None:
        self.idle: list[_KeeperConnection] = []
        self._locks: list[int] = []

    def take(self) -> _KeeperConnection:
        self.idle = [idle for idle in self.idle if idle.process.poll() is None]
        return self.idle.pop() if self.idle else _KeeperConnection(self._locks)

    @contextmanager
    def holding(self, lock: int) -> Iterator[None]:
        """Share a lock file with the keepers, so that after a crash it stays locked until their commands have ended."""
        self._locks.append(lock)
        self.idle = [_KeeperConnection(self._locks)]
        try:
            yield
        finally:
            self._locks.remove(lock)
            while self.idle:
                connection = self.idle.pop()
                connection.channel.close()
                with suppress(subprocess.TimeoutExpired):
                    connection.process.wait(0.5)


KEEPER_POOL = _KeeperPool()


class Process:
    """A running command. Read `output()` to its end; `ending` then says how it went."""

    def __init__(self, command: Command, resources: ExitStack) -> None:
        self.idle = command.idle
        self.ending: Ending | None = None
        self._on_stdout = command.on_stdout
        self._streams = {False: MaskedStream(), True: MaskedStream()}  # by whether it is stderr
        self._reason: Reason = "exited"
        self._last_output = time.monotonic()
        self._deadline = self._last_output + command.timeout
        self._serial = str(next(_serials))
        self._selector = resources.enter_context(selectors.DefaultSelector())
        self._control, remote = socket.socketpair()
        resources.enter_context(self._control)
        self._selector.register(self._control, selectors.EVENT_READ)
        self._stdin: int | None = None
        self._unsent = bytearray()
        resources.callback(self.close_stdin)
        with remote, ExitStack() as child_ends:
            stdin = self._open_stdin(command.stdin, child_ends)
            outputs = []
            for is_stderr in (False,) if command.merge_stderr else (False, True):
                read_end, write_end = os.pipe()
                resources.callback(os.close, read_end)
                child_ends.callback(os.close, write_end)
                os.set_blocking(read_end, False)
                self._selector.register(read_end, selectors.EVENT_READ, is_stderr)
                outputs.append(write_end)
            self._keeper = KEEPER_POOL.take()
            self._keeper.hand_over([remote.fileno(), stdin, outputs[0], outputs[-1]])
        request = {
            "argv": [*command.wrapper, *command.argv],
            "cwd": str(command.cwd),
            "env": {**command.env, "PWD": str(command.cwd), MARK: self._serial},
            "mark": [MARK, self._serial],
            "signal": command.stop_signal,
            "spares_leader": bool(command.wrapper) and Path(command.wrapper[0]).name == "bwrap",
        }
        self._control.sendall(json.dumps(request).encode() + b"\n")

    def _open_stdin(self, data: bytes | None, child_ends: ExitStack) -> int:
        """The command's stdin: a temporary file with `data`, or a non-blocking pipe if that is None.

        Either way, a command that never reads it cannot block vralphy.
        """
        if data is None:
            read_end, self._stdin = os.pipe()
            child_ends.callback(os.close, read_end)
            os.set_blocking(self._stdin, False)
            return read_end
        file = child_ends.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 (the stack closes it)
        file.write(data)
        file.seek(0)
        return file.fileno()

    def send(self, data: bytes) -> None:
        """Queue data for the command's stdin. `output()` writes it as fast as the command reads."""
        if data and self._stdin is not None and len(self._unsent) < _MAX_UNSENT:
            if not self._unsent:
                self._selector.register(self._stdin, selectors.EVENT_WRITE)
            self._unsent += data

    @property
    def unsent(self) -> int:
        return len(self._unsent)

    def _write(self, stdin: int) -> None:
        try:
            written = os.write(stdin, self._unsent[: 1 << 16])
            del self._unsent[:written]
        except BlockingIOError:
            return
        except OSError:  # the command has closed its end
            self.close_stdin()
            return
        if not self._unsent:
            self._selector.unregister(stdin)

    def close_stdin(self) -> None:
        if self._stdin is not None:
            if self._unsent:
                self._selector.unregister(self._stdin)
            os.close(self._stdin)
            self._stdin = None
            self._unsent = bytearray()

    @property
    def is_stopping(self) -> bool:
        return self._reason != "exited"

    def stop(self, reason: Reason = "stopped") -> None:
        """Ask the keeper to stop the command. Output continues until its whole process tree has exited."""
        if self._reason == "exited":
            self._reason = reason
            self.close_stdin()
            self._deadline = time.monotonic() + _STOP_TIMEOUT
            with suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)

    async def output(self) -> AsyncIterator[tuple[bool, bytes]]:
        """Yield (is_stderr, block) as output arrives, with its secrets masked, and enforce the timeouts."""
        while self.ending is None:
            running = self._reason == "exited"
            limit = min(self._deadline, self._last_output + self.idle) if running else self._deadline
            with anyio.move_on_after(limit - time.monotonic()):
                await anyio.wait_readable(self._selector.fileno())
            if self._unsent and self._stdin is not None:
                self._write(self._stdin)
            ready = [key for key, _ in self._selector.select(0) if key.events == selectors.EVENT_READ]
            pipes = [key for key in ready if key.fileobj is not self._control]
            for key in pipes:
                if block := os.read(key.fd, 1 << 16):
                    self._last_output = time.monotonic()
                    is_stderr = key.data
                    if self._on_stdout and not is_stderr:
                        self._on_stdout(block)
                    yield is_stderr, self._streams[is_stderr].add(block)
                else:
                    self._selector.unregister(key.fd)
            now = time.monotonic()
            if ready and not pipes:  # the keeper's report has come, and all output has been read
                self._finish(self._control.recv(1 << 16))
            elif now >= self._deadline and not running:
                self._finish(b"")
            elif now >= self._deadline:
                self.stop("timeout")
            elif now >= self._last_output + self.idle:
                self.stop("idle")
        for is_stderr, stream in self._streams.items():
            if rest := stream.finish():
                yield is_stderr, rest

    def _finish(self, report: bytes) -> None:
        """Set `ending` from the keeper's JSON report, which is empty if the keeper gave none."""
        if report:
            KEEPER_POOL.idle.append(self._keeper)
        else:  # the keeper itself was killed, or is stuck
            self._keeper.channel.close()
            keeper.end_processes(MARK, self._serial)
        result = json.loads(report or "{}")
        reason = "unstartable" if "error" in result else self._reason
        self.ending = Ending(reason=reason, code=result.pop("code", None), **result)


@asynccontextmanager
async def supervise(command: Command) -> AsyncIterator[Process]:
    """Start a command. When the block is left, for any reason, its process tree is gone."""
    with ExitStack() as resources:
        process = Process(command, resources)
        try:
            yield process
        finally:
            with anyio.CancelScope(shield=True):
                process.stop()
                async for _ in process.output():
                    pass


async def run(command: Command, *listeners: Callable[[bytes], object]) -> tuple[Ending, str]:
    """Run a command to completion. Returns how it ended, and the head and tail of its output."""
    capture = Capture(keep=32_000)
    async with supervise(command) as process:
        async for _, block in process.output():
            for listener in (capture.add, *listeners):
                listener(block)
    assert process.ending
    return process.ending, process.ending.error or capture.text()
