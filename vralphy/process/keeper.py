"""The helper process that starts every supervised command and ends all that descends from it.

It is a process of its own so that it survives `kill -9` of vralphy: it sees its sockets close and
cleans up. It runs one command at a time. On Linux it adopts the command's orphans, so even a
daemon with an empty environment is provably its descendant. Elsewhere it keeps track of them
while the command runs. It runs as a script and imports nothing from vralphy.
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
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from psutil import Process

# The one-byte messages between vralphy and a keeper.
RUN = b"R"  # comes with a control socket, and the stdin, stdout and stderr for a command
HOLD = b"H"  # comes with a lock file to keep open
RECEIVED = b"."  # the keeper's answer to RUN
_POLL = 1.0
_GRACE_PERIOD = 0.8
_PR_SET_CHILD_SUBREAPER = 36
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024  # ru_maxrss is in bytes on macOS, and in KiB elsewhere


def _family(ancestors: Collection[int], is_own: Callable[["Process"], bool]) -> set["Process"]:
    """The processes that `is_own` accepts, and all that descend from them or from `ancestors`.

    A process descends from its parent and from its session leader. No process can join a session from outside,
    so the session proves descent even for an orphan, in any process group.
    """
    import psutil  # slow to import, and most commands leave nothing behind

    found = set()
    children = defaultdict(list)  # by the pid of their parent, and of their session leader
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE:
                for parent in (process.ppid(), os.getsid(pid)):
                    children[parent].append(process)
                if is_own(process):
                    found.add(process)
    pending = [*ancestors, *(process.pid for process in found)]
    while pending:
        new = children.pop(pending.pop(), [])
        found.update(new)
        pending += [process.pid for process in new]
    return found


def end_processes(
    variable: str, value: str | None = None, ancestors: Collection[int] = (), known: Collection["Process"] = ()
) -> int:
    """End the `known` processes, those with `variable` set, and all that descend from them or from `ancestors`.

    With a `value`, the variable must have that value. Each process gets SIGTERM, then SIGKILL. Returns their number.
    """
    import psutil

    def is_own(process: psutil.Process) -> bool:
        if process in known or process in seen:
            return True
        try:
            mark = process.environ().get(variable)  # macOS shows none for Apple's own programs
        except SystemError:  # psutil's way, on macOS, to say that access is denied
            return False
        return mark is not None and value in (None, mark)

    started = time.monotonic()
    seen: set[psutil.Process] = set()
    while alive := _family(ancestors, is_own):
        waited = time.monotonic() - started
        if waited >= 5 * _GRACE_PERIOD:
            break
        for process in alive:
            with suppress(psutil.Error):
                if waited > _GRACE_PERIOD:
                    process.kill()
                elif process not in seen:
                    process.terminate()
        seen |= alive
        time.sleep(0.01)
    return len(seen)


class _Child(subprocess.Popen[bytes]):
    """A command's process, with the CPU time and memory that it and its descendants have used."""

    cpu_seconds = 0.0
    peak_memory = 0  # in bytes, of the largest process


def _reap(command: _Child) -> bool:
    """Reap the children that have exited. True if any child is still running."""
    try:
        while True:
            pid, status, usage = os.wait4(-1, os.WNOHANG)
            if not pid:
                return True
            command.cpu_seconds += usage.ru_utime + usage.ru_stime
            command.peak_memory = max(command.peak_memory, usage.ru_maxrss * _RSS_UNIT)
            if pid == command.pid:
                command.returncode = os.waitstatus_to_exitcode(status)
    except ChildProcessError:
        return False


def _send_stop_signal(pid: int, signum: int, *, spares_leader: bool) -> None:
    """Signal a command's process group. With `spares_leader`, the group's leader gets no signal."""
    if not spares_leader:
        with suppress(OSError):
            os.killpg(pid, signum)
        return
    import psutil

    # bubblewrap would die of the signal without giving its command time to answer.
    with suppress(psutil.Error):
        for inner in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error, OSError):
                if os.getpgid(inner.pid) == pid:
                    inner.send_signal(signum)


class _Keeper:
    def __init__(self) -> None:
        # A handler, not SIG_IGN: commands would inherit SIG_IGN.
        for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(signum, lambda *_: None)
        self._wakeup_read, wakeup_write = os.pipe()
        os.set_blocking(wakeup_write, False)
        signal.set_wakeup_fd(wakeup_write)
        linux = sys.platform == "linux"
        self._is_subreaper = linux and ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0

    def serve(self, channel: socket.socket) -> None:
        """Run commands one after another, until vralphy closes the channel or dies."""
        while True:
            if not self._wait_readable(channel):
                continue
            kind, fds, _, _ = socket.recv_fds(channel, 1, 4)
            if not kind:
                break
            if kind == HOLD:  # the locks that came with it stay open until this process ends
                continue
            with socket.socket(fileno=fds[0]) as control, suppress(OSError, ValueError):
                channel.sendall(RECEIVED)
                control.sendall(json.dumps(self._run(control, fds[1:])).encode())

    def _wait_readable(self, peer: socket.socket) -> bool:
        """Wait for a message or a signal, for at most _POLL seconds. True if `peer` has a message or has hung up."""
        ready = select.select([peer.fileno(), self._wakeup_read], [], [], _POLL)[0]
        if self._wakeup_read in ready:
            os.read(self._wakeup_read, 4096)
        return peer.fileno() in ready

    def _run(self, control: socket.socket, stdio: list[int]) -> dict[str, Any]:
        """Run one command until it exits or `control` closes."""
        try:
            with control.makefile("rb") as lines:
                request = json.loads(lines.readline())
            child = _Child(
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
        finally:
            for fd in stdio:
                os.close(fd)
        ancestors = (os.getpid(), child.pid)
        known = set["Process"]()
        while _reap(child) and child.returncode is None:
            must_stop = self._wait_readable(control)
            if not self._is_subreaper:  # note the descendants now, since an orphan may be untraceable later
                known = _family(ancestors, known.__contains__)
            if must_stop:
                _send_stop_signal(child.pid, request["signal"], spares_leader=request["spares_leader"])
                deadline = time.monotonic() + _GRACE_PERIOD
                while _reap(child) and child.returncode is None and time.monotonic() < deadline:
                    time.sleep(0.005)
                break
        if _reap(child) or not self._is_subreaper:
            variable, value = request["mark"]
            end_processes(variable, value, ancestors, known)
            _reap(child)
        return {"code": child.returncode, "cpu_seconds": child.cpu_seconds, "peak_memory": child.peak_memory}


if __name__ == "__main__":
    _Keeper().serve(socket.socket(fileno=0))
