"""Telling from a command's output what the sandbox has refused it. A trial outside would run an engine's code."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from vralphy.process.sandbox import CREDENTIALS

_READ_ONLY = re.compile(r"(?im)^.*(?:read-only file ?system|\bEROFS\b).*$")
_PATH = re.compile(r"""['"`‘](/[^'"`’]+)['"`’]|(?<![^\s(=])(/[^:'"`(),]+?)(?=[:,)]| \(|$)""")
_NO_NAMESPACE = re.compile(r"(?m)^(bwrap|unshare): .*(namespace|uid.map|not permitted)|No usable sandbox")
_SHARED_FOLDERS = (".config", ".local", ".local/share", ".local/state")


def needs_namespace(output: str) -> bool:
    return bool(_NO_NAMESPACE.search(output))


def hides_path(output: str) -> bool:
    """Whether a write met a read-only place, and the error does not say where."""
    lines = _READ_ONLY.findall(output)
    without_programs = (re.sub(r"^\S*sh: ", "", line) for line in lines)
    return (bool(lines) and not any(map(_PATH.search, without_programs))) or "write a readonly database" in output


def refused_paths(output: str, settled: Iterable[Path]) -> set[Path]:
    """The paths to open for this command. Opening one under `settled` would change nothing."""
    home = Path.home().resolve()
    found = {
        home / name
        for name in CREDENTIALS
        if re.search(rf"(~|{re.escape(str(Path.home()))})/{re.escape(name)}(?![\w.-])", output)
        if os.path.exists(home / name)
    }
    for line in _READ_ONLY.findall(output):
        for quoted, bare in _PATH.findall(line.replace("\0", ""))[-1:]:  # an earlier one is the program's own
            path = Path(os.path.realpath(quoted or bare))
            folder = next(filter(os.path.isdir, (path, *path.parents)))
            is_shared = home.is_relative_to(folder) or folder in (home / name for name in _SHARED_FOLDERS)
            if os.access(folder, os.W_OK):  # or it fails outside too
                found.add(folder.joinpath(*path.relative_to(folder).parts[:1]) if is_shared else folder)
    places = [Path("/proc"), Path("/sys"), Path("/dev"), *(path.resolve() for path in settled if path.exists())]
    return {path for path in found if not any(map(path.is_relative_to, places))}
