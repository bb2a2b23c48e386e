"""The functions that Dask runs in a worker's own process. They pass bytes to and from a session's process.

Each is idempotent, because the coordinator (the user's machine) repeats a call whose answer was lost.
"""

import asyncio
import atexit
import hashlib
import math
import os
import shutil
import socket
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

import anyio
import msgspec
from msgspec import Struct

import vralphy
from vralphy.files import data_folder
from vralphy.journal.lock import count_free_slots
from vralphy.process.capture import Capture
from vralphy.process.supervisor import Command, Process, supervise
from vralphy.text import one_line

NAME_VARIABLE = "VRALPHY_WORKER_NAME"
PIECE = 1 << 20  # the most bytes that one call through Dask carries
EXPIRED = 75  # the exit code of a session whose lease has run out
_BUFFER = 4 * PIECE
_BATCH = 0.02
_LONGEST_POLL = 5.0
_ID = os.urandom(8).hex()


class Hello(Struct):
    """A worker's introduction. Every version must be able to read it, so that a version mismatch can be reported."""

    version: str
    id: str = ""  # identifies the worker's process, which keeps its sessions when it reconnects to a scheduler
    name: str = ""
    slots: int = 1
    free: int = 0


class Polled(Struct):
    data: bytes = b""
    stamp: float = 0.0  # the worker's time; the next poll sends it back, and the lease is renewed from then
    free: int = 0
    ending: str = ""  # why the session is over, once all its output has been read and its processes are gone
    has_failed: bool = False


class Terms(Struct):
    """What a session's process is started with."""

    slots: int
    slots_folder: str
    lease_file: str  # the lease ends at this file's modification time
    hidden: list[str]  # the worker's TLS key files, which the sandbox must hide


@cache
def version() -> str:
    """Return the version plus a digest of the source, since two builds of one version may be incompatible."""
    files = sorted(Path(vralphy.__file__).parent.rglob("*.py"))
    source = b"".join(map(Path.read_bytes, files))
    return f"{vralphy.__version__}+{hashlib.sha256(source).hexdigest()[:8]}"


def home() -> Path:
    return data_folder() / "cluster"


def _folder() -> Path:
    """Return this worker's folder, creating it each time, since the user may delete it between runs."""
    _own_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    return _own_folder()


@cache
def _own_folder() -> Path:
    folder = home() / "workers" / _ID
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


class _Session:
    def __init__(self, name: str, tree: str, lease: float, worker: Any) -> None:
        self.tree = tree
        self.lease = lease
        self.slots = int(worker.state.nthreads)
        self.lease_file = _folder() / f"lease-{name}"
        self.lease_file.touch()
        self.renew(time.time())
        self.process: Process | None = None
        self.received = 0  # how many bytes of orders have gone to the process
        self.taken = 0  # how many bytes of replies the coordinator has confirmed
        self.output = bytearray()
        self.ending = Polled()
        self.started = asyncio.Event()
        self.news = asyncio.Event()
        security = worker.security
        keys = [security.tls_ca_file, security.tls_worker_cert, security.tls_worker_key]
        hidden = [os.path.abspath(key) for key in keys if key]
        terms = Terms(slots=self.slots, slots_folder=str(_folder()), lease_file=str(self.lease_file), hidden=hidden)
        self.task = asyncio.create_task(self._run(name, terms))

    def renew(self, stamp: float) -> None:
        if self.lease_file.exists():
            os.utime(self.lease_file, (stamp + self.lease, stamp + self.lease))

    async def _run(self, name: str, terms: Terms) -> None:
        argv = [sys.executable, "-P", "-m", "vralphy.cluster.session", msgspec.json.encode(terms).decode()]
        env = {key: value for key, value in os.environ.items() if not key.startswith("DASK_")}  # they may hold keys
        errors = Capture(2000)
        code = None
        try:
            command = Command(argv=argv, cwd=_folder(), env=env, timeout=math.inf, stdin=None, merge_stderr=False)
            async with supervise(command) as process:
                self.process = process
                self.started.set()
                async for is_stderr, block in process.output():
                    if is_stderr:
                        errors.add(block)
                    else:
                        self.output.extend(block)
                    self.news.set()
                    while len(self.output) > _BUFFER and self.lease_file.exists() and not process.is_stopping:
                        await anyio.sleep(_BATCH)
            code = process.ending.code if process.ending else None
        finally:
            was_stopped = self.process and self.process.is_stopping
            has_failed = code not in (0, EXPIRED) and not was_stopped
            if has_failed:
                last_error = errors.text().strip().rpartition("\n")[2]
                cause = one_line(last_error, 400) or f"exit {code}"
                reason = f"its session failed: {cause}"
            elif code == EXPIRED:
                reason = "its lease ran out"
            else:
                reason = "its session was ended"
            self.ending = Polled(ending=reason, has_failed=has_failed)
            self.lease_file.unlink(missing_ok=True)
            self.started.set()
            self.news.set()
            asyncio.get_running_loop().call_later(self.lease, _SESSIONS.pop, name)


_SESSIONS: dict[str, _Session] = {}


def hello(dask_worker: Any) -> bytes:
    name = os.environ.get(NAME_VARIABLE) or socket.gethostname()
    slots = dask_worker.state.nthreads
    return msgspec.msgpack.encode(
        Hello(version=version(), id=_ID, name=name, slots=slots, free=count_free_slots(_folder(), slots))
    )


async def start(name: str, tree: str, lease: float, dask_worker: Any) -> None:
    """Start a session, after ending any that an earlier run in the same work tree has left."""
    for other in [other for key, other in _SESSIONS.items() if other.tree == tree and key != name]:
        await other.started.wait()
        if other.process and not other.task.done():
            other.process.stop()
        await asyncio.wait([other.task])
    if name not in _SESSIONS:
        _SESSIONS[name] = _Session(name, tree, lease, dask_worker)
    await _SESSIONS[name].started.wait()


async def send(name: str, offset: int, data: bytes) -> int:
    """Pass on bytes that start at `offset` in the stream of orders. Return how much of that stream has arrived."""
    session = _SESSIONS[name]
    if session.process and not session.task.done() and session.process.unsent < _BUFFER:
        new = data[session.received - offset :]
        session.process.send(new)
        session.received += len(new)
    else:
        await anyio.sleep(_BATCH)
    return session.received


async def poll(name: str, offset: int, stamp: float) -> bytes:
    """Renew the lease, wait a while for output, and return the stream of replies from `offset` on."""
    if not (session := _SESSIONS.get(name)):
        return msgspec.msgpack.encode(Polled(ending="it was started again, or its lease ran out"))
    if stamp and offset >= session.taken:
        session.renew(stamp)
    del session.output[: max(offset - session.taken, 0)]
    session.taken = max(offset, session.taken)
    with anyio.move_on_after(min(session.lease / 4, _LONGEST_POLL)):
        while not (session.output or session.ending.ending):
            session.news.clear()
            await session.news.wait()
        has_full_piece = len(session.output) >= PIECE
        await anyio.sleep(0 if has_full_piece else _BATCH)  # let more output gather
    free = count_free_slots(_folder(), session.slots)
    polled = Polled(data=bytes(session.output[:PIECE]), stamp=time.time(), free=free)
    is_over = session.ending.ending and not polled.data
    return msgspec.msgpack.encode(session.ending if is_over else polled)
