"""vralphy without Linux's extras, as on macOS. The harness starts it from here if TEST_PORTABLE is set."""

import os
import sys
import traceback
from pathlib import Path

import psutil

_environ = psutil.Process.environ


def environ_as_on_macos(process):
    """Empty for the system's own programs, and a SystemError for the processes of others."""
    if process.exe().startswith(("/bin/", "/usr/bin/")) and "python" not in process.exe():
        return {}
    if (env := _environ(process)).get("HOME") != os.environ["HOME"]:
        raise SystemError("<built-in function proc_environ> returned a result with an exception set")
    return env


def hide_proc(event, arguments):
    """psutil alone may read /proc, since it has other means on macOS."""
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith("/proc"):
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
        if not any(name.startswith("psutil") for name in callers):
            raise FileNotFoundError(arguments[0])


def switch_off_extras():
    """Gives the real keeper's script. From now on, the one in this folder is started in its place."""
    from vralphy.process import keeper

    psutil.Process.environ = environ_as_on_macos
    sys.addaudithook(hide_proc)
    real, keeper.__file__ = keeper.__file__, str(Path(__file__).with_name("keeper.py"))
    return real
