"""The one way to run an engine, a gate command or a hook."""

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

from vralphy.process import keeper
from vralphy.process.capture import Capture

# Its name is the proof of descent, so that a vralphy inside vralphy keeps both marks.
MARK = f"VRALPHY_MARK_{os.urandom(8).hex()}"
_STOP_WAIT = 6.0
_serials = itertools.count()

Reason = Literal["exited", "timeout", "idle", "stopped", "unstartable"]


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    timeout: float
    idle: float = math.inf
    stdin: bytes = b""
    merge_stderr: bool = True
    wrapper: Sequence[str] = ()
    stop_signal: int = signal.SIGTERM


@dataclass(frozen=True)
class Ending:
    reason: Reason
    code: int | None
    error: str = ""

    @property
    def ok(self) -> bool:
        return self.reason == "exited" and self.code == 0


class _Keeper:
    """The connection to one keeper process."""

    def __init__(self, locks: list[int]) -> None:
        self.channel, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", keeper.__file__],
                cwd="/",
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        for lock in locks:
            socket.send_fds(self.channel, [keeper.HOLD], [lock])


class _Keepers:
    """As many keepers as there are commands at once. They are reused: one takes 30 ms to start."""

    def __init__(self) -> None:
        self.idle: list[_Keeper] = []
        self._locks: list[int] = []

    def take(self) -> _Keeper:
        self.idle = [idle for idle in self.idle if idle.process.poll() is None]
        return self.idle.pop() if self.idle else _Keeper(self._locks)

    @contextmanager
    def holding(self, lock: int) -> Iterator[None]:
        """Have the keepers hold a lock and keep its time fresh, until their commands are gone."""
        self._locks.append(lock)
        self.idle = [_Keeper(self._locks)]
        try:
            yield
        finally:
            self._locks.remove(lock)
            while self.idle:
                dismissed = self.idle.pop()
                dismissed.channel.close()
                with suppress(subprocess.TimeoutExpired):
                    dismissed.process.wait(0.5)


KEEPERS = _Keepers()


class Process:
    """A running command. Read `output()` to its end; `ending` then says how it went."""

    def __init__(self, command: Command, resources: ExitStack) -> None:
        self.idle = command.idle
        self.ending: Ending | None = None
        self._reason: Reason = "exited"
        self._heard = time.monotonic()
        self._deadline = self._heard + command.timeout
        self._serial = str(next(_serials))
        self._selector = resources.enter_context(selectors.DefaultSelector())
        self._control, remote = socket.socketpair()
        resources.enter_context(self._control)
        self._selector.register(self._control, selectors.EVENT_READ)
        # A file as stdin: it ends by itself, and a command that never reads it blocks nobody.
        with remote, tempfile.TemporaryFile() as stdin, ExitStack() as write_ends:
            stdin.write(command.stdin)
            stdin.seek(0)
            outputs = []
            for is_stderr in (False,) if command.merge_stderr else (False, True):
                read_end, write_end = os.pipe()
                resources.callback(os.close, read_end)
                write_ends.callback(os.close, write_end)
                os.set_blocking(read_end, False)
                self._selector.register(read_end, selectors.EVENT_READ, is_stderr)
                outputs.append(write_end)
            self._keeper = KEEPERS.take()
            fds = [remote.fileno(), stdin.fileno(), outputs[0], outputs[-1]]
            socket.send_fds(self._keeper.channel, [keeper.RUN], fds)
        request = {
            "argv": [*command.wrapper, *command.argv],
            "cwd": str(command.cwd),
            "env": {**command.env, "PWD": str(command.cwd), MARK: self._serial},
            "mark": [MARK, self._serial],
            "signal": command.stop_signal,
            "wrapped": bool(command.wrapper),
        }
        self._control.sendall(json.dumps(request).encode() + b"\n")

    def stop(self, reason: Reason = "stopped") -> None:
        """Ask for the end. Output keeps coming until the whole tree is gone."""
        if self._reason == "exited":
            self._reason = reason
            self._deadline = time.monotonic() + _STOP_WAIT
            with suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)

    async def output(self) -> AsyncIterator[tuple[bool, bytes]]:
        """Blocks of output as they come, each with whether it is from stderr."""
        while self.ending is None:
            running = self._reason == "exited"
            limit = min(self._deadline, self._heard + self.idle) if running else self._deadline
            with anyio.move_on_after(limit - time.monotonic()):
                await anyio.wait_readable(self._selector.fileno())
            ready = [key for key, _ in self._selector.select(0)]
            pipes = [key for key in ready if key.fileobj is not self._control]
            for key in pipes:
                if block := os.read(key.fd, 1 << 16):
                    self._heard = time.monotonic()
                    yield key.data, block
                else:
                    self._selector.unregister(key.fd)
            now = time.monotonic()
            if ready and not pipes:
                self._finish(self._control.recv(1 << 16))
            elif now >= self._deadline and not running:
                self._finish(b"")
            elif now >= self._deadline:
                self.stop("timeout")
            elif now >= self._heard + self.idle:
                self.stop("idle")

    def _finish(self, report: bytes) -> None:
        if report:
            KEEPERS.idle.append(self._keeper)
        else:  # the keeper itself was killed, or is stuck
            self._keeper.channel.close()
            keeper.end_processes(MARK, self._serial)
        result = json.loads(report or "{}")
        reason = "unstartable" if "error" in result else self._reason
        self.ending = Ending(reason, result.get("code"), result.get("error", ""))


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
    """Run a command to its end, and give the start and the end of its output."""
    capture = Capture(keep=32_000)
    async with supervise(command) as process:
        async for _, block in process.output():
            for listener in (capture.add, *listeners):
                listener(block)
    assert process.ending
    return process.ending, process.ending.error or capture.text()
