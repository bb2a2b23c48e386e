"""Leaving the terminal behind."""

import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path


def detach(errors: Path) -> Callable[[], None]:
    """Go on in a new process and session. Gives the function that lets the terminal go.

    Until that is called the first process waits, so a refusal to start reaches the user with its exit code.
    """
    waiting, release = os.pipe()
    if child := os.fork():
        os.close(release)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: os.kill(child, received))
        os._exit(0 if os.read(waiting, 1) else abs(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
    os.close(waiting)
    os.setsid()

    def let_go() -> None:
        sys.stdout.flush()
        nowhere, log = os.open(os.devnull, os.O_RDWR), os.open(errors, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        for source, stream in ((nowhere, 0), (nowhere, 1), (log, 2)):
            os.dup2(source, stream)
        with open(release, "wb", buffering=0) as pipe:
            try:
                pipe.write(b".")
            except BrokenPipeError:  # the terminal has gone already
                return

    return let_go
