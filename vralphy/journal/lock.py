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
from vralphy.process.supervisor import KEEPER_POOL
from vralphy.utf8 import to_text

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
    """Hold a lock file, with `holder` written in it. If another process has it, raise Stop and name that one."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as resources:
        lock = _open(file, resources)
        if not _acquire(lock, 0.1):
            owner = to_text(os.read(lock, 500)) or "another vralphy"
            raise Stop(f"{owner} is already working {where}; wait for it or stop it")
        os.ftruncate(lock, 0)
        os.write(lock, f"{holder} (pid {os.getpid()})".encode())
        yield


def try_lock(path: Path) -> BinaryIO | None:
    """Lock a file without waiting. None if another process holds it. Closing the returned file releases the lock."""
    file = path.open("ab")
    if _acquire(file.fileno(), 0):
        return file
    file.close()
    return None


def take_slot(folder: Path, *, preferred: int = 1) -> tuple[int, BinaryIO]:
    """Lock a numbered file in this folder: `preferred`, or else the lowest free one. Returns number and lock."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    number = preferred
    others = itertools.count(1)
    while not (lock := try_lock(folder / str(number))):
        number = next(others)
    return number, lock


def count_free_slots(folder: Path, slots: int) -> int:
    """How many of the numbers up to `slots` no process holds."""
    with ExitStack() as resources:
        files = (folder / str(number) for number in range(1, slots + 1))
        free = [file for file in files if not file.exists() or _acquire(_open(file, resources), 0)]
        return len(free)


@contextmanager
def lock_tree(folder: Path, holder: str, where: str = "in this tree") -> Iterator[None]:
    """Keep other runs of vralphy out of this work tree.

    There are two locks. `lock` dies with this process, so a second loop is refused at once.
    `heartbeat` is also held by the keepers, the helper processes that start commands. They outlive a crash,
    so the next run waits until they have ended the old run's commands.
    """
    with exclusive(folder / "lock", holder, where), ExitStack() as resources:
        heartbeat = _open(folder / "heartbeat", resources)
        if not _acquire(heartbeat, _CLEANUP_TIMEOUT):
            raise Stop("the processes of an earlier run in this tree are still ending; try again")
        resources.enter_context(KEEPER_POOL.holding(heartbeat))
        yield
