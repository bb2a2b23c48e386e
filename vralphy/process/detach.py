"""Moving the process to the background, detached from the terminal."""

import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path


def detach(errors: Path) -> Callable[[], None]:
    """Fork and continue in a new session. Returns a function that releases the terminal.

    The parent waits until then, so that a start-up error reaches the user with its exit code.
    """
    read_end, write_end = os.pipe()
    if child := os.fork():
        os.close(write_end)
        for signum in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signum, lambda received, _: os.kill(child, received))
        if os.read(read_end, 1):  # the child has started well, and released the terminal
            os._exit(0)
        _, status = os.waitpid(child, 0)
        os._exit(abs(os.waitstatus_to_exitcode(status)))
    os.close(read_end)
    os.setsid()

    def release_terminal() -> None:
        sys.stdout.flush()
        devnull = os.open(os.devnull, os.O_RDWR)
        log = os.open(errors, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        for source, stream in ((devnull, 0), (devnull, 1), (log, 2)):
            os.dup2(source, stream)
        with open(write_end, "wb", buffering=0) as pipe:
            try:
                pipe.write(b".")
            except BrokenPipeError:  # the parent has exited already
                return

    return release_terminal
