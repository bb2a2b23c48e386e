"""Keeping the machine from going to sleep during a run."""

import math
import os
import shutil
from contextlib import suppress
from pathlib import Path

from vralphy.process import supervisor

_INHIBIT_COMMANDS = (
    ("caffeinate", "-i", "-s"),
    ("systemd-inhibit", "--what=idle:sleep", "--who=vralphy", "--why=A run", "sleep", "infinity"),
)


def _inhibit_command() -> tuple[str, ...] | None:
    return next((argv for argv in _INHIBIT_COMMANDS if shutil.which(argv[0])), None)


async def keep_awake() -> None:
    """Inhibit sleep until cancelled. If the system refuses, return without an error."""
    if argv := _inhibit_command():
        with suppress(OSError):
            await supervisor.run(supervisor.Command(argv=argv, cwd=Path("/"), env=os.environ, timeout=math.inf))
