"""The helper process that starts every supervised command and ends all that descends from it.

It is a process of its own so that it survives `kill -9` of vralphy: it sees its sockets close and
cleans up. It forks once per command. On Linux that fork adopts the command's orphans, so even a
daemon with an empty environment is provably its descendant. Elsewhere a marker variable in the
environment is the proof. It runs as a script and imports nothing from vralphy.
"""

import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

RUN, HOLD = b"R", b"H"
HEARTBEAT = 1.0
ENDED = b"ended"
_POLITE_WAIT = 0.8
_PR_SET_CHILD_SUBREAPER = 36
_LIBC = ctypes.CDLL(None)


def end_processes(variable: str, value: str | None = None, *, descendants: bool = False) -> int:
    """End the processes that carry a marker variable, and return how many there were."""
    import psutil  # slow to import, and most commands leave nothing behind

    def find() -> set[psutil.Process]:
        family = set(psutil.Process().children(recursive=True)) if descendants else set()
        found = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.status() == psutil.STATUS_ZOMBIE or process.pid == os.getpid():
                    continue
                mark = value if process in family else process.environ().get(variable)
                if mark is not None and value in (None, mark):
                    found.add(process)
        return found

    started = time.monotonic()
    seen: set[psutil.Process] = set()
    while (alive := find()) and (waited := time.monotonic() - started) < 5 * _POLITE_WAIT:
        for process in alive:
            with suppress(psutil.Error):
                if waited > _POLITE_WAIT:
                    process.kill()
                elif process not in seen:
                    process.terminate()
        seen |= alive
        time.sleep(0.01)
    return len(seen)


def _reap(on_exit: Callable[[int, int], object]) -> bool:
    """Collect the children that have ended. True if any is still running."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            on_exit(ended[0], os.waitstatus_to_exitcode(ended[1]))
    except ChildProcessError:
        return False
    return True


def _keep(control: socket.socket, stdio: list[int]) -> dict[str, Any]:
    """Run one command until it exits or `control` closes."""
    request = json.loads(control.makefile("rb").readline())
    adopting = sys.platform == "linux" and _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    try:
        child = subprocess.Popen(
            request["argv"],
            cwd=request["cwd"],
            env=request["env"],
            stdin=stdio[0],
            stdout=stdio[1],
            stderr=stdio[2],
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        return {"error": str(error)}
    codes: dict[int, int] = {}
    while _reap(codes.__setitem__) and child.pid not in codes:
        if control.fileno() in select.select([control.fileno(), woken], [], [])[0]:
            _ask_to_stop(child.pid, request["signal"], request["wrapped"])
            deadline = time.monotonic() + _POLITE_WAIT
            while child.pid not in codes and time.monotonic() < deadline:
                time.sleep(0.005)
                _reap(codes.__setitem__)
            break
        os.read(woken, 4096)
    if _reap(codes.__setitem__) or not adopting:
        end_processes(*request["mark"], descendants=True)
        _reap(codes.__setitem__)
    return {"code": codes.get(child.pid, -signal.SIGKILL)}


def _ask_to_stop(pid: int, number: int, wrapped: bool) -> None:
    if not wrapped:
        with suppress(OSError):
            os.killpg(pid, number)
        return
    import psutil

    # A sandbox wrapper would die of the signal without giving its command time to answer.
    with suppress(psutil.Error):
        for inner in psutil.Process(pid).children():
            inner.send_signal(number)


def _serve(channel: socket.socket) -> None:
    # A handler, not SIG_IGN: commands would inherit the latter.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    held: list[int] = []
    while True:
        _reap(lambda *_: None)
        for lock in held:
            with suppress(OSError):
                os.utime(lock)
        if not select.select([channel], [], [], HEARTBEAT)[0]:
            continue
        kind, fds, _, _ = socket.recv_fds(channel, 1, 4)
        if not kind:
            break
        if kind == HOLD:
            held += fds
            continue
        if os.fork() == 0:
            try:
                channel.close()
                control = socket.socket(fileno=fds[0])
                control.sendall(json.dumps(_keep(control, fds[1:])).encode())
            finally:
                os._exit(0)
        for fd in fds:
            os.close(fd)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    for lock in held:
        os.pwrite(lock, ENDED, 0)


if __name__ == "__main__":
    _serve(socket.socket(fileno=0))
