"""File locks, which end with their process: one loop per work tree, and one checkout per slot."""

import fcntl
import itertools
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from vralphy.errors import Stop
from vralphy.process import keeper
from vralphy.process.supervisor import KEEPER_POOL

_CLEANUP_TIMEOUT = 10.0


def _open(path: Path, resources: ExitStack) -> int:
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    resources.callback(os.close, fd)
    return fd


def _acquire(fd: int, timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while True:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.02)
        else:
            return True


@contextmanager
def exclusive(file: Path, holder: str, where: str) -> Iterator[None]:
    with ExitStack() as resources:
        lock = _open(file, resources)
        if not _acquire(lock, 0.1):
            owner = os.read(lock, 500).decode(errors="replace") or "another vralphy"
            raise Stop(f"{owner} is already working {where}; wait for it or stop it")
        os.ftruncate(lock, 0)
        os.write(lock, f"{holder} (pid {os.getpid()})".encode())
        yield


def take_slot(folder: Path) -> tuple[int, BinaryIO]:
    """The lowest number from 1 that no process holds in this folder. Closing the file gives it back."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for number in itertools.count(1):
        file = (folder / str(number)).open("ab")
        if _acquire(file.fileno(), 0):
            break
        file.close()
    return number, file


def count_free_slots(folder: Path, slots: int) -> int:
    """How many of the numbers up to `slots` no process holds."""
    with ExitStack() as resources:
        files = (folder / str(number) for number in range(1, slots + 1))
        return sum(not file.exists() or _acquire(_open(file, resources), 0) for file in files)


@contextmanager
def lock_tree(folder: Path, holder: str) -> Iterator[float]:
    """Lock the work tree, and yield the latest time at which the previous holder could have written.

    There are two locks. `lock` dies with this process, so a second loop is refused at once.
    `heartbeat` is held by the keeper too, so after a crash the next run waits for the engine's end.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with exclusive(folder / "lock", holder, "in this tree"), ExitStack() as resources:
        heartbeat = _open(folder / "heartbeat", resources)
        if not _acquire(heartbeat, _CLEANUP_TIMEOUT):
            raise Stop("the processes of an earlier run in this tree are still ending; try again")
        slack = 0 if os.read(heartbeat, 16) == keeper.ENDED else 1.5 * keeper.HEARTBEAT
        last_beat = os.fstat(heartbeat).st_mtime + slack
        os.ftruncate(heartbeat, 0)
        resources.enter_context(KEEPER_POOL.holding(heartbeat))
        yield last_beat
