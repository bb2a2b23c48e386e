"""The three kinds of sandbox, and finding one that works on this machine."""

import shutil
import subprocess
import sys
import tempfile
from enum import StrEnum
from pathlib import Path

from vralphy.errors import Stop
from vralphy.sandbox import bubblewrap
from vralphy.sandbox.rules import Mode, Rules
from vralphy.text import one_line

_LANDLOCK_SCRIPT = Path(__file__).with_name("landlock.py")
_SEATBELT_START = """(version 1) (allow default)
(deny signal) (allow signal (target same-sandbox))
(deny file-write*) (allow file-write* (subpath "/dev") (subpath "/private/var/folders"))"""
# A shell script that writes to $1, which must work, and to $2, which the sandbox must refuse.
_TRIAL = 'echo > "$1"; (echo > "$2") 2> /dev/null; true'


class Kind(StrEnum):
    BUBBLEWRAP = "bubblewrap"
    LANDLOCK = "Landlock"
    SEATBELT = "Seatbelt"

    def wrapper(self, rules: Rules, *, has_own_network: bool = False, seals_hidden: bool = False) -> list[str]:
        """The arguments to put before a command. Landlock and Seatbelt only keep it from writing."""
        if self is Kind.BUBBLEWRAP:
            return bubblewrap.wrapper(rules, has_own_network=has_own_network, seals_hidden=seals_hidden)
        return _landlock(rules) if self is Kind.LANDLOCK else _seatbelt(rules)


def _landlock(rules: Rules) -> list[str]:
    paths = (f"{'+' if mode is Mode.WRITABLE else '-'}{path}" for path, mode in rules.changes())
    return [sys.executable, "-IS", str(_LANDLOCK_SCRIPT), *paths, "--"]


def _seatbelt(rules: Rules) -> list[str]:
    """The arguments for macOS's sandbox-exec, in whose profile the last matching rule counts.

    Paths go in as parameters, so that none is read as part of the profile.
    """
    profile = [_SEATBELT_START]
    parameters = []
    for number, (path, mode) in enumerate(rules.changes()):
        verdict = "allow" if mode is Mode.WRITABLE else "deny"
        profile.append(f'({verdict} file-write* (subpath (param "P{number}")))')
        parameters += ["-D", f"P{number}={path}"]
    return [shutil.which("sandbox-exec") or "sandbox-exec", *parameters, "-p", "\n".join(profile)]


def why_not(kind: Kind) -> str:
    """Why this kind of sandbox cannot be used here. Empty if, in a trial, it allows one write and refuses another."""
    with tempfile.TemporaryDirectory(prefix="vralphy-") as name:
        allowed = Path(name, "open", "file")
        refused = Path(name, "file")
        allowed.parent.mkdir()
        rules = Rules()
        rules.set(Mode.WRITABLE, [Path(name).parent, allowed.parent])
        rules.set(Mode.READ_ONLY, [refused.parent])
        argv = [*kind.wrapper(rules, has_own_network=True), "/bin/sh", "-c", _TRIAL, "sh", str(allowed), str(refused)]
        try:
            trial = subprocess.run(argv, input="", capture_output=True, errors="replace", timeout=30)
        except FileNotFoundError:
            return f"{kind} is not installed"
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"{kind} does not work here ({error})"
        if trial.returncode or not allowed.exists():
            return f"{kind} does not work here ({one_line(trial.stderr)})"
        return f"{kind} does not stop a write here" if refused.exists() else ""


def find() -> tuple[Kind, str]:
    """The best kind that works, and why no better one does."""
    reasons: list[str] = []
    for kind in (Kind.SEATBELT,) if sys.platform == "darwin" else (Kind.BUBBLEWRAP, Kind.LANDLOCK):
        if not (reason := why_not(kind)):
            return kind, "".join(reasons)
        reasons.append(reason)
    cure = "" if sys.platform == "darwin" else "Install bubblewrap, and allow it user namespaces. "
    without = "To run with nothing confined, pass --no-sandbox or set sandbox = false"
    raise Stop(f"there is no sandbox: {', and '.join(reasons)}. {cure}{without}")
