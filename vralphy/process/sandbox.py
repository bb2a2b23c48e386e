"""Confining writes with bubblewrap."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from vralphy.process import caches
from vralphy.text import one_line

# Relative to the home folder.
CREDENTIALS = (
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".oci",
    ".config/gcloud",
    ".config/gh",
    ".docker/config.json",
    ".git-credentials",
)
# Under /dev: KVM and the GPUs. Tests that need one would be skipped without it, and the gate would stay green.
_DEVICES = ("kvm", "dri", "nvidia*", "kfd", "dxg", "accel")
_BASE_FLAGS = ("--ro-bind", "/", "/", "--dev", "/dev", "--cap-drop", "ALL")


def unavailable_reason() -> str | None:
    """Why bubblewrap cannot be used here, or None if it can."""
    program = shutil.which("bwrap")
    if sys.platform != "linux" or not program:
        return "bubblewrap (bwrap, Linux only) is not installed"
    try:
        trial = subprocess.run(
            [program, *_BASE_FLAGS, "/bin/sh", "-c", ":"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=10,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap does not work here: {error}"
    return f"bubblewrap does not work here: {one_line(trial.stderr)}" if trial.returncode else None


def has_user_namespaces() -> bool:
    """Docker refuses to make one, and Ubuntu 24.04 refuses to map a user into it. Only Linux needs them."""
    code = "import ctypes, os; own = os.getuid(); assert not ctypes.CDLL(None).unshare(0x10000000); "
    code += "os.write(os.open('/proc/self/uid_map', os.O_WRONLY), b'0 %d 1' % own)"
    trial = [sys.executable, "-IS", "-c", code]
    return (
        sys.platform != "linux" or not subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True).returncode
    )


@dataclass(frozen=True)
class Sandbox:
    writable: tuple[Path, ...]
    read_only: tuple[Path, ...]
    granted: tuple[Path, ...]  # the user's own list: writable, and never hidden
    env: Mapping[str, str]
    hidden: tuple[Path, ...] = ()  # besides the credentials

    def wrapper(self, state: Iterable[Path] = (), frozen: Iterable[Path] = ()) -> list[str]:
        """The bwrap argv prefix for a command. `state` is also writable, and `frozen` also read-only."""
        home = Path.home()
        temporary = [Path("/tmp"), Path(tempfile.gettempdir())]
        granted = _existing(self.granted)
        argv = [shutil.which("bwrap") or "bwrap", *_BASE_FLAGS]
        for device in (device for pattern in _DEVICES for device in Path("/dev").glob(pattern)):
            argv += ["--dev-bind-try", str(device), str(device)]
        for name, value in self.env.items():
            argv += ["--setenv", name, value]
        writable = _existing([*temporary, *caches.provide(), *state, *self.writable, *granted])
        read_only = _existing([*self.read_only, *frozen])
        for path in sorted(writable | read_only):  # later mounts win, so parents go first
            argv += ["--ro-bind" if path in read_only else "--bind", str(path), str(path)]
        for path in (_existing(home / name for name in CREDENTIALS) - granted) | _existing(self.hidden):
            mask = ["--tmpfs"] if path.is_dir() else ["--dev-bind", os.devnull]
            argv += [*mask, str(path)]
        return [*argv, "--"]


def _existing(paths: Iterable[Path]) -> set[Path]:
    return {path.resolve() for path in paths if os.path.exists(path)}
