"""Keeping the machine from going to sleep during a run."""

import math
import os
import shutil
from contextlib import suppress
from pathlib import Path

from vralphy.process import supervisor

_INHIBITORS = (
    ("caffeinate", "-i", "-s"),
    ("systemd-inhibit", "--what=idle:sleep", "--who=vralphy", "--why=A run", "sleep", "infinity"),
)


def inhibitor() -> tuple[str, ...] | None:
    return next((argv for argv in _INHIBITORS if shutil.which(argv[0])), None)


async def keep_awake() -> None:
    """Runs until it is cancelled. Where the system refuses, the run goes on without it."""
    if argv := inhibitor():
        with suppress(OSError):
            await supervisor.run(supervisor.Command(argv, Path("/"), os.environ, math.inf))
